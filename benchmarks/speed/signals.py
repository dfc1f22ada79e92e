"""The wavelets, the notch and the spectral chain, beside MNE and SciPy."""

from functools import partial

import mne
import numpy as np
from scipy import fft, signal
from sklearn.pipeline import make_pipeline

import skecog as se
from skecog.preprocessing._morlet import prepare_wavelets

from .. import harness
from ..harness import DENSE, HEADSET, THESIS, Case, relative_error

mne.set_log_level("ERROR")
ON_DEVICE = True
CHAIN = "Batched wavelet, dB, windows"
WINDOWS = [((start + 1) / 1000, (start + 100) / 1000) for start in range(0, 401, 50)]


class Recording:
    """Noise of one shape, in each form that users pass."""

    def __init__(self, shape, n_trials, dtype="float32", form="labelled", tmin=None, wavelets=()):
        name, n_channels, self.sfreq, seconds = shape
        size = (n_trials, n_channels, round(self.sfreq * seconds))
        self.array = np.random.default_rng(0).standard_normal(size, dtype)
        # By default in the middle, so that the two tools' ways with the ends hardly count.
        self.tmin = -seconds / 2 if tmin is None else tmin
        self.times = self.tmin + np.arange(size[-1]) / self.sfreq
        self.name = f"{n_trials} x {name}, {dtype}, {form}"
        self.rate = {"sfreq": self.sfreq} if form == "array" else {}
        self.timing = {**self.rate, "tmin": self.tmin} if form == "array" else {}
        self.X = self.array
        if form == "labelled":
            self.X = se.as_trials(self.array, sfreq=self.sfreq, tmin=self.tmin)
        elif form == "Epochs":
            self.X = self.epochs()
        # By default the thesis's wavelets, as far as MNE accepts them.
        bank = se.MorletAmplitude(*wavelets, sfreq=self.sfreq).fit(self.array[:1])
        fits = 10 * bank.n_cycles_ / (2 * np.pi * bank.freqs_) < seconds - 2 / self.sfreq
        self.freqs, self.cycles = bank.freqs_[fits], bank.n_cycles_[fits]
        self.edge = bank.edge_mask_[fits]

    def epochs(self):
        info = mne.create_info(self.array.shape[1], self.sfreq, "ecog")
        return mne.EpochsArray(self.array, info, tmin=self.tmin)

    def within(self, start, stop):
        return slice(*self.times.searchsorted((start - 1e-9, stop + 1e-9)))

    def spectral(self):
        return se.Batched(
            make_pipeline(
                se.MorletAmplitude(self.freqs, self.cycles, **self.rate),
                se.BaselineDB(mode="trial", **self.timing),
                se.WindowAverage(**self.timing),
            ),
            verbose=False,
        )

    def mne_amplitude(self, x, n_jobs):
        power = mne.time_frequency.tfr_array_morlet(
            x - x.mean(axis=-1, keepdims=True),
            self.sfreq,
            self.freqs,
            self.cycles,
            zero_mean=False,
            output="power",
            n_jobs=n_jobs,
        )
        return np.sqrt(power, out=power)

    def mne_spectral(self, x, n_jobs):
        amplitude = self.mne_amplitude(x, n_jobs)
        baseline = self.times[self.within(-0.5, -0.201)][[0, -1]]
        mne.baseline.rescale(amplitude, self.times, tuple(baseline), "logratio", copy=False)
        return 10 * np.stack([amplitude[..., self.within(*w)].mean(-1) for w in WINDOWS], axis=-1)


def cold(step, X):
    """Fit and transform, set-up included. One trial goes through a fitted step, as in live use."""
    if len(X) == 1:
        step.fit_transform(X)
        return lambda: step.transform(X)
    return lambda: prepare_wavelets.cache_clear() or step.fit_transform(X)


def either_n_jobs(function):
    return {f"MNE, n_jobs={n}": lambda n=n: function(n) for n in (1, 2)}


def mean_gap(ours, theirs):
    return float(np.abs(np.asarray(ours) - theirs).mean())  # in dB


def chain(r, target):
    peers = either_n_jobs(lambda n: r.mne_spectral(r.array, n))
    return Case(CHAIN, r.name, cold(r.spectral(), r.X), peers, mean_gap, 0.01, target)


def morlet(r, target):
    step = se.MorletAmplitude(r.freqs, r.cycles, **r.rate)

    def difference(ours, theirs):
        scale = np.sqrt(2 * r.sfreq)  # MNE's wavelets have a norm of root 2 over samples
        return relative_error(np.asarray(ours[:2])[..., ~r.edge] * scale, theirs[:2][..., ~r.edge])

    peers = either_n_jobs(lambda n: r.mne_amplitude(r.array, n))
    return Case("MorletAmplitude", r.name, cold(step, r.X), peers, difference, 1e-4, target)


