"""The result of one subject's encoding study."""

import os
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike
from sklearn.base import clone
from sklearn.pipeline import Pipeline, make_pipeline

from .._arrays import group_means, nearest_label, pearson
from .._parameters import one_of
from ..encoding import RidgeEncoder
from . import _inference, _storage
from ._assemble import PER_MODEL, PER_SITE
from ._data import StudyData, is_encoder, read_study
from ._design import Design, fill_absent, read_design
from ._inference import Sites, with_intervals
from ._page import Section, write_page


def _variable(name: str) -> Any:
    return property(lambda self: self.dataset.get(name), doc=f"``dataset[{name!r}]``.")


class EncodingResult:
    """Scores, p-values and assignments from `run_encoding_study`, for one subject.

    Each attribute is a DataArray with the responses' own labels. Below, ``...`` stands for the
    responses' axes after ``trial``, and *site* for those of them that are not ``freq`` or
    ``window``. An attribute that does not apply is ``None``, and ``band`` is left out if the
    study has no bands. The coordinate ``model`` runs along ``layer``. Bad and trigger channels
    keep their places, with NaN for their scores.

    Parameters
    ----------
    dataset : xarray.Dataset
        All the arrays.
    settings : dict
        What the study was run with.
    data : object, optional
        Its images and responses. They are not saved; see `with_data`.

    Attributes
    ----------
    r, r_low, r_high : (layer, ...)
        Pearson's r on held-out images, averaged over the folds, and its interval.
    r_valid : (layer, ...)
        The r by which layers and windows are chosen. It is estimated within each fold's training
        images, or with `split` on the validation images.
    statistic : (layer, ...)
        What is tested. Without an effect it is about standard normal.
    p_value, significant : (layer, ...)
        One-sided and corrected over all the models; and whether that is at most the level.
    uncorrected_p_value : (layer, ...)
        Each model's own p-value.
    uncorrected_threshold : (layer, ...)
        With `split`, the largest r among a model's own permutations (the thesis's threshold).
        Otherwise its largest statistic among the sign flips, converted to about the scale of r.
    alpha : (layer, ...)
        The ridge penalties, as a geometric mean over the folds.
    noise_ceiling : (...)
        From the repeats, if single trials were given.
    r_relative : (layer, ...)
        `r` over the ceiling; NaN where that is 0.
    mean_response, n_outliers : (...)
        The mean over the images, and the number of trials that were left out as outliers.
    best_layer, best_window : (band, site)
        The pair with the highest `r_valid`, averaged over the band's frequencies. Every site
        has one: use `best_significant` to tell which mean something.
    best_r, best_r_low, best_r_high : (band, site)
        The band's mean r, with each fold scored at the pair that its training images chose.
    best_significant : (band, site)
        Whether any of the site's models in the band is significant. With `split`, whether the best
        pair is, at any frequency of the band.
    layer_stability, window_stability : (band, site)
        The share of resamples of the images that make the same choice.
    in_band : (band, freq)
        Which frequencies each band holds.
    null_max : (permutation,)
        The largest statistic (or cluster mass) among all the models, under each sign flip.
    split, test_fold : (stimulus,)
        ``"train"``, ``"valid"``, ``"test"`` or ``"unused"``; and the fold that tests the stimulus,
        or -1. With cross-validation every stimulus is tested.
    notes : list of str
        What was done about the design, and what is therefore not claimed.

    Examples
    --------
    >>> from skecog import run_encoding_study
    >>> X = np.random.default_rng(0).normal(size=(100, 3))
    >>> result = run_encoding_study(None, X[:, :2], features={"x": X}, random_state=0)
    >>> result
    <EncodingResult: 2 of 2 models significant (layer: 1, channel: 2)>
    >>> result.to_frame()[["layer", "channel", "significant"]]
      layer  channel  significant
    0     x        0         True
    1     x        1         True
    """

    r = _variable("r")
    r_low = _variable("r_low")
    r_high = _variable("r_high")
    r_valid = _variable("r_valid")
    statistic = _variable("statistic")
    p_value = _variable("p_value")
    significant = _variable("significant")
    uncorrected_p_value = _variable("uncorrected_p_value")
    uncorrected_threshold = _variable("uncorrected_threshold")
    alpha = _variable("alpha")
    noise_ceiling = _variable("noise_ceiling")
    mean_response = _variable("mean_response")
    n_outliers = _variable("n_outliers")
    best_layer = _variable("best_layer")
    best_window = _variable("best_window")
    best_r = _variable("best_r")
    best_r_low = _variable("best_r_low")
    best_r_high = _variable("best_r_high")
    best_significant = _variable("best_significant")
    layer_stability = _variable("layer_stability")
    window_stability = _variable("window_stability")
    in_band = _variable("in_band")
    null_max = _variable("null_max")
    split = _variable("split")
    test_fold = _variable("test_fold")

    def __init__(
        self, dataset: xr.Dataset, settings: dict[str, Any], data: StudyData | None = None
    ) -> None:
        self.dataset = dataset
        self.settings = settings
        self._data = data

    def __repr__(self) -> str:
        sizes = ", ".join(f"{dim}: {size}" for dim, size in self.r.sizes.items())
        counts = f"{int(self.significant.sum()):,} of {int(self.r.count()):,} models significant"
        return "\n".join([f"<EncodingResult: {counts} ({sizes})>", *self.notes])

    @cached_property
    def _design(self) -> Design:
        assert self._data is not None
        return read_design(self._data, self._data.layers())

    @property
    def notes(self) -> list[str]:
        """What was done about the design, and what is therefore not claimed."""
        return list(self.settings["notes"])

    @property
    def r_relative(self) -> Any:
        """r over the noise ceiling."""
        if (ceiling := self.noise_ceiling) is None:
            return None
        return (self.r / ceiling.where(ceiling > 0)).rename("r_relative")

    def r_at_best(self, *dims: str, by_band: bool = False) -> xr.DataArray:
        """r at the best place along some axes, as each fold's training images choose it.

        Use this in place of ``r.max(dims)``, which chooses by the scores themselves and so is too
        high.

        Parameters
        ----------
        *dims : str
            Axes of `r`, such as ``"layer"`` and ``"window"``.
        by_band : bool, default=False
            First average the frequencies within each band, if there are bands.

        Returns
        -------
        DataArray
            With the other axes of `r`.
        """
        for dim in dims:
            one_of("dims", dim, self.r.dims)
        r, criterion = self.dataset["fold_r"], self.dataset["fold_r_valid"]
        if by_band and self.in_band is not None:
            weights = self.in_band / self.in_band.sum("freq")
            r, criterion = (xr.dot(values, weights, dim="freq") for values in (r, criterion))
        if dims:
            chosen = r.isel(criterion.fillna(0).argmax(list(dims)))
            r = chosen.drop_vars([name for name in r.coords if set(r[name].dims) & set(dims)])
        return r.mean("fold", skipna=False).rename("r")

    def model_scores(self, *, sites: Sites = None) -> xr.Dataset:
        """Each model's mean r over sites, at their best layers and windows, with its interval.

        Parameters
        ----------
        sites : mapping or array of bool, optional
            As in `compare`.

        Returns
        -------
        xarray.Dataset
            ``r``, ``low``, ``high`` and ``p_value`` (two-sided, against 0), over ``model`` and
            the bands. The interval is symmetric in Fisher's z, so it lies within -1..1.
        """
        scores = _inference.mean_scores(self.dataset, "model", sites)
        return with_intervals(scores, self.settings["level"], "r").rename(model_name="model")

    def compare(self, a: str, b: str, *, sites: Sites = None) -> xr.Dataset:
        """Test whether one model, or one layer, predicts better than another.

        Each is scored by its mean r over the sites, at the layers and windows that each fold's
        training images choose. The error comes from the images, so the conclusion holds for these
        sites and for new images of the same kind.

        Parameters
        ----------
        a, b : str
            Names of models or of layers.
        sites : mapping or array of bool, optional
            The sites to average, as a mask or by their labels: ``{"region": "V1"}``. By default
            all. Do not choose them by one of the two models' scores.

        Returns
        -------
        xarray.Dataset
            ``difference`` (`a` less `b`), ``low``, ``high`` and a two-sided ``p_value``, by band
            where there are bands. The p-values are not corrected for the number of bands.

        Notes
        -----
        The images fall into 50 groups, and the error is a linearised jackknife over these. The
        folds train on each other, which can double the variance of a cross-validated score [1]_,
        so with `cv` the variance is doubled, and for scores near chance tripled.

        References
        ----------
        .. [1] Bengio and Grandvalet (2004). No unbiased estimator of the variance of K-fold
           cross-validation. Journal of Machine Learning Research 5, 1089-1105.
        """
        scores = _inference.difference(self.dataset, a, b, sites)
        return with_intervals(scores, self.settings["level"], "difference")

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
        """Test whether two bands, or two regions, differ in their best layer or window.

        The best is that with the highest mean r over the sites. A band that is merely weaker, or
        that no layer predicts, therefore shows no difference.

        Parameters
        ----------
        band_a, band_b : str
            Two bands; or two labels of the coordinate `by`.
        of : {"layer", "window"}, default="layer"
            The choice to contrast.
        by : str, default="band"
            Or a coordinate of the sites, such as ``"region"``.
        band : str, optional
            The band in which to contrast two regions, if there are several bands.
        model : str, optional
            Whose layers to contrast, if there are several models and some have several layers.
        sites : mapping or array of bool, optional
            As in `compare`.

        Returns
        -------
        xarray.Dataset
            ``difference`` (the first less the second, in layers or in seconds), ``low``, ``high``
            and ``p_value``; and the two choices, ``best_a`` and ``best_b``.

        Notes
        -----
        The null hypothesis is that some layer is the best of both. It is rejected only if every
        layer is significantly worse than another in one of the two, as in multiple comparisons
        with the best [1]_. The errors are those of `compare`.

        References
        ----------
        .. [1] Hsu (1984). Constrained simultaneous confidence intervals for multiple comparisons
           with the best. Annals of Statistics 12, 1136-1144.
        """
        pair = _inference.profiles(self.dataset, (band_a, band_b), of, by, band, model, sites)
        return _inference.contrast_peaks(pair[0], pair[1], self.settings["level"])

    def to_frame(self, per: str = "model") -> pd.DataFrame:
        """A tidy table. For a spreadsheet, use `to_excel`.

        Parameters
        ----------
        per : {"model", "site"}, default="model"
            One row for each model, or for each band and site with its best layer and window.

        Returns
        -------
        pandas.DataFrame
            A column for each axis, then one for each attribute, and the ``model`` and ``region``.
        """
        one_of("per", per, ["model", "site"])
        names = [*PER_MODEL, "noise_ceiling"] if per == "model" else PER_SITE
        table = self.dataset[[name for name in names if name in self.dataset]]
        if "noise_ceiling" in table:
            table["r_relative"] = self.r_relative
        labels = [name for name in ("model", "region") if name in table.coords]
        table = table.reset_coords([name for name in labels if name not in table.dims])
        return table.reset_coords(drop=True).to_dataframe(table[names[0]].dims).reset_index()

    def to_excel(self, path: str | os.PathLike[str], per: str = "site") -> None:
        """Write `to_frame` as a workbook, in which text stays text.

        A spreadsheet program that opens a CSV file runs a name such as ``=1+1`` as a formula, and
        turns the site ``1-2`` into a date.

        Parameters
        ----------
        path : path
            Such as ``"sites.xlsx"``.
        per : {"site", "model"}, default="site"
            As in `to_frame`.
        """
        _storage.write_workbook(path, self.to_frame(per))

    def pipeline(self, layer: str, **target: Any) -> Pipeline:
        """Fit one of the study's models again, as an ordinary pipeline.

        Parameters
        ----------
        layer : str
            One of the study's layers.
        **target : labels
            Such as ``channel="G1-G2", freq=22, window=0.1``. The nearest frequency and time are
            taken, and an axis that is not named is kept whole.

        Returns
        -------
        sklearn.pipeline.Pipeline
            The layer's transformer and `RidgeEncoder`; for a given matrix, `RidgeEncoder` alone;
            or the model's own encoder. It is fitted on all images, or with `split` on the
            training images.
        """
        if (data := self._data) is None:
            raise ValueError(
                "A saved result holds no images or responses. Call with_data(images, responses, "
                "features=...) first."
            )
        one_of("layer", layer, self.r["layer"].values.tolist())
        model, trials = self.r["model"].sel(layer=layer).item(), _select(data.trials, target)
        source, own = data.models[model], layer.removeprefix(f"{model}/" * data.prefixed)
        # The responses are prepared as in the study, and then get their own unit back.
        design, part = self._design, "test" if self.settings["cv"] else "train"
        train = np.flatnonzero(self.split.values[design.first] == part)
        table = trials.values.reshape(len(trials), -1)
        y, mean, scale, _ = design.responses(table, train, self.settings["reject_outliers"])
        values = np.nan_to_num(fill_absent(y) * scale + mean).reshape(-1, *trials.shape[1:])
        labels = {name: coord for name, coord in trials.coords.items() if "trial" not in coord.dims}
        responses = xr.DataArray(values, labels, trials.dims)
        if isinstance(source, dict):
            X = source["" if "" in source else own][design.first[train]]
            return make_pipeline(RidgeEncoder()).fit(X, responses)
        steps = [clone(source)] if is_encoder(source) else [clone(source), RidgeEncoder()]
        if len(steps) == 2 and "layers" in source.get_params():
            steps[0].set_params(layers=own)
        return make_pipeline(*steps).fit(data.images_for(model, design.first[train]), responses)

    def with_data(
        self,
        images: Any,
        responses: Any,
        *,
        features: Any = None,
        stimulus: ArrayLike | None = None,
    ) -> Self:
        """Give a loaded result its inputs back, for `pipeline` and the report's images.

        Parameters
        ----------
        images, responses, features, stimulus : object
            What `run_encoding_study` was given. Anything else is refused.

        Returns
        -------
        EncodingResult
            A new result with the same arrays.
        """
        data = read_study(images, responses, features, stimulus)
        if other := self._what_differs(data):
            raise ValueError(
                f"These {other} are not those of the study. Pass what run_encoding_study was "
                f"given (its models were {self.settings['models']})."
            )
        return type(self)(self.dataset, self.settings, data)

    def _what_differs(self, data: StudyData) -> str | None:
        saved, described = self.settings["models"], data.describe()
        if list(saved) != list(described) or any(
            (saved[name] is None) != (own is None)
            or any((own or {}).get(key) != value for key, value in (saved[name] or {}).items())
            for name, own in described.items()
        ):
            return "features"
        labels: list[tuple[Any, Any]] = [(data.ids, self.split["stimulus"])]
        labels += [
            (data.trials[dim], self.r[dim]) for dim in data.trials.dims[1:] if dim in self.r.dims
        ]
        if data.trials.dims[1:] != self.r.dims[1:] or not all(
            np.array_equal(np.asarray(a).astype(str), np.asarray(b).astype(str)) for a, b in labels
        ):
            return "responses"
        if "fingerprint" not in self.dataset:
            return None if self._scores_recur(data) else "responses, images or features"
        if data.image_digest() != self.settings["image_digest"]:
            return "images"
        found, expected = data.fingerprint(), self.dataset["fingerprint"].values
        if found.shape != expected.shape:
            return "features"
        tolerance = 1e-3 * expected.std(axis=1) + 1e-5 * np.abs(expected).max(axis=1)
        differs = np.abs(found - expected).max(axis=1) > tolerance
        return "responses" if differs[0] else "features" if differs.any() else None

    def _scores_recur(self, data: StudyData) -> bool:
        """Format 1 has no fingerprint, so its best model is fitted again, as it was then."""
        best = self.r.isel(self.r.argmax(...))
        layer = next(item for item in data.layers() if item.name == best["layer"].item())
        place = {dim: int(i) for dim, i in self.r.argmax(...).items() if dim != "layer"}
        y = group_means(data.trials.isel(place).values.astype(float), data.rows)
        train, test = ((self.split == part).values & ~np.isnan(y) for part in ("train", "test"))
        assert layer.matrix is not None
        predicted = RidgeEncoder().fit(layer.matrix[train], y[train]).predict(layer.matrix[test])
        same_mean = np.isclose(
            np.nanmean(y), self.mean_response.isel(place), atol=1e-3 * np.nanstd(y)
        )
        return bool(same_mean and abs(pearson(predicted, y[test]) - best) < 0.02)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the arrays and settings to a netCDF file with a checksum, whole or not at all.

        Parameters
        ----------
        path : path
            Such as ``"study.nc"``. Any netCDF-4 reader opens it.
        """
        _storage.write(path, _storage.SINGLE, {"": (self.dataset, self.settings)})

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read a file that `save` wrote, in this release or an earlier one.

        Parameters
        ----------
        path : path
            The file.

        Returns
        -------
        EncodingResult
            Without images or responses; see `with_data`.
        """
        return cls(*_storage.read(path, _storage.SINGLE)[""])

    def sections(self, *, grid: Any = None, n_steps: int = 30) -> list[Section]:
        """The parts of the report, to be put on a page with others by `write_page`.

        Parameters
        ----------
        grid, n_steps : object
            As in `report`.

        Returns
        -------
        list of Section
            Each with its text, table and figures.
        """
        from ._report import build_sections  # loads matplotlib

        return build_sections(self, self._data, grid, n_steps)

    def report(
        self,
        path: str | os.PathLike[str],
        *,
        title: str = "Encoding study",
        simulated: bool = False,
        grid: Any = None,
        n_steps: int = 30,
    ) -> None:
        """Write one self-contained HTML file with the conclusions, figures and methods.

        Parameters
        ----------
        path : path
            Such as ``"report.html"``.
        title : str, default="Encoding study"
            The page's heading.
        simulated : bool, default=False
            Say at the top that the data are simulated.
        grid : (rows, columns) or mapping from lead to that, optional
            For the maps, if the sites have no positions.
        n_steps : int, default=30
            Steps of image optimisation for the two best bands' models, which take most of the time.
            0 shows only the preferred test images.
        """
        write_page(path, title, self.sections(grid=grid, n_steps=n_steps), simulated=simulated)


def _select(responses: xr.DataArray, target: dict[str, Any]) -> xr.DataArray:
    for dim, label in target.items():
        if dim not in responses.dims[1:]:
            raise ValueError(f"The responses have no axis {dim!r}, only {responses.dims[1:]}.")
        place = nearest_label(responses[dim].values, label, dim)
        responses = responses.isel({dim: place}, drop=True)
    return responses
