"""
What did the subject see?
=========================

There are two ways to answer from a single trial. *Identification* picks the image out of a list of
candidates. *Reconstruction* draws it, without any list.

The recording here is simulated. One evoked wave carries each cartoon at 4 x 4 pixels, and slower
rhythms follow its class. Nothing finer is in the signals, so we know what a model cannot know.
"""

from sklearn.pipeline import make_pipeline

import skecog as se
from skecog.metrics import reconstruction_table
from skecog.plotting import ReconstructionDisplay, RetrievalDisplay

data = se.datasets.make_visual_ecog(300, 1, grids=(4, 8), sfreq=200, image_size=16, random_state=0)
steps = make_pipeline(se.NotchFilter(), se.BaselineZScore(), se.Crop((0.05, 0.2)))
X = steps.fit_transform(data.trials["A"])
y = data.images[X.stimulus.values]

# %%
# The recipe
# ----------
# Split by image, so that no test image was trained on. The encoder here reads pixels, which is
# quick and suits this simulation. For photographs, leave ``encoder`` out: the default then learns
# receptive fields in a pretrained network.
#
# ``X`` may also be a plain array of spike counts or voxels, of shape (trial, channel). ``y`` holds
# one grey or colour image for each trial, as ``uint8`` or as floats from 0 to 1.

train, test = se.stimulus_split(X, sizes=(0.8, 0.2), random_state=0)
encoder = make_pipeline(se.PixelFeatures(16, pool_size=4), se.RidgeEncoder())
identifier = se.ImageIdentifier(encoder=encoder).fit(X[train], y[train])
print(f"Identified: {identifier.score(X[test], y[test]):.0%} (chance: {1 / len(test):.0%})")
smooth = se.BayesianReconstructor("smooth", encoder=encoder).fit(X[train], y[train])
ReconstructionDisplay.from_samples(smooth, X[test], y[test], random_state=0)

# %%
# Read each column from top to bottom. The samples agree on where the shape is and on its colour,
# so the signals say that much. They disagree on the texture, which the prior has invented.
#
# The models side by side
# -----------------------
# The first model is the network of Date (2020), made narrow and trained briefly. The second is a
# regression to the pixels. The last two work through the encoder: one chooses the likeliest of
# the training images, and the other optimises pixels.

brief = {"width": 4, "image_size": 16, "max_epochs": 20, "learning_rate": 5e-3, "batch_size": 32}
models = {
    "thesis network": se.ImageReconstructor.from_thesis(**brief, verbose=False, random_state=0),
    "regression": se.KernelRidgeReconstructor(),
    "library": se.BayesianReconstructor(encoder=encoder),
}
models = {name: model.fit(X[train], y[train]) for name, model in models.items()}
models["smooth"] = smooth
ReconstructionDisplay.from_estimator(models, X[test], y[test], random_state=0)

# %%
# The library's pictures are the sharpest, but each is of another cartoon, often of another class.
# The next best matches show how much is left open.

RetrievalDisplay.from_estimator(models["library"], X[test], y[test], random_state=0)

# %%
# Score every test image, not the ones that look best. ``pairwise`` is how often a reconstruction
# is more like its own image than like another, where chance is 0.5. Without ``network=None``, the
# table gives the same score in three layers of an independent network.

split = X[train], y[train], X[test], y[test]
reconstruction_table(models, *split, network=None, fid=False)[["pixel r", "pairwise"]].round(2)

# %%
# What you can claim
# ------------------
# - A pairwise score above the shuffled row shows that the signals carry information about new
#   images. It does not say which: colour alone can give a high score.
# - You can claim what the samples share. An outline, a texture or an object that differs between
#   them comes from the prior. So does anything that is the same for every trial.
# - A retrieved image shows that the encoder cannot tell it from the one seen. It does not show
#   that the subject perceived that object.
# - Pixel r and PSNR are high even for the mean image, which ignores the signals. Report them
#   beside that row.
# - Identification depends on the number and the variety of the candidates, so report both.
# - A poor picture does not show that the information is missing from the brain, only that these
#   electrodes and this model did not recover it.
