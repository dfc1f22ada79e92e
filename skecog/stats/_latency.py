"""When each site's response rises and peaks."""

from typing import Literal

import numpy as np
import xarray as xr
from scipy.ndimage import gaussian_filter1d

from .._arrays import group_means
from .._parameters import one_of, within
from ..trials import Interval
from ._contrasts import independent_units
from ._responses import clip_extremes, compare_with_baseline
from ._sites import Baseline, Subject, SubjectTrials, assemble, check_level, read_subjects

_PEAK_LEVEL = 0.8  # of the maximum; the peak is the centre of what lies above it


def latency(
    X: SubjectTrials,
    *,
    kind: Literal["peak", "onset"] = "peak",
    window: Interval | None = None,
    baseline: Baseline = "before",
    smoothing: float = 0.01,
    voltage: bool | None = None,
    level: float = 0.05,
    n_permutations: int = 1000,
    random_state: int | np.random.Generator | None = 0,
) -> xr.Dataset:
    """Estimate when each responsive site's mean response peaks, or rises.

    Both are read from the shape of the response. The first significant sample is not used, since it
    comes earlier the more trials there are and the less noise.

    Parameters
    ----------
    X : DataArray, mne.Epochs or mapping of them, of shape (trial, channel[, freq], time)
        Single trials of voltages, band power or counts. Of several frequencies, each site's most
        significant is used; select or average a band first to time that band.
    kind : {"peak", "onset"}, default="peak"
        ``"peak"`` is the centre of the largest deflection, up or down. ``"onset"`` is when that
        deflection reaches half its height, which suits sustained responses.
    window : (start, stop), optional
        Where to look for the peak, in seconds. By default from 0 to the end.
    baseline : (start, stop), "before" or "subtracted", default="before"
        As in `responsive`.
    smoothing : float, default=0.01
        Standard deviation, in seconds, of a Gaussian that smooths the mean response. Lower it for
        evoked waves above 20 Hz.
    voltage : bool, optional
        Whether `X` holds voltages, whose amplitude is tested as well as their mean. By default they
        are time courses that go below zero and are not labelled as power, dB or z-scores. The
        result's attribute ``signal`` records the choice.
    level : float, default=0.05
        Of the test for a response. The interval covers ``1 - level``.
    n_permutations : int, default=1000
        Number of permutations, and of bootstrap samples.
    random_state : int, Generator or None, default=0
        Seed.

    Returns
    -------
    xarray.Dataset
        Along ``channel``, as from `responsive`.

        latency, low, high
            Seconds, with the interval. NaN where there is no significant response, and for an onset
            that precedes the epoch.
        smearing
            The standard deviation, in seconds, by which the wavelets and `smoothing` blur time.
            That leaves a symmetric peak where it is, but can make an onset that much earlier.
        p_value, significant
            As from `responsive`.
        peak_freq
            The frequency that was timed, if `X` has several; likewise for any other such axis.

    See Also
    --------
    responsive, region_table

    Notes
    -----
    The peak is the centre of mass of the part of the deflection above 80% of its height, which
    is steadier than the highest sample. The onset is the fractional peak latency [1]_. The
    interval is from a bootstrap over stimuli. For voltages the evoked wave is timed, or the
    amplitude if that responds more clearly.

    References
    ----------
    .. [1] Kiesel, Miller, Jolicoeur and Brisson (2008). Measurement of ERP latency differences.

    Examples
    --------
    >>> from skecog import as_trials
    >>> times = np.arange(-20, 40) / 100
    >>> values = np.random.default_rng(0).normal(size=(200, 2, 60))
    >>> values[:, 0] += 2 * np.exp(-(((times - 0.15) / 0.04) ** 2))
    >>> latency(as_trials(values, sfreq=100, tmin=-0.2)).latency.values.round(2)
    array([0.15,  nan])
    """
    one_of("kind", kind, ["peak", "onset"])
    within("smoothing", smoothing, 0, 1)
    check_level(level, n_permutations)
    subjects, rng = read_subjects(X, voltage), np.random.default_rng(random_state)
    if any(own.times is None or len(own.times) < 3 for own in subjects):
        raise ValueError(
            "A latency needs three or more times. Pass trials before they are averaged over time, "
            "labelled with as_trials(X, sfreq=..., tmin=...)."
        )
    tests = [compare_with_baseline(own, window, baseline, n_permutations, rng) for own in subjects]
    result = assemble(subjects, tests, level)
    owners = [(own, channel) for own in subjects for channel in range(own.trials.shape[1])]
    found = np.full((4, len(owners)), np.nan)
    best = np.nan_to_num(result["series"].values).astype(int)
    for site in np.flatnonzero(result["significant"].values):
        own, channel = owners[site]
        means = _stimulus_means(own, channel, best[site], baseline)
        curves = _resampled_curves(means, smoothing / own.step, n_permutations, rng)
        times = _time_deflection(curves, np.asarray(own.times), own.window(window), kind)
        # An onset that precedes the epoch is -inf here, so that it counts as early in the interval.
        low, high = np.quantile(times[1:], [level / 2, 1 - level / 2], method="nearest")
        smearing = np.hypot(own.wavelet_sd[best[site]], smoothing)
        found[:, site] = times[0], min(low, times[0]), max(high, times[0]), smearing
    found[np.isinf(found)] = np.nan
    names = ["latency", "low", "high", "smearing"]
    timed = {name: ("channel", row, {"units": "s"}) for name, row in zip(names, found, strict=True)}
    for dim in dict.fromkeys(dim for own in subjects for dim in own.other_dims):
        labels = [own.label(dim, series) for (own, _), series in zip(owners, best, strict=True)]
        peaks = xr.DataArray(labels, dims="channel").where(result["significant"].values)
        timed[f"peak_{dim}"] = "channel", peaks.values, {}
    kept = result[["p_value", "significant"]]
    return xr.Dataset(timed | dict(kept.data_vars), result.coords, result.attrs | {"kind": kind})


