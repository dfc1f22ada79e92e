import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy.spatial.distance import pdist

from skecog.plotting import ElectrodeMapDisplay

COORDS = {
    "channel": ["G1", "G2", "G3", "$\\bad{$"],
    "x": ("channel", [0.0, 1, 0, 1]),
    "y": ("channel", [0.0, 0, 1, 1]),
    "region": ("channel", ["V4", "V1", "V1", None]),
}
EFFECT = xr.DataArray([2.0, -1, 0.5, np.nan], COORDS, "channel", name="effect")


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def filled(display):
    return (display.sites_.get_facecolors()[:, :3] < 1).any(axis=1).tolist()


def test_a_dataset_is_drawn_by_position_with_its_significant_sites_filled():
    display = ElectrodeMapDisplay.from_values(
        xr.Dataset({"effect": EFFECT, "significant": abs(EFFECT) > 0.7})
    )
    display.figure_.canvas.draw()
    np.testing.assert_array_equal(display.sites_.get_offsets() + 0.5, np.c_[EFFECT.x, EFFECT.y])
    assert filled(display) == [True, True, False, False]
    assert display.colorbar_.ax.get_ylim() == (-2, 2)
    assert [text.get_text() for text in display.ax_.texts][:2] == ["G1", "G2"]


def test_a_labelled_mask_is_matched_by_name():
    display = ElectrodeMapDisplay.from_values(EFFECT, mask=(EFFECT > 1)[::-1])
    assert filled(display) == [True, False, False, False]


def test_regions_are_columns_with_their_counts():
    display = ElectrodeMapDisplay.from_values(EFFECT, mask=EFFECT > 0, by="region")
    ticks = [text.get_text() for text in display.ax_.get_xticklabels()]
    assert ticks == ["V1 (1/2)", "V4 (1/1)", "unknown (0/1)"]
    assert display.sites_.get_offsets()[0].tolist() == [1, 2]


def test_text_takes_the_order_of_its_categories_and_plain_arrays_a_grid():
    layers = np.array(["low", "high", "low", "high"])
    display = ElectrodeMapDisplay.from_values(layers, categories=["low", "high"], grid=(2, 2))
    assert [text.get_text() for text in display.colorbar_.ax.get_yticklabels()] == ["low", "high"]
    assert display.points.tolist() == [[0, 0], [1, 0], [0, -1], [1, -1]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"values": EFFECT.expand_dims(band=2)}, "one value for each site"),
        ({"mask": [True]}, "each of the 4 sites"),
        ({"by": "lobe"}, "by='lobe'"),
        ({"values": EFFECT.to_dataset(), "variable": "r"}, "variable='r'"),
    ],
)
def test_bad_input_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        ElectrodeMapDisplay.from_values(**{"values": EFFECT} | options)


def test_one_subject_of_a_stack_is_named_and_loses_its_padding():
    values = xr.DataArray([1.0, 2, np.nan], {"electrode": ("channel", ["G1", "G2", ""])}, "channel")
    display = ElectrodeMapDisplay.from_values(values)
    assert [text.get_text() for text in display.ax_.texts] == ["G1", "G2"]


def test_a_mask_from_a_table_is_matched_by_name():
    mask = pd.Series({"G3": False, "G2": False, "G1": True})
    assert filled(ElectrodeMapDisplay.from_values(EFFECT, mask=mask)) == [True, False, False, False]


def drawn(positions):
    coords = {name: ("channel", axis) for name, axis in zip("xyz", positions.T, strict=True)}
    values = xr.DataArray(np.ones(len(positions)), coords, "channel")
    return ElectrodeMapDisplay.from_values(values).points


@pytest.mark.parametrize("order", [[0, 1, 2, 3], [2, 0, 3, 1]])
def test_a_scalp_is_seen_from_above_with_the_forehead_at_the_top(order):
    tp9_af7_af8_tp10 = np.array([[-86.0, -47, -46], [-55, 69, -11], [56, 70, -11], [86, -47, -46]])
    sides = np.array([[-1, -1], [-1, 1], [1, 1], [1, -1]])
    np.testing.assert_array_equal(np.sign(drawn(tp9_af7_af8_tp10[order])), sides[order])


@pytest.mark.parametrize(("right", "up"), [(0, 1), (2, 1), (0, 2)])
@pytest.mark.parametrize("tilt", [-0.4, 0, 0.4])
def test_a_flat_array_keeps_its_shape_and_its_anatomical_directions(right, up, tilt):
    cells = np.indices((3, 5)).reshape(2, -1).T - [1.0, 2]
    positions = np.full((15, 3), 0.1)
    positions[:, [right, up]] += cells * [1, np.cos(tilt)]
    positions[:, 3 - right - up] += cells[:, 1] * np.sin(tilt)
    np.testing.assert_allclose(drawn(positions), cells, atol=1e-5)


def test_a_strip_keeps_its_spacing_and_runs_upwards_with_y():
    positions = np.outer([0, 1, 3, 4], [2.0, 1, 0.5])
    points = drawn(positions)
    np.testing.assert_allclose(pdist(points), pdist(positions))
    assert (np.diff(points, axis=0) > 0).all()
