"""Which sites respond to the stimuli, and which tell their classes apart."""

from collections.abc import Iterator

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from .._arrays import group_means
from ..trials import Interval
from ._contrasts import (
    Labellings,
    OneSample,
    OneWay,
    draw_signs,
    drift_factors,
    independent_units,
    read_labels,
)
from ._sites import (
    BLOCK_VALUES,
    FINEST_SPAN,
    Baseline,
    SiteTest,
    Subject,
    SubjectTrials,
    assemble,
    check_level,
    read_subjects,
)


def responsive(
    X: SubjectTrials,
    *,
    window: Interval | None = None,
    baseline: Baseline = "before",
    voltage: bool | None = None,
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
    voltage : bool, optional
        Whether `X` holds voltages, whose amplitude is tested as well as their mean. By default they
        are time courses that go below zero and are not labelled as power, dB or z-scores. The
        result's attribute ``signal`` records the choice.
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
            unit of `X`. For voltages, the change in their root mean square.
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
    stimuli alone. Values that come without their baseline are tested against zero, and t is scaled
    down if they are skewed [2]_ or drift.

    References
    ----------
    .. [1] Westfall and Young (1993). Resampling-based multiple testing.
    .. [2] Hall (1992). On the removal of skewness by transformation.

    Examples
    --------
    >>> from skecog import as_trials
    >>> values = np.random.default_rng(0).normal(size=(60, 3, 50))
    >>> values[:, 0, 30:40] += 1
    >>> responsive(as_trials(values, sfreq=100, tmin=-0.2)).significant.values
    array([ True, False, False])
    """
    check_level(level, n_permutations)
    subjects, rng = read_subjects(X, voltage), np.random.default_rng(random_state)
    tests = [compare_with_baseline(own, window, baseline, n_permutations, rng) for own in subjects]
    return assemble(subjects, tests, level).drop_vars("series")


def selective(
    X: SubjectTrials,
    y: ArrayLike | str,
    *,
    window: Interval | None = None,
    voltage: bool | None = None,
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
    voltage : bool, optional
        Whether `X` holds voltages, whose amplitude is tested as well as their mean. By default they
        are time courses that go below zero and are not labelled as power, dB or z-scores. The
        result's attribute ``signal`` records the choice.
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
    check_level(level, n_permutations)
    subjects, rng = read_subjects(X, voltage), np.random.default_rng(random_state)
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
        tests.append(_compare_classes(own, labellings, window))
    return assemble(subjects, tests, level)


def compare_with_baseline(
    own: Subject,
    window: Interval | None,
    baseline: Baseline,
    n_permutations: int,
    rng: np.random.Generator,
) -> SiteTest:
    """One subject's part of `responsive`. ``series`` is each site's most significant series."""
    after, before = own.window(window), own.baseline(baseline)
    if before is not None and not len(after := np.setdiff1d(after, before)):
        raise ValueError(f"window={window!r} lies within baseline={baseline!r}. Move one of them.")
    units = independent_units(own.trials)
    signs = draw_signs(units.max() + 1, n_permutations, rng)
    n_channels = own.trials.shape[1]
    effect, best = np.full((2, n_channels), np.nan)
    statistics = np.full((len(signs), n_channels), np.nan)
    changes = np.zeros((len(units), n_channels))
    for channels, values in own.blocks():
        changes[:, channels] = _change(values, after, before, own.is_voltage)
        effect[channels] = group_means(changes[:, channels], np.zeros_like(units))[0]
        largest = []
        for series, blur in enumerate(own.wavelet_sd):
            # The epoch's edges distort wavelets, which could pass for a response.
            margin = round(2 * blur / own.step)
            late = after[: len(after) - min(margin, len(after) // 3)] if window is None else after
            course = values[:, :, 0 if own.is_voltage else series]
            if before is None:
                differences = [course[..., late]]
            else:
                early = before[min(margin, len(before) // 3) :] if baseline == "before" else before
                measure = np.abs if own.is_voltage and series == 1 else np.asarray
                differences = [measure(a) - measure(b) for a, b in _pairs(course, late, early)]
            spans = [_span_means(group_means(part, units), own.step) for part in differences]
            t = OneSample(clip_extremes(np.concatenate(spans, axis=-1)))
            largest.append(_largest(t, signs))
            if before is None:  # unlike differences from a mirrored baseline, these may be skewed
                largest[-1][0] = np.abs(t.less_skew()).max(axis=1)
        statistics[:, channels] = np.max(largest, axis=0)
        best[channels] = np.argmax(largest, axis=0)[0]
    if before is None:
        statistics[0] /= drift_factors(own.trials, changes, units)
    statistics[:, np.isnan(effect)] = np.nan
    return SiteTest({"effect": effect, "series": best}, statistics)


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


def _change(
    values: np.ndarray, after: np.ndarray, before: np.ndarray | None, is_voltage: bool
) -> np.ndarray:
    """Each trial's effect, (trial, channel), as `responsive` defines it."""
    if before is None:
        return values[..., after].mean(axis=(2, 3))
    if not is_voltage:
        return values[..., after].mean(axis=(2, 3)) - values[..., before].mean(axis=(2, 3))
    squares = sum(np.square(pair).sum(axis=-1) for pair in _pairs(values[:, :, 0], after, before))
    late, early = np.sqrt(squares / len(after))
    return late - early


def _compare_classes(own: Subject, labellings: Labellings, window: Interval | None) -> SiteTest:
    """One subject's part of `selective`."""
    after, n_channels = own.window(window), own.trials.shape[1]
    observed, n_classes = labellings.labels[0], len(labellings.names)
    effect, preferred = np.full(n_channels, np.nan), np.full(n_channels, None, dtype=object)
    statistics = np.full((len(labellings.labels), n_channels), np.nan)
    for channels, values in own.blocks():
        series = [values[..., after]]
        if own.is_voltage:
            series.append(np.abs(series[0] - series[0].mean(axis=-1, keepdims=True)))
        means = np.concatenate([labellings.means(part) for part in series], axis=2)
        n = (~np.isnan(means[:, :, 0, 0])).sum(axis=0)
        if not (tested := n > n_classes).any():
            continue
        channels, means, n = channels[tested], means[:, tested], n[tested, None]
        cells = _span_means(means - np.fmax.reduce(means), own.step).reshape(*means.shape[:2], -1)
        cells = clip_extremes(cells - np.nanmedian(cells, axis=0))
        robust = OneWay(cells, labellings.strata, equal_var=False)
        statistics[:, channels] = _largest(robust, labellings.labels)
        f = OneWay(cells, labellings.strata, equal_var=True)(observed[None])[0]
        excess = np.where(f > 0, f - 1, 0) * (n_classes - 1)
        effect[channels] = np.mean(excess / (excess + n - 1), axis=1)
        level = (means[:, :, 1:] if own.is_voltage else means).mean(axis=(2, 3))
        highest = np.nanargmax(group_means(level, observed), axis=0)
        preferred[channels] = labellings.names[highest].tolist()
    return SiteTest({"effect": effect, "preferred": preferred}, statistics)


def _span_means(values: np.ndarray, step: float) -> np.ndarray:
    """Means along the last axis over spans of 10 ms, four times that, and so on up to the whole."""
    n = values.shape[-1]
    sums = np.zeros((*values.shape[:-1], n + 1))
    np.cumsum(values, axis=-1, out=sums[..., 1:])
    width = stride = min(max(round(FINEST_SPAN / step), 1), n)
    means = []
    while True:
        starts = np.unique(np.minimum(np.arange(0, n, stride), n - width))
        means.append((sums[..., starts + width] - sums[..., starts]) / width)
        if width == n:
            return np.concatenate(means, axis=-1)
        width, stride = min(4 * width, n), 2 * width


def clip_extremes(means: np.ndarray) -> np.ndarray:
    """Limit each cell to twice its 90th percentile in size, which no permutation changes."""
    sizes = np.sort(np.abs(means), axis=0)  # absent units go last
    rank = (0.9 * ((~np.isnan(sizes)).sum(axis=0, keepdims=True) - 1)).astype(int)
    limit = 2 * np.take_along_axis(sizes, rank, axis=0)
    limit[limit == 0] = np.inf  # mostly zeros, as in sparse counts
    return means.clip(-limit, limit)


def _largest(statistic: OneSample | OneWay, draws: np.ndarray) -> np.ndarray:
    """Each channel's largest absolute statistic under each draw, (draw, channel)."""
    step = max(BLOCK_VALUES // 8 // int(np.prod(statistic.shape)), 32)
    batches = (draws[start : start + step] for start in range(0, len(draws), step))
    return np.concatenate([np.abs(statistic(batch)).max(axis=2) for batch in batches])
