"""The encoding study of one or several subjects, its results and its report."""

from ._group import GroupResult
from ._page import Section, write_page
from ._partition import partition_variance
from ._result import EncodingResult
from ._run import run_encoding_study

__all__ = [
    "EncodingResult",
    "GroupResult",
    "Section",
    "partition_variance",
    "run_encoding_study",
    "write_page",
]
