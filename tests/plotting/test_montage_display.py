import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import pdist
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline

from skecog import Batched, BipolarReref, as_trials
from skecog.plotting import MontageDisplay
from skecog.preprocessing import FindBadChannels

NAMES = [f"G{n}" for n in range(1, 25)] + ["S1", "S2", "S3", r"$\EKG$"]


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


@pytest.mark.parametrize("placed", [False, True])
def test_a_grid_is_drawn_as_a_grid(placed):
    rows, columns = np.divmod(np.arange(24), 6)
    tilted = {"x": 6.0 * columns, "y": 8.0 * columns, "z": 10.0 * rows + 5}
    positions = {axis: np.r_[values, [np.nan] * 4] for axis, values in tilted.items() if placed}
    trials = as_trials(np.zeros((1, 28)), channels=NAMES, bad=["G9"], **positions)
    reref = BipolarReref(grid=None if placed else (4, 6)).fit(trials)
    display = MontageDisplay.from_estimator(reref)
    display.figure_.canvas.draw()

    points = np.array([display.points_[name] for name in NAMES[:27]])
    assert_allclose(points[:24] - points[0], np.column_stack([columns, rows]), atol=1e-9)
    assert pdist(points).min() > 0.99
    drawn = [[display.points_[name] for name in pair] for pair in reref.pairs_]
    assert_allclose(display.lines_.get_segments(), drawn)
    assert np.flatnonzero(display.contacts_.get_facecolors()[:, 0] < 1).tolist() == [8]
    assert NAMES[-1] in display.ax_.get_xlabel()


def test_explicit_pairs_on_given_axes():
    reref = BipolarReref([("G1", "S1"), ("S1", "S3")], channels=NAMES).fit(np.zeros((1, 28)))
    ax = plt.subplots()[1]
    assert MontageDisplay.from_estimator(reref, ax=ax).ax_ is ax
    assert {"G1", "S1", "S3"} <= {text.get_text() for text in ax.texts}


def test_needs_a_fitted_step():
    with pytest.raises(NotFittedError):
        MontageDisplay.from_estimator(BipolarReref())


@pytest.mark.parametrize("paired", [False, True])
def test_bad_channels_are_shown_with_their_reasons(paired):
    X = np.random.default_rng(0).normal(size=(6, 28, 200))
    X[:, 2], X[:, 9] = 0, 20 * X[:, 9]
    steps = FindBadChannels(), BipolarReref(grid=(4, 6)) if paired else "passthrough"
    chain = Batched(make_pipeline(*steps)).fit(as_trials(X, sfreq=200, tmin=0, channels=NAMES))
    display = MontageDisplay.from_estimator(chain)
    display.figure_.canvas.draw()
    legend = display.ax_.get_legend()
    assert [text.get_text() for text in legend.texts] == ["flat", "noisy"]
    colours = [patch.get_facecolor() for patch in legend.get_patches()]
    assert_allclose(display.contacts_.get_facecolors()[[2, 9]], colours)
    assert "G3 (flat: constant)\nG10 (noisy: " in display.ax_.get_xlabel()
    assert len(display.lines_.get_segments()) == 18 * paired
