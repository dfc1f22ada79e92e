"""Apply a bank of wavelets to a block of trials, tile by tile."""

import math
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy import fft

from .._device import Array, namespace, to_device
from ..trials import Layout, TimeAxis
from ._band import REACH, Band
from ._kernel import Block, Kernel, Mask
from ._means import centre
from ._scratch import scratch

_TILE_BYTES = 3 * 2**19  # of amplitudes at a time on the CPU
_DEVICE_TILES = 64  # a GPU needs far more work per call
_planning = threading.Lock()


@dataclass(frozen=True)
class Bank:
    """Wavelets at `freqs` (Hz) with the widths `sigmas` (s), read at the samples `positions`."""

    axis: TimeAxis
    freqs: tuple[float, ...]
    sigmas: tuple[float, ...]
    positions: range
    device: str | None


@dataclass
class MorletKernel(Kernel):
    """The amplitudes of a bank, a frequency at a time."""

    layout: Layout
    bank: Bank
    passes = 8

    def __post_init__(self) -> None:
        self.device = self.bank.device

    def parts(self, block: Block, wanted: Mask) -> list[Block]:
        values, bands = block.values, self._plan(block, wanted)[0]
        length = max(len(bands[-1].samples), max(band.n_fft for band in bands) // 4)
        room = _TILE_BYTES // (length * values.itemsize) * (_DEVICE_TILES if self.device else 1)
        n_series = math.prod(values.shape[:-1])
        # Series lie last, and with a power of two of them, such as 256 channels, each column falls
        # on a few sets of the cache. Transforms and transposes then take three times as long.
        fewest = 1 if n_series * values.itemsize % 1024 else 2
        n_parts = max(round(n_series / max(room, 8)), fewest)
        size = math.ceil(n_series / n_parts)
        return block.split(size + (8 - size) % 16 if size >= 32 else size)  # an odd multiple of 8

    def tiles(self, block: Block, wanted: Mask) -> Iterator[Block]:
        (bands, weights), where = self._plan(block, wanted), block.where
        assert where is not None
        spectra, means = self._analyse(block.values, {band.n_fft for band in bands}, weights)
        for i, band in enumerate(bands):
            amplitude = band.amplitude(spectra[band.n_fft], means[2 * i : 2 * i + 2])
            series = slice(where.start * len(bands) + i, where.stop * len(bands), len(bands))
            yield block._replace(values=amplitude.T, where=series, samples=band.samples, out=None)

    def _plan(self, block: Block, wanted: Mask) -> tuple[list[Band], Array]:
        mask = None if wanted is None else wanted.tobytes()
        with _planning:  # or each thread would make the same plan
            return plan_bands(self.bank, block.values.dtype, mask)

    def _analyse(
        self, series: np.ndarray, sizes: set[int], weights: Array
    ) -> tuple[dict[int, Array], Array]:
        """Spectra and local means, with series last: later products then run across them."""
        n_series, n_times = series.shape
        padded = scratch("padded", (n_series, max(sizes)), series)
        centre(series, out=padded[:, :n_times])
        padded[:, n_times:] = 0
        signal = to_device(padded, self.bank.device).T
        means, spectra = weights @ signal[:n_times] + 0j, {}
        for i, size in enumerate(sizes):
            out = scratch(f"spectrum {i}", (size // 2 + 1, n_series), means)
            # With the default norm, NumPy would compute float32 in float64.
            spectra[size] = namespace(signal).fft.rfft(
                signal[:size], axis=0, norm="forward", out=out
            )
        return spectra, means


@lru_cache(maxsize=4)  # so that one trial at a time does not pay for it each time
def plan_bands(bank: Bank, dtype: np.dtype, wanted: bytes | None) -> tuple[list[Band], Array]:
    """Each wavelet prepared for the samples in the mask `wanted`, and all their local means."""
    n_times, sfreq, sigmas = bank.axis.n, bank.axis.sfreq, np.array(bank.sigmas)
    # Enough zeros that no wavelet wraps around; short wavelets share a shorter FFT.
    lengths = n_times + REACH[dtype] * sigmas * sfreq
    long = _fft_size(lengths.max())
    short = min(_fft_size(1.15 * n_times), long)
    mask = np.ones(len(bank.positions)) if wanted is None else np.frombuffer(wanted, bool)
    bands = [
        Band(
            freq / sfreq,
            sigma * sfreq,
            math.sqrt(2 * math.sqrt(math.pi) * sigma),
            n_times=n_times,
            n_fft=short if length <= short else long,
            positions=bank.positions,
            needed=np.flatnonzero(mask),
            dtype=dtype,
            device=bank.device,
        )
        for freq, sigma, length in zip(bank.freqs, sigmas, lengths, strict=True)
    ]
    return bands, to_device(np.vstack([band.means for band in bands], dtype=dtype), bank.device)


def _fft_size(length: float) -> int:
    """A fast size with many divisors, so that every wavelet finds a stride near its best."""
    return 60 * fft.next_fast_len(math.ceil(length / 60), real=True)
