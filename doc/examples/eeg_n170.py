"""
Faces or houses, from CSV files
===============================

Tell faces from houses in four-channel EEG, testing on one run at a time. The data are those of
NeuroTechX's EEG-ExPy (BSD-3-Clause). Pass the folder with one person's CSV files::

    python eeg_n170.py eeg_n170/subject0001

The files have a column for each channel, and a last one that marks each house (1) and face (2).
"""

import sys
from pathlib import Path

import mne
import pandas as pd
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.impute import SimpleImputer
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline

import skecog as se

info = mne.create_info(["TP9", "AF7", "AF8", "TP10"], 256, "eeg")
tables = [pd.read_csv(path) for path in sorted(Path(sys.argv[1]).glob("*.csv"))]
raws = [mne.io.RawArray(1e-6 * table[info.ch_names].T, info, verbose=False) for table in tables]
events = [pd.DataFrame({"onset": t.index / 256, "marker": t.iloc[:, -1]}) for t in tables]
trials = se.io.read_recording(
    raws, events, select="marker > 0", tmin=0, tmax=0.6, steps=se.BandpassFilter(1, 30)
)
features = make_pipeline(se.RejectArtifacts(), se.Resample(64), se.Flatten(), SimpleImputer())
model = make_pipeline(features, LinearDiscriminantAnalysis("lsqr", "auto"))
auc = cross_val_score(model, trials, trials.marker, cv=se.RunKFold(len(raws)), scoring="roc_auc")
print(f"AUC: {auc.mean():.2f} over {len(auc)} runs (chance 0.5)")
