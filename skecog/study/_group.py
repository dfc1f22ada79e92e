"""The results of several subjects, and the conclusions across them."""

import os
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Self, TypeVar

import pandas as pd
import xarray as xr

from . import _inference, _storage
from ._data import split_subjects
from ._inference import Sites, across_subjects, contrast_peaks, mean_of_subjects, with_intervals
from ._page import Section, write_page
from ._result import EncodingResult

T = TypeVar("T")


class GroupResult(Mapping[str, EncodingResult]):
    """Several subjects' studies: a mapping from each subject's name to its `EncodingResult`.

    `compare` and `contrast` give each subject's conclusion, and two tests across them:

    ``p_value``
        speaks of **these subjects**. It tests their mean, in which each counts equally, against
        the error that comes from the choice of images and from the noise.
    ``population_p_value``
        speaks of **the population** that the subjects were drawn from. It flips the signs of the
        subjects' differences, so it cannot fall below 0.05 with fewer than six subjects.

    Equal stimulus ids are taken to be the same image in all subjects. Without ids,
    `run_encoding_study` matches the subjects' images, or their rows of features. Each subject's own
    ``significant`` is corrected within that subject.

    Parameters
    ----------
    results : mapping from subject to EncodingResult
        `run_encoding_study` makes these from several subjects' responses. Studies that were run
        one by one can be joined too, if they have the same ids or the same order of images.

    Examples
    --------
    >>> import numpy as np
    >>> from skecog import run_encoding_study
    >>> rng = np.random.default_rng(0)
    >>> layers = {"low": rng.normal(size=(100, 3)), "high": rng.normal(size=(100, 3))}
    >>> responses = {name: layers["high"] + rng.normal(size=(100, 3)) for name in "AB"}
    >>> group = run_encoding_study(None, responses, features=layers, random_state=0)
    >>> group["A"].best_layer.values.tolist()
    ['high', 'high', 'high']
    >>> found = group.compare("high", "low")
    >>> bool(found.p_value < 0.001), float(found.population_p_value)
    (True, 0.5)
    """

    def __init__(self, results: Mapping[Any, EncodingResult]) -> None:
        self._results = {str(name): result for name, result in results.items()}
        if not results or not all(isinstance(r, EncodingResult) for r in results.values()):
            raise ValueError("results must map one or more subjects to their EncodingResult.")
        if len(levels := {result.settings["level"] for result in results.values()}) > 1:
            raise ValueError(f"The subjects' studies must have one level, not {sorted(levels)}.")
        self._level = levels.pop()

    def __getitem__(self, subject: object) -> EncodingResult:
        return self._results[str(subject)]

    def __iter__(self) -> Iterator[str]:
        return iter(self._results)

    def __len__(self) -> int:
        return len(self._results)

    def __repr__(self) -> str:
        lines = [f"{name}: {result!r}".replace("\n", "\n  ") for name, result in self.items()]
        return "\n".join([f"<GroupResult of {len(self)} subjects>", *lines])

    @property
    def bands(self) -> dict[str, list[float]]:
        """The bands that every subject has, with edges in hertz that span all of theirs."""
        each = [result.settings["bands"] for result in self.values()]
        return {
            name: [min(own[name][0] for own in each), max(own[name][1] for own in each)]
            for name in each[0]
            if all(name in own for own in each)
        }

    def _each(self, function: Callable[[xr.Dataset], T]) -> dict[str, T]:
        found = {}
        for name, result in self.items():
            try:
                found[name] = function(result.dataset)
            except ValueError as error:
                raise ValueError(f"Subject {name!r}: {error}") from error
        return found

    def model_scores(self, *, sites: Sites = None) -> xr.Dataset:
        """Each model's mean r over sites and then over subjects, with its interval.

        Parameters
        ----------
        sites : mapping, optional
            The sites to average, by their labels: ``{"region": "V1"}``.

        Returns
        -------
        xarray.Dataset
            As from `EncodingResult.model_scores`, for these subjects; and each one's
            ``subject_r``.
        """
        each = self._each(lambda dataset: _inference.mean_scores(dataset, "model", sites))
        found = with_intervals(mean_of_subjects(each.values()), self._level, "r")
        own = xr.concat([scores["r"] for scores in each.values()], "subject", join="inner")
        found["subject_r"] = own.assign_coords(subject=list(self))
        return found.rename(model_name="model")

    def compare(self, a: str, b: str, *, sites: Sites = None) -> xr.Dataset:
        """Test whether one model or layer predicts better, as in `EncodingResult.compare`.

        Parameters
        ----------
        a, b : str
            Names of models or of layers.
        sites : mapping, optional
            The sites to average, by their labels: ``{"region": "V1"}``.

        Returns
        -------
        xarray.Dataset
            ``difference``, ``low``, ``high`` and ``p_value`` for the mean of these subjects;
            ``population_p_value``; and ``subject_difference``, ``subject_p_value`` and so on,
            along ``subject``. All are by band, for the bands that every subject has.
        """
        each = self._each(lambda dataset: _inference.difference(dataset, a, b, sites))
        overall = with_intervals(mean_of_subjects(each.values()), self._level, "difference")
        own = {name: with_intervals(each[name], self._level, "difference") for name in self}
        return across_subjects(overall, own)

    def contrast(
        self,
        band_a: Any,
        band_b: Any,
        of: str = "layer",
        *,
        by: str = "band",
        band: Any = None,
        model: str | None = None,
        sites: Sites = None,
    ) -> xr.Dataset:
        """Test whether two bands or regions differ in their best layer or window.

        Across subjects, the best is that with the highest mean of the subjects' mean r.

        Parameters
        ----------
        band_a, band_b, of, by, band, model, sites : object
            As in `EncodingResult.contrast`.

        Returns
        -------
        xarray.Dataset
            As from `compare`, and the choices ``best_a`` and ``best_b``.
        """
        labels = (band_a, band_b)
        each = self._each(lambda d: _inference.profiles(d, labels, of, by, band, model, sites))
        a, b = (mean_of_subjects(scores) for scores in zip(*each.values(), strict=True))
        own = {name: contrast_peaks(pair[0], pair[1], self._level) for name, pair in each.items()}
        return across_subjects(contrast_peaks(a, b, self._level), own)

    def to_frame(self, per: str = "model") -> pd.DataFrame:
        """Every subject's `EncodingResult.to_frame`, in one table.

        Parameters
        ----------
        per : {"model", "site"}, default="model"
            One row for each model, or for each band and site.

        Returns
        -------
        pandas.DataFrame
            With ``subject`` as its first column.
        """
        tables = {name: result.to_frame(per) for name, result in self.items()}
        return pd.concat(tables, names=["subject"]).reset_index(0).reset_index(drop=True)

    def to_excel(self, path: str | os.PathLike[str], per: str = "site") -> None:
        """Write `to_frame` as a workbook, in which text stays text.

        Parameters
        ----------
        path : path
            Such as ``"sites.xlsx"``.
        per : {"site", "model"}, default="site"
            As in `to_frame`.
        """
        _storage.write_workbook(path, self.to_frame(per))

    def with_data(
        self, images: Any, responses: Any, *, features: Any = None, stimulus: Any = None
    ) -> Self:
        """Give a loaded result its inputs back, as in `EncodingResult.with_data`.

        Parameters
        ----------
        images, responses, features, stimulus : object
            What `run_encoding_study` was given. Anything else is refused.

        Returns
        -------
        GroupResult
            A new result with the same arrays.
        """
        given = split_subjects(images, responses, features, stimulus) or {}
        if set(given) != set(self):
            raise ValueError(f"responses must hold the subjects {list(self)}, not {list(given)}.")
        results = {}
        for name, result in self.items():
            shown, trials, models, ids = given[name]
            results[name] = result.with_data(shown, trials, features=models, stimulus=ids)
        return type(self)(results)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write all subjects to one netCDF file with a checksum, whole or not at all.

        Parameters
        ----------
        path : path
            Such as ``"group.nc"``.
        """
        studies = {name: (result.dataset, result.settings) for name, result in self.items()}
        _storage.write(path, _storage.GROUP, studies)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read a file that `save` wrote.

        Parameters
        ----------
        path : path
            The file.

        Returns
        -------
        GroupResult
            Without images or responses; see `with_data`.
        """
        studies = _storage.read(path, _storage.GROUP)
        return cls({name: EncodingResult(*study) for name, study in studies.items()})

    def sections(self, *, grid: Any = None, n_steps: int = 30) -> list[Section]:
        """The parts of the report: the conclusions across subjects, and then each subject's.

        Parameters
        ----------
        grid, n_steps : object
            As in `report`.

        Returns
        -------
        list of Section
            Each with its text, table and figures.
        """
        from ._report import build_group_sections  # loads matplotlib

        return build_group_sections(self, grid, n_steps)

    def report(
        self,
        path: str | os.PathLike[str],
        *,
        title: str = "Encoding study",
        simulated: bool = False,
        grid: Any = None,
        n_steps: int = 30,
    ) -> None:
        """Write one self-contained HTML file, which starts with the conclusions across subjects.

        Parameters
        ----------
        path, title, simulated, n_steps : object
            As in `EncodingResult.report`.
        grid : (rows, columns), or a mapping from lead or from subject to that, optional
            For the maps, if the sites have no positions.
        """
        write_page(path, title, self.sections(grid=grid, n_steps=n_steps), simulated=simulated)
