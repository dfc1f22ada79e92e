"""Re-referencing and the everyday steps, beside MNE and SciPy.

With one trial, each side is set up beforehand, as in a brain-computer interface.
"""

import mne
import numpy as np
from scipy import signal, stats
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import skecog as se

from ..harness import DENSE, HEADSET, THESIS, Case, relative_error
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


def bands(r):
    freqs, edges = np.geomspace(4, 100, 20), [(4, 12), (13, 30), (31, 100)]
    times = r.times[::10]
    power = np.abs(r.array[:, :, None, ::10]) * freqs.astype(r.array.dtype)[:, None]
    tfr = mne.time_frequency.EpochsTFRArray(r.epochs().info, power, times, freqs)
    X = power if r.rate else se.as_trials(power, sfreq=r.sfreq / 10, tmin=r.tmin, freqs=freqs)

    def by_mne():
        return np.stack([tfr.get_data(fmin=a, fmax=b).mean(axis=2) for a, b in edges], axis=2)

    step = se.BandAverage(edges, freqs=freqs if r.rate else None)
    return Case("BandAverage", r.name, cold(step, X), {"MNE": by_mne})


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


def grid_search(r):
    y = np.arange(len(r.array)) % 2
    sos = signal.butter(4, (15, 45), "bandpass", fs=r.sfreq, output="sos")

    def by_scipy(x):
        filtered = signal.sosfiltfilt(sos, x - x.mean(axis=1, keepdims=True))
        return signal.resample_poly(filtered, 1, 2, axis=-1)

    def search(steps, X):
        middle = FunctionTransformer(lambda x: np.asarray(x)[..., 80:112].reshape(len(x), -1))
        model = make_pipeline(*steps, middle, RidgeClassifier())
        grid = {"ridgeclassifier__alpha": [10, 1e3]}
        return GridSearchCV(model, grid, cv=2, error_score="raise").fit(X, y).decision_function(X)

    ours = [se.CommonAverageReref(), se.BandpassFilter(15, 45), se.Resample(r.sfreq / 2)]
    peer = {"SciPy": lambda: search([FunctionTransformer(by_scipy)], r.array)}
    return Case("Cleaning in GridSearchCV", r.name, lambda: search(ours, r.X), peer, tolerance=1e-3)


def cases(quick):
    forms = [(THESIS, 40, "float32", "labelled"), (HEADSET, 200, "float64", "Epochs")]
    if not quick:
        forms += [
            (THESIS, 1, "float32", "labelled"),
            (THESIS, 400, "float32", "labelled"),
            (HEADSET, 1, "float64", "array"),
            (HEADSET, 2000, "float32", "array"),
            (DENSE, 8, "float64", "array"),
        ]
    for form in forms:
        r = Recording(*form, tmin=TMIN)
        yield from references(r)
        yield from (bandpass(r), resample(r, 1, 4), resample(r, 3, 4), bands(r), artifacts(r))
    yield grid_search(Recording(HEADSET, 2000, tmin=TMIN))
