"""Networks that turn brain signals into images, and their training steps."""

from ._discriminator import Discriminator
from ._generator import ImageDecoder, ThesisGenerator
from ._ridge_generator import RidgeGenerator, RidgeStage, kernel_features, summarize
from ._training import Objective, ReconstructionNet

__all__ = [
    "Discriminator",
    "ImageDecoder",
    "Objective",
    "ReconstructionNet",
    "RidgeGenerator",
    "RidgeStage",
    "ThesisGenerator",
    "kernel_features",
    "summarize",
]
