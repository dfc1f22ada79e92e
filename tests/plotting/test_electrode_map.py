import matplotlib.pyplot as plt
import numpy as np
import pytest
import xarray as xr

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
