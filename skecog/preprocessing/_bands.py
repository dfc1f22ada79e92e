"""Average over bands of frequencies."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from .._parameters import positive
from ..trials import Interval, Layout
from ._step import Batch, Stage, Step, Stream

Bands = Mapping[str, Interval] | Sequence[Interval] | Interval | str | None

_USUAL_BANDS = {
    "theta": (4.0, 8.0),
    "alpha": (8.0, 13.0),
    "beta": (13.0, 30.0),
    "gamma": (30.0, 70.0),
    "high gamma": (70.0, 150.0),
}
_THESIS_BANDS = {"theta": (4.0, 7.0), "gamma": (17.0, 26.0)}
_ROUNDING = 1e-6  # relative


def band_masks(freqs: ArrayLike, bands: Bands = None) -> dict[str, np.ndarray]:
    """Tell which frequencies each band holds.

    Parameters
    ----------
    freqs : array of shape (freq,)
        In hertz.
    bands : mapping from name to (low, high), one or more (low, high), or "thesis", optional
        In hertz, both ends included; ``None`` leaves an end open. A band that holds no frequency
        is an error. By default, those that hold one of theta (4-8 Hz), alpha (8-13), beta
        (13-30), gamma (30-70) and high gamma (70-150); where two of these meet, a frequency
        belongs to the upper one. ``"thesis"`` is theta at 4-7 Hz and "gamma" at 17-26 Hz.

    Returns
    -------
    dict
        From each band's name to a boolean mask of shape (freq,).

    Examples
    --------
    >>> {name: mask.tolist() for name, mask in band_masks([6, 8, 12]).items()}
    {'theta': [True, False, False], 'alpha': [False, True, True]}
    """
    freqs = np.asarray(freqs, float)
    masks: dict[str, np.ndarray] = {}
    for name, (low, high) in _read_bands(bands).items():
        mask = (freqs >= low * (1 - _ROUNDING)) & (freqs <= high * (1 + _ROUNDING))
        if bands is None:
            masks = {lower: held & ~mask for lower, held in masks.items()}
        elif not mask.any():
            raise ValueError(
                f"bands has {name!r}, from {low:g} to {high:g} Hz, which holds none of the "
                f"n_features={len(freqs)} frequencies {freqs.round(1).tolist()}. Widen it."
            )
        masks[name] = mask
    return {name: mask for name, mask in masks.items() if mask.any()}


def band_edges(freqs: ArrayLike, bands: Bands = None) -> dict[str, tuple[float, float]]:
    """Give the edges of the bands of :func:`band_masks`, as far as the frequencies reach.

    Parameters
    ----------
    freqs : array of shape (freq,)
        In hertz.
    bands : mapping, one or more (low, high), or "thesis", optional
        As in :func:`band_masks`.

    Returns
    -------
    dict
        From each band's name to its (low, high) in hertz.

    Examples
    --------
    >>> band_edges([20, 40, 100])
    {'beta': (20.0, 30.0), 'gamma': (30.0, 70.0), 'high gamma': (70.0, 100.0)}
    """
    freqs, edges = np.asarray(freqs, float), _read_bands(bands)
    return {
        name: (float(max(edges[name][0], freqs.min())), float(min(edges[name][1], freqs.max())))
        for name in band_masks(freqs, bands)
    }


def _read_bands(bands: Bands) -> dict[str, np.ndarray]:
    """Each band's name and edges, from any of the forms that `bands` may take."""
    if bands is None or (isinstance(bands, str) and bands == "thesis"):
        bands = _USUAL_BANDS if bands is None else _THESIS_BANDS
    try:
        listed = list(bands.values()) if isinstance(bands, Mapping) else bands
        edges = np.array(listed, float, ndmin=2)  # None becomes NaN
    except (TypeError, ValueError):
        edges = np.empty(0)
    if edges.shape[1:] != (2,):
        raise ValueError(f"bands={bands!r} must map names to (low, high) in hertz.")
    edges = np.where(np.isnan(edges), [0, np.inf], edges)
    names = bands if isinstance(bands, Mapping) else [f"{low:g}-{high:g} Hz" for low, high in edges]
    return dict(zip(map(str, names), edges, strict=True))


