"""Time skecog and its peers side by side, and check in the same run that they agree."""

import threading
import time
import tracemalloc
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import psutil

# Shapes of trials: (name, channels, sampling rate, seconds).
THESIS = ("128 ch x 1 kHz x 1.5 s", 128, 1000.0, 1.5)
HEADSET = ("4 ch x 256 Hz x 1.5 s", 4, 256.0, 1.5)
DENSE = ("256 ch x 2 kHz x 5 s", 256, 2000.0, 5.0)

DEVICE: str | None = None  # set by --device


def relative_error(ours: Any, theirs: Any) -> float:
    """Largest difference, relative to the peer's largest value."""
    ours, theirs = np.asarray(ours), np.asarray(theirs)
    return float(np.abs(ours - theirs).max() / np.abs(theirs).max())


@dataclass
class Case:
    """One row of the table.

    `ours` and each of `peers` take no argument and return a result. `difference` compares ours
    with the fastest peer's, and must not exceed `tolerance`. `target` is the ratio to reach.
    """

    name: str
    data: str
    ours: Callable[[], Any]
    peers: Mapping[str, Callable[[], Any]] = field(default_factory=dict)
    difference: Callable[[Any, Any], float] = relative_error
    tolerance: float = 1e-4
    target: float = 1.0


def best_time(function: Callable[[], Any], budget: float = 1.0) -> tuple[float, Any]:
    """The shortest of as many runs as start within `budget` seconds (at most 500), and a result."""
    times: list[float] = []
    while sum(times) < budget and len(times) < 500:
        result = None  # freed first, so that no run pays for the last one's memory
        start = time.perf_counter()
        result = function()
        times.append(time.perf_counter() - start)
    return min(times), result


class PeakMemory:
    """The rise of this process's private resident memory within a `with` block, in `megabytes`."""

    def __enter__(self) -> "PeakMemory":
        self._process, self._done = psutil.Process(), threading.Event()
        self._start = self._peak = self._read()
        self._thread = threading.Thread(target=self._watch)
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self._thread.join()
        self.megabytes = (max(self._peak, self._read()) - self._start) / 1e6

    def _read(self) -> int:
        info = self._process.memory_info()
        return info.rss - getattr(info, "shared", 0)  # mapped files are not working memory

    def _watch(self) -> None:
        while not self._done.wait(0.005):
            self._peak = max(self._peak, self._read())


def peak_megabytes(function: Callable[[], Any]) -> float:
    """The most that one call holds, its result included.

    Tracing sees each array of NumPy's but none of torch's. Resident memory sees both, but not
    what the allocator had kept from earlier calls.
    """
    tracemalloc.start()
    try:
        with PeakMemory() as resident:
            function()
        return max(tracemalloc.get_traced_memory()[1] / 1e6, resident.megabytes)
    finally:
        tracemalloc.stop()


def measure(case: Case, budget: float) -> dict[str, Any]:
    """Run one case, and return its row."""
    seconds, ours = best_time(case.ours, budget)
    row = {"what": case.name, "data": case.data, "ms": seconds * 1e3}
    if case.peers:
        row |= _beside_peers(case, seconds, ours, budget)
    del ours
    return row | {"peak MB": peak_megabytes(case.ours)}


def _beside_peers(case: Case, seconds: float, ours: Any, budget: float) -> dict[str, Any]:
    runs = ((*best_time(peer, budget), name) for name, peer in case.peers.items())
    peer_seconds, theirs, name = min(runs, key=lambda run: run[0])
    ratio, difference = peer_seconds / seconds, case.difference(ours, theirs)
    verdict = "ok" if ratio >= case.target else f"below {case.target:g}x"
    return {
        "peer": name,
        "ratio": ratio,
        "difference": difference,
        "verdict": verdict if difference <= case.tolerance else "DISAGREES",
    }
