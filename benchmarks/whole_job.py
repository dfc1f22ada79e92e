"""One simulated subject of the thesis's size, from files on disk to the saved result and report.

``python -m benchmarks.whole_job FOLDER`` writes the subject there, unless it is there already
(8 GB, and 16 GB more while it runs), and times each stage beside its peer.
"""

import argparse
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import edfio
import mne
import numpy as np
import pandas as pd
import psutil
import torch
import xarray as xr
from PIL import Image
from sklearn.pipeline import make_pipeline

import skecog as se

from .harness import PeakMemory, best_time, relative_error
from .speed.features import torchvision_twin, with_hooks
from .speed.signals import WINDOWS
from .speed.study import scaled_up_peer

GRID = (16, 8)
N_REPEATS, N_FILES = 5, 20
TMIN, TMAX = -0.75, 0.749


def write_subject(folder: Path, n_images: int) -> None:
    """Write JPEG images, and EDF recordings with a table of events for each."""
    (folder / "images").mkdir(parents=True)
    with TemporaryDirectory(dir=folder) as scratch:
        data = se.datasets.make_visual_ecog(
            n_images, N_REPEATS, grids=GRID, image_size=256, folder=scratch, random_state=0
        )
        for number, image in enumerate(data.images):
            Image.fromarray(image).save(folder / f"images/img{number:04}.jpg", quality=90)
        trials = data.trials["A"]
        for number, rows in enumerate(np.array_split(np.arange(len(trials)), N_FILES)):
            part = trials[rows[0] : rows[-1] + 1]
            signals = [
                edfio.EdfSignal(
                    np.pad(part.values[:, i].ravel(), 1500),
                    1000,
                    label=name,
                    physical_dimension="uV",
                    physical_range=(-3000, 3000),
                )
                for i, name in enumerate(part["channel"].values.tolist())
            ]
            edfio.Edf(signals, data_record_duration=0.5).write(folder / f"run{number:02}.edf")
            names = [f"img{stimulus:04}.jpg" for stimulus in part["stimulus"].values]
            events = pd.DataFrame({"onset": 2.25 + 1.5 * np.arange(len(rows)), "image": names})
            events.to_csv(folder / f"run{number:02}.csv", index=False)


class Stages(dict[str, dict[str, float]]):
    """Each stage's time, and the whole process's peak of private memory during it."""

    @contextmanager
    def measure(self, name: str) -> Iterator[None]:
        memory = psutil.Process().memory_info()
        held, start = memory.rss - getattr(memory, "shared", 0), time.perf_counter()
        with PeakMemory() as rise:
            yield
        self[name] = {"s": time.perf_counter() - start, "GB": held / 1e9 + rise.megabytes / 1e3}
        print(name, self[name], flush=True)


def with_skecog(
    folder: Path, scratch: Path, stages: Stages
) -> tuple[xr.DataArray, se.CNNFeatures, se.EncodingResult]:
    """The job as the manual has it, with default settings and an empty cache."""
    with stages.measure("read"):
        trials = se.io.read_recording(
            sorted(folder.glob("*.edf")),
            sorted(folder.glob("*.csv")),
            tmin=TMIN,
            tmax=TMAX,
            stimulus="image",
            line_freq=50,
            memmap=scratch / "trials.npy",
        )
    with stages.measure("signal chain"):
        steps = se.NotchFilter(), se.BipolarReref(grid=GRID), se.MorletAmplitude()
        chain = make_pipeline(*steps, se.BaselineDB(), se.WindowAverage())
        responses = se.Batched(chain, verbose=False).fit_transform(trials)
    with stages.measure("features"):  # apart from the study, which then finds them in the cache
        features = se.CNNFeatures(verbose=False)
        features.fit_transform(folder / "images")
    with stages.measure("study"):
        result = se.run_encoding_study(folder / "images", responses, verbose=False, random_state=0)
    with stages.measure("save and report"):
        result.save(folder / "result.nc")
        result.report(folder / "report.html", simulated=True, grid=GRID)
    return responses, features, result


