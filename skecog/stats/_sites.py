"""Read the sites of one or more subjects for a test of each, and label the result."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeAlias

import numpy as np
import pandas as pd
import xarray as xr

from .._parameters import one_of, whole_number, within
from ..trials import (
    Interval,
    TimeAxis,
    TrialsLike,
    find_absent,
    read_trials,
    subject_rows,
    trial_coord,
    unwrap,
)
from ._correction import step_down_p_values

BLOCK_VALUES = 2**22  # values, or statistics, that are held at a time
FINEST_SPAN = 0.01  # seconds: the shortest span of time over which samples are averaged and tested

SubjectTrials: TypeAlias = "TrialsLike | Mapping[Any, TrialsLike]"
Baseline = Interval | Literal["before", "subtracted"]


@dataclass(frozen=True)
class Subject:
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
        return FINEST_SPAN if self.times is None else float(np.median(np.diff(self.times)))

    @property
    def wavelet_sd(self) -> np.ndarray:
        """How far each series blurs time, in seconds."""
        if self.is_voltage:
            return np.zeros(2)
        widths = self.trials.coords.get("wavelet_sd", xr.DataArray(0.0)).variable
        return widths.set_dims(
            {dim: self.trials.sizes[dim] for dim in self.other_dims}
        ).values.ravel()

    def label(self, dim: str, series: int) -> Any:
        """A series' label along an axis such as ``freq``, or NaN if this subject has none."""
        places = np.unravel_index(series, self.trials.shape[2:-1]) if self.other_dims else ()
        place = dict(zip(self.other_dims, places, strict=True)).get(dim)
        return np.nan if place is None else self.trials[dim].values[place]

    def read(self, channels: np.ndarray) -> np.ndarray:
        """Some channels' values, (trial, channel, series, time), without the amplitude series."""
        part = read_trials(self.trials.isel(channel=channels))
        values = part.read()
        find_absent(values, part.layout)
        return values.reshape(*values.shape[:2], -1, values.shape[-1])

    def blocks(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield a few of the used channels at a time, with their values."""
        step = max(BLOCK_VALUES * self.trials.shape[1] // self.trials.size, 1)
        for start in range(0, len(self.used), step):
            yield self.used[start : start + step], self.read(self.used[start : start + step])

    def samples(self, interval: Interval, name: str) -> np.ndarray:
        """The samples of an interval in seconds."""
        if self.times is None:
            raise ValueError(
                f"{name}={interval!r} needs the trials' times. Label them with "
                "as_trials(X, sfreq=..., tmin=...)."
            )
        if np.allclose(np.diff(self.times), self.step, rtol=1e-4):
            axis = TimeAxis(1 / self.step, self.times[0], len(self.times))
            return np.arange(len(self.times))[axis.samples(interval, name)]
        # Windows may be unevenly spaced, as after one long window for the baseline.
        start, stop = np.array(interval, float)  # None becomes NaN, which excludes nothing
        outside = (self.times < start - self.step / 100) | (self.times > stop + self.step / 100)
        if outside.all():
            raise ValueError(
                f"{name}={interval!r} holds none of the times of X, which run from "
                f"{self.times[0]:g} to {self.times[-1]:g} s. Give (start, stop) in seconds."
            )
        return np.flatnonzero(~outside)

    def window(self, window: Interval | None) -> np.ndarray:
        """The samples in which to look for a response."""
        if window is not None:
            return self.samples(window, "window")
        if self.times is None:
            return np.arange(self.trials.shape[-1])
        return self.samples((max(self.times[0], 0.0), None), "window")

    def baseline(self, baseline: Baseline) -> np.ndarray | None:
        """The samples of the baseline, or None if the values are to be compared with zero."""
        if not isinstance(baseline, str):
            return self.samples(baseline, "baseline")
        one_of("baseline", baseline, ["before", "subtracted"])
        if baseline == "subtracted":
            return None
        if self.times is not None and self.times[0] < -self.step / 100:
            return np.flatnonzero(self.times < -self.step / 100)
        is_summary = self.trials.shape[-1] == 1 and bool((self.trials < 0).any())
        if is_summary or _is_relative(self.trials):
            return None
        raise ValueError(
            "X has no times before the onset to serve as a baseline. Keep some, and label them "
            "with as_trials(X, sfreq=..., tmin=...); or pass baseline=(start, stop); or, if the "
            'values are relative to a baseline already, pass baseline="subtracted".'
        )


@dataclass(frozen=True)
class SiteTest:
    """One subject's result before the correction. Channels that were not tested hold NaN."""

    variables: dict[str, np.ndarray]  # each (channel,)
    statistics: np.ndarray  # (1 + n_permutations, channel): each site's largest, the observed first


def check_level(level: float, n_permutations: int) -> None:
    """Refuse settings under which nothing could be significant."""
    within("level", level, 0, 1, "()")
    if (1 + whole_number("n_permutations", n_permutations)) * level < 1:
        raise ValueError(
            f"n_permutations={n_permutations} can give no p-value as low as level={level}. Pass "
            f"at least {int(np.ceil(1 / level)) - 1}."
        )


def read_subjects(X: Any, voltage: bool | None) -> list[Subject]:
    """Take one subject's trials, a stack or a mapping apart."""
    if isinstance(X, Mapping):
        bounds = np.cumsum([0, *map(len, X.values())])
        return [
            _read_subject(name, own, np.arange(start, stop), voltage)
            for (name, own), start, stop in zip(X.items(), bounds, bounds[1:], strict=False)
        ]
    X = unwrap(X)
    by_subject, subjects = subject_rows(trial_coord(X, "subject"), len(X)), []
    if len(by_subject) == 1:
        return [_read_subject(None, X, np.arange(len(X)), voltage)]
    for name, rows in by_subject.items():
        together = np.ptp(rows) == len(rows) - 1  # then a slice, which copies nothing
        own = X[rows[0] : rows[-1] + 1] if together else X[rows]
        subjects.append(_read_subject(name, own, rows, voltage))
    return subjects


def _read_subject(name: object, X: Any, rows: np.ndarray, voltage: bool | None) -> Subject:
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
        if not trials.get_index(axis).is_monotonic_increasing:
            trials = trials.sortby(axis)
        times = trials[axis].values
    is_course = axis == "time" and trials.ndim == 3 and trials.shape[-1] > 1
    if voltage is None:
        # Power is known by its labels, and counts and rates by never being negative.
        is_power = {"freq", "band", "wavelet_sd"} & {*trials.coords} or _is_relative(trials)
        voltage = is_course and not is_power and bool((trials.data[:8][:, used] < 0).any())
    elif voltage and not is_course:
        raise ValueError(
            f"voltage=True needs (trial, channel, time), but X has {read.layout.dims}."
        )
    return Subject(name, trials, rows, np.flatnonzero(used), times, voltage)


def _is_relative(trials: xr.DataArray) -> bool:
    """Whether a baseline step has labelled the values."""
    return str(trials.attrs.get("units", "")).startswith(("dB", "z-score"))


def assemble(subjects: list[Subject], tests: list[SiteTest], level: float) -> xr.Dataset:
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
    result.attrs["signal"] = "voltage" if subjects[0].is_voltage else "power or counts"
    if "series" in own and (units := subjects[0].trials.attrs.get("units")):
        result["effect"].attrs["units"] = units
    return result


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
    >>> from skecog.stats import responsive
    >>> values = np.random.default_rng(2).normal(size=(50, 3)) + [2, 2, 0]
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
    values = groups["latency" if "latency" in result else "effect"]
    significant = groups["significant"]
    counts = {"n_sites": groups.size(), "n_significant": significant.sum()}
    spread = {"median": values.median(), "q25": values.quantile(0.25), "q75": values.quantile(0.75)}
    return pd.DataFrame(counts | {"share": significant.mean()} | spread)
