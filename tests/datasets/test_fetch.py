import hashlib
import io
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from skecog import average_repeats
from skecog.datasets import fetch_macaque_v1_lfp, fetch_macaque_v4
from skecog.datasets._sources import V4


@pytest.fixture
def server():
    """Serves `server.files` on loopback, and lists the paths asked for in `server.asked`."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.asked.append(self.path)
            self.send_response(200 if self.path in server.files else 404)
            self.end_headers()
            self.wfile.write(server.files.get(self.path, b""))

        def log_message(self, *args):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.asked = {}, []
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.fixture
def small_v4(server, monkeypatch):
    """A recording of three grey images and two units, in the authors' layout."""
    archive, counts = io.BytesIO(), io.BytesIO()
    with zipfile.ZipFile(archive, "w") as images:
        for number in (2, 1, 3):
            with images.open(f"image{number:04}.jpg", "w") as file:
                Image.new("L", (8, 8), 50 * number).save(file, "JPEG")
    np.save(counts, np.arange(6.0).reshape(2, 3))
    for name, file in {
        "images/images_201025.zip": archive,
        "responses_repeat_averaged/responses_201025.npy": counts,
    }.items():
        server.files[f"/{V4.root}/{name}"] = file.getvalue()
        monkeypatch.setitem(V4.checksums, name, hashlib.sha256(file.getvalue()).hexdigest())
    return server


def test_downloads_once(small_v4, tmp_path):
    for _ in range(2):
        data = fetch_macaque_v4(data_home=tmp_path, mirror=small_v4.url)
    assert len(small_v4.asked) == 2
    assert_array_equal(data.images[:, 0, 0, 0], [50, 100, 150])
    assert_array_equal(data.responses, [[0, 3], [1, 4], [2, 5]])
    assert "Cowley" in data.DESCR


def test_a_changed_download_is_refused_and_not_kept(small_v4, tmp_path):
    small_v4.files = dict.fromkeys(small_v4.files, b"something else")
    with pytest.raises(ValueError, match="SHA256"):
        fetch_macaque_v4(data_home=tmp_path, mirror=small_v4.url)
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


def test_bad_arguments_ask_for_nothing(server, tmp_path):
    where = {"data_home": tmp_path, "mirror": server.url}
    with pytest.raises(FileNotFoundError, match="download_if_missing=True"):
        fetch_macaque_v1_lfp(download_if_missing=False, **where)
    with pytest.raises(ValueError, match="recording='1'.*201025"):
        fetch_macaque_v4("1", **where)
    with pytest.raises(ValueError, match="single_trials=True.*210325"):
        fetch_macaque_v4(single_trials=True, **where)
    assert not server.asked


def test_real_files_come_from_their_published_paths(data_dir, server, tmp_path):
    sources = pd.read_csv(data_dir / "SOURCES.tsv", sep="\t")
    for row in sources[sources["file"].str.startswith("macaque_v")].itertuples():
        server.files[f"/{row.repo}/{row.commit}/{row.path}"] = (data_dir / row.file).read_bytes()
    where = {"data_home": tmp_path, "mirror": server.url}

    v1 = fetch_macaque_v1_lfp(**where)
    assert v1.trials.shape == (92, 65, 4096)
    assert_allclose(v1.trials.time[[0, -1]], [-0.8475, 1.2])
    assert_array_equal(v1.orientation[:4], [60, 30, 120, 0])
    assert set(v1.orientation) == {0, 30, 60, 90, 120, 150}

    means, single = (fetch_macaque_v4(210325, single_trials=s, **where) for s in (False, True))
    assert means.images.shape == (640, 112, 112, 3)
    assert_allclose(average_repeats(single.responses), means.responses)


def test_an_existing_folder_is_only_read(data_dir, server):
    data = fetch_macaque_v4("190923", data_home=data_dir, mirror=server.url)
    assert data.responses.shape == (1200, 33)
    assert len(data.images) == 1200
    assert not server.asked
