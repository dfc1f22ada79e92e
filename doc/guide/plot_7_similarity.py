"""
Which stimuli does the brain treat as alike, and when?
======================================================

Representational similarity analysis measures how differently the electrodes respond to each pair
of images, and compares that pattern with a model's. It fits nothing, and subjects need not share
any electrodes.

The data here are simulated, for three subjects. An early burst at 22 Hz follows each image's
luminance, colour and edges, and a late one at 5 Hz follows its class.
"""

import matplotlib.pyplot as plt
from sklearn.pipeline import make_pipeline

import skecog as se
from skecog import rsa
from skecog.plotting import RDMComparisonDisplay, RDMDisplay

grids = {"A": (4, 4), "B": (4, 3), "C": (5, 3)}
data = se.datasets.make_visual_ecog(48, 4, grids=grids, sfreq=250, random_state=0)

# %%
# The recipe
# ----------
# Compute one matrix for each subject, frequency and time. A model is a matrix too: here the
# distances between the images' mean colours, and whether two images differ in class. Its rows
# follow the sorted ids of the stimuli.
#
# Crossnobis needs two or more trials of each stimulus; with one, use ``"correlation"``. If you have
# the matrices already, pass them to :func:`~skecog.rsa.compare` as a mapping from subject to array.

steps = se.MorletAmplitude([5, 22]), se.BaselineDB(), se.Crop((-0.2, 0.65))
chain = se.Batched(make_pipeline(*steps))
power = {name: chain.fit_transform(trials)[..., ::5] for name, trials in data.trials.items()}
rdms = rsa.rdm(power, "crossnobis")
models = {
    "colour": rsa.rdm(se.PixelFeatures(pool_size=1).fit_transform(data.images), "euclidean"),
    "class": data.labels[:, None] != data.labels,
}
result = rsa.compare(rdms, models, "rho_a")

figure, axes = plt.subplots(1, 2, figsize=(11, 3.2), sharey=True, layout="constrained")
for ax, freq in zip(axes, [22, 5], strict=True):
    RDMComparisonDisplay(result.sel(freq=freq)).plot(ax).ax_.set_title(f"{freq} Hz")

# %%
# The grey band is the noise ceiling: what the true model could reach, given how the subjects
# differ. Look at the matrices as well. Sorted by class, the late one has blocks on its diagonal.

mean = rdms.mean("subject")
early, late = (mean.sel(freq=f, time=t, method="nearest") for f, t in [(22, 0.1), (5, 0.42)])
RDMDisplay({"Early:": early, "Late:": late}, "label").plot()

# %%
# What you can claim
# ------------------
# - A marked point shows that the model and the electrodes share some structure, for stimuli like
#   these and in these subjects. The chance that any mark is false is at most 5%, over all the
#   times, frequencies and models of the one call.
# - It does not show that the brain uses the model's features. Colour and class are often
#   correlated in real images, and either model then borrows from the other.
# - One model being significant and another not is no evidence that they differ.
# - The first marked time is not the onset. It moves earlier with more trials, and a wavelet
#   spreads a response over its own length, which is longest at low frequencies.
# - If like images were shown together, drift can mimic a model. The test allows for that from the
#   trials' ``run`` and ``onset``, and ``result.notes`` says what it had to leave untested.
