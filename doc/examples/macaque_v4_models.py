"""
Which model explains V4?
========================

Compare three trained networks, an untrained one, Gabor filters and pixels as models of 89 V4
units, with intervals and tests. The data (5 MB) are those of Cowley, Stan, Pillow and Smith
(bioRxiv, 2023). The networks' passes over the 1,200 images take a few minutes on a CPU; after that
their features come from the cache.

Each unit is scored at the layer that its training images choose. The networks keep a 3 x 3 grid of
positions, since V4 units see only a part of the image. A star marks a model that is significantly
worse than the best.
"""

import skecog as se

data, options = se.datasets.fetch_macaque_v4("201025"), {"image_size": 112, "pool_size": 3}
models = {name: se.CNNFeatures(name, **options) for name in ["vgg16", "resnet18"]}
models["dinov2"] = se.CNNFeatures("vit_small_patch14_dinov2", **options)
models["untrained"] = se.CNNFeatures("resnet18", pretrained=False, random_state=0, **options)
models |= {"gabor": se.GaborFeatures(), "pixels": se.PixelFeatures()}
result = se.run_encoding_study(data.images, data.responses, features=models, random_state=0)
se.plotting.ModelComparisonDisplay.from_result(result)
print(result.model_scores().to_pandas().round(3))
print(result.compare("vgg16", "untrained"))
