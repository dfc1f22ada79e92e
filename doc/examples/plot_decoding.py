"""
One decoder for two subjects
============================

Chapter 4 of Date (2020): classify the images that two subjects saw, although their electrodes
differ. Then teach the decoder a third subject. The recordings are simulated.
"""

import matplotlib.pyplot as plt
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import skecog as se

grids = {"A": (4, 4), "B": (6, 4), "C": (5, 4)}
data = se.datasets.make_visual_ecog(240, 2, grids=grids, sfreq=500, snr=1.2, random_state=0)
steps = make_pipeline(se.NotchFilter(), se.BaselineZScore(), se.Crop((0.001, 0.3)))
both = steps.fit_transform(se.stack_subjects({name: data.trials[name] for name in "AB"}))

# %%
# No test image is seen in training, by either subject.
train, test = (
    both[rows] for rows in se.stimulus_split(both, both.label, sizes=(0.7, 0.3), random_state=0)
)
decoder = se.SetDecoder(random_state=0).fit(train, train.label)
baseline = se.PerSubject(make_pipeline(se.Flatten(), StandardScaler(), LogisticRegression()))
baseline.fit(train, train.label)

models = {"SetDecoder": decoder, "logistic regression": baseline}
scores = {name: se.metrics.subject_scores(m, test, test.label) for name, m in models.items()}
print(pd.DataFrame(scores).assign(chance=1 / 6).round(2))

# %%
# The mistakes of each subject.
se.plotting.SubjectConfusionDisplay.from_estimator(decoder, test, test.label)

# %%
# Where, when and at which frequencies the classes differ, as the linear models see it.
se.plotting.PatternDisplay.from_estimator(decoder)

# %%
# The network's attention, as in the thesis's figure 4-3. It describes the network alone, so see
# first how much that counts beside the linear models.
print({name: round(weight, 2) for name, weight in decoder.network_weight_.items()})
se.plotting.AttentionMapDisplay.from_estimator(decoder, test)

# %%
# The network is kept as it was at its lowest validation loss.
se.plotting.TrainingCurveDisplay.from_estimator(decoder)

# %%
# A new subject, from the trials of 60 images.
new = steps.transform(data.trials["C"])
few, rest = new[new.stimulus < 60], new[new.stimulus >= 60]
alone = se.LinearSetDecoder(random_state=0).fit(few, few.label)
decoder.adapt(few, few.label)
print(f"adapted: {decoder.score(rest, rest.label):.2f}, alone: {alone.score(rest, rest.label):.2f}")

plt.show()
