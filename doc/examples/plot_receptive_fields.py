"""
Where does each site look?
==========================

:class:`~skecog.ReceptiveFieldEncoder` learns a receptive field for each site, and which layers the
site follows. The responses here are simulated. Four sites each answer to the contrast in one patch
of the image, two of them at a fine scale and two at a coarse one.
"""

import numpy as np
from scipy import ndimage
from sklearn.pipeline import make_pipeline

import skecog as se
from skecog.metrics import pearson_r
from skecog.plotting import ReceptiveFieldDisplay

rng = np.random.default_rng(0)


def blurred_noise(width):
    noise = ndimage.gaussian_filter(rng.normal(size=(400, 64, 64)), (0, width, width), mode="wrap")
    return noise / noise.std()


contrast = {scale: np.exp(blurred_noise(6) / 2) for scale in ("fine", "coarse")}
texture = contrast["fine"] * rng.normal(size=(400, 64, 64)) + contrast["coarse"] * blurred_noise(2)
images = (0.5 + 0.08 * texture).clip(0, 1)
sites = {
    "G1": ("fine", 14, 16),
    "G2": ("fine", 46, 20),
    "G3": ("coarse", 20, 46),
    "G4": ("coarse", 48, 48),
}
drive = [contrast[scale][:, y - 4 : y + 4, x - 4 : x + 4] for scale, x, y in sites.values()]
responses = np.mean(drive, axis=(2, 3)).T + 0.15 * rng.normal(size=(400, 4))
responses = se.as_trials(responses, channels=list(sites))

# %%
# Gabor filters keep the example quick. Without ``features``, the encoder uses VGG-16 and ResNet-50.
features = se.GaborFeatures(image_size=64)
encoder = se.ReceptiveFieldEncoder(features).fit(images[:300], responses[:300])
ReceptiveFieldDisplay.from_estimator(encoder, images[0])
print((64 * encoder.centers_).to_pandas().round())

# %%
# On new images, it predicts better than ridge regression on the same maps.
ridge = make_pipeline(features, se.RidgeEncoder()).fit(images[:300], responses[:300])
for name, model in {"Receptive fields": encoder, "Ridge": ridge}.items():
    print(name, pearson_r(responses[300:], model.predict(images[300:])).values.round(2))
