"""The routes that the labelling page uses. A label map travels as run lengths: value, count, value, count, ..."""

from collections import defaultdict
from typing import Annotated, Any, Literal

import cv2
import numpy as np
from fastapi import APIRouter, Body, Response
from pydantic import BaseModel, Field

from monai_surg.errors import UserError
from monai_surg.label.classes import add_class
from monai_surg.label.clicks import MOST_CLICKS, Click
from monai_surg.label.clips import has_video, overlay_clip, surrounding_clip
from monai_surg.label.embeddings import Still
from monai_surg.label.loop import Loop
from monai_surg.label.split import read_sides, side_key
from monai_surg.label.store import patient_of
from monai_surg.label.validation import Validation
from monai_surg.media.drawing import PALETTE, draw_mask
from monai_surg.media.field_of_view import FieldTracker
from monai_surg.media.images import IGNORE, image_shape, read_image, read_values

_THUMBNAIL_WIDTH = 240
Runs = list[Annotated[int, Field(ge=0, lt=1 << 31)]]


class Conflict(UserError):
    """A change to a frame that someone else has changed since it was opened."""


class Drawing(BaseModel):
    """A frame's outlines.

    Attributes:
        revision: the one that they were drawn on.
        overwrite: keep them even so if the frame has another, whose outlines then go to the history.
        classes: those that the page showed.
    """

    mask: Runs
    revision: str
    overwrite: bool = False
    classes: list[str] = []


class Correction(BaseModel):
    """Outlines, and the box or else the last of the clicks with which to correct the class `value`."""

    mask: Runs
    value: int
    clicks: Annotated[list[Click], Field(max_length=MOST_CLICKS)] = []
    box: tuple[int, int, int, int] | None = None


def to_runs(labels: np.ndarray) -> list[int]:
    """An (H, W) label map as run lengths."""
    flat = labels.ravel()
    edges = np.concatenate([[0], np.flatnonzero(flat[1:] != flat[:-1]) + 1, [flat.size]])
    return np.stack([flat[edges[:-1]], np.diff(edges)], 1).ravel().tolist()


def from_runs(runs: list[int], shape: tuple[int, ...]) -> np.ndarray:
    """The uint8 label map of this (H, W) that `to_runs` gave."""
    if len(runs) % 2 or sum(runs[1::2]) != shape[0] * shape[1] or max(runs[::2]) > IGNORE:
        raise UserError("The outlines do not fit this frame. Reload the page.")
    return np.repeat(np.array(runs[::2], np.uint8), runs[1::2]).reshape(shape)


def frame_routes(loop: Loop) -> APIRouter:
    """Opening, correcting and saving one frame."""
    routes, studies = APIRouter(prefix="/api/frames/{name}"), loop.studies

    def checked(name: str, drawing: Drawing) -> np.ndarray:
        """The drawing's label map, unless saving it would silently replace another."""
        labels = from_runs(drawing.mask, image_shape(studies.frame(name)))
        if not set(drawing.mask[::2]) <= {0, IGNORE, *loop.classes.values()}:
            raise UserError("The outlines hold a value that is no class. Erase what has no colour of a class.")
        if drawing.revision != studies.revision(name) and not drawing.overwrite:
            stored = studies.drafts.path(name) or studies.labels().path(name)
            if not (stored and np.array_equal(read_values(stored), labels)):  # or else only the answer was lost
                raise Conflict("This frame was changed in another tab or program since you opened it.")
        return labels

    @routes.get("")
    def open_frame(name: str) -> Any:
        labels, origin, revision, missing = loop.open(name)
        about = {"id": name, "patient": patient_of(name), "height": labels.shape[0], "width": labels.shape[1]}
        about |= {"video": has_video(studies, name), "field": loop.picture(name).field.box._asdict()}
        return about | {"mask": to_runs(labels), "origin": origin, "revision": revision, "missing": missing}

    @routes.get("/image")
    def image(name: str) -> Response:
        return _jpeg(loop.picture(name).frame, 97)

    @routes.get("/thumbnail")
    def thumbnail(name: str) -> Response:
        frame = read_image(studies.not_surgery.path(name) or studies.frame(name))
        size = _THUMBNAIL_WIDTH, max(round(_THUMBNAIL_WIDTH * frame.shape[1] / frame.shape[2]), 1)
        small = cv2.resize(frame.transpose(1, 2, 0), size, interpolation=cv2.INTER_AREA).transpose(2, 0, 1)
        if path := studies.drafts.path(name) or studies.labels().path(name):
            labels = cv2.resize(read_values(path).astype(np.uint8), size, interpolation=cv2.INTER_NEAREST_EXACT)
            small = draw_mask(small, labels, fill=True)
        return _jpeg(small, 85)

    @routes.get("/clip")
    def clip(name: str) -> Response:
        return Response(surrounding_clip(studies, name), media_type="video/mp4")

    @routes.post("/click")
    def click(name: str, asked: Correction) -> Any:
        labels = from_runs(asked.mask, loop.picture(name).field.shape)
        return {"mask": to_runs(loop.click(name, labels, asked.value, asked.clicks, asked.box or ()))}

    @routes.put("/draft")
    def save_draft(name: str, drawing: Drawing) -> Any:
        with studies.writing:
            studies.save_draft(name, checked(name, drawing), keep_earlier=drawing.overwrite)
            return {"revision": studies.revision(name)}

    @routes.put("/label")
    def save_label(name: str, drawing: Drawing) -> Any:
        with studies.writing:
            loop.save(name, checked(name, drawing), drawing.classes)
            revision = studies.revision(name)
        if not loop.is_test(name):
            loop.trainer.labels_changed()
        return {"revision": revision}

    @routes.put("/mark")
    def mark(name: str, mark: Annotated[Literal["skipped", "not_surgery", "none"], Body(embed=True)]) -> Any:
        if mark == "not_surgery":
            studies.take_out(name)
            if (running := loop.trainer.running()) and running.automatic:  # it may miss the frame, and fail
                loop.trainer.labels_changed()
        else:
            studies.put_back(name)
            studies.frame(name)
            studies.skipped.update({name: mark == "skipped" or None})
        return {}

    return routes


