"""On files that pynwb writes."""

from datetime import UTC, datetime

import numpy as np
import pynwb
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pynwb.base import ImageReferences, Images
from pynwb.ecephys import LFP, ElectricalSeries
from pynwb.image import GrayscaleImage, IndexSeries, OpticalSeries

import skecog as se
from skecog.io import read_nwb, read_nwb_images, read_recording

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

COUNTS = np.random.default_rng(0).integers(-3000, 3000, (3000, 3)).astype(np.int16)
PIXELS = np.random.default_rng(0).integers(256, size=(2, 6, 8), dtype=np.uint8)
GAINS = np.array([1, 2, 0.5])
# A clock that runs 0.1% slow, and that misses a minute after the first 1,000 samples.
TIMES = 100 + np.arange(3000) * 0.01001 + 60 * (np.arange(3000) >= 1000)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    nwb = pynwb.NWBFile("simulated", "1", datetime(2020, 1, 1, tzinfo=UTC))
    group = nwb.create_electrode_group("A", "lead", "V1", nwb.create_device("amplifier"))
    for column in ("label", "bad"):
        nwb.add_electrode_column(column, column)
    for n in range(5):
        position = {"x": 10.0 * n, "y": 0.0, "z": 1.0}
        nwb.add_electrode(group=group, location=f"V{n}", label=f"A{n}", bad=n == 1, **position)

    def series(name, rows, data, **options):
        region = nwb.create_electrode_table_region(rows, name)
        return ElectricalSeries(name=name, data=data, electrodes=region, **options)

    gains = {"conversion": 1e-6, "channel_conversion": GAINS, "offset": 1e-3}
    packed = pynwb.H5DataIO(COUNTS, compression="gzip", chunks=(256, 2))
    nwb.add_acquisition(series("raw", [4, 1, 2], packed, rate=100.0, starting_time=100.0, **gains))
    lfp = nwb.create_processing_module("ecephys", "filtered").add(LFP())
    lfp.add_electrical_series(series("stamped", [0], COUNTS[:, 0], timestamps=TIMES))

    for column in ("correct", "cue_time"):
        nwb.add_trial_column(column, column)
    for start, correct in [(105.0, True), (110.0, False), (115.0, True), (120.0, True)]:
        labels = {"correct": correct, "cue_time": start + 1, "tags": ["a", "b"]}
        nwb.add_trial(start, start + 2, timeseries=nwb.acquisition["raw"], **labels)
    nwb.add_epoch(101.0, 125.0)
    nwb.add_invalid_time_interval(120.2, 120.4)

    images = [
        GrayscaleImage(name=name, data=pixels)
        for name, pixels in zip(["dog", "cat"], PIXELS, strict=True)
    ]
    order = ImageReferences(name="order_of_images", data=images)
    nwb.add_stimulus_template(
        templates := Images(name="templates", images=images, order_of_images=order)
    )
    shown = {"timestamps": [105.5, 110.5, 115.5], "unit": "N/A"}
    nwb.add_stimulus(
        IndexSeries(name="shown", data=np.uint32([1, 0, 1]), indexed_images=templates, **shown)
    )
    optics = {"distance": 0.5, "field_of_view": [0.1, 0.1], "orientation": "top left"}
    nwb.add_stimulus(OpticalSeries(name="frames", data=PIXELS[[1, 0, 1]], **optics, **shown))
    path = tmp_path_factory.mktemp("nwb") / "session.nwb"
    with pynwb.NWBHDF5IO(path, "w") as file:
        file.write(nwb)
    return path


def test_trials_and_electrodes(path):
    with pytest.warns(UserWarning, match=r"annotated as BAD.*\(at 120 s\)"):
        trials = read_nwb(path, series="raw", select="correct", position_unit="mm", dtype=float)
    volts = (COUNTS * GAINS * 1e-6 + 1e-3).T
    assert_allclose(trials, [volts[:, 450:601], volts[:, 1450:1601]])
    assert trials.onset.values.tolist() == [105, 115]
    assert trials.tags.values.tolist() == ["a,b"] * 2
    assert trials.channel.values.tolist() == ["A4", "A1", "A2"]
    assert trials.location.values.tolist() == ["V4", "V1", "V2"]
    assert trials.bad.values.tolist() == [False, True, False]
    assert_allclose(trials.x, [0.04, 0.01, 0.02])


def test_other_events(path, tmp_path):
    cued = read_nwb(path, series="raw", onset="cue_time", memmap=tmp_path / "trials.npy")
    assert_array_equal(cued, read_nwb(path, [106, 111, 116, 121], series="raw"))
    assert read_nwb(path, "epochs", series="raw").onset.values.tolist() == [101]
    both = read_nwb([path, path], "epochs", series="raw", steps=se.BandpassFilter(1, 20))
    assert both.run.values.tolist() == [1, 2]


def test_timestamps_with_drift_and_a_pause(path):
    samples = [500, 990, 1050, 2800]
    with pytest.warns(UserWarning, match=r"2 of run 1 too near.*pause in it \(at 109.91, 130 s\)"):
        trials = read_nwb(path, [*TIMES[samples], 130], series="LFP")
    assert_array_equal(trials.sel(time=0)[:, 0], COUNTS[[500, 1050, 2800], 0])
    assert_allclose(np.diff(trials.time), 0.01001)


def test_images(path):
    in_trials = read_nwb(
        path, series="raw", stimulus="shown", onset="shown_onset", select="onset < 119"
    )
    assert in_trials.stimulus.values.tolist() == ["cat", "dog", "cat"]
    for trials, source in [
        (in_trials, None),
        (read_nwb(path, "shown", series="raw"), "shown"),
        (read_nwb(path, "frames", series="raw"), "frames"),
    ]:
        assert trials.onset.values.tolist() == [105.5, 110.5, 115.5]
        assert trials.stimulus[0] == trials.stimulus[2]
        assert_array_equal(read_nwb_images(path, trials.stimulus, source=source), PIXELS[[1, 0, 1]])
    with pytest.raises(ValueError, match="source=None.*'frames', 'templates'"):
        read_nwb_images(path, [0, 1])
    with pytest.raises(ValueError, match="cow.*match_images"):
        read_nwb_images(path, ["cow"])


def test_choices_are_listed(path, tmp_path):
    for read in (read_nwb, read_recording):
        with pytest.raises(ValueError, match="series=None.*'ecephys/LFP/stamped', 'raw'"):
            read(path)
    with pytest.raises(ValueError, match="events='stims'.*'epochs', 'frames', 'shown', 'trials'"):
        read_nwb(path, "stims", series="raw")
    with pytest.raises(ValueError, match="lasts from 100 to 130 s"):
        read_nwb(path, [5], series="raw")
    (tmp_path / "cut.nwb").write_bytes(path.read_bytes()[:50_000])
    with pytest.raises(ValueError, match="cut.nwb.*truncated"):
        read_nwb(tmp_path / "cut.nwb")
