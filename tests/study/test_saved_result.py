import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from skecog import EncodingResult, as_trials, run_encoding_study
from skecog.features import PixelFeatures
from skecog.study import GroupResult, _storage

FIXTURES = Path(__file__).parents[1] / "fixtures"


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
    xr.testing.assert_identical(
        loaded.compare("low", "high"), planted.result.compare("low", "high")
    )
    xr.testing.assert_equal(xr.load_dataset(path).r, planted.result.r)


def test_odd_labels_survive(tmp_path):
    X = np.random.default_rng(0).normal(size=(30, 2))
    ids = np.array([f"é/{i:02}.png" for i in range(30)], dtype=object)
    y = as_trials(X, channels=["<b>", "脳"], stimulus=ids, bad=[True, False], x=[1, np.nan])
    y = y.assign_coords(note=("channel", [None, "a"]))
    run_encoding_study(None, y, features={"a/b": X}).save(tmp_path / "odd.nc")
    loaded = EncodingResult.load(tmp_path / "odd.nc")
    assert loaded.r.sel(layer="a/b", channel="脳") > 0.99
    assert loaded.split.stimulus.values.tolist() == ids.tolist()


@pytest.mark.parametrize("name", ["result_v1", "result_v1_trials_fdr", "result_v1_network"])
def test_format_1_opens_whole(name, tmp_path):
    stored, result = (
        xr.load_dataset(FIXTURES / f"{name}.nc"),
        EncodingResult.load(FIXTURES / f"{name}.nc"),
    )
    for variable in stored.variables:
        np.testing.assert_array_equal(result.dataset[variable], stored[variable])
    assert json.loads(stored.attrs["settings"]).items() <= result.settings.items()
    assert ((result.r_low <= result.r + 1e-6) & (result.r - 1e-6 <= result.r_high)).all()
    assert len(result.to_frame()) == result.r.size
    result.report(tmp_path / "report.html")
    result.save(tmp_path / "again.nc")
    xr.testing.assert_identical(EncodingResult.load(tmp_path / "again.nc").dataset, result.dataset)
    with pytest.raises(ValueError, match="format 1"):
        result.compare(*result.r.layer.values[[0, -1]])


def test_format_1_takes_back_only_its_own_data():
    rng = np.random.default_rng(0)  # as when the fixture was made
    features = {name: rng.normal(size=(60, 3)) for name in ["low", "high"]}
    ids, values = np.tile(np.arange(60), 2), rng.normal(size=(120, 2, 3, 2))
    values[:, 0, 2, 0] += 4 * features["low"][ids, 0]
    values[:, 0, 0, 1] += 4 * features["high"][ids, 0]
    result = EncodingResult.load(FIXTURES / "result_v1_trials_fdr.nc")
    labels = {dim: result.r[dim].values for dim in result.r.dims[1:]}
    labels["stimulus"] = ("trial", [f"é{i:02}" for i in ids])
    trials = xr.DataArray(values, labels, ["trial", *result.r.dims[1:]])
    result.with_data(None, trials, features=features).pipeline("low")
    with pytest.raises(ValueError, match="not those of the study"):
        result.with_data(None, trials.copy(data=values[::-1]), features=features)


def test_models_need_the_same_data_back(planted, path):
    loaded, X = EncodingResult.load(path), planted.features["low"]
    with pytest.raises(ValueError, match="with_data"):
        loaded.pipeline("low")
    for trials in [-planted.trials, planted.trials.copy(data=planted.trials[::-1])]:
        with pytest.raises(ValueError, match="responses are not those of the study"):
            loaded.with_data(None, trials, features=planted.features)
    with pytest.raises(ValueError, match="features are not those of the study"):
        loaded.with_data(None, planted.trials, features=planted.features | {"low": X[::-1]})
    loaded.with_data(None, planted.trials.astype("float32"), features=planted.features)
    model = loaded.with_data(None, planted.trials, features=planted.features).pipeline("low")
    xr.testing.assert_equal(model.predict(X), planted.result.pipeline("low").predict(X))


def test_other_images_are_refused():
    images, pixels = np.random.default_rng(0).random((30, 4, 4, 3)), PixelFeatures(image_size=4)
    result = run_encoding_study(images, images[:, 0, 0], features=pixels)
    result.with_data(images.copy(), images[:, 0, 0], features=pixels)
    with pytest.raises(ValueError, match="images are not those"):
        result.with_data(images[::-1], images[:, 0, 0], features=pixels)


def test_damage_is_found_before_any_parsing(planted, path, monkeypatch):
    whole, rng = path.read_bytes(), np.random.default_rng(0)
    contents = [whole[: len(whole) // 2], whole[:-1], whole[:-500] + bytes(500), b"", b"text"]
    for place in [0, len(whole) - 1, len(whole) - 70, *rng.integers(len(whole), size=30)]:
        contents.append(whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :])
    monkeypatch.setattr(xr, "load_dataset", lambda *_, **__: pytest.fail("it was parsed"))
    for content in contents:
        path.write_bytes(content)
        with pytest.raises(ValueError, match="study.nc is damaged"):
            EncodingResult.load(path)


def test_foreign_and_newer_files_are_refused(planted, path, monkeypatch):
    with pytest.raises(ValueError, match="Open it with skecog.EncodingResult.load"):
        GroupResult.load(path)
    with monkeypatch.context() as patch:
        patch.setattr(_storage, "FORMAT_VERSION", 3)
        planted.result.save(path)
    with pytest.raises(ValueError, match="version 3.*Upgrade"):
        EncodingResult.load(path)
    planted.result.dataset.to_netcdf(path, engine="h5netcdf")
    with pytest.raises(ValueError, match="not written by"):
        EncodingResult.load(path)
    with pytest.raises(FileNotFoundError):
        EncodingResult.load(path.with_name("missing.nc"))


def test_a_full_disk_raises_and_leaves_the_old_file(planted, path):
    resource, whole = pytest.importorskip("resource"), path.read_bytes()
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(whole) // 2, limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            planted.result.save(path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [file.read_bytes() for file in path.parent.iterdir()] == [whole]


def test_a_workbook_keeps_text_as_text(planted, tmp_path):
    openpyxl, names = pytest.importorskip("openpyxl"), ["=1+1", "1-2", "007", "#N/A"]
    result = EncodingResult(planted.result.dataset.assign_coords(channel=names), {})
    result.to_excel(tmp_path / "sites.xlsx")
    cells = openpyxl.load_workbook(tmp_path / "sites.xlsx").active["B"][1:5]
    assert [(cell.value, cell.data_type) for cell in cells] == [(name, "s") for name in names]
    table = pd.read_excel(tmp_path / "sites.xlsx")
    np.testing.assert_allclose(table["best_r"], result.best_r.values.ravel())


def test_a_missing_region_is_not_saved_as_a_name(planted, tmp_path):
    regions = np.array(["V1", None, np.nan, "V4"], object)
    dataset = planted.result.dataset.assign_coords(region=("channel", regions))
    EncodingResult(dataset, planted.result.settings).save(tmp_path / "study.nc")
    loaded = EncodingResult.load(tmp_path / "study.nc")
    assert loaded.r.region.values.tolist() == ["V1", "", "", "V4"]
