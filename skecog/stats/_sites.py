"""Which sites respond to the stimuli, which tell classes apart, and when."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike
from scipy.ndimage import gaussian_filter1d

from .._arrays import group_means
from .._parameters import count, one_of, within
from ..trials import Interval, TimeAxis, find_absent, read_trials, trial_coord, unwrap
from ._contrasts import (
    Labellings,
    OneSample,
    OneWay,
    draw_signs,
    drift_factors,
    independent_units,
    read_labels,
)
from ._correction import step_down_p_values

_BLOCK_VALUES = 2**22  # values, or statistics, that are held at a time
_FINEST = 0.01  # seconds: the shortest span of time over which samples are averaged and tested
_PEAK_LEVEL = 0.8  # of the maximum; the peak is the centre of what lies above it

Baseline = Interval | Literal["before", "subtracted"]


def responsive(
    X: Any,
    *,
    window: Interval | None = None,
    baseline: Baseline = "before",
    level: float = 0.05,
    n_permutations: int = 1000,
    random_state: int | np.random.Generator | None = 0,
) -> xr.Dataset:
    """Find the sites whose activity after the stimulus differs from that before it.

    Brief and sustained responses count, as do rises and falls. In voltages, so does a change in
    amplitude that is not locked to the onset. P-values are corrected over all sites, times and
    frequencies, and over the subjects of a stack.

    Parameters
    ----------
    X : DataArray, mne.Epochs or mapping of them, of shape (trial, channel[, freq], time)
        Single trials of voltages, band power or counts, of one subject or several. Without a time
        axis, the values must be relative to a baseline already, and are tested against zero.
    window : (start, stop), optional
        Where to look for a response, in seconds. By default from 0 to the end, less what the
        epoch's edge does to wavelets.
    baseline : (start, stop), "before" or "subtracted", default="before"
        What each trial is compared with. ``"before"`` is all that precedes time 0. With
        ``"subtracted"``, or if data in dB or z-scores begin at time 0, it is zero.
    level : float, default=0.05
        The accepted chance of even one false site.
    n_permutations : int, default=1000
        Number of permutations.
    random_state : int, Generator or None, default=0
        Seed.

    Returns
    -------
    xarray.Dataset
        Along ``channel``, with the channels' own labels. The sites of several subjects are named
        ``"subject/electrode"``, and have both as coordinates. Bad channels and triggers get NaN.

        effect
            The mean over the whole window (and all frequencies) less that of the baseline, in the
            unit of `X`. For voltages, the change in their standard deviation.
        p_value, significant
            Corrected, and whether that is at most `level`.
        statistic
            The largest absolute t.

    See Also
    --------
    selective, latency, region_table, cluster_test
    skecog.plotting.ElectrodeMapDisplay : Draws the result.

    Notes
    -----
    Each sample of the window is paired with one of the same trial's baseline, which is read
    backwards, and again as often as needed. Without a response, the difference is as likely to be
    positive as negative, however skewed the values are and however they drift between trials. The
    differences are averaged over spans of 10 ms, 40 ms, 160 ms and so on, and over the repeats of
    each stimulus. Extreme values are clipped, so that an artefact costs about one trial. The
    largest t is then compared with those for random signs of the stimuli, by the step-down method
    [1]_. With fewer than 20 stimuli, single trials are the samples, and the result holds for those
    stimuli alone.

    References
    ----------
    .. [1] Westfall and Young (1993). Resampling-based multiple testing.

    Examples
    --------
    >>> from skecog import as_trials
    >>> values = np.random.default_rng(0).normal(size=(60, 3, 50))
    >>> values[:, 0, 30:40] += 1
    >>> responsive(as_trials(values, sfreq=100, tmin=-0.2)).significant.values
    array([ True, False, False])
    """
    subjects, rng = _read_subjects(X, level, n_permutations), np.random.default_rng(random_state)
    tests = [_test_response(own, window, baseline, n_permutations, rng) for own in subjects]
    return _assemble(subjects, tests, level).drop_vars("series")


def selective(
    X: Any,
    y: ArrayLike | str,
    *,
    window: Interval | None = None,
    level: float = 0.05,
    n_permutations: int = 1000,
    random_state: int | np.random.Generator | None = 0,
) -> xr.Dataset:
    """Find the sites whose response differs between classes of stimuli.

    P-values are corrected over all sites, times and frequencies, and over the subjects of a stack.

    Parameters
    ----------
    X : array, DataArray, mne.Epochs or mapping of them, of shape (trial, channel, ...)
        Single trials of voltages, band power or counts, of one subject or several.
    y : array of shape (trial,) or str
        Class labels, or the name of a coordinate that holds them. ``"stimulus"`` asks whether a
        site tells the images apart at all.
    window : (start, stop), optional
        Where to look, in seconds. By default from 0 to the end.
    level : float, default=0.05
        The accepted chance of even one false site.
    n_permutations : int, default=1000
        Number of permutations.
    random_state : int, Generator or None, default=0
        Seed.

    Returns
    -------
    xarray.Dataset
        Along ``channel``, as from `responsive`.

        effect
            The share of the variance between stimuli that their class explains (adjusted R^2),
            averaged over all the spans of time that were tested. It is near 0 without selectivity.
        p_value, significant
            Corrected, and whether that is at most `level`.
        statistic
            The largest F.
        preferred
            The class with the largest mean over the window; for voltages, the largest amplitude.

    See Also
    --------
    responsive, region_table, cluster_test

    Notes
    -----
    Responses are averaged over the same spans of time as in `responsive`, and over the repeats of
    each stimulus, after each run's mean is removed. A significant site therefore prefers a class,
    and not just some of its images. Only where each class is a single stimulus are trials the
    samples. The F statistic allows each class its own variance. Labels are permuted as
    `~skecog.model_selection.Exchangeability` allows: by whole blocks, if they came in blocks.

    Examples
    --------
    >>> y = np.arange(60) % 3
    >>> counts = np.random.default_rng(0).poisson(np.c_[5 + 4 * (y == 2), np.full(60, 5)])
    >>> result = selective(counts, y)
    >>> result.significant.values, result.preferred.values[0]
    (array([ True, False]), 2)
    """
    subjects, rng = _read_subjects(X, level, n_permutations), np.random.default_rng(random_state)
    n_trials = sum(len(own.rows) for own in subjects)
    if not isinstance(y, str) and np.shape(y) != (n_trials,):
        raise ValueError(
            f"y has the shape {np.shape(y)}. Give a class to each of the {n_trials} trials, or "
            "the name of the coordinate that holds the classes."
        )
    tests = []
    for own in subjects:
        labels = read_labels(own.trials, y if isinstance(y, str) else np.asarray(y)[own.rows])
        labellings = Labellings.draw(own.trials, labels, n_permutations, rng)
        tests.append(_test_classes(own, labellings, window))
    return _assemble(subjects, tests, level)


def latency(
    X: Any,
    *,
    kind: Literal["peak", "onset"] = "peak",
    window: Interval | None = None,
    baseline: Baseline = "before",
    smoothing: float = 0.01,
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
    subjects, rng = _read_subjects(X, level, n_permutations), np.random.default_rng(random_state)
    if any(own.times is None or len(own.times) < 3 for own in subjects):
        raise ValueError(
            "A latency needs three or more times. Pass trials before they are averaged over time, "
            "labelled with as_trials(X, sfreq=..., tmin=...)."
        )
    tests = [_test_response(own, window, baseline, n_permutations, rng) for own in subjects]
    result = _assemble(subjects, tests, level)
    owners = [(own, channel) for own in subjects for channel in range(own.trials.shape[1])]
    found = np.full((4, len(owners)), np.nan)
    best = np.nan_to_num(result["series"].values).astype(int)
    for site in np.flatnonzero(result["significant"].values):
        own, channel = owners[site]
        curves = _response_curves(own, channel, best[site], baseline, n_permutations, rng)
        if smoothing:
            curves = gaussian_filter1d(curves, smoothing / own.step, mode="nearest")
        times = _time_deflection(curves, own.times, own.window(window), kind)
        # An onset that precedes the epoch is -inf here, so that it counts as early in the interval.
        low, high = np.quantile(times[1:], [level / 2, 1 - level / 2], method="nearest")
        smearing = np.hypot(own.wavelet_sd[best[site]], smoothing)
        found[:, site] = times[0], min(low, times[0]), max(high, times[0]), smearing
    found[np.isinf(found)] = np.nan
    names = ["latency", "low", "high", "smearing"]
    timed = {name: ("channel", row, {"units": "s"}) for name, row in zip(names, found, strict=True)}
    first = subjects[0]
    if first.other_dims:
        places = np.unravel_index(best, first.trials.shape[2:-1])
        for dim, place in zip(first.other_dims, places, strict=True):
            labels = xr.DataArray(first.trials[dim].values[place], dims="channel")
            timed[f"peak_{dim}"] = "channel", labels.where(result["significant"].values).values, {}
    kept = result[["p_value", "significant"]]
    return xr.Dataset(timed | dict(kept.data_vars), result.coords, result.attrs | {"kind": kind})


def region_table(result: xr.Dataset, by: str | list[str] = "region") -> pd.DataFrame:
    """Count the significant sites in each region, and summarise their effects or latencies.

    Parameters
    ----------
    result : xarray.Dataset
        From `responsive`, `selective` or `latency`.
    by : str or list of str, default="region"
        Labels of the sites, such as a column of the electrodes table, or ``"subject"``.

    Returns
    -------
    pandas.DataFrame
        One row for each region: ``n_sites`` that were tested, ``n_significant``, their ``share``,
        and the ``median`` with the quartiles ``q25`` and ``q75``. Those are of the effect at all
        the tested sites, so that selection does not inflate it, or of the latencies.

    Examples
    --------
    >>> values = np.random.default_rng(1).normal(size=(50, 3)) + [2, 2, 0]
    >>> result = responsive(values).assign_coords(region=("channel", ["V1", "V1", "IT"]))
    >>> region_table(result)[["n_sites", "n_significant"]]
            n_sites  n_significant
    region
    IT            1              0
    V1            2              2
    """
    keys = [by] if isinstance(by, str) else list(by)
    if not set(keys) <= set(result.coords):
        raise ValueError(
            f"by={by!r} must name labels of the sites: {list(result.coords)}. Add one with "
            'result.assign_coords(region=("channel", names)).'
        )
    sites = result.to_dataframe().reset_index().dropna(subset="p_value")
    groups = sites.groupby([sites[key].fillna("").replace("", "unknown") for key in keys])
    values, significant = (
        groups["latency" if "latency" in result else "effect"],
        groups["significant"],
    )
    counts = {"n_sites": groups.size(), "n_significant": significant.sum()}
    spread = {"median": values.median(), "q25": values.quantile(0.25), "q75": values.quantile(0.75)}
    return pd.DataFrame(counts | {"share": significant.mean()} | spread)


@dataclass(frozen=True)
class _Subject:
    """One subject's trials, as (trial, channel, series, time).

    A *series* is one time course of a channel: a frequency, say. Voltages have two, which are the
    values themselves and their amplitude.
    """

    name: object
    trials: xr.DataArray  # (trial, channel, *other_dims, time)
    rows: np.ndarray  # of these trials among those of all subjects
    used: np.ndarray  # the channels that are neither bad nor triggers
    times: np.ndarray | None
    is_voltage: bool

    @property
    def other_dims(self) -> list[str]:
        return [str(dim) for dim in self.trials.dims[2:-1]]

    @property
    def step(self) -> float:
        """Seconds between samples. Samples of unknown times are each tested on their own."""
        return _FINEST if self.times is None else float(np.median(np.diff(self.times)))

    @property
    def wavelet_sd(self) -> np.ndarray:
        """How far each series blurs time, in seconds."""
        if self.is_voltage:
            return np.zeros(2)
        widths = self.trials.coords.get("wavelet_sd", xr.DataArray(0.0)).variable
        return widths.set_dims(
            {dim: self.trials.sizes[dim] for dim in self.other_dims}
        ).values.ravel()

    def read(self, channels: np.ndarray) -> np.ndarray:
        """Some channels' values, (trial, channel, series, time), without the amplitude series."""
        part = read_trials(self.trials.isel(channel=channels))
        values = part.read()
        find_absent(values, part.layout)
        return values.reshape(*values.shape[:2], -1, values.shape[-1])

    def blocks(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield a few of the used channels at a time, with their values."""
        step = max(_BLOCK_VALUES * self.trials.shape[1] // self.trials.size, 1)
        for start in range(0, len(self.used), step):
            yield self.used[start : start + step], self.read(self.used[start : start + step])

    def samples(self, interval: Interval, name: str) -> np.ndarray:
        """The samples of an interval in seconds."""
        if self.times is None:
            raise ValueError(
                f"{name}={interval!r} needs the trials' times. Label them with "
                "as_trials(X, sfreq=..., tmin=...)."
            )
        axis = TimeAxis(1 / self.step, self.times[0], len(self.times))
        return np.arange(len(self.times))[axis.samples(interval, name)]

    def window(self, window: Interval | None) -> np.ndarray:
        """The samples in which to look for a response."""
        if window is None and self.times is None:
            return np.arange(self.trials.shape[-1])
        return self.samples(window or (max(self.times[0], 0.0), None), "window")

    def baseline(self, baseline: Baseline) -> np.ndarray | None:
        """The samples of the baseline, or None if the values are to be compared with zero."""
        if not isinstance(baseline, str):
            return self.samples(baseline, "baseline")
        one_of("baseline", baseline, ["before", "subtracted"])
        if baseline == "subtracted":
            return None
        if self.times is not None and self.times[0] < -self.step / 100:
            return np.flatnonzero(self.times < -self.step / 100)
        units = str(self.trials.attrs.get("units", ""))
        is_summary = self.trials.shape[-1] == 1 and bool((self.trials < 0).any())
        if is_summary or units.startswith(("dB", "z-score")):
            return None
        raise ValueError(
            "X has no times before the onset to serve as a baseline. Keep some, and label them "
            "with as_trials(X, sfreq=..., tmin=...); or pass baseline=(start, stop); or, if the "
            'values are relative to a baseline already, pass baseline="subtracted".'
        )


@dataclass(frozen=True)
class _Test:
    """One subject's result before the correction. Channels that were not tested hold NaN."""

    variables: dict[str, np.ndarray]  # each (channel,)
    statistics: np.ndarray  # (1 + n_permutations, channel): each site's largest, the observed first


def _read_subjects(X: Any, level: float, n_permutations: int) -> list[_Subject]:
    within("level", level, 0, 1, "()")
    if (1 + count("n_permutations", n_permutations)) * level < 1:
        raise ValueError(
            f"n_permutations={n_permutations} can give no p-value as low as level={level}. Pass "
            f"at least {int(np.ceil(1 / level)) - 1}."
        )
    if isinstance(X, Mapping):
        bounds = np.cumsum([0, *map(len, X.values())])
        return [
            _read_subject(name, own, np.arange(start, stop))
            for (name, own), start, stop in zip(X.items(), bounds, bounds[1:], strict=False)
        ]
    X = unwrap(X)
    names = trial_coord(X, "subject")
    if names is None or len(set(names)) == 1:
        return [_read_subject(None, X, np.arange(len(X)))]
    subjects = []
    for name in pd.unique(names):
        rows = np.flatnonzero(names == name)
        together = np.ptp(rows) == len(rows) - 1  # then a slice, which copies nothing
        subjects.append(
            _read_subject(name, X[slice(rows[0], rows[-1] + 1) if together else rows], rows)
        )
    return subjects


def _read_subject(name: object, X: Any, rows: np.ndarray) -> _Subject:
    read = read_trials(X).unstacked()
    trials = replace(read.layout, labelled=True).wrap(read.values, read.coords)
    if "channel" not in trials.dims:
        trials = trials.expand_dims("channel", 1)
    used = read.neural_mask()[0] if "channel" in read.layout.dims else np.ones(1, bool)
    if not used.any():
        raise ValueError("Every channel of X is bad or not neural, so there is nothing to test.")
    times = None
    if (axis := trials.dims[-1]) not in ("time", "window"):
        trials = trials.expand_dims("sample", -1)
    elif axis in trials.coords and trials[axis].dtype.kind == "f" and trials.shape[-1] > 1:
        times = trials[axis].values
    # Power is known by its labels, and counts and rates by never being negative.
    is_power = {"freq", "band", "wavelet_sd"} & {*trials.coords, *trials.dims}
    units = str(trials.attrs.get("units", ""))
    sample = np.asarray(trials.data[:8])[:, used]
    is_voltage = axis == "time" and trials.ndim == 3 and trials.shape[-1] > 1 and not is_power
    is_voltage &= bool((sample < 0).any()) and not units.startswith(("dB", "z-score"))
    return _Subject(name, trials, rows, np.flatnonzero(used), times, is_voltage)


def _test_response(
    own: _Subject,
    window: Interval | None,
    baseline: Baseline,
    n_permutations: int,
    rng: np.random.Generator,
) -> _Test:
    after, before = own.window(window), own.baseline(baseline)
    if before is not None and not len(after := np.setdiff1d(after, before)):
        raise ValueError(f"window={window!r} lies within baseline={baseline!r}. Part them.")
    units = independent_units(own.trials)
    signs = draw_signs(units.max() + 1, n_permutations, rng)
    n_channels = own.trials.shape[1]
    effect, best = np.full((2, n_channels), np.nan)
    statistics = np.full((len(signs), n_channels), np.nan)
    levels = np.zeros((len(units), n_channels))
    for channels, values in own.blocks():
        levels[:, channels] = values[..., after].mean(axis=(2, 3))
        change = levels[:, channels]
        if before is not None and own.is_voltage:
            change = sum(_spread_change(*pair) for pair in _pairs(values[:, :, 0], after, before))
            change = change / len(after)
        elif before is not None:
            change = change - values[..., before].mean(axis=(2, 3))
        effect[channels] = group_means(change, np.zeros_like(units))[0]

        largest = []
        for series, blur in enumerate(
            own.wavelet_sd[: 1 if before is None and own.is_voltage else None]
        ):
            course = values[:, :, 0 if own.is_voltage else series]
            # The epoch's edges distort wavelets, which could pass for a response.
            margin = round(2 * blur / own.step)
            late = after[: len(after) - min(margin, len(after) // 3)] if window is None else after
            if before is None:
                differences = [course[..., late]]
            else:
                early = before[min(margin, len(before) // 3) :] if baseline == "before" else before
                pairs = _pairs(course, late, early)
                is_amplitude = own.is_voltage and series == 1
                differences = [np.abs(a) - np.abs(b) if is_amplitude else a - b for a, b in pairs]
            spans = [_span_means(group_means(part, units), own.step) for part in differences]
            largest.append(_largest(OneSample(_clip(np.concatenate(spans, axis=-1))), signs))
        statistics[:, channels] = np.max(largest, axis=0)
        best[channels] = np.argmax(largest, axis=0)[0]
    if before is None:
        statistics[0] /= drift_factors(own.trials, levels, units)
    statistics[:, np.isnan(effect)] = np.nan
    return _Test({"effect": effect, "series": best}, statistics)


def _pairs(
    course: np.ndarray, after: np.ndarray, before: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Pieces of the window, each with as much of the mirrored baseline, less their joint mean.

    Reversing time swaps the two, so without a response any difference between them is symmetric.
    """
    for start in range(0, len(after), len(before)):
        late = course[..., after[start : start + len(before)]]
        early = course[..., before[::-1][: late.shape[-1]]]
        mean = (late.mean(axis=-1, keepdims=True) + early.mean(axis=-1, keepdims=True)) / 2
        yield late - mean, early - mean


def _spread_change(late: np.ndarray, early: np.ndarray) -> np.ndarray:
    """The change in root mean square, weighted by the number of samples."""
    change = np.linalg.norm(late, axis=-1) - np.linalg.norm(early, axis=-1)
    return change * np.sqrt(late.shape[-1])


def _test_classes(own: _Subject, labellings: Labellings, window: Interval | None) -> _Test:
    after, n_channels = own.window(window), own.trials.shape[1]
    observed, n_classes = labellings.labels[0], len(labellings.names)
    effect, preferred = np.full(n_channels, np.nan), np.full(n_channels, None, dtype=object)
    statistics = np.full((len(labellings.labels), n_channels), np.nan)
    for channels, values in own.blocks():
        series = [values[..., after]]
        if own.is_voltage:
            series.append(np.abs(series[0] - values.mean(axis=-1, keepdims=True)))
        means = np.concatenate([labellings.means(part) for part in series], axis=2)
        n = (~np.isnan(means[:, :, 0, 0])).sum(axis=0)
        if not (tested := n > n_classes).any():
            continue
        channels, means, n = channels[tested], means[:, tested], n[tested, None]
        cells = _span_means(means - np.fmax.reduce(means), own.step).reshape(*means.shape[:2], -1)
        cells = _clip(cells - np.nanmedian(cells, axis=0))
        robust = OneWay(cells, labellings.strata, equal_var=False)
        statistics[:, channels] = _largest(robust, labellings.labels)
        f = OneWay(cells, labellings.strata, equal_var=True)(observed[None])[0]
        excess = np.where(f > 0, f - 1, 0) * (n_classes - 1)
        effect[channels] = np.mean(excess / (excess + n - 1), axis=1)
        level = (means[:, :, 1:] if own.is_voltage else means).mean(axis=(2, 3))
        highest = np.nanargmax(group_means(level, observed), axis=0)
        preferred[channels] = labellings.names[highest].tolist()
    return _Test({"effect": effect, "preferred": preferred}, statistics)


def _span_means(values: np.ndarray, step: float) -> np.ndarray:
    """Means along the last axis over spans of 10 ms, four times that, and so on up to the whole."""
    n = values.shape[-1]
    sums = np.zeros((*values.shape[:-1], n + 1))
    np.cumsum(values, axis=-1, out=sums[..., 1:])
    width = stride = min(max(round(_FINEST / step), 1), n)
    means = []
    while True:
        starts = np.unique(np.minimum(np.arange(0, n, stride), n - width))
        means.append((sums[..., starts + width] - sums[..., starts]) / width)
        if width == n:
            return np.concatenate(means, axis=-1)
        width, stride = min(4 * width, n), 2 * width


def _clip(means: np.ndarray) -> np.ndarray:
    """Limit each cell to twice its 90th percentile in size, which no permutation changes."""
    sizes = np.sort(np.abs(means), axis=0)  # absent units go last
    rank = (0.9 * ((~np.isnan(sizes)).sum(axis=0, keepdims=True) - 1)).astype(int)
    limit = 2 * np.take_along_axis(sizes, rank, axis=0)
    limit[limit == 0] = np.inf  # mostly zeros, as in sparse counts
    return means.clip(-limit, limit)


def _largest(statistic: OneSample | OneWay, draws: np.ndarray) -> np.ndarray:
    """Each channel's largest absolute statistic under each draw, (draw, channel)."""
    step = max(_BLOCK_VALUES // 8 // int(np.prod(statistic.shape)), 32)
    batches = (draws[start : start + step] for start in range(0, len(draws), step))
    return np.concatenate([np.abs(statistic(batch)).max(axis=2) for batch in batches])


def _assemble(subjects: list[_Subject], tests: list[_Test], level: float) -> xr.Dataset:
    """Correct over all the subjects' sites, and label them."""
    statistics = np.concatenate([test.statistics for test in tests], axis=1)
    tested, p_value = ~np.isnan(statistics[0]), np.full(statistics.shape[1], np.nan)
    p_value[tested] = step_down_p_values(statistics[0, tested], statistics[1:, tested])
    own = {name: np.concatenate([t.variables[name] for t in tests]) for name in tests[0].variables}
    variables = {"effect": own.pop("effect"), "p_value": p_value, "significant": p_value <= level}
    variables |= {"statistic": statistics[0]} | own

    tables = []
    for subject in subjects:
        coords = subject.trials.coords
        labels = {name: coords[name].values for name in coords if coords[name].dims == ("channel",)}
        table = pd.DataFrame(labels | {"channel": subject.trials["channel"].values})
        if subject.name is not None:
            names = [f"{subject.name}/{channel}" for channel in table["channel"]]
            table = table.assign(subject=subject.name, electrode=table["channel"], channel=names)
        tables.append(table)
    result = xr.Dataset(
        {name: ("channel", values) for name, values in variables.items()},
        coords={name: ("channel", labels.to_numpy()) for name, labels in pd.concat(tables).items()},
        attrs={"level": level, "n_permutations": len(statistics) - 1},
    )
    if "series" in own and (units := subjects[0].trials.attrs.get("units")):
        result["effect"].attrs["units"] = units
    return result


def _response_curves(
    own: _Subject,
    channel: int,
    series: int,
    baseline: Baseline,
    n_samples: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """One site's mean response (1 + n_samples, time): as observed, and for resampled stimuli."""
    course = own.read(np.array([channel]))[:, 0, 0 if own.is_voltage else series]
    if own.is_voltage and series == 1:
        course = np.abs(course - course.mean(axis=1, keepdims=True))
    if (before := own.baseline(baseline)) is not None:
        course = course - course[:, before].mean(axis=1, keepdims=True)
    means = group_means(course, independent_units(own.trials))
    means = _clip(means[~np.isnan(means[:, 0])])
    n = len(means)
    weights = np.vstack([np.ones(n), rng.multinomial(n, np.full(n, 1 / n), n_samples)])
    return (weights / n).astype(means.dtype) @ means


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
    start = np.where((above < 0) & (samples < peak[:, None]), samples, -1).max(axis=1)
    if kind == "onset":
        low, high = above[rows, start], above[rows, start + 1]
        crossing = start - low / np.where(start < 0, 1, high - low)
        return np.where(start < 0, -np.inf, np.interp(crossing, samples, times))
    stop = np.where((above < 0) & (samples > peak[:, None]), samples, len(times)).min(axis=1)
    inside = (samples > start[:, None]) & (samples < stop[:, None]) & np.isin(samples, window)
    weights = np.where(inside, above, 0).astype(float)
    return weights @ times / weights.sum(axis=1)
