"""From brain signals back to the image that was seen."""

import lazy_loader

# The names are listed in __init__.pyi. Each is imported on first use, since some load torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
