"""Re-referencing and the everyday steps, beside MNE and SciPy."""

import mne
import numpy as np
from scipy import signal, stats

import skecog as se

from ..harness import THESIS, Case, relative_error
from .signals import Recording, cold, either_n_jobs

TMIN = -0.5  # a sample at every rate here, so that Resample's times are SciPy's


def middle_error(ours, theirs):
    """The ends are padded differently."""
    middle = slice(theirs.shape[-1] // 3, -theirs.shape[-1] // 3)
    return relative_error(np.asarray(ours)[..., middle], theirs[..., middle])


def references(r):
    epochs, n_channels = r.epochs(), r.array.shape[1]
    grid = (max(n_channels // 8, 1), min(n_channels, 8))
    names = np.reshape(epochs.ch_names, grid)
    ends = names[:, :-1].ravel().tolist(), names[:, 1:].ravel().tolist()
    peer = {"MNE": lambda: mne.set_bipolar_reference(epochs, *ends).get_data(copy=False)}
    yield Case("BipolarReref", r.name, cold(se.BipolarReref(grid=grid), r.X), peer)
    peer = {"MNE": lambda: mne.set_eeg_reference(epochs, ch_type="ecog")[0].get_data(copy=False)}
    yield Case("CommonAverageReref", r.name, cold(se.CommonAverageReref(), r.X), peer)


def bandpass(r):
    sos = signal.butter(4, (15, 45), "bandpass", fs=r.sfreq, output="sos")
    iir = {"order": 4, "ftype": "butter", "output": "sos"}
    options = {"method": "iir", "iir_params": iir}
    peers = either_n_jobs(
        lambda n: mne.filter.filter_data(
            r.array.astype(float), r.sfreq, 15, 45, n_jobs=n, **options
        )
    )
    peers["SciPy"] = lambda: signal.sosfiltfilt(sos, r.array)
    ours = cold(se.BandpassFilter(15, 45, **r.rate), r.X)
    return Case("BandpassFilter", r.name, ours, peers, middle_error, 1e-3)


def resample(r, up, down):
    def difference(ours, theirs):
        # Fourier and polyphase resampling differ by design near the new Nyquist frequency.
        sos = signal.butter(12, 0.6, output="sos")
        return middle_error(*(signal.sosfiltfilt(sos, x[:2]) for x in (ours, theirs)))

    peers = {
        "SciPy resample_poly": lambda: signal.resample_poly(r.array, up, down, axis=-1),
        "SciPy resample": lambda: signal.resample(r.array, len(r.times) * up // down, axis=-1),
        "MNE": lambda: mne.filter.resample(r.array.astype(float), up, down),
    }
    ours = cold(se.Resample(r.sfreq * up / down, **r.timing), r.X)
    return Case(f"Resample by {up}/{down}", r.name, ours, peers, difference, 5e-3)


def artifacts(r):
    def by_scipy():
        logs = np.log(np.ptp(r.array, axis=2))
        spread = np.maximum(stats.median_abs_deviation(logs, scale="normal"), 0.1)
        logs -= np.median(logs, axis=0)
        cleaned = r.array.copy()
        cleaned[(logs > 2 * spread) | (logs < np.log(0.1))] = np.nan
        return cleaned

    def difference(ours, theirs):
        return relative_error(np.nan_to_num(ours), np.nan_to_num(theirs))

    ours = cold(se.RejectArtifacts(2), r.X)  # low, so that noise has something to reject
    return Case("RejectArtifacts", r.name, ours, {"SciPy": by_scipy}, difference)


def bad_channels(n_trials, form):
    """Beside MNE's local outlier factor. Both should find the two channels that are made noisy."""
    r = Recording(THESIS, n_trials, "float64", form, tmin=TMIN)
    r.array[:, [5, 70]] *= 8
    X = r.epochs() if form == "Epochs" else r.X
    raw = mne.io.RawArray(np.hstack(r.array), r.epochs().info)

    def difference(ours, theirs):
        return len({int(channel) for channel in ours} ^ {int(channel) for channel in theirs})

    peer = {"MNE": lambda: mne.preprocessing.find_bad_channels_lof(raw)}
    step = se.FindBadChannels(**r.rate)
    return Case("FindBadChannels", r.name, lambda: step.fit(X).bads_, peer, difference)


def cases(quick):
    for n_trials in [20] if quick else [20, 200]:
        r = Recording(THESIS, n_trials, tmin=TMIN)
        yield from references(r)
        yield from (bandpass(r), resample(r, 1, 4), artifacts(r))
        yield from (bad_channels(n_trials, form) for form in ("array", "labelled", "Epochs"))
