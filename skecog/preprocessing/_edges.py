"""What a wavelet makes of the ends of an epoch.

Zeros past the ends would fake a response twice over. They lower the level of steady noise there,
and so the baseline. And since brain signals drift, they add a step, which raises it at every
frequency: by 0.6 dB on ECoG. So each end is continued at its local mean, and the result is scaled
so that white noise keeps its level.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy import fft

EDGE = 3  # how far an end reaches into the epoch, in the wavelet's standard deviations
_LOCAL = 0.5  # width of the local mean, in periods
_LEAST_ENERGY = 0.01  # an epoch far shorter than the wavelet holds next to none


@dataclass
class Edges:
    """Corrections for one wavelet at the samples that the ends touch."""

    means: np.ndarray  # (end, time): weights of the local means
    touched: np.ndarray  # (sample,) bool
    response: np.ndarray  # (touched sample, end): to a continuation of 1, at unit peak gain
    gain: np.ndarray  # (touched sample,)


def touches(positions: np.ndarray, width: np.ndarray | float, n_times: int) -> np.ndarray:
    """Whether a wavelet `width` samples wide reaches an end from each of `positions`."""
    return np.minimum(positions, n_times - 1 - positions) + 0.5 < EDGE * width


def edges(positions: np.ndarray, cycles: float, width: float, n_times: int) -> Edges:
    """For a wavelet of `cycles` per sample and a standard deviation of `width` samples."""
    reach = math.ceil(5 * width)
    lags = np.arange(reach + 2)
    wavelet = np.exp(lags * (2j * np.pi * cycles - lags / (2 * width**2)))
    wavelet /= width * math.sqrt(2 * math.pi)
    power = np.abs(wavelet) ** 2
    local = np.exp(
        -0.5 * (np.arange(min(math.ceil(4 * _LOCAL / cycles), n_times)) * cycles / _LOCAL) ** 2
    )
    local /= local.sum()
    means = np.zeros((2, n_times))
    means[0, : len(local)], means[1, -len(local) :] = local, local[::-1]

    # All by distance from the first sample; the last one's are their complex conjugates.
    distances = np.arange(min(math.ceil(EDGE * width), n_times - 1) + 1)
    beyond, lost = (np.cumsum(values[:0:-1])[::-1][distances] for values in (wavelet, power))
    # Faded out, so that away from the ends the result is exactly the plain convolution.
    fade = np.clip(EDGE - (distances + 0.5) / width, 0, 1)
    beyond, lost = beyond * fade, lost * (fade > 0)
    before = wavelet[min(len(local) - 1, reach) : 0 : -1].conj()
    spread = np.concatenate([before, wavelet[distances]])
    size = 1 << (len(spread) + len(local)).bit_length()  # few sizes, so that FFT plans are reused
    overlap = fft.ifft(fft.fft(spread, size) * fft.fft(local, size))[len(before) + distances]
    change = 2 * (beyond.conj() * overlap).real + np.abs(beyond) ** 2 * (local @ local) - lost

    touched = touches(positions, width, n_times)
    at = positions[touched]
    left, right = (np.minimum(d, distances[-1]) for d in (at, n_times - 1 - at))
    both = 2 * (beyond[left] * beyond[right]).real * (means[0] @ means[1])
    energy = 1 + (change[left] + change[right] + both) / (2 * power.sum() - power[0])
    response = np.column_stack([beyond[left], beyond[right].conj()])
    return Edges(means, touched, response, np.maximum(energy, _LEAST_ENERGY) ** -0.5)
