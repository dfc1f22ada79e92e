"""
How do I get from my files to clean trials?
===========================================

A visual experiment leaves a recording, a log of what was shown, and perhaps a table of electrodes.
This page turns those into labelled trials, finds the bad contacts, removes the mains, and
re-references. Every other page of the guide starts from such trials.

The files here are simulated. Skip the first section if you have your own, and the second too if
your trials are already cut.
"""

import tempfile
from pathlib import Path

import edfio
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from scipy.signal import lfilter
from sklearn.pipeline import make_pipeline

import skecog as se

# %%
# Some files
# ----------
# The EDF file holds a grid of 4 x 6 contacts, an EKG and a photodiode with a meaningless name.
# Contact G9 responds to faces, G16 is noisy, and G22 is unplugged. The log counts milliseconds, and
# the table spells the electrodes in its own way.
temporary = tempfile.TemporaryDirectory()
folder, rng = Path(temporary.name), np.random.default_rng(0)
kinds = rng.permutation(["face", "house", "blank"] * 20)
log = pd.DataFrame({"Start": 2000 * np.arange(1, 61), "Kind": kinds})
log["Image"] = [f"{kind}{rng.integers(8)}.png" for kind in kinds]
log.to_csv(folder / "log.csv", index=False)

times = np.arange(124 * 500) / 500
since_onset = times[:, None] - log["Start"].to_numpy() / 1000
shown = (since_onset > 0) & (since_onset < 0.3)
signal = 10 * lfilter([1], [1, -0.9], rng.normal(size=(25, len(times))))
signal[8] += 40 * rng.normal(size=len(times)) * np.roll(shown[:, kinds == "face"].any(axis=1), 50)
signal[15] *= 8
signal[21] *= 0.01
signal += rng.uniform(20, 40, (25, 1)) * np.sin(2 * np.pi * 50 * times)
channels = dict(zip([f"EEG G{n:02}-Ref" for n in range(1, 25)] + ["EKG"], signal, strict=True))
channels["X1"] = 800 * shown.any(axis=1) + rng.normal(size=len(times))
edfio.Edf(
    [edfio.EdfSignal(x, 500, label=name, physical_dimension="uV") for name, x in channels.items()]
).write(folder / "patient.edf")

row, column = np.divmod(np.arange(24), 6)
electrodes = pd.DataFrame(
    {"name": [f"G{n}" for n in range(1, 25)], "x": 10 * column, "y": 10 * row}
)
electrodes = electrodes.assign(z=0, region=np.where(column < 3, "fusiform", "lingual"))
electrodes.to_csv(folder / "electrodes.tsv", sep="\t", index=False)

# %%
# Cut the trials
# --------------
# Name the column of onsets and its unit, and the column that says which image was shown. The
# images' ids keep repeats on one side of every later split.
trials = se.io.read_recording(
    folder / "patient.edf",
    folder / "log.csv",
    onset="Start",
    onset_unit="ms",
    stimulus="Image",
    select="kind != 'blank'",
    electrodes=folder / "electrodes.tsv",
)
temporary.cleanup()
print(trials.coords)

# %%
# Read the warnings. They name every event that gave no trial, and every name that found no match.
# Here the photodiode was recognised by its signal and left out, since a model would read the answer
# from it. For a BIDS folder, ``se.io.read_bids("study", "01", "visual")`` takes the place of this
# call, and for an NWB file ``se.io.read_nwb("session.nwb")``.
#
# Trials that are already cut
# ---------------------------
# :func:`~skecog.as_trials` labels an array of shape (trial, channel, time), or MNE's ``Epochs`` or
# ``EpochsTFR``. Any further keyword labels the trials, as ``label`` does here. Labels of the
# channels, such as their regions, are added afterwards::
#
#     trials = se.as_trials(array, sfreq=500, tmin=-0.5, channels=names, stimulus=ids, label=kinds)
#     trials = trials.assign_coords(region=("channel", regions))
#
# Clean them
# ----------
# Look for bad contacts first, because a filter or a reference would hide or spread their faults.
# The plot shows the pairs that were formed, and why the other channels were left out. The
# positions tell where a grid's rows end. Without them, pass ``grid={"G": (4, 6)}`` for the pairs.
cleaning = make_pipeline(se.FindBadChannels(), se.NotchFilter(), se.BipolarReref())
cleaned = cleaning.fit_transform(trials)
print(cleaned.preprocessing)
se.plotting.MontageDisplay.from_estimator(cleaning)

# %%
# Check the timing
# ----------------
# A response should begin after the onset, and in visual cortex within about 50 to 200 ms. One that
# begins earlier, or is smeared, suggests that the log and the recording disagree.
high_gamma = make_pipeline(
    se.MorletAmplitude(np.arange(70, 151, 10)), se.BaselineDB(), se.BandAverage((70, 150))
)
response = se.Batched(high_gamma).fit_transform(cleaned).squeeze("freq")
strongest = response.sel(time=slice(0, 0.5)).mean(["trial", "time"]).idxmax().item()

_, ax = plt.subplots(figsize=(6, 3), layout="constrained")
for kind, part in response.sel(channel=strongest).groupby("kind"):
    ax.plot(part.time, part.mean("trial"), label=kind)
ax.axvline(0, color="0.6", linewidth=1)
ax.set(xlabel="Time (s)", ylabel="70-150 Hz (dB)", title=f"{strongest} (simulated)")
ax.legend()
plt.show()

# %%
# What this does and does not show
# --------------------------------
# The trials hold the file's samples at the logged times. No reader can tell whether the screen
# changed at those times: measure its delay with the photodiode, and pass it as ``onset_offset``.
#
# A contact that is not marked bad has an ordinary amplitude and spectrum. It may still lie over a
# lesion or a seizure focus, so pass the clinicians' list as ``bads``.
#
# The last plot shows the strongest of many pairs, so it is a check and not a finding. To claim that
# a site responds, test all sites with a correction, as the next page does. A bipolar pair also
# cannot tell which of its two contacts carries the response.
#
# :doc:`/recordings` describes the formats and tables, and :doc:`/cleaning` the steps.
