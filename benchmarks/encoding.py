"""The encoding pipeline on real recordings: ``python -m benchmarks.encoding``."""

import numpy as np
from scipy import signal
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

import skecog as se
from skecog.metrics import pearson_r, pearson_scorer

from . import recordings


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


def gamma_peak() -> None:
    steps = se.MorletAmplitude(), se.BaselineDB((-0.5, -0.1)), se.WindowAverage([(0.25, 0.75)])
    decibels = se.Batched(make_pipeline(*steps)).fit_transform(recordings.macaque_v1_lfp().trials)
    spectrum = decibels.mean(("trial", "channel", "window"))
    print(f"V1 gamma peak: {spectrum.max():.2f} dB at {spectrum.idxmax():.1f} Hz")


def v4(pool_size: int) -> None:
    data = recordings.macaque_v4("201025")
    images, y = data.images, data.responses
    test = np.arange(len(images)) % 6 == 5
    features = se.CNNFeatures("vgg16", pool_size=pool_size).fit(images)
    layers = features.layer_slices_
    search = GridSearchCV(
        make_pipeline(features, se.RidgeEncoder()),
        {"cnnfeatures__layers": list(layers)},
        cv=se.StimulusKFold(5),
        scoring=pearson_scorer,
    ).fit(images[~test], y[~test])
    r = pearson_r(y[test], search.predict(images[test]))
    layer = search.best_params_["cnnfeatures__layers"]
    print(f"V4, pool_size={pool_size}: {layer}, median test r {r.median():.3f}")

    X = features.transform(images)
    scores = {
        cv: [
            pearson_scorer(
                se.RidgeEncoder(cv=cv).fit(X[~test, cols], y[~test]), X[test, cols], y[test]
            )
            for cols in layers.values()
        ]
        for cv in (None, "loo")
    }
    gain = np.subtract(scores[None], scores["loo"])
    print(f"  mean test r, default less leave-one-out: {gain.mean():+.4f} over layers")
    print(" ", {name: round(float(g), 4) for name, g in zip(layers, gain, strict=True)})


if __name__ == "__main__":
    print(
        f"Notch error: {notch_error_db():.1f} dB; "
        f"sosfiltfilt {notch_error_db(signal.sosfiltfilt):.1f} dB"
    )
    gamma_peak()
    v4(pool_size=1)
    v4(pool_size=3)
