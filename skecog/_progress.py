"""The progress bar of every long job."""

from collections.abc import Iterable
from typing import Any

from tqdm.auto import tqdm

_DELAY = 3  # seconds, so that quick jobs print nothing


def progress(name: str, verbose: bool, items: Iterable[Any] | None = None, **options: Any) -> tqdm:
    """A bar that appears once the job has lasted three seconds. `options` are tqdm's."""
    # Without the keyword, tqdm heeds TQDM_DISABLE, by which a batch job can keep its log clean.
    hidden = {} if verbose else {"disable": True}
    return tqdm(items, name, delay=_DELAY, mininterval=1, **hidden, **options)
