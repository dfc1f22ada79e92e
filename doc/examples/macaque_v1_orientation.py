"""
Orientation from V1 field potentials
====================================

Decode which of six gratings a macaque saw from the amplitude in three bands. The data (60 MB)
are the Ray lab's, from ``github.com/RKrishnakumaran/GammaHarmonicsProject-HuesDataset``.
"""

import matplotlib.pyplot as plt
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.metrics import ConfusionMatrixDisplay, accuracy_score
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.pipeline import make_pipeline

import skecog as se

data = se.datasets.fetch_macaque_v1_lfp()

# %%
# A baseline per trial would add its own noise to each trial, so one is pooled over the training
# trials. ``Batched`` computes the wavelets only where the baseline and the window need them.
features = make_pipeline(
    se.MorletAmplitude(),
    se.BaselineDB((-0.5, -0.1), mode="pooled"),
    se.WindowAverage([(0.25, 0.75)]),
    se.BandAverage({"beta": (8, 30), "gamma": (30, 80), "high gamma": (80, 250)}),
    se.Flatten(),
)
decoder = make_pipeline(se.Batched(features), LinearDiscriminantAnalysis("lsqr", "auto"))

# %%
# Each class is a single stimulus, so ``StimulusKFold`` does not apply. Contiguous folds keep
# slow drift from helping.
predicted = cross_val_predict(decoder, data.trials, data.orientation, cv=KFold(5))
accuracy = accuracy_score(data.orientation, predicted)
print(f"Accuracy: {accuracy:.1%} of {len(predicted)} trials (chance {1 / 6:.1%})")

display = ConfusionMatrixDisplay.from_predictions(data.orientation, predicted)
display.ax_.set(xlabel="Predicted orientation (degrees)", ylabel="Shown orientation (degrees)")
plt.show()
