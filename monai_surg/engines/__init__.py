"""Training: the budget, the trainer, one objective for each method, and the run that holds them."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
