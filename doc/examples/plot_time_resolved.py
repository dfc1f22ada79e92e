"""
Time-resolved decoding with MNE
===============================

When does theta tell the classes apart? MNE's ``SlidingEstimator`` fits one classifier for
each window that skecog's steps give. The recording is simulated.
"""

import matplotlib.pyplot as plt
import numpy as np
from mne.decoding import SlidingEstimator
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import skecog as se

data = se.datasets.make_visual_ecog(180, 3, grids={"A": (4, 4)}, random_state=0)
trials = data.trials["A"]
labels = trials.label.values

# %%
# The steps end with the windows on the last axis, where ``SlidingEstimator`` wants them. MNE
# takes plain arrays, so the labels are dropped just before it.
steps = make_pipeline(
    se.NotchFilter(),
    se.BipolarReref(grid=(4, 4)),
    se.MorletAmplitude(np.arange(4, 8)),
    se.BaselineDB(mode="pooled"),
    se.Crop((-0.4, 0.7)),
    se.WindowAverage(width=0.05),
    se.BandAverage({"theta": (4, 7)}),
)
decoder = make_pipeline(
    se.Batched(steps),
    FunctionTransformer(lambda X: X.squeeze("freq").values),
    SlidingEstimator(LinearDiscriminantAnalysis("lsqr", "auto"), verbose=False),
)

# %%
# Each score is one accuracy per window. ``StimulusKFold`` keeps the repeats of an image together.
# Slow wavelets are long, and so spread the response to before the onset.
scores = [
    decoder.fit(trials[train], labels[train]).score(trials[test], labels[test])
    for train, test in se.StimulusKFold(5).split(trials, labels)
]

_, ax = plt.subplots(figsize=(6, 3), layout="constrained")
ax.plot(decoder[0].transform(trials[:1]).window, np.mean(scores, axis=0), label="Decoder")
ax.axhline(1 / len(set(labels)), color="0.5", linestyle="--", label="Chance")
ax.set(xlabel="Time (s)", ylabel="Accuracy", title="Six classes (simulated)")
ax.legend()
plt.show()
