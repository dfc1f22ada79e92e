"""Apply a bank of wavelets to a block of trials, tile by tile."""

import math
import threading
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
from scipy import fft

from .._device import Array, namespace, to_device, to_numpy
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

    def tiles(self, block: Block, wanted: Mask) -> Iterator[Block]:
        values, bank = block.values, self.bank
        with _planning:  # or each thread would make the same plan
            bands, weights = plan_bands(
                bank, values.dtype, None if wanted is None else wanted.tobytes()
            )
        sizes = {band.n_fft for band in bands}
        length = max(len(bank.positions) if wanted is None else wanted.sum(), max(sizes) // 4)
        n_series = _TILE_BYTES // (length * values.itemsize) * (_DEVICE_TILES if bank.device else 1)
        for where in _partition(values.shape[:-1], max(n_series, 8)):
            part = values[where]
            spectra, means = self._analyse(part.reshape(-1, bank.axis.n), sizes, weights)
            for i, band in enumerate(bands):
                amplitude = to_numpy(band.amplitude(spectra[band.n_fft], means[2 * i : 2 * i + 2]))
                yield replace(
                    block,
                    values=amplitude.T.reshape(*part.shape[:-1], 1, -1),
                    where=(*where, slice(i, i + 1)),
                    samples=band.samples,
                )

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


def _partition(shape: tuple[int, ...], size: int) -> Iterator[tuple[slice, ...]]:
    """Split leading axes into even, rectangular parts of about `size` entries."""
    inner = math.prod(shape[1:])
    if inner > 1.5 * size:
        for i in range(shape[0]):
            yield from ((slice(i, i + 1), *rest) for rest in _partition(shape[1:], size))
        return
    step = math.ceil(shape[0] / max(round(shape[0] * inner / size), 1))
    for start in range(0, shape[0], step):
        yield (slice(start, start + step), *(slice(0, n) for n in shape[1:]))
