"""The simulated subject: what each contact responds to, and the trials that result."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr
from scipy import fft

from ..images import read_images

# Each source is a Gabor burst: (hertz, latency in s, SD in s, amplitude in SDs of the noise).
# They lie apart in frequency, so that none passes for another.
BURSTS = {
    "gamma": (22.0, 0.1, 0.05, 1.2),
    "theta": (5.0, 0.42, 0.1, 1.5),
    "waveform": (11.0, 0.17, 0.06, 0.25),
    "picture": (36.0, 0.12, 0.035, 0.6),
    "coupling": (75.0, 0.18, 0.07, 0.6),
}
_NOISE_MICROVOLTS = 30.0
_DEPTH = 0.5  # of modulation: the SD of log amplitude over images


def describe_images(images: Any) -> tuple[np.ndarray, np.ndarray]:
    """Each image's low-level properties ``(n, 5)`` and coarse pixels ``(n, 48)``, standardised.

    The properties are luminance, two colour contrasts, and edge energy in two directions.
    """
    pixels = read_images(images).stack((32, 32), n_channels=3)
    colour = pixels.mean(axis=(1, 2)) @ np.array([[1, 1, 1], [1, -1, 0], [1, 1, -2]]).T
    grey = pixels.mean(axis=3)
    edges = [np.abs(np.diff(grey, axis=axis)).mean(axis=(1, 2)) for axis in (1, 2)]
    coarse = pixels.reshape(-1, 4, 8, 4, 8, 3).mean(axis=(2, 4)).reshape(len(pixels), -1)
    return _standardise(np.column_stack([colour, *edges])), _standardise(coarse)


def _standardise(values: np.ndarray) -> np.ndarray:
    spread = values.std(axis=0)
    return (values - values.mean(axis=0)) / np.where(spread > 1e-6, spread, 1)


def plant_truth(
    grid: tuple[int, int],
    classes: np.ndarray,
    properties: np.ndarray,
    coarse: np.ndarray,
    field_size: float | None,
    rng: np.random.Generator,
) -> xr.Dataset:
    """Draw the tuning of each contact of a grid."""
    n_rows, n_columns = grid
    row, column = np.divmod(np.arange(n_rows * n_columns), n_columns)
    n_classes = classes.max() + 1
    # Whole rows are silent or alike, so that bipolar pairs within rows inherit the truth.
    responsive = row < n_rows - (max(n_rows // 4, 1) if n_rows > 1 else 0)

    def tuning(inputs: np.ndarray) -> np.ndarray:
        weights = rng.standard_normal((inputs.shape[1], n_rows))[:, row]
        weights += 0.3 * rng.standard_normal(weights.shape)
        return _standardise(inputs @ weights) * responsive

    turn = 2 * np.pi * np.arange(n_classes)[:, None] / n_classes
    weights = rng.standard_normal((coarse.shape[1], 2 * len(row)))
    centres = {}
    if field_size is not None:  # the responsive rows tile the image, as in a retinotopic map
        x, y = (column + 0.5) / n_columns, (row + 0.5) / (row[responsive].max() + 1)
        pixel_y, pixel_x = (np.indices((4, 4, 3))[:2].reshape(2, -1, 1) + 0.5) / 4
        distances = np.square(pixel_x - x) + np.square(pixel_y - y)
        window = np.exp(-(distances - distances.min(axis=0)) / (2 * field_size**2))
        weights *= window.repeat(2, axis=1)
        centres = {"field_x": ("channel", x), "field_y": ("channel", y)}
    fields = _standardise(coarse @ weights)
    return xr.Dataset(
        {
            "responsive": ("channel", responsive),
            "gain": ("channel", rng.uniform(0.4, 1.6, len(row)) * responsive),
            "gamma": (("stimulus", "channel"), tuning(properties)),
            "theta": (("stimulus", "channel"), tuning(np.eye(n_classes)[classes])),
            "waveform_phase": ("label", turn[:, 0]),
            "coupling_phase": (("label", "channel"), turn * row),
            "picture": (
                ("stimulus", "channel", "quadrature"),
                fields.reshape(len(classes), -1, 2) * responsive[:, None],
            ),
            **centres,
        },
        coords={"row": ("channel", row), "column": ("channel", column)},
        attrs={
            f"{name}_{key}": value
            for name, burst in BURSTS.items()
            for key, value in zip(["freq", "latency"], burst, strict=False)
        },
    )


@dataclass(frozen=True)
class Cortex:
    """Makes the trials of one subject, any block at a time."""

    truth: xr.Dataset
    classes: np.ndarray
    times: np.ndarray
    sfreq: float
    line_freq: float | None
    snr: float

    def record(self, stimuli: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Trials ``(len(stimuli), channel, time)`` in microvolts."""
        n_channels = self.truth.sizes["channel"]
        noise = self._pink((len(stimuli), n_channels + 1), rng)
        amplitudes, waves = self._sources(stimuli, rng)
        # Re(amplitude x wave), summed over the sources, as one real matrix product.
        left = np.concatenate([amplitudes.real, -amplitudes.imag], axis=-1, dtype=np.float32)
        right = _NOISE_MICROVOLTS * np.concatenate([waves.real, waves.imag], dtype=np.float32)
        trials = (left.reshape(-1, len(right)) @ right).reshape(len(stimuli), n_channels, -1)
        trials += noise[:, :-1]
        trials += noise[:, -1:]  # the reference electrode, which every contact shares
        return trials

    def _pink(self, shape: tuple[int, int], rng: np.random.Generator) -> np.ndarray:
        n = len(self.times)
        length = fft.next_fast_len(n, real=True)
        gains = np.append(0, np.arange(1, length // 2 + 1) ** -0.5)
        gains *= _NOISE_MICROVOLTS * length / (2 * np.linalg.norm(gains))
        spectrum = rng.standard_normal((*shape, 2 * len(gains)), dtype=np.float32)
        spectrum *= np.repeat(gains, 2).astype(np.float32)
        return fft.irfft(spectrum.view(np.complex64), length)[..., :n]

    def _sources(
        self, stimuli: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Complex amplitudes ``(trial, channel, source)`` and waves ``(source, time)``."""
        truth = {str(name): variable.values for name, variable in self.truth.variables.items()}
        classes = self.classes[stimuli]

        def random_phase() -> np.ndarray:
            return np.exp(2j * np.pi * rng.random((len(stimuli), 1)))

        travelling = truth["responsive"] * np.exp(1j * truth["column"])
        patterns = {
            "gamma": np.exp(_DEPTH * truth["gamma"][stimuli]) * travelling * random_phase(),
            "theta": np.exp(_DEPTH * truth["theta"][stimuli]) * travelling * random_phase(),
            "waveform": truth["gain"] * np.exp(1j * truth["waveform_phase"][classes, None]),
            "picture": truth["picture"][stimuli] @ np.array([1, 1j]),
            "coupling": truth["gain"] * np.exp(1j * truth["coupling_phase"][classes]),
        }
        patterns["coupling"] *= random_phase()
        amplitudes, waves = [], []
        for name, (freq, latency, width, size) in BURSTS.items():
            lag = self.times - latency
            amplitudes.append(self.snr * size * patterns[name])
            waves.append(np.exp(2j * np.pi * freq * lag - (lag / width) ** 2 / 2))
        for harmonic, size in [(1, 2.0), (3, 0.5)]:
            if self.line_freq and harmonic * self.line_freq < self.sfreq / 2:
                pickup = 1 + 0.3 * np.sin(2.4 * np.arange(len(travelling)))
                amplitudes.append(size * pickup * random_phase())
                waves.append(np.exp(2j * np.pi * harmonic * self.line_freq * self.times))
        return np.stack(amplitudes, axis=-1), np.array(waves)
