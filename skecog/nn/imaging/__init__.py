"""Networks that turn brain signals into images, and their training steps."""

from ._discriminator import Discriminator
from ._generator import ImageDecoder, RidgeGenerator, ThesisGenerator
from ._training import Objective, ReconstructionNet

__all__ = [
    "Discriminator",
    "ImageDecoder",
    "Objective",
    "ReconstructionNet",
    "RidgeGenerator",
    "ThesisGenerator",
]