def _stimulus_means(own: Subject, channel: int, series: int, baseline: Baseline) -> np.ndarray:
    """One site's responses (stimulus, time), less their baselines."""
    course = own.read(np.array([channel]))[:, 0, 0 if own.is_voltage else series]
    if own.is_voltage and series == 1:
        course = np.abs(course - course.mean(axis=1, keepdims=True))
    if (before := own.baseline(baseline)) is not None:
        course = course - course[:, before].mean(axis=1, keepdims=True)
    means = group_means(course, independent_units(own.trials))
    return clip_extremes(means[~np.isnan(means[:, 0])])


def _resampled_curves(
    means: np.ndarray, sigma: float, n_samples: int, rng: np.random.Generator
) -> np.ndarray:
    """The smoothed mean response (1 + n_samples, time): as observed, and for resampled stimuli."""

    def smooth(rows: np.ndarray) -> np.ndarray:
        return gaussian_filter1d(rows, sigma, mode="nearest") if sigma else rows

    n = len(means)
    weights = np.vstack([np.ones(n), rng.multinomial(n, np.full(n, 1 / n), n_samples)])
    weights = (weights / n).astype(means.dtype)
    # Smoothing and averaging commute, so whichever has fewer rows is smoothed.
    return weights @ smooth(means) if n <= n_samples else smooth(weights @ means)


def _time_deflection(
    curves: np.ndarray, times: np.ndarray, window: np.ndarray, kind: str
) -> np.ndarray:
    """The peak or onset of each curve's largest deflection, in the direction of the first's."""
    observed = curves[0, window]
    curves = curves * np.sign(observed[np.abs(observed).argmax()])
    rows, samples = np.arange(len(curves)), np.arange(len(times))
    peak = window[curves[:, window].argmax(axis=1)]
    height = curves[rows, peak, None]
    above = curves - (_PEAK_LEVEL if kind == "peak" else 0.5) * np.abs(height)
    above[rows, peak] = above[rows, peak].clip(min=np.finfo(above.dtype).tiny)
    # The deflection lies between the nearest samples on each side that are below the level.
    below, early = above < 0, samples < peak[:, None]
    start = len(times) - 1 - _first((below & early)[:, ::-1])
    if kind == "onset":
        low, high = above[rows, start], above[rows, start + 1]
        crossing = start - low / np.where(start < 0, 1, high - low)
        return np.where(start < 0, -np.inf, np.interp(crossing, samples, times))
    stop = _first(below & ~early)
    reached = window[(window > start.min()) & (window < stop.max())]
    inside = (reached > start[:, None]) & (reached < stop[:, None])
    weights = np.where(inside, above.take(reached, axis=1), 0).astype(float)
    return weights @ times[reached] / weights.sum(axis=1)


def _first(marked: np.ndarray) -> np.ndarray:
    """The place of each row's first True, or the row's length if it has none."""
    return np.where(marked.any(axis=1), marked.argmax(axis=1), marked.shape[1])
