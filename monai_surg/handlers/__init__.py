"""Ignite handlers. Their schedules follow `engine.state.progress`, or the iteration count in any other engine."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
