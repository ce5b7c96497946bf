"""Lasting changes to the process. A command makes them; a call from a notebook or another program never does."""

import atexit
import ctypes
import gc
import importlib
import logging
import os
import platform
import sys
import threading
import time

from monai_surg.progress import show_messages

_NO_TELEMETRY = {"MLFLOW_DISABLE_TELEMETRY": "true", "ORT_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4
_RARE_FULL_COLLECTIONS = (2000, 10, 1000)
_is_command = False


def start_command() -> None:
    """Take over a process that exists to run one command: print messages, and switch the libraries' telemetry off.

    PyTorch and MONAI import a million objects that live to the end. The garbage collector would go through them all
    many times while they load and again on exit, so its full collections are made rare.
    """
    global _is_command
    _is_command = True
    os.environ.update(_NO_TELEMETRY | {name: os.environ[name] for name in _NO_TELEMETRY.keys() & os.environ.keys()})
    gc.set_threshold(*_RARE_FULL_COLLECTIONS)
    atexit.register(_skip_last_collections)
    show_messages()


def _skip_last_collections() -> None:
    """Leave what is still alive to the operating system. C++ extensions would list it all as leaks on stderr."""
    gc.freeze()
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)


def import_monai() -> None:
    """In a command, import MONAI without the text models that it would load from `transformers`: a fifth of its time.

    That library is hidden meanwhile, so this is not done where another thread might need it.
    """
    if _is_command and threading.active_count() == 1 and "transformers" not in sys.modules:
        sys.modules["transformers"] = None  # type: ignore[assignment]
        try:
            importlib.import_module("monai")
        finally:
            del sys.modules["transformers"]


def command_started() -> float:
    """When Python began to run the command, as `time.time()` counts. That is when it imported `logging`.

    The process itself may be far older, since a script that ends in `exec` hands its own on.
    """
    return time.time() - logging.makeLogRecord({}).relativeCreated / 1000


def keep_freed_memory() -> None:
    """In a command, stop glibc returning large blocks to the kernel, which makes each training step fault them in."""
    if _is_command and platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
