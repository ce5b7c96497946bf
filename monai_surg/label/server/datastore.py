"""The studies as the datastore of MONAI Label's routes. It has the methods that the open routes call."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from monai_surg.label.server.formats import read_submission, uploaded
from monai_surg.label.store import FINAL, ORIGINAL, Store, UnknownId
from monai_surg.media.images import read_image


class Datastore:
    """Checks what clients send before it reaches the studies.

    Args:
        proposed: returns the classes of the served model.
    """

    def __init__(self, studies: Store, classes: Mapping[str, int], proposed: Callable[[], Sequence[str]]) -> None:
        self._studies, self._classes, self._proposed = studies, classes, proposed

    def status(self) -> dict[str, Any]:
        tags = {tag: len(self._studies.labels(tag).names()) for tag in (FINAL, ORIGINAL)}
        return {"total": len(self._studies.frames.names()), "completed": tags[FINAL], "label_tags": tags}

    def json(self) -> dict[str, Any]:
        def entry(name: str, file: str) -> dict[str, Any]:
            return {"ext": file.removeprefix(name), "info": {"name": file}}

        labels = {tag: self._studies.labels(tag).names() for tag in (FINAL, ORIGINAL)}
        objects = {
            name: {
                "image": entry(name, file),
                "labels": {tag: entry(name, files[name]) for tag, files in labels.items() if name in files},
            }
            for name, file in self._studies.frames.names().items()
        }
        return {"name": "monai-surg", "description": "", "images_dir": ".", "labels_dir": "labels", "objects": objects}

    def datalist(self) -> list[dict[str, str]]:
        names = sorted(self._studies.labels().names().keys() & self._studies.frames.names().keys())
        return [{"image": self.get_image_uri(name), "label": self.get_label_uri(name, FINAL)} for name in names]

    def get_image_uri(self, image_id: str) -> str:
        return str(self._studies.frame(image_id))

    def get_image_info(self, image_id: str) -> dict[str, Any]:
        path = self._studies.frame(image_id)
        return {"name": path.name, "path": str(path)}

    def update_image_info(self, image_id: str, info: dict[str, Any]) -> None:
        """MONAI Label notes here when a frame was handed out, which `NextFrame` already knows."""

    def get_label_uri(self, label_id: str, label_tag: str) -> str:
        if path := self._studies.labels(label_tag).path(label_id):
            return str(path)
        raise UnknownId(f"'{label_id}' has no {label_tag} label.")

    def add_image(self, image_id: str, image_filename: str, image_info: Any) -> str:
        with uploaded(image_filename, "The frame") as upload:
            self._studies.add_frame(image_id, read_image(upload))
        return image_id

    def save_label(self, image_id: str, label_filename: str, label_tag: str, label_info: Any) -> str:
        with uploaded(label_filename, "The label") as upload:
            labels = read_submission(upload, self._studies.frame(image_id), label_info, self._classes, self._proposed())
            self._studies.save_label(image_id, labels, label_tag)
        return image_id

    def remove_label(self, label_id: str, label_tag: str) -> None:
        self._studies.remove_label(label_id, label_tag)
