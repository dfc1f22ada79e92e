"""
Frequency-specific encoding (chapter 2)
=======================================

Which layer of VGG-16 predicts which frequency, and when? The recording is simulated: early gamma
follows colour and edges, late theta follows the class, and the last row of the grid is silent.
"""

from sklearn.pipeline import make_pipeline

import skecog as se
from skecog.plotting import (
    AssignmentDisplay,
    EncodingScoreDisplay,
    ERSPDisplay,
    LayerProfileDisplay,
)

data = se.datasets.make_visual_ecog(300, 5, grids=(4, 4), sfreq=250, random_state=0)

# %%
# From raw trials to dB in nine windows, at each bipolar site and frequency.
steps = make_pipeline(
    se.NotchFilter(),
    se.BipolarReref(grid=(4, 4)),
    se.MorletAmplitude(),
    se.BaselineDB(),
    se.WindowAverage(),
)
responses = se.Batched(steps).fit_transform(data.trials["A"])
ERSPDisplay.from_trials(responses, "G1-G2")

# %%
# One model for each layer, site, frequency and window. The images are 64 pixels wide, and so is
# the network's input here, for speed; the default is the thesis's 224.
layers = ["conv1_1", "conv2_1", "conv3_1", "conv4_1", "conv4_3", "conv5_2"]
features = se.CNNFeatures("vgg16", layers, image_size=64)
result = se.run_encoding_study(data.images, responses, features=features, random_state=0)
print(result)

# %%
# Two bands are predicted, at different times.
EncodingScoreDisplay.from_result(result)

# %%
# Gamma suits low layers and theta high ones. The silent sites stay open.
LayerProfileDisplay.from_result(result)
AssignmentDisplay.from_result(result, "layer")

# %%
# ``result.report("report.html")`` would put all this on one page.
print(result.to_frame("site").query("best_significant").round(2).to_string(index=False))
