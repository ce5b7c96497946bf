"""The MONAI Label app: proposals, training and the next frame, for one studies folder."""

import threading
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from monailabel.interfaces.app import MONAILabelApp

from monai_surg import __version__
from monai_surg.errors import UserError
from monai_surg.inference import Run, load_predictor
from monai_surg.inference.evaluation.cohort import roles_in
from monai_surg.inference.predictor import Predictor
from monai_surg.label.models import Models, TrainingSetup, model_key
from monai_surg.label.next_frame import NextFrame
from monai_surg.label.server.datastore import Datastore
from monai_surg.label.server.formats import polygons, uploaded, write_mask
from monai_surg.label.split import extend_split
from monai_surg.label.store import Store
from monai_surg.label.strategy import DESCRIPTIONS, Strategy
from monai_surg.label.training import Training
from monai_surg.media.images import read_image

_DEFAULT_MINUTES = 5.0
_REMEMBERED = 8
_HEAD_START = 0.01  # seconds, in which the frame's id reaches the client undisturbed


class Busy(UserError):
    """A request to train while a training is running."""


class Proposals:
    """Works out a frame's mask while the client is still opening the frame, since it will ask for the mask next."""

    def __init__(self, predictor: Predictor) -> None:
        self.classes = predictor.spec.classes
        self.numbered = {name: value for value, name in enumerate(self.classes, 1)}
        self._mask = lru_cache(_REMEMBERED)(lambda frame, _changed: predictor(read_image(frame)).mask())
        self._lock = threading.Lock()
        self._timer: threading.Timer | None = None

    def mask(self, frame: Path) -> np.ndarray:
        with self._lock:
            return self._mask(frame, frame.stat().st_ctime_ns)

    def expect(self, frame: Path) -> None:
        """Start on `frame` in the background, unless another is expected straight after it."""

        def prepare() -> None:
            with suppress(UserError, OSError):  # the request for the mask will meet the same error, and report it
                self.mask(frame)

        if self._timer:
            self._timer.cancel()
        self._timer = threading.Timer(_HEAD_START, prepare)
        self._timer.start()


class LabellingApp(MONAILabelApp):
    """Answers in the forms of MONAI Label's own apps. Every mask comes from the one predictor."""

    def __init__(
        self, studies: Store, classes: Mapping[str, int], models: Models, setup: TrainingSetup, *, trust: bool = False
    ) -> None:
        self._studies, self._classes, self._models, self._setup, self._trust = studies, classes, models, setup, trust
        self._proposals: Proposals | None = None
        self._dice = 0.0
        self._starting = threading.Lock()
        self.trainings: list[Training] = []
        self.next_frame = NextFrame(studies)
        super().__init__("", str(studies.folder), {}, "monai-surg", "Laparoscopic anatomy", __version__, list(classes))
        if models.served:
            self._serve(models.served)
        else:
            self.next_frame.use(None, "")

    def init_datastore(self) -> Datastore:
        return Datastore(self._studies, self._classes, lambda: self._proposals.classes if self._proposals else ())

    def info(self) -> dict[str, Any]:
        name, proposals, running = self._setup.name, self._proposals, self.running()
        model = {"type": "segmentation", "dimension": 2, "description": "The best model so far", "config": {}}
        budget = {key: self._setup.settings.get(key, 0) for key in ("max_minutes", "max_steps")}
        budget["max_minutes"] = float(budget["max_minutes"] or (0 if budget["max_steps"] else _DEFAULT_MINUTES))
        percent = round(100 * running.progress) if running else 0
        return {
            "name": self.name,
            "description": self.description,
            "version": self.version,
            "labels": self.labels,
            "models": {name: model | {"labels": proposals.numbered}} if proposals else {},
            "trainers": {name: {"description": "Train on the saved labels", "config": budget | {"pretrained": True}}},
            "strategies": {strategy: {"description": DESCRIPTIONS[strategy]} for strategy in Strategy},
            "scoring": {},
            "train_stats": {name: {"epoch": percent, "total_epochs": 100, "best_metric": self._dice}},
            "datastore": self.datastore().status() | {"ranked": self.next_frame.ranked},
        }

    def infer(self, request: dict[str, Any], datastore: None = None) -> dict[str, Any]:
        """`request["image"]` is the id of a frame in the studies, or else an upload, as the route has made sure."""
        proposals, image = self._proposals, request["image"]
        assert proposals
        if frame := self._studies.frames.path(image):
            return _answer(proposals, frame, request)
        with uploaded(image, "The frame") as upload:
            return _answer(proposals, upload, request)

    def require_model(self, name: str, *, trained: bool = False) -> None:
        if name != self._setup.name:
            raise UserError(f"There is no model '{name}'. This server has '{self._setup.name}'.")
        if trained and not self._proposals:
            raise UserError("There is no model yet. Save labels for two patients or more, and train.")

    def next_sample(self, request: dict[str, Any]) -> dict[str, str]:
        if request["strategy"] not in list(Strategy):
            raise UserError(f"There is no strategy '{request['strategy']}'. Choose from {', '.join(Strategy)}.")
        name = self.next_frame.take(Strategy(request["strategy"]))
        if name and self._proposals:
            self._proposals.expect(self._studies.frame(name))
        return {"id": name} if name else {}

    def running(self) -> Training | None:
        return next((training for training in self.trainings[-1:] if training.status == "RUNNING"), None)

    def start_training(self, max_minutes: float, max_steps: int, pretrained: bool) -> Training:
        """Train for `max_steps`, or else `max_minutes`, or with both 0 for the server's own budget."""
        with self._starting:
            if self.running():
                raise Busy("A training is already running. Wait for it, or stop it.")
            served = self._models.served
            roles = roles_in(served, self._studies.records()) if served else {}
            extend_split(self._studies, [patient for patient, role in roles.items() if role == "train"])
            settings = self._setup.settings_for(self._classes, served, fine_tune=pretrained)
            if not (max_minutes or max_steps):
                max_minutes, max_steps = settings.get("max_minutes") or _DEFAULT_MINUTES, settings.get("max_steps", 0)
            settings |= {"max_steps": max_steps or None, "max_minutes": None if max_steps else max_minutes}
            settings |= {"dataset_dir": self._studies.folder, "output_dir": self._models.vacant()}
            job = {"bundle": self._setup.bundle, "quick": self._setup.quick, "settings": settings, "trust": self._trust}
            self.trainings.append(Training(job | {"served": served and served.folder}, self._serve))
            return self.trainings[-1]

    def close(self) -> None:
        if training := self.running():
            training.stop()
        self.next_frame.close()

    def _serve(self, run: Run) -> None:
        predictor = load_predictor(run.folder, device=self._setup.settings.get("device", "auto"), trust=self._trust)
        self._models.serve(run)
        self._proposals, self._dice = Proposals(predictor), run.training.get("scores", {}).get("dice", 0.0)
        self.next_frame.use(predictor, model_key(run))


def _answer(proposals: Proposals, frame: Path, request: dict[str, Any]) -> dict[str, Any]:
    mask = proposals.mask(frame)
    params: dict[str, Any] = {"label_names": proposals.numbered}
    if request.get("output") == "json":
        return {"params": params | polygons(mask, proposals.classes)}
    return {"file": str(write_mask(mask, request.get("result_extension") or ".png", frame)), "params": params}
