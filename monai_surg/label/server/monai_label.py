"""The routes that MONAI Label's clients use, answered as MONAI Label 0.8.5 answers them.

Its own server is not used: that takes any path as an image, and has routes that delete frames and upload weights.
"""

import json
import threading
import uuid
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from fastapi import APIRouter, Body, File, Form, HTTPException, Response, UploadFile
from fastapi.responses import FileResponse
from pydantic import BaseModel, Field, FiniteFloat, ValidationError
from urllib3 import encode_multipart_formdata

from monai_surg import __version__
from monai_surg.data.catalogue import class_key
from monai_surg.errors import UserError
from monai_surg.label.clicks import MOST_CLICKS, Click
from monai_surg.label.embeddings import read_still
from monai_surg.label.loop import Loop
from monai_surg.label.server.formats import download_name, encode_mask, polygons, read_submission, uploaded
from monai_surg.label.store import FINAL, ORIGINAL, UnknownId
from monai_surg.label.strategy import DESCRIPTIONS, Strategy
from monai_surg.media.images import name_below, read_image

CLICKS_MODEL = "clicks"
Params = Annotated[str, Form()]
Points = Annotated[list[Annotated[list[FiniteFloat], Field(min_length=2, max_length=3)]], Field(max_length=MOST_CLICKS)]


class TrainingRequest(BaseModel, extra="forbid"):
    """All that a client may set. A bundle's other ids can name files and code."""

    max_minutes: float = Field(default=0, ge=0, allow_inf_nan=False)
    max_steps: int = Field(default=0, ge=0)
    pretrained: bool = True
    client_id: Any = None


class Prompt(BaseModel):
    """What a client sends to a model of type deepgrow. Points are [x, y] or [x, y, slice]."""

    label: str | None = None
    foreground: Points = []
    background: Points = []
    roi: list[FiniteFloat] | None = None
    reset_state: bool = False

    def box(self) -> list[int]:
        """Left, top, right and bottom, from 3D Slicer's range on each of three axes, or from CVAT's two corners."""
        roi = [round(number) for number in self.roi or ()]
        if len(roi) not in (0, 4, 6):
            raise UserError("roi is not a box. Send [left, top, right, bottom], or [xmin, xmax, ymin, ymax, 0, 0].")
        return [roi[0], roi[2], roi[1], roi[3]] if len(roi) == 6 else roi

    def clicks(self) -> list[Click]:
        """The points on the structure, and then those outside it."""
        sides = ((self.foreground, True), (self.background, False))
        return [Click(round(x), round(y), positive) for points, positive in sides for x, y, *_ in points]


class Deepgrow:
    """Answers clients that send all of a structure's clicks each time, by applying those that are new.

    Args:
        loop: the models.
    """

    def __init__(self, loop: Loop) -> None:
        self._loop = loop
        self._last: tuple[object, list[Click], np.ndarray] = None, [], np.zeros(0)
        self._lock = threading.Lock()

    def __call__(self, path: Path, name: str, prompt: Prompt) -> np.ndarray:
        """The (H, W) mask of 0 and 1 for the frame in `path`. With an id, `name`, the clicks correct its proposal."""
        loop, picture, wanted, box = self._loop, read_still(path), prompt.clicks(), prompt.box()
        if not (wanted or box):
            raise UserError("The request has no foreground, background or roi. Click on the structure, or draw a box.")
        value = next(
            (own for known, own in loop.classes.items() if class_key(known) == class_key(prompt.label or "")), 0
        )
        stored = bool(name and value)
        loop.embeddings.sam()
        with self._lock:
            about, clicks, mask = self._last
            if about != (about := (picture.key, value, box)) or prompt.reset_state or not set(clicks) <= set(wanted):
                proposal = loop.propose(name) if stored and not box else None
                mask = np.zeros(picture.field.shape, bool) if proposal is None else proposal == value
                clicks, mask = [], mask.view(np.uint8) * np.uint8(value or 1)
                mask = loop.clicker.box(picture, mask, value or 1, box) if box else mask
            for click in (click for click in wanted if click not in clicks):
                clicks = [*clicks, click]
                if stored:
                    after = loop.click(name, mask, value, clicks)
                else:
                    after = loop.clicker.click(picture, mask, value or 1, clicks)
                mask = _keeping(clicks, mask, after)
            self._last = about, clicks, mask
            return (mask > 0).view(np.uint8)


