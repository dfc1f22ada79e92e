"""
From a BIDS folder to trials
============================

Read two runs with their events, check the montage by eye, and look at high gamma. The recording
is simulated: the first part only writes it.
"""

import tempfile

import matplotlib.pyplot as plt
import mne
import mne_bids
import numpy as np
import pandas as pd
from sklearn.pipeline import make_pipeline

import skecog as se

# %%
# A small folder
# --------------
# A grid of 4 x 6 contacts, a strip and an EKG, all with mains noise. G9 responds to faces.
folder = tempfile.TemporaryDirectory()
rng = np.random.default_rng(0)
names = [f"G{n}" for n in range(1, 25)] + [f"ST{n}" for n in range(1, 7)] + ["EKG"]
info = mne.create_info(names, 500, ["ecog"] * 30 + ["ecg"])
info["line_freq"], info["bads"] = 50, ["G16"]
times = np.arange(64 * 500) / 500

for run in (1, 2):
    kinds = rng.permutation(["face", "house", "blank"] * 10)
    events = pd.DataFrame({"onset": 2.0 * np.arange(1, 31), "duration": 0.3, "trial_type": kinds})
    events["stim_file"] = [f"{kind}{rng.integers(5)}.png" for kind in kinds]
    signal = rng.normal(size=(len(names), len(times)))
    for onset in events.query("trial_type == 'face'")["onset"]:
        signal[8, (times > onset + 0.1) & (times < onset + 0.4)] *= 3
    signal += rng.uniform(2, 5, (len(names), 1)) * np.sin(2 * np.pi * 50 * times)
    path = mne_bids.write_raw_bids(
        mne.io.RawArray(1e-5 * signal, info, verbose="error"),
        mne_bids.BIDSPath("01", task="visual", run=run, root=folder.name, datatype="ieeg"),
        format="BrainVision",
        allow_preload=True,
        verbose="error",
    )
    events.to_csv(path.update(suffix="events", extension=".tsv").fpath, sep="\t", index=False)

# %%
# Read it
# -------
# Name the column of images, leave out the blanks, and filter before cutting. The types, the bad
# channel and the line frequency come from the sidecars.
trials = se.io.read_bids(
    folder.name,
    subject="01",
    task="visual",
    stimulus="stim_file",
    select="trial_type != 'blank'",
    steps=se.NotchFilter(),
)
folder.cleanup()
print(trials.coords)

# %%
# Check the montage
# -----------------
# This folder has no positions, so the grid's shape has to be given.
reref = se.BipolarReref(grid={"G": (4, 6)}).fit(trials)
print(reref.excluded_)
se.plotting.MontageDisplay.from_estimator(reref)

# %%
# High gamma
# ----------
high_gamma = make_pipeline(
    reref,
    se.MorletAmplitude(np.arange(70, 151, 10)),
    se.BaselineDB(mode="mean-log"),
    se.BandAverage((70, 150)),
)
response = se.Batched(high_gamma).fit_transform(trials).squeeze("freq")

_, ax = plt.subplots(figsize=(6, 3), layout="constrained")
for kind, part in response.sel(channel="G9-G10").groupby("trial_type"):
    ax.plot(part.time, part.mean("trial"), label=kind)
ax.set(xlabel="Time (s)", ylabel="70-150 Hz (dB)", title="G9-G10 (simulated)")
ax.legend()
plt.show()
