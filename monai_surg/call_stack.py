"""Finding the running `ConfigWorkflow` under stock `monai.bundle`, which tells a config nothing about itself."""

import inspect

from monai.bundle import ConfigWorkflow

from monai_surg.errors import UserError


def running_workflow() -> ConfigWorkflow:
    """The workflow that is building the caller."""
    frame = inspect.currentframe()
    while frame and not isinstance(frame.f_locals.get("self"), ConfigWorkflow):
        frame = frame.f_back
    if frame is None:
        raise UserError("Run this config with `python -m monai.bundle run`, or in a ConfigWorkflow.")
    return frame.f_locals["self"]
