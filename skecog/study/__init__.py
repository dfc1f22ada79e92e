"""The layer-by-layer encoding study, its result and its report."""

from ._page import Section, write_page
from ._result import EncodingResult
from ._run import run_encoding_study

__all__ = ["EncodingResult", "Section", "run_encoding_study", "write_page"]
