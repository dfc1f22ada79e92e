"""
The three studies of the thesis
===============================

The methods of Date (2020), on a small simulated recording. To run them at the thesis's size, pass
your own trials, set ``GRID = (16, 8)``, and empty the three dictionaries that shrink the networks.
:doc:`/thesis` lists where skecog's defaults differ.
"""

from sklearn.pipeline import make_pipeline

import skecog as se

GRID = (2, 4)
SMALL_VGG = {"layers": ["conv1_2", "conv3_3", "conv5_3"], "image_size": 32}
SMALL_GAN = {"width": 4, "image_size": 16, "max_epochs": 5, "learning_rate": 5e-3}
SMALL_DECODER = {"max_epochs": 1}

data = se.datasets.make_visual_ecog(120, 2, grids={"A": GRID, "B": (2, 3)}, random_state=0)
notch = se.NotchFilter(50, n_harmonics=1)

# %%
# Chapter 2: frequency-specific encoding, with one split of the images and no allowance for runs.

steps = se.BipolarReref(grid=GRID), se.MorletAmplitude(), se.BaselineDB(mode="trial")
chain = se.Batched(make_pipeline(notch, *steps, se.WindowAverage()))
result = se.run_encoding_study(
    data.images,
    chain.fit_transform(data.trials["A"]).drop_vars(["run", "onset"]),
    features=se.CNNFeatures("vgg16", **SMALL_VGG),
    split=(0.6, 0.2, 0.2),
    bands="thesis",
    reject_outliers=False,
    random_state=0,
)
se.plotting.LayerProfileDisplay.from_result(result)

# %%
# Chapter 3: reconstruction from single trials. The losses are "l1", "l1-vgg-gan" and "cgan".

waveforms = make_pipeline(notch, se.BaselineZScore(), se.Crop((0.001, 0.3)))
X = waveforms.fit_transform(data.trials["A"])
shown = data.images[X.stimulus.values]
train, test = se.stimulus_split(X, sizes=(0.8, 0.2), random_state=0)
network = se.ImageReconstructor.from_thesis(loss="l1", random_state=0, **SMALL_GAN)
drawn = network.fit(X[train], shown[train]).predict(X[test])
print(f"PSNR: {se.metrics.psnr(shown[test], drawn):.1f} dB")

# %%
# Chapter 4: one decoder for both subjects, which knows neither subject nor electrode. After a
# single epoch it is still at chance.

X = waveforms.fit_transform(se.stack_subjects(data.trials))
y = X.label.values
train, test = se.stimulus_split(X, y, sizes=(0.8, 0.2), random_state=0)
decoder = se.SetDecoder.from_thesis(random_state=0, **SMALL_DECODER).fit(X[train], y[train])
print(se.metrics.subject_scores(decoder, X[test], y[test]))
