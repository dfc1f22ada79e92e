"""Zero-phase Butterworth filters, applied as a gain on the cosine transform.

The gain is that of filtering forwards and backwards. The cosine transform mirrors the signal at
its ends, so nothing wraps from the end of an epoch into its baseline, and the cost does not
depend on the order or the number of bands.
"""

import numpy as np
from scipy import fft

PASSES = 30  # how many copies of a signal take as long as filtering it


def cosine_freqs(n_times: int, sfreq: float) -> np.ndarray:
    """The frequencies in hertz at which `apply_gain` needs a gain for `n_times` samples."""
    size = fft.next_fast_len(n_times, real=True)
    return np.arange(size) * (sfreq / (2 * size))


def butterworth_gain(
    freqs: np.ndarray, sfreq: float, low: float | None, high: float | None, order: int
) -> np.ndarray:
    """The squared magnitude of a digital Butterworth pass band; a stop band's is one minus this.

    With `low` or `high` as ``None``, it is a low pass or a high pass.
    """
    warped = np.tan(np.pi * freqs / sfreq)
    lower, upper = (np.tan(np.pi * (edge or 0) / sfreq) for edge in (low, high))
    with np.errstate(divide="ignore", over="ignore"):
        if not low:
            distance = warped / upper
        elif high is None:
            distance = lower / warped
        else:
            distance = (warped**2 - lower * upper) / (warped * (upper - lower))
        return 1 / (1 + (distance * distance) ** order)


def apply_gain(values: np.ndarray, gain: np.ndarray) -> np.ndarray:
    """Filter the last axis by `gain`, given at `cosine_freqs`. A constant stays exactly so."""
    n_times, offset = values.shape[-1], values[..., :1]
    padded = np.empty((*values.shape[:-1], len(gain)), values.dtype)
    np.subtract(values, offset, out=padded[..., :n_times])
    padded[..., n_times:] = padded[..., 2 * n_times - len(gain) : n_times][..., ::-1]
    spectrum = fft.dct(padded, overwrite_x=True)
    spectrum *= gain.astype(values.dtype, copy=False)
    filtered = fft.idct(spectrum, overwrite_x=True)[..., :n_times]
    filtered += offset * float(gain[0])
    return filtered
