"""Installing MONAI Label beside monai-surg.

A plain `pip install monailabel` forces numpy 1, which breaks ONNX, and brings a pydicom that MONAI Label cannot import.
So what it imports is installed first, and then MONAI Label without its own requirements.
"""

import subprocess
import sys
from importlib import metadata

from monai_surg.errors import UserError

_VERSION = "0.8.5"
_IMPORTED = (
    "bcrypt", "cachetools", "dicomweb-client[gcp]", "expiring_dict", "expiringdict", "fastapi", "girder-client",
    "google-auth", "httpx", "jsonschema", "numpy>=2", "passlib", "pydantic-settings", "pydicom>=2.4.4,<3", "pyjwt",
    "pynrrd", "python-dotenv", "python-multipart", "requests-toolbelt", "schedule", "setuptools", "shapely",
    "SimpleITK", "timeloop", "uvicorn", "watchdog",
)  # fmt: skip


def install() -> None:
    """Install into the environment of the running interpreter."""
    for arguments in (_IMPORTED, ("--no-deps", f"monailabel=={_VERSION}", "pydicom-seg==0.4.1")):
        if subprocess.run([sys.executable, "-m", "pip", "install", *arguments], check=False).returncode:
            raise UserError(f"pip failed in {sys.prefix}, for the reason above. Put that right and run this again.")


def require_installed() -> None:
    """Refuse to go on without the version whose routes the server was written against."""
    if [found.version for found in metadata.distributions(name="monailabel")][:1] != [_VERSION]:
        raise UserError(f"MONAI Label {_VERSION} is not installed in {sys.prefix}. Run: monai-surg label-install")