def _keeping(clicks: list[Click], before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """Undo a change where it is nearer to an earlier click that it overrules: a client's points all still stand."""
    rows, columns = np.ogrid[: after.shape[0], : after.shape[1]]
    for x, y, positive in clicks[:-1]:
        if bool(after[y, x]) != positive:
            nearer = np.hypot(columns - x, rows - y) < np.hypot(columns - clicks[-1].x, rows - clicks[-1].y)
            after = np.where(nearer, before, after)
    return after


def model_routes(loop: Loop) -> APIRouter:
    """What the server offers, proposals, clicks, the next frame and training."""
    routes, deepgrow, trainer = APIRouter(), Deepgrow(loop), loop.trainer

    def require_model(name: str) -> None:
        if name != loop.setup.name:
            raise UserError(f"There is no model '{name}'. This server has '{loop.setup.name}' and '{CLICKS_MODEL}'.")

    @routes.get("/info")
    @routes.get("/info/")
    def info() -> Any:
        name, proposals, served, running = loop.setup.name, loop.proposals, loop.models.served, trainer.running()
        models, flat = {}, {"dimension": 2, "config": {}}
        if proposals:
            models[name] = flat | {"type": "segmentation", "description": "The served model"}
            models[name]["labels"] = proposals.numbered
        if not loop.embeddings.problem:
            models[CLICKS_MODEL] = flat | {"type": "deepgrow", "description": "Clicks and boxes", "labels": []}
        config = dict(zip(("max_minutes", "max_steps"), trainer.budget(), strict=True)) | {"pretrained": True}
        dice = served.training.get("scores", {}).get("dice", 0.0) if served else 0.0
        percent = round(100 * running.progress) if running else 0
        return {
            "name": "monai-surg",
            "description": "Laparoscopic anatomy",
            "version": __version__,
            "labels": list(loop.classes),
            "models": models,
            "trainers": {name: {"description": "Train on the saved labels", "config": config}},
            "strategies": {strategy: {"description": DESCRIPTIONS[strategy]} for strategy in Strategy},
            "scoring": {},
            "train_stats": {name: {"epoch": percent, "total_epochs": 100, "best_metric": dice}},
            "datastore": _counts(loop) | {"ranked": loop.next_frame.ranked},
        }

    @routes.post("/infer/{model}")
    def infer(
        model: str,
        image: str = "",
        params: Params = "{}",
        file: Annotated[UploadFile | None, File()] = None,
        output: Literal["image", "json", "all"] = "all",
    ) -> Any:
        asked = _parse(params)

        def answer(path: Path, name: str) -> Any:
            if model == CLICKS_MODEL:
                prompt = _prompt(asked)
                mask, numbered = deepgrow(path, name, prompt), {prompt.label or "structure": 1}
            else:
                require_model(model)
                if not (proposals := loop.proposals):
                    raise UserError("There is no model yet. Save labels for two patients or more, and train.")
                mask, numbered = proposals.prediction(picture := read_still(path)).labels, proposals.numbered
                if name:
                    loop.note_proposal(name, proposals.outline(picture, loop.classes, None))
            if output == "json" or (output == "all" and asked.get("output") == "json"):
                return {"label_names": numbered} | polygons(mask, list(numbered))
            content = encode_mask(mask, suffix := asked.get("result_extension") or ".png", path)
            return _mask_response(content, suffix, {"label_names": numbered} if output == "all" else None)

        if not file:
            return answer(loop.studies.frame(image), image)
        with uploaded(file, "The frame") as path:
            return answer(path, "")

    @routes.post("/activelearning/{strategy}")
    def next_sample(strategy: str) -> Any:
        if strategy not in list(Strategy):
            raise UserError(f"There is no strategy '{strategy}'. Choose from {', '.join(Strategy)}.")
        name = loop.take(Strategy(strategy))
        # Given a `path`, 3D Slicer would open the frame where it lies, as one stack with its numbered neighbours.
        return {"id": name, "name": download_name(loop.studies.frame(name))} if name else {}

    @routes.post("/train/")
    @routes.post("/train/{model}")
    def train(
        model: str = "", request: Annotated[TrainingRequest | None, Body()] = None, run_sync: bool = False
    ) -> Any:
        require_model(model or loop.setup.name)
        asked = request or TrainingRequest()
        training = trainer.start(asked.max_minutes, asked.max_steps, fine_tune=asked.pretrained)
        if run_sync:
            training.wait()
        return training.describe()

    @routes.get("/train")
    @routes.get("/train/")
    async def training_status(all: bool = False, check_if_running: bool = False) -> Any:
        if not trainer.trainings or (check_if_running and not trainer.running()):
            raise HTTPException(404, "No training is running.")
        return [training.describe() for training in trainer.trainings] if all else trainer.trainings[-1].describe()

    @routes.delete("/train/")
    def stop_training() -> Any:
        return (training := trainer.stop()) and training.describe()

    return routes


def datastore_routes(loop: Loop) -> APIRouter:
    """Listing, fetching and saving frames and labels."""
    routes, studies = APIRouter(prefix="/datastore"), loop.studies
    classes_at_start = set(loop.classes)

    @routes.get("")
    @routes.get("/")
    def contents(output: Literal["stats", "train", "all"] = "stats") -> Any:
        def entry(name: str, file: str) -> dict[str, Any]:
            return {"ext": file.removeprefix(name), "info": {"name": file}}

        frames, labels = studies.frames.names(), {tag: studies.labels(tag).names() for tag in (FINAL, ORIGINAL)}
        if output == "stats":
            return _counts(loop)
        if output == "train":
            names = sorted(labels[FINAL].keys() & frames.keys())
            return [{"image": studies.frame(name), "label": studies.labels().path(name)} for name in names]
        objects = {
            name: {
                "image": entry(name, file),
                "labels": {tag: entry(name, files[name]) for tag, files in labels.items() if name in files},
            }
            for name, file in frames.items()
        }
        return {"name": "monai-surg", "description": "", "images_dir": ".", "labels_dir": "labels", "objects": objects}

    @routes.api_route("/image", methods=["GET", "HEAD"])
    def download_frame(image: str) -> FileResponse:
        return FileResponse(path := studies.frame(image), filename=download_name(path))

    @routes.get("/image/info")
    def describe_frame(image: str) -> Any:
        return {"name": download_name(studies.frame(image))}

    @routes.put("/")
    @routes.put("/image")
    def add_frame(file: UploadFile, image: str = "") -> Any:
        name = image or name_below(Path(Path(file.filename or "").name), Path())
        with uploaded(file, "The frame") as path:
            studies.add_frame(name, read_image(path))
        return {"image": name}

    @routes.api_route("/label", methods=["GET", "HEAD"])
    def download_label(label: str, tag: str) -> FileResponse:
        if path := studies.labels(tag).path(label):
            return FileResponse(path, filename=path.name)
        raise UnknownId(f"'{label}' has no {tag} label.")

    @routes.put("/label")
    def save_label(image: str, label: UploadFile, params: Params = "{}", tag: str = FINAL) -> Any:
        classes, proposed = loop.classes, list(loop.proposals.numbered) if loop.proposals else []
        with uploaded(label, "The label") as path:
            labels = read_submission(path, studies.frame(image), _parse(params), classes, proposed)
        if tag in (FINAL, ""):  # a client may not have heard of a class that was added in the page
            loop.save(image, labels, classes_at_start | {name for name, value in classes.items() if value in labels})
        else:
            studies.save_label(image, labels, tag)
        return {"image": image, "label": image}

    @routes.delete("/label")
    def remove_label(id: str, tag: str) -> Any:
        studies.remove_label(id, tag)
        return {}

    return routes


def _counts(loop: Loop) -> dict[str, Any]:
    tags = {tag: len(loop.studies.labels(tag).names()) for tag in (FINAL, ORIGINAL)}
    return {"total": len(loop.studies.frames.names()), "completed": tags[FINAL], "label_tags": tags}


def _parse(params: str) -> dict[str, Any]:
    try:
        parsed = json.loads(params)
    except (ValueError, RecursionError) as error:
        raise UserError(f"params is not valid JSON ({error}).") from error
    if not isinstance(parsed, dict):
        raise UserError("params is not a JSON object. Send {} if there are none.")
    return parsed


def _prompt(asked: dict[str, Any]) -> Prompt:
    try:
        return Prompt.model_validate(asked)
    except ValidationError as error:
        first = error.errors()[0]
        raise UserError(f"{first['loc'][0]} cannot be read ({first['msg']}). Send points as [[x, y], ...].") from error


def _mask_response(content: bytes, suffix: str, params: dict[str, Any] | None) -> Response:
    """The mask alone, or a form with it and `params`. Clients save it under its name, so each has another."""
    name = f"{uuid.uuid4().hex}{suffix}"
    if params is None:
        return Response(content, headers={"Content-Disposition": f'attachment; filename="{name}"'})
    body, kind = encode_multipart_formdata({"params": json.dumps(params), "image": (name, content)})
    return Response(body, media_type=kind)
