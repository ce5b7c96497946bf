"""What decides whether a finished training can stand for the one that is asked for."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from monai_surg import __version__
from monai_surg.data.catalogue import Catalogue
from monai_surg.data.hashing import digest, file_digest
from monai_surg.data.masks import mask_digest
from monai_surg.engines.workflow.bundles import bundle_configs
from monai_surg.engines.workflow.settings import PATHS
from monai_surg.media.images import IMAGE_SUFFIXES, list_files
from monai_surg.media.video import VIDEO_SUFFIXES
from monai_surg.studies.job import TRACKING

_NO_EFFECT = (*TRACKING, "cache_dir", "cache_gigabytes", "dataset_dir")
_CONTENT = IMAGE_SUFFIXES | VIDEO_SUFFIXES | {".pt"}


class Keys:
    """Hashes the version, the bundle's configs, every frame and mask, the settings, and the files that they name."""

    def __init__(self, bundle: str, quick: bool, catalogue: Catalogue) -> None:
        images = {image: file_digest(image) for image in {record.image for record in catalogue.records}}
        self._shared = digest(
            __version__,
            quick,
            [file_digest(path) for path in sorted(bundle_configs(bundle).glob("*.yaml"))],
            [(r.name, r.patient, r.split, images[r.image], r.mask and mask_digest(r.mask)) for r in catalogue.records],
        )
        self._contents: dict[Path, str] = {}

    def of(self, settings: Mapping[str, Any]) -> str:
        described = [(key, self._describe(key, settings[key])) for key in sorted(settings) if key not in _NO_EFFECT]
        return digest(self._shared, described)[:12]

    def _describe(self, key: str, value: Any) -> Any:
        if isinstance(value, str | Path) and (key in PATHS or Path(str(value)[:4000]).is_file()):
            path = Path(value)
            if path not in self._contents:
                files = [path] if path.is_file() else list_files(path, _CONTENT)
                self._contents[path] = digest([(file.relative_to(path).parts, file_digest(file)) for file in files])
            return self._contents[path]
        return float(value) if type(value) is int else value
