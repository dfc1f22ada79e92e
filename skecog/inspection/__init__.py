"""See what a fitted model responds to, and what it relies on."""

import lazy_loader

# Each name is imported on first use, so that `importance` does not load torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
