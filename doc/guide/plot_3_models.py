"""
Which model explains the responses?
===================================

An encoding model predicts a site's response from features of the image. To compare models, fit
each to the same responses, score it on images that it has not seen, and test the differences.
:func:`~skecog.run_encoding_study` does all of that in one call.

The recording here is simulated. Its theta follows the class of the image, and its beta follows
luminance, colour and edges. The last row of the grid is silent.
"""

from sklearn.pipeline import make_pipeline

import skecog as se
from skecog.plotting import ElectrodeMapDisplay, LayerProfileDisplay, ModelComparisonDisplay

data = se.datasets.make_visual_ecog(180, 4, grids=(4, 4), sfreq=250, random_state=0)
steps = se.NotchFilter(), se.BipolarReref(grid=(4, 4)), se.MorletAmplitude([5, 22], [4.5, 7])
chain = se.Batched(make_pipeline(*steps, se.BaselineDB(), se.WindowAverage()))
responses = chain.fit_transform(data.trials["A"])  # (trial, channel, freq, window), in dB

# %%
# Fit and test the models
# -----------------------
# Give each model a name. A trained network should be compared with controls: the same network
# untrained, and a simple model of early vision. A matrix of your own features, with a row for each
# image, is a model too. The cartoons are small, so the networks see them at 64 pixels.
#
# Pass single trials. The study averages the repeats itself, and reads the trials' runs and onsets.
# If you have only a mean spectrum for each image, convert it to decibels yourself, and pass
# ``se.BandAverage().fit_transform(se.as_trials(decibels, freqs=freqs, run=sessions))``.
layers = ["act1", "layer2", "layer4"]
models = {
    "trained": se.CNNFeatures("resnet18", layers, image_size=64),
    "untrained": se.CNNFeatures(
        "resnet18", layers, image_size=64, pretrained=False, random_state=0
    ),
    "gabor": se.GaborFeatures(pool_size=2),
}
result = se.run_encoding_study(data.images, responses, features=models, random_state=0)
print(result)

# %%
# Compare them
# ------------
# Each model is scored by its mean r over the sites, at the layer and time window that each site's
# training images choose. :meth:`~skecog.EncodingResult.compare` gives the difference between two
# models, its 95% interval and its p-value.
ModelComparisonDisplay.from_result(result)
print(result.compare("trained", "untrained").to_pandas().round(3))

# %%
# Look at layers and sites
# ------------------------
# On the map, sites that no model predicts significantly are left open.
LayerProfileDisplay.from_result(result)
beta = result.dataset.sel(band="beta")
ElectrodeMapDisplay.from_values(beta, "best_r", mask="best_significant", label="r in beta", vmin=0)

# %%
# Do two models explain the same thing?
# -------------------------------------
# Models that score alike may still explain different parts of a response.
# :func:`~skecog.partition_variance` splits the explained variance into what only one model
# explains and what they share.
matrices = {name: models[name].fit_transform(data.images) for name in ["trained", "gabor"]}
parts = se.partition_variance(matrices, responses.sel(freq=22, window=0.1, method="nearest"))
print(parts.mean("channel")[["unique", "shared"]].reset_coords(drop=True).to_pandas().round(2))

# %%
# ``result.report("report.html")`` writes the conclusions, the figures and a methods paragraph to
# one page, and ``result.save("study.nc")`` keeps the numbers. :doc:`/study` is the reference.
#
# What you can claim
# ------------------
# - A significant site carries information that the model's features predict in new images. The
#   chance of any false positive, among all layers, sites, frequencies and windows, is 5%.
# - That correction costs power. With few images, average the frequencies into bands and pass only
#   the layers that you need. Which sites pass then also depends on ``random_state``, so never
#   choose that by the result.
# - A significant comparison holds for these sites, and for new images of the same kind. To speak of
#   other subjects, you need several: see :doc:`plot_4_bands`.
# - ``compare`` does not correct for the number of comparisons that you make. The stars in the
#   figure and the conclusions of the report do.
# - A better prediction does not show that the brain computes those features. A model that is not
#   significantly worse has not been shown to be as good: look at the interval.
# - Gabor filters see only grey, so a network may beat them by colour alone. To control for that,
#   add :class:`~skecog.PixelFeatures` to the models.
# - Read ``result.notes``. If like images were shown in the same runs or blocks, the differences
#   between those blocks cannot be told from drift, and the study leaves them out.
