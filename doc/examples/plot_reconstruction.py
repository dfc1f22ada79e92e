"""
Reconstruction and identification (chapter 3)
=============================================

Draw the image from a single trial, and pick it out among candidates. The recording is simulated:
one evoked wave carries the image at 4 x 4 pixels, so nothing finer can be recovered.
"""

from sklearn.pipeline import make_pipeline

import skecog as se
from skecog.metrics import reconstruction_table
from skecog.plotting import ReconstructionDisplay

data = se.datasets.make_visual_ecog(400, 1, grids=(4, 8), sfreq=250, image_size=32, random_state=0)
steps = make_pipeline(se.NotchFilter(), se.BaselineZScore(), se.Crop((0.001, 0.3)))
X = steps.fit_transform(data.trials["A"])
y = data.images[X.stimulus.values]
train, test = se.stimulus_split(X, sizes=(0.8, 0.2), random_state=0)

# %%
# The default model, beside the two baselines that any reconstruction has to beat.
model = se.ImageReconstructor(random_state=0).fit(X[train], y[train])
reconstruction_table({"l1": model}, X[train], y[train], X[test], y[test], fid=False).round(2)

# %%
# One of the thesis's controls: averaging over 100 ms removes the wave that carries the picture.
windows = se.WindowAverage([(0.001, 0.1), (0.101, 0.2), (0.201, 0.3)])
averaged = make_pipeline(windows, se.ImageReconstructor(random_state=0)).fit(X[train], y[train])
models = {"all samples": model, "100 ms means": averaged}
ReconstructionDisplay.from_estimator(models, X[test], y[test], random_state=0)

# %%
# Which of the 80 test images was seen? The network's input is small here, for speed.
features = se.CNNFeatures("vgg16", ["conv1_2", "conv2_2"], pool_size=4, image_size=32)
identifier = se.ImageIdentifier(features).fit(X[train], y[train])
print(f"top-1: {identifier.score(X[test], y[test]):.0%} (chance: {1 / len(test):.0%})")
