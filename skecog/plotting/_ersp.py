"""The event-related spectral perturbation (the thesis's figure 2-6)."""

from typing import Any, Self

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from .._captions import plain
from ..trials import read_trials
from ._panels import check_one_subject, draw_time_frequency, panels, window_dim


class ERSPDisplay:
    """The mean change from baseline over frequency and time.

    What the epoch's ends reach is hatched, as are the frequencies whose wavelets carry the response
    into the baseline. Make one with `from_trials` or `from_result`.

    Parameters
    ----------
    values : DataArray of shape (freq, time) or (freq, window)
        The mean response.
    title : str, optional
        Shown above the map.
    label : str, default="Change from baseline (dB)"
        Of the colour bar.

    Attributes
    ----------
    mesh_ : matplotlib.collections.QuadMesh
    ax_ : matplotlib.axes.Axes
    figure_ : matplotlib.figure.Figure

    Examples
    --------
    >>> from skecog import as_trials
    >>> spectra = as_trials(np.ones((5, 2, 3, 40)), sfreq=100, tmin=-0.1, freqs=[5, 10, 40])
    >>> ERSPDisplay.from_trials(spectra).values.shape
    (3, 40)
    """

    def __init__(
        self, values: xr.DataArray, title: str = "", label: str = "Change from baseline (dB)"
    ) -> None:
        self.values = values
        self.title = title
        self.label = label

    @classmethod
    def from_trials(cls, X: xr.DataArray, channel: Any = None, *, ax: Axes | None = None) -> Self:
        """Average the output of `BaselineDB` over trials, and draw it.

        Parameters
        ----------
        X : DataArray of shape (trial, channel, freq, time or window)
            Labelled trials in dB. Absent channels are skipped.
        channel : label, optional
            One channel's name, or its number if they have none. By default the mean of all but
            the bad channels and triggers.
        ax : matplotlib.axes.Axes, optional
            Where to draw. By default a new figure.

        Returns
        -------
        ERSPDisplay
            The drawn display.
        """
        if not isinstance(X, xr.DataArray) or "freq" not in X.dims or window_dim(X) is None:
            raise ValueError(
                "An ERSP needs labelled data with frequencies and times. Label the trials with "
                "as_trials, then apply MorletAmplitude and BaselineDB."
            )
        title = ""
        if channel is not None:
            if channel not in X["channel"].values.tolist():
                raise ValueError(f"channel={channel!r} is not among {X['channel'].values}.")
            X, title = X.sel(channel=channel), f"Site {channel}"
        elif "channel" in X.dims:
            X = X if "trial" in X.dims else X.expand_dims("trial")
            neural = read_trials(X.transpose("trial", "channel", ...)).neural_mask()
            X = X if neural.all() else X.where(xr.Variable(("trial", "channel"), neural))
            title = f"Mean of {neural.any(axis=0).sum()} sites"
        others = [dim for dim in X.dims if dim not in ("freq", window_dim(X))]
        units = X.attrs.get("units", "dB")
        label = "Amplitude" if units == "amplitude" else f"Change from baseline ({plain(units)})"
        return cls(X.mean(others), title, label).plot(ax)

    @classmethod
    def from_result(cls, result: Any, channel: Any = None, *, ax: Axes | None = None) -> Self:
        """Draw the mean of the responses that went into a study.

        Parameters
        ----------
        result : EncodingResult
            Of responses with frequencies and windows.
        channel : label, optional
            As in `from_trials`.
        ax : matplotlib.axes.Axes, optional
            Where to draw. By default a new figure.

        Returns
        -------
        ERSPDisplay
            The drawn display.
        """
        check_one_subject(result)
        return cls.from_trials(result.mean_response, channel, ax=ax)

    def plot(self, ax: Axes | None = None) -> Self:
        """Draw the map.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            Where to draw. By default a new figure.

        Returns
        -------
        ERSPDisplay
            This display.
        """
        (ax,) = panels(ax, 1, 1)
        limit = float(np.abs(self.values.fillna(0)).max()) or 1.0
        style = {"cmap": "RdBu_r", "vmin": -limit, "vmax": limit}
        self.mesh_ = draw_time_frequency(ax, self.values, self.label, **style)
        ax.set_title(plain(self.title))
        self.ax_, self.figure_ = ax, ax.figure
        return self
