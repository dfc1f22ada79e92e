"""
V4 responses to photographs
===========================

Predict the spike counts of 89 V4 units from VGG-16. The data (5 MB) are those of Cowley, Stan,
Pillow and Smith (bioRxiv, 2023). The network's one pass over the 1,200 images takes a few minutes
on a CPU; after that its features come from the cache.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

import skecog as se

data = se.datasets.fetch_macaque_v4("201025")
images, responses = data.images, data.responses  # one row for each image
test = np.arange(len(images)) % 6 == 5

# %%
# The layer is chosen on the training images alone.
search = GridSearchCV(
    make_pipeline(se.CNNFeatures("vgg16"), se.RidgeEncoder()),
    {"cnnfeatures__layers": ["conv1_1", "conv3_3", "conv4_3", "conv5_3"]},
    cv=se.StimulusKFold(5),
).fit(images[~test], responses[~test])

r = np.asarray(se.metrics.pearson_r(responses[test], search.predict(images[test])))
print(f"{search.best_params_}: median r = {np.median(r):.2f} on {test.sum()} new images")

plt.hist(r, bins=15)
plt.gca().set(xlabel="Pearson r on the test images", ylabel="Units")
plt.show()
