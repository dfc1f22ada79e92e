"""The file format of fitted estimators."""

import errno
import hashlib
import io
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import skecog as se
from skecog import _saving
from skecog._saving import read_state, write_state

STATE = {
    "plain": [None, True, 1.5, np.inf, "tensor", {"$array": "/numbers"}, '"sha256":"' + "1" * 64],
    "keys": {("a", 1): (), 2: np.ones(2), "2": np.zeros(2), "a/b": 0},
    "text": np.array([["x", "yz"]]),
    "objects": np.array(["a", 1, None], dtype=object),
    "numbers": np.arange(6, dtype="int16").reshape(2, 3)[:, ::-1],
    "scalar": np.array(2.5),
    "empty": np.zeros((0, 2), bool),
    "dates": np.array(["2020-01-02"], dtype="datetime64[ns]"),
}


@pytest.fixture
def path(tmp_path):
    write_state(tmp_path / "state", "thing", STATE)
    return tmp_path / "state"


def test_the_state_comes_back_with_its_types(path):
    version, loaded = read_state(path, "thing")
    assert version == 2
    np.testing.assert_equal(loaded, STATE)
    assert loaded["keys"]["a", 1] == ()
    for key, value in STATE.items():
        if isinstance(value, np.ndarray):
            assert (loaded[key].dtype, loaded[key].shape) == (value.dtype, value.shape)


def test_other_tools_can_read_and_verify_the_file(path):
    with safetensors.safe_open(path, "numpy") as file:
        np.testing.assert_array_equal(file.get_tensor("/numbers"), STATE["numbers"])
        checksum = file.metadata()["sha256"]
    blanked = path.read_bytes().replace(checksum.encode(), b"0" * 64)
    assert hashlib.sha256(blanked).hexdigest() == checksum


def test_any_changed_byte_or_cut_is_refused_before_parsing(path, monkeypatch):
    whole = path.read_bytes()
    monkeypatch.setattr(_saving, "json", None)
    monkeypatch.setattr(_saving, "safetensors", None)
    for i, byte in enumerate(whole):
        for damaged in whole[:i], whole[:i] + bytes([byte ^ 1 << i % 8]) + whole[i + 1 :]:
            monkeypatch.setattr(Path, "read_bytes", lambda _, damaged=damaged: damaged)
            with pytest.raises(ValueError, match="damaged"):
                read_state(path, "thing")


def test_a_cut_file_of_format_1_is_refused(path):
    old = Path(__file__).parent / "fixtures" / "set_decoder_v1.safetensors"
    path.write_bytes(old.read_bytes()[:-4])
    with pytest.raises(ValueError, match="damaged"):
        se.SetDecoder.load(path)


def test_foreign_and_newer_files_are_refused(path, monkeypatch):
    with pytest.raises(ValueError, match="holds a thing"):
        read_state(path, "other")
    monkeypatch.setattr(_saving, "FORMAT_VERSION", 1)
    with pytest.raises(ValueError, match="Upgrade"):
        read_state(path, "thing")
    safetensors.numpy.save_file({}, path)
    with pytest.raises(ValueError, match="not written by skecog"):
        read_state(path, "thing")


def test_a_full_disk_raises_and_spares_the_earlier_file(path, monkeypatch):
    class Full(io.FileIO):
        def write(self, data):
            super().write(data[:10])
            raise OSError(errno.ENOSPC, "No space left on device")

    before = path.read_bytes()
    with monkeypatch.context() as patch:
        patch.setattr(Path, "open", lambda self, mode: Full(self, mode))
        with pytest.raises(OSError, match="No space"):
            write_state(path, "thing", {})
    assert list(path.parent.iterdir()) == [path]
    assert path.read_bytes() == before