def notch(r):
    step = se.NotchFilter(50, n_harmonics=1, **r.rate)
    iir = {"order": 3, "ftype": "butter", "output": "sos"}

    def mne_notch(n_jobs):
        return mne.filter.notch_filter(
            r.array.astype(float, copy=False), r.sfreq, 50, notch_widths=1, trans_bandwidth=1,
            method="iir", iir_params=iir, n_jobs=n_jobs,
        )  # fmt: skip

    def scipy_notch():
        sos = signal.butter(3, (49, 51), "bandstop", fs=r.sfreq, output="sos")
        return signal.sosfiltfilt(sos, r.array)

    def difference(ours, theirs):
        # The ends are handled differently on purpose, and ring for a second or more.
        middle = slice(len(r.times) // 3, -len(r.times) // 3)
        return float((np.asarray(ours) - theirs)[..., middle].std() / theirs.std())

    peers = either_n_jobs(mne_notch) | {"SciPy": scipy_notch}
    return Case("NotchFilter", r.name, cold(step, r.X), peers, difference, 0.05)


def on_device(r):
    """Beside a loop over frequencies in plain torch. Both start and end on the host."""
    import torch

    def amplitudes(x):
        sigmas = r.cycles / (2 * np.pi * r.freqs)
        n_fft = fft.next_fast_len(x.shape[-1] + int(5 * sigmas.max() * r.sfreq), real=True)
        spectrum = torch.fft.fft(x - x.mean(-1, keepdim=True), n_fft)
        bins = torch.arange(n_fft, dtype=x.dtype, device=x.device) * (r.sfreq / n_fft)
        for freq, sigma in zip(r.freqs, sigmas, strict=True):
            height = np.sqrt(2 * np.sqrt(np.pi) * sigma)
            gaps = (bins - freq + r.sfreq / 2) % r.sfreq - r.sfreq / 2  # the spectrum repeats
            gain = height * torch.exp((-2 * (np.pi * sigma * gaps) ** 2).clamp(min=-30))
            yield torch.fft.ifft(spectrum * gain)[..., : x.shape[-1]].abs()

    def windows(amplitude):
        decibels = 10 * (amplitude / amplitude[..., r.within(-0.5, -0.201)].mean(-1, True)).log10()
        return torch.stack([decibels[..., r.within(*w)].mean(-1) for w in WINDOWS], -1)

    def loop(finish, values):
        results = []
        for x in torch.from_numpy(r.array).split(max(values // r.array[0].size, 1)):
            found = [finish(amplitude) for amplitude in amplitudes(x.to(harness.DEVICE))]
            results.append(torch.stack(found, 2).cpu())
        return torch.cat(results).numpy()

    def peers(finish):
        return {f"plain torch, 2^{n} a batch": partial(loop, finish, 2**n) for n in (19, 23)}

    def difference(ours, theirs):
        return relative_error(np.asarray(ours[:2])[..., ~r.edge], theirs[:2][..., ~r.edge])

    step = se.MorletAmplitude(r.freqs, r.cycles, device=harness.DEVICE, **r.rate)
    yield Case("MorletAmplitude", r.name, cold(step, r.X), peers(lambda a: a), difference, target=2)
    steps = r.spectral().set_params(transformer__morletamplitude__device=harness.DEVICE)
    yield Case(CHAIN, r.name, cold(steps, r.X), peers(windows), mean_gap, 0.01, 2)


def cases(quick):
    if harness.DEVICE:
        for shape, n_trials in [(THESIS, 100), (HEADSET, 4000), (DENSE, 4)]:
            yield from on_device(Recording(shape, n_trials // 4 if quick else n_trials))
        return
    yield chain(Recording(THESIS, 1), 1)  # one trial's latency
    forms = [(THESIS, 4, "float32", "labelled")]
    if not quick:
        forms += [
            (THESIS, 40, "float32", "labelled"),
            (THESIS, 12, "float64", "Epochs"),
            (HEADSET, 2000, "float32", "array"),
            (DENSE, 2, "float32", "array"),
        ]
    for form in forms:
        r = Recording(*form)
        yield from (chain(r, 10), morlet(r, 5))
    yield notch(Recording(THESIS, 40))
    if not quick:
        # The worst case: short wavelets are broad in frequency, which leaves little to skip.
        shape = ("64 ch x 610 Hz x 2 s, 70-150 Hz", 64, 610.35, 2.0)
        r = Recording(shape, 20, "float64", wavelets=(np.geomspace(70, 150, 8), 7))
        yield from (chain(r, 10), morlet(r, 5))
