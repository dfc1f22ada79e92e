import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis.extra import numpy as npst

import skecog as se
from skecog.trials._label import label

LABELS = [
    np.array(["b", "a", "cc"]),
    np.array(["b", "a", None], object),
    np.array([3, 1, 2], "int16"),
    np.array([0.5, np.nan, 2], "float32"),
    np.array([True, False, False]),
    np.arange(6.0)[::-2],
    pd.date_range("2020", periods=3).to_numpy(),
]


def check(labels):
    values, dims = np.ones((len(labels), 2)), ("trial", "channel")
    coords = {
        "trial": (("trial",), labels),
        "other": (("trial",), labels),
        "both": (dims, values),
        "subject": ((), np.array("A")),
    }
    ours = label(values, dims, coords, {"line_freq": 50})
    theirs = xr.DataArray(values, coords, dims, attrs={"line_freq": 50})
    xr.testing.assert_identical(ours, theirs)
    assert {k: c.dtype for k, c in ours.coords.items()} == {
        k: c.dtype for k, c in theirs.coords.items()
    }
    assert list(ours.indexes) == ["trial"]
    pd.testing.assert_index_equal(ours.indexes["trial"], theirs.indexes["trial"])
    return ours


@pytest.mark.parametrize("labels", LABELS)
def test_equals_xarrays_constructor(labels):
    assert check(labels).sel(trial=labels[0]).shape == (2,)


@given(npst.arrays(npst.integer_dtypes(endianness="=") | npst.unicode_string_dtypes(), 4))
def test_kept_indexes_are_never_mistaken_for_one_another(labels):
    check(labels)


def test_results_share_no_labels_that_can_be_changed():
    trials = se.as_trials(np.ones((2, 3, 9)), sfreq=10, tmin=0, stimulus=[4, 5])
    first = se.Crop((0, 0.5)).fit_transform(trials)
    first["time"].attrs["units"] = "s"
    first["stimulus"].values[0] = 9
    first.attrs["line_freq"] = 60
    first["time"] = first["time"] + 1
    second = se.Crop((0, 0.5)).fit_transform(trials)
    xr.testing.assert_identical(second, trials[..., :6])
    assert second.stimulus.values.tolist() == [4, 5]
    assert not second.attrs
