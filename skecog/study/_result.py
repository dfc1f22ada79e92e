"""The result of an encoding study."""

import math
import os
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike
from sklearn.base import clone
from sklearn.pipeline import Pipeline, make_pipeline

from ..encoding import RidgeEncoder
from . import _storage
from ._assemble import PER_MODEL, PER_SITE
from ._data import StudyData, read_study
from ._page import Section, write_page
from ._plan import PARTS


def _variable(name: str) -> Any:
    return property(lambda self: self.dataset.get(name), doc=f"``dataset[{name!r}]``.")


class EncodingResult:
    """Scores, p-values and assignments from `run_encoding_study`.

    Each attribute is a DataArray with the responses' own labels. Below, ``...`` stands for the
    responses' axes after ``trial``, and *site* for those of them that are not ``freq`` or
    ``window``. An attribute that does not apply is ``None``, and ``band`` is left out if the
    study has no bands.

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
    r, r_valid : (layer, ...)
        Pearson's r on the test images, and on the validation images.
    p_value, significant : (layer, ...)
        One-sided and corrected over all the models; and whether that is at most the level.
    uncorrected_p_value, uncorrected_threshold : (layer, ...)
        Each model's own permutation p-value, and its largest permuted r (the thesis's threshold).
    alpha : (layer, ...)
        The ridge penalties.
    noise_ceiling : (...)
        From the repeats, if single trials were given.
    r_relative : (layer, ...)
        `r` over the ceiling; NaN where that is 0.
    mean_response : (...)
        The mean over the stimuli.
    best_layer, best_window : (band, site)
        The pair with the highest validation r, averaged over the band's frequencies. Every site
        has one: use `best_significant` to tell which mean something.
    best_r, best_significant : (band, site)
        That pair's mean test r, and whether it is significant at any frequency of the band.
    layer_stability, window_stability : (band, site)
        The share of bootstrap samples of the validation images that make the same choice.
    in_band : (band, freq)
        Which frequencies each band holds.
    null_max : (permutation,)
        The largest r among all the models in each permutation.
    split : (stimulus,)
        ``"train"``, ``"valid"``, ``"test"`` or ``"unused"``.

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
    r_valid = _variable("r_valid")
    p_value = _variable("p_value")
    significant = _variable("significant")
    uncorrected_p_value = _variable("uncorrected_p_value")
    uncorrected_threshold = _variable("uncorrected_threshold")
    alpha = _variable("alpha")
    noise_ceiling = _variable("noise_ceiling")
    mean_response = _variable("mean_response")
    best_layer = _variable("best_layer")
    best_window = _variable("best_window")
    best_r = _variable("best_r")
    best_significant = _variable("best_significant")
    layer_stability = _variable("layer_stability")
    window_stability = _variable("window_stability")
    in_band = _variable("in_band")
    null_max = _variable("null_max")
    split = _variable("split")

    def __init__(
        self, dataset: xr.Dataset, settings: dict[str, Any], data: StudyData | None = None
    ) -> None:
        self.dataset = dataset
        self.settings = settings
        self._data = data

    def __repr__(self) -> str:
        sizes = ", ".join(f"{dim}: {size}" for dim, size in self.r.sizes.items())
        found = int(self.significant.sum())
        return f"<EncodingResult: {found:,} of {self.r.size:,} models significant ({sizes})>"

    @property
    def r_relative(self) -> Any:
        """Test r over the noise ceiling."""
        ceiling = self.noise_ceiling
        return (
            None if ceiling is None else (self.r / ceiling.where(ceiling > 0)).rename("r_relative")
        )

    def to_frame(self, per: str = "model") -> pd.DataFrame:
        """A tidy table.

        Parameters
        ----------
        per : {"model", "site"}, default="model"
            One row for each model, or for each band and site with its best layer and window.

        Returns
        -------
        pandas.DataFrame
            A column for each axis, then one for each attribute.
        """
        if per not in ("model", "site"):
            raise ValueError(f"per={per!r} must be 'model' or 'site'.")
        names = [*PER_MODEL, "noise_ceiling"] if per == "model" else PER_SITE
        arrays = {name: self.dataset.variables[name] for name in names if name in self.dataset}
        if "noise_ceiling" in arrays:
            arrays["r_relative"] = self.r_relative.variable
        sizes = dict(arrays[names[0]].sizes)
        shape = tuple(sizes.values())
        columns = {
            dim: self.dataset.get_index(dim)
            .take(np.tile(np.arange(shape[axis]), math.prod(shape[:axis])))
            .repeat(math.prod(shape[axis + 1 :]))
            for axis, dim in enumerate(sizes)
        }
        values = {name: array.set_dims(sizes).values.flatten() for name, array in arrays.items()}
        return pd.DataFrame(columns | values, copy=False)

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
            `CNNFeatures` and `RidgeEncoder`, fitted on the training images. For a study of given
            matrices, `RidgeEncoder` alone.
        """
        if (data := self._data) is None:
            raise ValueError(
                "A saved result holds no images or responses. Call with_data(images, responses, "
                "features=...) first."
            )
        if layer not in (layers := self.r["layer"].values.tolist()):
            raise ValueError(f"layer={layer!r} is not one of the study's: {layers}.")
        train = np.flatnonzero(self.split == PARTS[0])
        y = _select(data.responses.isel(trial=train), target)
        y = y.fillna(y.mean("trial")).fillna(0).drop_vars(["run", "stimulus"], errors="ignore")
        if data.images is not None:
            steps = [clone(data.network).set_params(layers=layer), RidgeEncoder()]
            X: Any = data.images.take(train)
        else:
            steps, X = [RidgeEncoder()], data.features()[layer][train]
        return make_pipeline(*steps).fit(X, y, ridgeencoder__groups=data.pictures[train])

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
            What `run_encoding_study` was given.

        Returns
        -------
        EncodingResult
            A new result with the same arrays.
        """
        data = read_study(images, responses, features, stimulus)
        ids, means = data.responses["stimulus"].values, data.responses.mean("trial").values
        saved = self.mean_response.values
        if (
            data.describe() != self.settings["features"]
            or not np.array_equal(ids.astype(str), self.split["stimulus"].values.astype(str))
            or means.shape != saved.shape
            or np.nanmax(np.abs(means - saved)) > 1e-3 * np.nanmax(np.abs(data.responses[0]))
        ):
            raise ValueError(
                "These responses or features are not those of the study. Pass what "
                f"run_encoding_study was given (features: {self.settings['features']})."
            )
        return type(self)(self.dataset, self.settings, data)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the arrays and settings to a netCDF file, whole or not at all.

        Parameters
        ----------
        path : path
            Such as ``"study.nc"``. Any netCDF-4 reader opens it.
        """
        _storage.write(path, self.dataset, self.settings)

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
        return cls(*_storage.read(path))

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
        """Write one self-contained HTML file with the figures, the settings and the methods.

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
            Steps of image optimisation for each band's best model, which take most of the time.
            0 shows only the preferred test images.
        """
        write_page(path, title, self.sections(grid=grid, n_steps=n_steps), simulated=simulated)


def _select(responses: xr.DataArray, target: dict[str, Any]) -> xr.DataArray:
    for dim, label in target.items():
        if dim not in responses.dims[1:]:
            raise ValueError(f"The responses have no axis {dim!r}, only {responses.dims[1:]}.")
        labels = responses[dim].values
        if labels.dtype.kind == "f":
            slack = max(np.abs(np.diff(labels)).max(initial=0), 0.1 * np.abs(labels).max())
            near = np.abs(labels - label)
            found = (near == near.min()) & (near <= slack)
        else:
            found = labels == label
        if not found.any():
            raise ValueError(f"{dim}={label!r} is not among the study's: {labels}.")
        responses = responses.isel({dim: found.argmax()}, drop=True)
    return responses
