"""Installing MONAI Label beside monai-surg, for scripts that use its Python client. The server does not need it.

A plain `pip install monailabel` forces numpy 1, which breaks ONNX. The client needs only `requests`, which
MLflow brings.
"""

import subprocess
import sys

from monai_surg.errors import UserError

_PACKAGES = ("monailabel==0.8.5", "legacy-cgi")  # the client imports cgi, which Python no longer has


def install() -> None:
    """Install into the environment of the running interpreter."""
    if subprocess.run([sys.executable, "-m", "pip", "install", "--no-deps", *_PACKAGES], check=False).returncode:
        raise UserError(f"pip failed in {sys.prefix}, for the reason above. Put that right and run this again.")
