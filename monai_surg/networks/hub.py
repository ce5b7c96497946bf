"""Downloading from the Hugging Face hub."""

from collections.abc import Iterator
from contextlib import contextmanager

from huggingface_hub import constants

_LONGEST_SECONDS = 24 * 3600


@contextmanager
def bounded_timeouts() -> Iterator[None]:
    """Cut the hub's timeouts to a day during the block.

    Behind a slow mirror, people set them to years in the environment, which outranks any argument. httpcore2 2.19
    hands the timeout to `poll`, which overflows above 24 days, so the download would fail at once.
    """
    given = {name: getattr(constants, name) for name in ("HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT")}
    vars(constants).update({name: min(seconds, _LONGEST_SECONDS) for name, seconds in given.items()})
    try:
        yield
    finally:
        vars(constants).update(given)
