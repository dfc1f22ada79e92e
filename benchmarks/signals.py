"""Filters, references and cleaning on real recordings: ``python -m benchmarks.signals``."""

import numpy as np
from scipy import signal
from sklearn.pipeline import make_pipeline

import skecog as se

from . import recordings

SMALL_GRIDS = [(4, 4), (3, 4), (3, 3), (2, 8), (2, 6), (2, 4), (4, 2), (2, 3)]


def notch_error_db(method=None, n_harmonics=1) -> float:
    """The error in the outer 100 ms of 1 s epochs, in dB of the line noise that is removed.

    The truth is the continuous signal, filtered and then cut.
    """
    epochs = recordings.clinical_ecog()
    epochs = epochs[:, ~epochs.channel.str.contains("EKG").values]
    sfreq = 1 / float(epochs.time[1] - epochs.time[0])
    bands = [(60 * k - 1, 60 * k + 1) for k in range(1, n_harmonics + 1)]
    sos = np.vstack([signal.butter(3, band, "bandstop", fs=sfreq, output="sos") for band in bands])
    notch = se.NotchFilter(60, n_harmonics=n_harmonics)
    continuous = signal.sosfiltfilt(sos, np.hstack(epochs.values))
    truth = np.stack(np.split(continuous, len(epochs), axis=1))
    result = method(sos, epochs.values) if method else notch.fit_transform(epochs).values
    outer = np.r_[:100, -100:0]
    # The truth has ends of its own.
    error, noise = ((x - truth)[2:-2, :, outer] for x in (result, epochs.values))
    return 20 * np.log10(error.std() / noise.std())


def harmonics() -> None:
    """A response is planted in the clinical ECoG: the signal above 100 Hz doubles for 0.3 s."""
    trials = recordings.clinical_ecog()[:, :64]
    clean = se.NotchFilter(60, n_harmonics=8).fit_transform(trials)
    fast = se.BandpassFilter(100, None).fit_transform(clean)
    response = fast * ((trials.time > 0.55) & (trials.time < 0.85))

    def decibels(X, *notch):
        steps = se.MorletAmplitude([171]), se.BaselineDB((0.1, 0.4)), se.WindowAverage((0.6, 0.8))
        return float(se.Batched(make_pipeline(*notch, *steps)).fit_transform(X).mean())

    print(
        f"At 171 Hz: {decibels(clean + response):.2f} dB without mains; with it, "
        f"{decibels(trials + response, se.NotchFilter()):.2f} dB by default and "
        f"{decibels(trials + response, se.NotchFilter(n_harmonics=1)):.2f} dB with n_harmonics=1"
    )


def gamma_peak() -> None:
    trials = recordings.macaque_v1_lfp().trials
    for mode in ("mean-log", "trial"):
        steps = se.MorletAmplitude(), se.BaselineDB((-0.5, -0.1), mode=mode)
        chain = se.Batched(make_pipeline(*steps, se.WindowAverage((0.25, 0.75))), verbose=False)
        spectrum = chain.fit_transform(trials).mean(("trial", "channel", "window"))
        print(f"V1 gamma peak, {mode}: {spectrum.max():.2f} dB at {spectrum.idxmax():.1f} Hz")


def bad_channels() -> None:
    clinical, v1 = recordings.clinical_ecog(), recordings.macaque_v1_lfp().trials
    spoiled, size = clinical.copy(), float(clinical.sel(channel="C5").std())
    spoiled.loc[:, "C5"] += size * np.random.default_rng(0).normal(size=clinical[:, 0].shape)
    spoiled.loc[:, "C40"] = size
    spoiled.loc[:, "BTM2"] = size * np.sin(2 * np.pi * 60 * clinical.time.values)
    for name, trials in {"clinical": clinical, "spoiled": spoiled, "V1": v1}.items():
        step = se.FindBadChannels().fit(trials)
        ratios = (step.levels_ / step.levels_.median()).drop(index=step.bads_, columns="mains")
        print(
            f"{name}: {step.reasons_}; the other {len(ratios)} have {ratios.min(axis=None):.1f} to "
            f"{ratios.max(axis=None):.1f} times the usual level"
        )


def small_grids() -> None:
    """Every patch of the clinical 8 x 8 grid as a lead without positions, and strips likewise."""
    trials = recordings.clinical_ecog(positions=False)
    grid = np.array([f"C{n}" for n in range(1, 65)]).reshape(8, 8)

    def asks_for_grid(contacts):
        names = [f"T{n + 1}" for n in range(len(contacts))]
        try:
            se.BipolarReref(channels=names).fit(trials.sel(channel=contacts).values)
        except ValueError:
            return True
        return False

    def patches(shape):
        views = (np.lib.stride_tricks.sliding_window_view(g, shape) for g in (grid, grid.T))
        return np.concatenate([view.reshape(-1, np.prod(shape)) for view in views])

    for shape in [*SMALL_GRIDS, (1, 8), (1, 6)]:
        asked = [asks_for_grid(contacts) for contacts in patches(shape)]
        print(f"{shape[0]} x {shape[1]}: grid is asked for in {sum(asked)} of {len(asked)}")


if __name__ == "__main__":
    ours, scipy = notch_error_db(), notch_error_db(signal.sosfiltfilt)
    print(f"The notch's error at the ends: {ours:.0f} dB; sosfiltfilt's: {scipy:.0f} dB")
    harmonics()
    gamma_peak()
    bad_channels()
    small_grids()
