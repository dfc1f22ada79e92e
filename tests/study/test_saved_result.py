from pathlib import Path

import h5netcdf
import numpy as np
import pytest
import xarray as xr

from skecog import EncodingResult, as_trials, run_encoding_study


@pytest.fixture
def path(planted, tmp_path):
    planted.result.save(tmp_path / "study.nc")
    return tmp_path / "study.nc"


def test_a_loaded_result_is_the_same_and_can_be_saved_over_itself(planted, path):
    EncodingResult.load(path).save(path)
    loaded = EncodingResult.load(path)
    xr.testing.assert_identical(loaded.dataset, planted.result.dataset)
    assert loaded.settings == planted.result.settings
    assert loaded.significant.dtype == bool
    assert loaded.to_frame().equals(planted.result.to_frame())


def test_odd_labels_survive(tmp_path):
    X = np.random.default_rng(0).normal(size=(30, 2))
    ids = np.array([f"é/{i:02}.png" for i in range(30)], dtype=object)
    y = as_trials(X, channels=["<b>", "脳"], stimulus=ids, bad=[True, False], x=[1, np.nan])
    y = y.assign_coords(note=("channel", [None, "a"]))
    run_encoding_study(None, y, features={"a/b": X}).save(tmp_path / "odd.nc")
    loaded = EncodingResult.load(tmp_path / "odd.nc")
    assert loaded.r.sel(layer="a/b", channel="脳") > 0.99
    assert loaded.split.stimulus.values.tolist() == ids.tolist()


def test_format_version_1_still_opens():
    result = EncodingResult.load(Path(__file__).parents[1] / "fixtures" / "result_v1.nc")
    assert result.best_layer.sel(channel="G1").values.tolist() == ["high", "low"]
    assert result.significant.sum() == 2
    assert len(result.sections()) == 8


def test_models_need_the_same_data_back(planted, path):
    loaded, X = EncodingResult.load(path), planted.features["low"]
    with pytest.raises(ValueError, match="with_data"):
        loaded.pipeline("low")
    with pytest.raises(ValueError, match="not those of the study"):
        loaded.with_data(None, -planted.trials, features=planted.features)
    model = loaded.with_data(None, planted.trials, features=planted.features).pipeline("low")
    xr.testing.assert_equal(model.predict(X), planted.result.pipeline("low").predict(X))


def test_damaged_foreign_and_newer_files_are_refused(planted, path):
    whole = path.read_bytes()
    flipped = bytearray(whole)
    flipped[whole.index(planted.result.r.values.tobytes()[:16]) + 2] ^= 1
    for content in [whole[: len(whole) // 2], b"", b"text", flipped]:
        path.write_bytes(content)
        with pytest.raises(ValueError, match="study.nc is damaged"):
            EncodingResult.load(path)
    planted.result.dataset.to_netcdf(path, engine="h5netcdf")
    with pytest.raises(ValueError, match="not written by"):
        EncodingResult.load(path)
    path.write_bytes(whole)
    with h5netcdf.File(path, "a") as file:
        file.attrs["format_version"] = 2
    with pytest.raises(ValueError, match="version 2.*Upgrade"):
        EncodingResult.load(path)
    with pytest.raises(FileNotFoundError):
        EncodingResult.load(path.with_name("missing.nc"))


def test_a_failed_write_leaves_the_old_file(planted, path, monkeypatch):
    def fail(self, target, **options):
        Path(target).write_bytes(b"half")
        raise OSError("disk full")

    whole = path.read_bytes()
    monkeypatch.setattr(xr.Dataset, "to_netcdf", fail)
    with pytest.raises(OSError, match="disk full"):
        planted.result.save(path)
    assert [file.read_bytes() for file in path.parent.iterdir()] == [whole]
