from ._images import optimize_images as optimize_images
from ._images import preferred_images as preferred_images
from ._importance import importance as importance