def signal_peers(folder: Path, ours: xr.DataArray, stages: Stages) -> None:
    """MNE on the first file, and its wavelets on a few trials, scaled up to all of the trials."""
    onsets = pd.read_csv(folder / "run00.csv")["onset"].to_numpy()
    events = np.c_[(1000 * onsets).round(), np.zeros((len(onsets), 2))].astype(int)

    def cut(raw: mne.io.BaseRaw) -> mne.Epochs:
        return mne.Epochs(raw, events, tmin=TMIN, tmax=TMAX, baseline=None, preload=True)

    seconds, raw = best_time(lambda: mne.io.read_raw_edf(folder / "run00.edf", preload=True))
    notch = best_time(lambda: raw.notch_filter([50, 150], n_jobs=-1), 1e-9)[0]
    cutting, epochs = best_time(lambda: cut(raw))
    stages["read"]["peer s"] = (seconds + cutting) * len(ours) / len(onsets)

    bank = se.MorletAmplitude(sfreq=1000).fit(np.zeros((1, 1, 1500)))
    fits = 10 * bank.n_cycles_ / (2 * np.pi * bank.freqs_) < 1.498  # MNE refuses the others
    x, times = epochs.get_data(item=slice(24)), epochs.times

    def spectral(n_jobs: int) -> np.ndarray:
        sites = -np.diff(x.reshape(len(x), *GRID, -1), axis=2).reshape(len(x), -1, len(times))
        power = mne.time_frequency.tfr_array_morlet(
            sites, 1000, bank.freqs_[fits], bank.n_cycles_[fits], output="power", n_jobs=n_jobs
        )
        logs = np.log10(power, out=power)
        means = [
            logs[..., slice(*times.searchsorted((start - 1e-9, stop + 1e-9)))].mean(axis=-1)
            for start, stop in [(-0.5, -0.201), *WINDOWS]
        ]
        return 5 * (np.stack(means[1:], axis=-1) - means[0][..., None])

    seconds, theirs = min(
        (best_time(lambda n=n: spectral(n), 5) for n in (1, -1)), key=lambda r: r[0]
    )
    # The wavelets that MNE refuses are counted as if they cost no more than the others.
    per_trial = seconds / len(x) / fits.mean() + notch / len(onsets)
    stages["signal chain"]["peer s"] = per_trial * len(ours)
    r = np.corrcoef(ours.values[: len(x), :, fits].ravel(), theirs.ravel())[0, 1]
    stages["signal chain"]["difference"] = 1 - r


def feature_peer(paths: list[Path], ours: np.ndarray, stages: Stages) -> None:
    """torchvision with forward hooks on 64 images, scaled up."""
    vgg = torchvision_twin("vgg16")
    layers = [m for m in vgg.modules() if isinstance(m, torch.nn.ReLU)] + [vgg.classifier[-1]]
    with_hooks(vgg, layers, paths[:2])
    seconds, theirs = best_time(lambda: with_hooks(vgg, layers, paths[:64]))
    stages["features"]["peer s"] = seconds * len(paths) / len(theirs)
    stages["features"]["difference"] = relative_error(ours[:64], theirs)


def study_peer(
    layers: dict[str, np.ndarray], responses: xr.DataArray, r: np.ndarray, stages: Stages
) -> None:
    """scikit-learn and NumPy on one fold and a part of the targets, scaled up."""
    Y = se.average_repeats(responses).values
    stages["study"]["peer s"], theirs = scaled_up_peer(layers, Y.reshape(len(Y), -1), 17)
    stages["study"]["difference"] = theirs.mean() - r.reshape(len(r), -1)[:, ::17].mean()


def in_bfloat16(paths: list[Path], responses: xr.DataArray, stages: Stages) -> None:
    """The features' time in bfloat16, scaled up from 200 images, and r on those in both types."""
    first, paths = paths[:2], paths[2:202]
    shown = responses[np.isin(responses["stimulus"], [path.name for path in paths]), ::8]
    scores = {}
    for precision in ("float32", "bfloat16"):
        features = se.CNNFeatures(precision=precision, verbose=False)
        features.fit_transform(first)  # loading the network must not be scaled up
        seconds = best_time(lambda f=features: f.transform(paths), 1e-9)[0]
        scores[precision] = se.run_encoding_study(
            paths, shown, features=features, verbose=False, random_state=0
        ).r
    seconds *= len(np.unique(responses["stimulus"])) / len(paths)
    others = sum(stage["s"] for name, stage in stages.items() if name != "features")
    change = scores["bfloat16"] - scores["float32"]
    print(
        f"bfloat16: features {seconds:.0f} s, whole job {seconds + others:.0f} s; r changes by "
        f"{change.mean():.5f} on average, and in 99% of models by under "
        f"{abs(change).quantile(0.99):.4f}"
    )


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--images", type=int, default=4047, help="for a subject that is written")
    parser.add_argument("--bfloat16", action="store_true", help="slow on processors that lack it")
    options = parser.parse_args()
    folder, stages = options.folder, Stages()
    if not (folder / "images").exists():
        write_subject(folder, options.images)
    with TemporaryDirectory(dir=folder) as scratch:
        os.environ["SKECOG_CACHE"] = str(Path(scratch, "cache"))
        responses, features, result = with_skecog(folder, Path(scratch), stages)
        paths = sorted((folder / "images").iterdir())
        X = features.transform(paths)
        signal_peers(folder, responses, stages)
        feature_peer(paths, X, stages)
        layers = {name: X[:, part] for name, part in features.layer_slices_.items()}
        study_peer(layers, responses, result.r.values, stages)
        table = pd.DataFrame(stages).T
        table.loc["whole job"] = table.agg({"s": "sum", "GB": "max", "peer s": "sum"})
        print(table.assign(ratio=table["peer s"] / table["s"]).round(4).to_string(), flush=True)
        if options.bfloat16:
            in_bfloat16(paths, responses, stages)
    return bool((table["difference"] > 0.02).any())


if __name__ == "__main__":
    raise SystemExit(main())
