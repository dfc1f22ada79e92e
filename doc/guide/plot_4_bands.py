"""
Do bands or regions differ, across subjects?
============================================

Two frequency bands may follow different layers of a network, or respond at different times.
Counting the sites that prefer each layer does not test that: neighbouring sites share their noise,
and a weak band's preferences are scattered by chance. ``contrast`` tests it, in each subject and
across subjects.

The three subjects here are simulated. Their beta is early and follows low-level properties of the
image, and their theta is late and follows its class.
"""

from sklearn.pipeline import make_pipeline

import skecog as se
from skecog.plotting import AssignmentDisplay, LayerProfileDisplay

grids = {"A": (4, 4), "B": (4, 5), "C": (5, 4)}
data = se.datasets.make_visual_ecog(240, 4, grids=grids, sfreq=250, random_state=0)
responses = {}
for name, trials in data.trials.items():
    steps = se.NotchFilter(), se.BipolarReref(grid=grids[name]), se.MorletAmplitude([5, 22], 5)
    chain = se.Batched(make_pipeline(*steps, se.BaselineDB(), se.WindowAverage()))
    responses[name] = chain.fit_transform(trials)

# %%
# Run the study for every subject
# -------------------------------
# A mapping of subjects gives a :class:`~skecog.GroupResult`, which holds an ordinary result for
# each. Subjects may have different electrodes, and need not have seen all the same images. The two
# plots here take one subject's result.
network = se.CNNFeatures("resnet18", ["act1", "layer1", "layer2", "layer3"], image_size=64)
group = se.run_encoding_study(data.images, responses, features=network, random_state=0)
LayerProfileDisplay.from_result(group["A"])
AssignmentDisplay.from_result(group["A"], "window")

# %%
# Contrast two bands
# ------------------
# A band's best layer is the one with the highest mean r over the sites. The difference is counted
# in layers, or for windows in seconds.
for choice in ["layer", "window"]:
    found = group.contrast("theta", "beta", of=choice)
    print(
        f"Best {choice}: {found.difference:+.2f} ({found.low:+.2f} to {found.high:+.2f}), "
        f"p = {found.p_value:.2g} for these subjects, {found.population_p_value:.2g} for the "
        f"population. By subject, p = {found.subject_p_value.values.round(4)}"
    )

# %%
# Contrast two regions
# --------------------
# Any label of the channels can define regions, such as the ``region`` column of an electrodes
# table. Here the grids are cut into two halves, between which nothing was planted.
for name, X in responses.items():
    side = ["left" if x < X.x.median() else "right" for x in X.x]
    responses[name] = X.assign_coords(region=("channel", side))
group = se.run_encoding_study(data.images, responses, features=network, random_state=0)
found = group.contrast("left", "right", by="region", band="beta")
print(f"{found.difference:+.0f} layers, p = {found.p_value:.2g}")

# %%
# ``group.report("report.html")`` starts with the contrasts between all bands, corrected for their
# number, and goes on with each subject.
#
# What you can claim
# ------------------
# - ``p_value`` speaks of **these subjects**: their mean difference would recur with new images.
#   One subject with a strong effect can carry it, so report ``subject_p_value`` beside it.
# - ``population_p_value`` speaks of **subjects in general**. It cannot fall below 0.05 with fewer
#   than six subjects, however clear each one is.
# - A significant contrast says that no one layer is the best of both bands. It does not say that
#   each band follows only its best layer, or that every site agrees.
# - A contrast that is not significant does not show that the bands are alike. The interval says
#   which differences remain possible. With a few dozen images it may span all the layers, even
#   where most sites agree, because the sites all saw the same images.
# - Wavelets are longer at low frequencies, which spreads a response over more windows. A difference
#   in the best window concerns the peak of predictability, and not its onset.
