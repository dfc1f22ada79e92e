"""
Which sites respond, and when?
==============================

Three functions answer the first questions about a recording. :func:`~skecog.stats.responsive`
finds the sites whose activity changes after a stimulus, :func:`~skecog.stats.selective` those
that tell classes apart, and :func:`~skecog.stats.latency` says when each one responds. They take
single trials of voltages, band power or spike counts, from one subject or from a stack.

The data here are simulated. The upper three rows of a 4 x 4 grid answer every image with a burst
at 22 Hz that peaks at 0.10 s, and with one at 5 Hz whose size depends on the image's class.
"""

import matplotlib.pyplot as plt
from sklearn.pipeline import make_pipeline

import skecog as se
from skecog.plotting import ElectrodeMapDisplay

data = se.datasets.make_visual_ecog(sfreq=250, random_state=0)
trials = data.trials["A"].assign_coords(region=("channel", ["V1"] * 8 + ["V4"] * 8))

# %%
# The recipe
# ----------
# Compute the power at the frequencies that interest you, and pass the single trials. Their
# ``stimulus``, ``run`` and ``onset`` tell the tests which trials are independent. Each result has
# one row for each site, with the site's position and region, so it can be drawn as it is.
#
# Give ``latency`` a window that ends before the image goes off. It times the largest deflection,
# and in a long trial that may be the response to the offset. Likewise, pass ``baseline`` if the
# trials begin with another event, such as the onset of fixation.

steps = make_pipeline(se.NotchFilter(), se.MorletAmplitude([5, 22]), se.BaselineDB())
power = se.Batched(steps).fit_transform(trials)
responsive = se.stats.responsive(power.sel(freq=22), window=(0, 0.25))
selective = se.stats.selective(power.sel(freq=5), "label")
timing = se.stats.latency(power.sel(freq=22), window=(0, 0.25))

figure, axes = plt.subplots(1, 3, figsize=(11, 3.2), layout="constrained")
ElectrodeMapDisplay.from_values(responsive, ax=axes[0], label="Response at 22 Hz (dB)")
ElectrodeMapDisplay.from_values(selective, ax=axes[1], label="Explained by class at 5 Hz")
ElectrodeMapDisplay.from_values(timing, ax=axes[2], label="Peak at 22 Hz (s)")

# %%
# Filled sites are significant. :func:`~skecog.stats.region_table` counts them by any label of the
# channels, and ``to_dataframe`` lists them one by one, here with the 95% interval of each latency.

print(se.stats.region_table(timing).round(3))
print(timing[["latency", "low", "high", "smearing"]].to_dataframe().dropna().head(3).round(3))

# %%
# The time course
# ---------------
# :func:`~skecog.stats.cluster_test` tests all times and frequencies together. Notice how far the
# significant stretch reaches beyond the response itself. It begins before the image appeared,
# because the wavelet spreads the burst in both directions.

site = power.sel(channel="G1", freq=22)
clusters = se.stats.cluster_test(site)
significant = clusters.p_value < 0.05

figure, ax = plt.subplots(figsize=(6, 3), layout="constrained")
mean = site.mean("trial")
ax.plot(mean.time, mean, color="black")
ax.fill_between(mean.time, mean, where=significant, color="0.85", label="Significant cluster")
ax.axvline(timing.latency.sel(channel="G1"), color="C3", label="Peak latency")
ax.set(xlabel="Time (s)", ylabel="G1 at 22 Hz (dB)")
ax.legend(frameon=False)

# %%
# What you can claim
# ------------------
# - The p-values are corrected over all the sites, times and frequencies that you passed in one
#   call. The chance that even one filled site is false is at most 5%. If you try several bands or
#   windows in separate calls, that no longer holds, so pass them together.
# - An open site is not shown to be silent. Nor does a difference in significance show that two
#   sites or regions differ.
# - Repeats of an image count once, so a selective site prefers a class and not just a few of its
#   images. It may still prefer whatever goes with the class, such as colour or contrast.
#   With very few images, single trials are counted, and the result holds for those images only.
# - The tests speak of these electrodes. Neighbouring sites share their noise, so the share of
#   significant sites in a region is a description, and not a sample of independent observations.
# - ``latency`` is the time of the peak. For a sustained response, ``kind="onset"`` gives the time
#   at which it reaches half its height. Wavelets blur time by ``smearing``, which leaves a
#   symmetric peak in place but makes an onset earlier, and more so at low frequencies. Compare
#   onsets only within a band.
# - An evoked potential has several waves, and the largest need not be the same one at every site.
#   Look at the mean waveforms, and choose a window around one wave before you compare sites.
# - A significant cluster shows that there is a response. Its edges do not show when the response
#   begins or ends, since they move outwards as you add trials.
# - If you choose sites here and then decode from them, choose them on the training trials only,
#   or by ``responsive``, which does not see the labels.
