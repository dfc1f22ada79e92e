"""
What can be decoded, when, and from where?
==========================================

A decoder tells from a single trial which kind of image was shown. This page asks how well that
works, at which times, and from which sites.

The recording is simulated, for two subjects with different grids. In both, the amplitude of a
theta burst at 0.42 s follows the image's class, and the last row of contacts is silent.
"""

from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline

import skecog as se
from skecog.plotting import ElectrodeMapDisplay, PatternDisplay, TimeResolvedDisplay

grids = {"A": (4, 4), "B": (4, 5)}
data = se.datasets.make_visual_ecog(
    180, 3, grids=grids, sfreq=250, tmin=-1, duration=2.2, random_state=0
)
steps = se.NotchFilter(), se.MorletAmplitude([5, 11, 22]), se.BaselineDB(), se.Crop((-0.3, 0.8))
chain = se.Batched(make_pipeline(*steps, se.WindowAverage(width=0.1, step=0.05)))
X = se.stack_subjects({name: chain.fit_transform(trials) for name, trials in data.trials.items()})
y = X.label.values

# %%
# What can be decoded?
# --------------------
# One decoder serves both subjects. :class:`~skecog.StimulusKFold` keeps the repeats of an image in
# one fold, so the score is for images that the decoder has never seen.
#
# If each class is a single stimulus, such as one grating, there are no unseen images. Use
# :class:`~skecog.RunKFold` instead, and ``next(se.RunKFold(3).split(X, y))`` in place of
# ``stimulus_split`` below. The score is then for new trials of the same stimuli.
#
# Two images for each class are enough: every fold holds out the same share of each class.

decoder = se.LinearSetDecoder(random_state=0)
accuracy = cross_val_score(decoder, X, y, cv=se.StimulusKFold(3))
print(f"Accuracy: {accuracy.mean():.0%} (chance: {1 / 6:.0%})")

# %%
# When?
# -----
# :func:`~skecog.time_resolved_scores` trains a decoder in each time window. With ``generalize`` it
# also tests each decoder in every other window. A square of high scores means that one pattern
# lasts, and a narrow diagonal that the pattern keeps changing.

scores = se.time_resolved_scores(X, y, generalize=True, n_permutations=199)
TimeResolvedDisplay.from_scores(scores)

# %%
# From where?
# -----------
# :func:`~skecog.inspection.importance` shuffles one site between the test trials, and measures how
# far the score falls. With ``over="freq"`` or ``over="time"`` it does the same for the other axes.

train, test = se.stimulus_split(X, y, sizes=(0.7, 0.3), random_state=0)
decoder.fit(X[train], y[train])
own = test[X.subject.values[test] == "A"]
fall = se.inspection.importance(decoder, X[own], y[own], scoring="neg_log_loss", n_repeats=3)
ElectrodeMapDisplay.from_values(fall.squeeze(), label="Rise in log loss")

# %%
# The activation patterns show where and when the classes differ, whether or not the decoder needs
# that site.

PatternDisplay.from_estimator(decoder)

# %%
# What you can claim
# ------------------
# - A significant time point shows that the signals then carry information about the class of new
#   images. The p-values are corrected over all times, so each may be read on its own.
# - The first significant time is not the onset of that information. It moves with the number of
#   trials, and a slow wavelet spreads a response by a few hundred milliseconds in both directions.
# - The test of the mean speaks of these subjects, not of a population.
# - Decoding does not show that the brain uses the information, nor that it is about the class
#   itself. Classes may differ in colour or contrast.
# - A site with low importance may still carry the information, if its neighbours carry it too.
#   Weights mislead in the other direction, since a site can get a large weight for cancelling
#   noise. Read ``patterns_`` for where the signal is, and importance for what the decoder needs.