class BandAverage(Step):
    """Average the frequencies within each band.

    The ``freq`` axis stays, with one entry per band. Amplitude falls with frequency, so put
    :class:`BaselineDB` first to let all of a band count equally.

    Parameters
    ----------
    bands : mapping from name to (low, high), one or more (low, high), or "thesis", optional
        In hertz, both ends included; ``None`` leaves an end open. By default theta, alpha, beta,
        gamma and high gamma, as :func:`~skecog.preprocessing.band_masks` defines them.
    freqs : array of float, or float, optional
        For a plain array: its frequencies in hertz, such as ``MorletAmplitude.freqs_``, or the
        spacing of a Fourier spectrum that starts at 0 Hz. They lie along the last axis, except
        in ``(trial, channel, freq, time)``.

    Attributes
    ----------
    bands_ : dict
        From each band's name to the frequencies that it averages. Labelled output has the names
        as ``band``, and the means of these frequencies as ``freq``.

    Examples
    --------
    >>> step = BandAverage({"beta": (13, 30), "high gamma": (70, 150)}, freqs=[20, 50, 80, 120])
    >>> step.fit_transform(np.array([[1.0, 2.0, 3.0, 5.0]]))
    array([[1., 4.]])
    """

    def __init__(self, bands: Bands = None, *, freqs: ArrayLike | None = None) -> None:
        self.bands = bands
        self.freqs = freqs

    def _check_axes(self, stream: Stream) -> Stream:
        return stream if stream.layout.labelled else super()._check_axes(stream)  # windows are fine

    def _fit(self, stream: Stream) -> None:
        freqs = self._frequencies(stream.layout)
        inside = band_masks(freqs, self.bands)
        if not inside:
            raise ValueError(
                f"bands=None, but none of the usual bands holds one of the n_features={len(freqs)} "
                f"frequencies {freqs.round(1).tolist()}. Pass bands={{name: (low, high)}}."
            )
        self._inside = np.array(list(inside.values()))
        self.bands_ = {name: freqs[mask] for name, mask in inside.items()}

    def _frequencies(self, layout: Layout) -> np.ndarray:
        size, known = layout.shape[_axis(layout)], layout.get("freq")
        if self.freqs is None:
            if known is None:
                raise ValueError(
                    "X does not carry its frequencies. Pass freqs to BandAverage, or label the "
                    "data with as_trials before MorletAmplitude."
                )
            return known.astype(float)
        given = np.asarray(self.freqs, float)
        if given.ndim == 0:
            given = positive("freqs", self.freqs, "hertz") * np.arange(size)
        if given.shape != (size,) or (known is not None and not np.allclose(given, known)):
            raise ValueError(
                f"freqs={self.freqs!r} contradicts X, whose frequencies are "
                f"{f'n_features={size}' if known is None else known}. Pass those, or leave it out."
            )
        return given

    def _describe(self) -> str:
        bands = (f"{name} ({f.min():.3g} to {f.max():.3g} Hz)" for name, f in self.bands_.items())
        return f"Averaged over the frequencies in {', '.join(bands)}."

    def _stage(self, layout: Layout) -> Stage:
        axis, inside = _axis(layout), self._inside
        weights = inside / inside.sum(axis=1, keepdims=True)
        coords: dict[str, object] = {
            "freq": ("freq", [freqs.mean() for freqs in self.bands_.values()]),
            "band": ("freq", list(self.bands_)),
        }
        if "edge" in layout.coords and layout.coords["edge"][0][:1] == ("freq",):
            coords["edge"] = (layout.coords["edge"][0], inside @ layout.coords["edge"][1])
        for name in ("wavelet_sd", "baseline_leak"):  # a band is as bad as its worst wavelet
            if name in layout.coords:
                coords[name] = ("freq", (inside * layout.coords[name][1]).max(axis=1))
        averaged = layout.swap(layout.dims[axis], {"freq": len(inside)}, **coords)
        return BandMeans(averaged, axis + 1, weights)


@dataclass
class BandMeans(Stage):
    """The stage of `BandAverage`: a product with `weights` (band, freq) along `axis`."""

    axis: int
    weights: np.ndarray

    def __call__(self, batch: Batch) -> np.ndarray:
        before, after = batch.values.shape[: self.axis], batch.values.shape[self.axis + 1 :]
        spectra = batch.values.reshape(math.prod(before), -1, math.prod(after))
        return (self.weights.astype(spectra.dtype) @ spectra).reshape(*before, -1, *after)


def _axis(layout: Layout) -> int:
    """Where the frequencies lie, after trial."""
    if "freq" in layout.dims:
        return layout.dims.index("freq")
    if layout.labelled:
        raise ValueError(
            f"BandAverage needs a freq axis, but X has {layout.describe()} after trial. Put "
            "MorletAmplitude before it."
        )
    return len(layout.dims) - 1
