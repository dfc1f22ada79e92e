import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import pdist
from sklearn.exceptions import NotFittedError

from skecog import BipolarReref, as_trials
from skecog.plotting import MontageDisplay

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