def studies_routes(loop: Loop) -> APIRouter:
    """The classes, patients, progress and training of the whole studies."""
    routes, studies, trainer = APIRouter(prefix="/api"), loop.studies, loop.trainer

    @routes.get("/state")
    def state() -> Any:
        embeddings, classes, labelled = loop.embeddings, loop.classes, studies.labels().names()
        running, last = trainer.running(), next(iter(trainer.trainings[-1:]), None)
        minutes, steps = trainer.longer_budget()
        return {
            "classes": [
                {"name": name, "value": value, "colour": PALETTE[value].tolist()} for name, value in classes.items()
            ],
            "labels": len(labelled),
            "patients": len(set(map(patient_of, studies.frames.names()))),
            "labelledPatients": len(set(map(patient_of, labelled))),
            "clicks": {"ready": embeddings.ready, "problem": embeddings.problem},
            "model": loop.proposals and loop.proposals.name,
            "training": {
                "busy": trainer.busy,
                "progress": running.progress if running else 0,
                "automatic": running.automatic if running else True,
                "obstacle": trainer.obstacle,
                "error": last.describe()["details"][-1].removeprefix("Error: ")
                if last and last.status == "ERROR"
                else "",
                "longer": f"{steps} steps" if steps else f"{minutes:g} minutes",
            },
        }

    @routes.post("/next")
    def next_frame(resume: bool = False) -> Any:
        return {"id": loop.advance(resume=resume)}

    @routes.post("/classes")
    def new_class(name: Annotated[str, Body(embed=True)]) -> Any:
        return {"value": add_class(studies, name)}

    @routes.get("/patients")
    def patients() -> Any:
        labels, sides, seen = studies.labels().names(), read_sides(studies), loop.seen_patients()
        states = dict.fromkeys(studies.frames.names(), "new")
        for state, names in (
            ("labelled", labels),
            ("incomplete", studies.not_annotated.read().keys() & labels.keys()),
            ("draft", studies.drafts.names()),
            ("skipped", studies.skipped.read().keys() - labels.keys()),
        ):
            states |= {name: state for name in names if name in states}
        frames = defaultdict(list)
        for name, state in sorted((states | dict.fromkeys(studies.not_surgery.names(), "not_surgery")).items()):
            frames[patient_of(name)].append({"id": name, "state": state, "labelled": name in labels})
        return [
            {"name": name, "side": sides.get(side_key(name)), "seen": name in seen, "frames": own}
            for name, own in frames.items()
        ]

    @routes.put("/patients/{patient}")
    def set_aside(patient: str, test: Annotated[bool, Body(embed=True)]) -> Any:
        loop.set_aside([patient], test=test)
        return {}

    @routes.get("/patients/{patient}/overlay")
    def overlay(patient: str) -> Response:
        proposals, classes, tracker = loop.proposals, loop.classes, FieldTracker()
        names = [name for name in studies.frames.names() if patient_of(name) == patient]
        if not (proposals and names):
            raise UserError("There is no model yet. Save labels for two patients, and one is trained.")

        def draw(frame: np.ndarray) -> np.ndarray:
            picture = Still(frame, tracker(frame))
            return draw_mask(picture.field.blank(frame), proposals.outline(picture, classes, None), fill=True)

        return Response(overlay_clip(studies, names[len(names) // 2], draw), media_type="video/mp4")

    @routes.get("/progress")
    def progress() -> Any:
        history = trainer.history.read()
        served = history.get(loop.proposals.name) if loop.proposals else None
        newest = next(reversed(history.items()), None)
        score = Validation(**served["validation"]).describe() if served else ""
        if newest and not newest[1]["validation"]["served"]:
            score += f" Model {newest[0]} is newer, but was clearly worse."
        return {
            "advice": loop.advice(),
            "score": score,
            "folder": loop.models.served and loop.models.served.folder,
            "matches": [{"labels": entry["labels"], "dice": entry["dice"]} for entry in loop.matches.read().values()],
            "models": [
                {"labels": entry["labels"], "dice": entry["validation"]["classes"]} for entry in history.values()
            ],
        }

    @routes.post("/training")
    def train_longer() -> Any:
        trainer.start(*trainer.longer_budget())
        return {}

    @routes.delete("/training")
    def stop_training() -> Any:
        trainer.stop()
        return {}

    return routes


def _jpeg(frame: np.ndarray, quality: int) -> Response:
    options = [
        cv2.IMWRITE_JPEG_QUALITY,
        quality,
        cv2.IMWRITE_JPEG_SAMPLING_FACTOR,
        cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444,
    ]
    _, content = cv2.imencode(".jpg", cv2.cvtColor(frame.transpose(1, 2, 0), cv2.COLOR_RGB2BGR), options)
    return Response(content.tobytes(), media_type="image/jpeg")
