"""Showing a live feed's overlay in the browser."""

import threading
import time
from collections.abc import Callable
from dataclasses import replace
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Any, NamedTuple, Self

import cv2
from fastapi import FastAPI, HTTPException
from fastapi.responses import Response
from fastapi.staticfiles import StaticFiles
from pydantic import BaseModel, Field

from monai_surg.errors import UserError
from monai_surg.inference.overlay import Overlay, at_drawing_size
from monai_surg.inference.settings import OverlaySettings, Style
from monai_surg.inference.video.live import LivePredictor
from monai_surg.media.feed import Feed
from monai_surg.media.screening import Mark
from monai_surg.threads import Newest

_WAIT_SECONDS = 1.0  # a picture older than this is never sent
_JPEG = (cv2.IMWRITE_JPEG_QUALITY, 85)


class Shown(NamedTuple):
    """A finished picture, when its frame arrived, and how many frames had been dropped by then."""

    jpeg: bytes
    arrived: float
    mark: Mark | None
    dropped: int


class LiveOverlay:
    """Predict and draw a feed's newest frame, again and again, on a thread of its own.

    Args:
        live: the model.
        feed: an open feed.
        settings: how the overlay looks at first.
        on_error: called if the work fails. The error is raised on leaving the `with` block.
    """

    def __init__(
        self, live: LivePredictor, feed: Feed, settings: OverlaySettings, *, on_error: Callable[[], None]
    ) -> None:
        self.spec = live.predictor.spec
        self.overlay, self.drawn = Overlay(self.spec, settings), True
        self.pictures: Newest[Shown] = Newest()
        self._live, self._feed, self._on_error = live, feed, on_error
        self._error: Exception | None = None
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._work)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopped.set()
        self._thread.join()
        if self._error:
            raise self._error

    def _work(self) -> None:
        taken = dropped = 0
        try:
            while not self._stopped.is_set():
                if newest := self._feed.frames.after(taken, _WAIT_SECONDS):
                    dropped += newest[0] - taken - 1 if taken else 0
                    taken, (picture, arrived) = newest
                    prediction = self._live(picture, arrived)
                    drawn = self.overlay(picture, prediction, at_drawing_size(prediction).labels, drawn=self.drawn)
                    pixels = cv2.cvtColor(drawn.rgb().transpose(1, 2, 0), cv2.COLOR_RGB2BGR)
                    jpeg = cv2.imencode(".jpg", pixels, _JPEG)[1].tobytes()
                    self.pictures.put(Shown(jpeg, arrived, prediction.mark, dropped))
        except Exception as error:
            self._error = error
            self._on_error()


class Look(BaseModel):
    """What the page can change."""

    style: Style
    opacity: Annotated[float, Field(ge=0, le=1)] | None
    classes: list[str]


def live_app(view: LiveOverlay) -> FastAPI:
    """The page and its routes. The page asks for each picture when it has shown the last, so none queues up."""
    app = FastAPI(openapi_url=None)

    @app.get("/frame")
    def frame(after: int = 0) -> Response:
        """The newest picture, once it is not number `after`. 204 says that the feed has stalled."""
        asked = time.monotonic()
        newest = view.pictures.after(after, _WAIT_SECONDS)
        if newest and asked - newest[1].arrived > _WAIT_SECONDS:
            newest = view.pictures.after(newest[0], _WAIT_SECONDS)
        if newest is None:
            return Response(status_code=204)
        (number, shown), now = newest, time.monotonic()
        headers = {
            "X-Number": number,
            "X-Age": round(1000 * (now - shown.arrived)),
            "X-Waited": round(1000 * (now - asked)),
            "X-Dropped": shown.dropped,
            "X-Mark": shown.mark or "",
            "X-Reason": shown.mark.reason if shown.mark else "",
        }
        return Response(shown.jpeg, media_type="image/jpeg", headers={key: str(v) for key, v in headers.items()})

    @app.get("/look")
    def look() -> dict[str, Any]:
        overlay = view.overlay
        classes = [
            {"name": name, "colour": overlay.palette[value].tolist(), "drawn": view.drawn and value in overlay.values}
            for value, name in enumerate(view.spec.classes, 1)
        ]
        return {"style": overlay.settings.style, "opacity": overlay.opacity, "classes": classes}

    @app.put("/look")
    def change_look(wanted: Look) -> dict[str, Any]:
        try:
            view.overlay = Overlay(view.spec, replace(view.overlay.settings, **wanted.model_dump()))
        except UserError as error:
            raise HTTPException(422, str(error)) from error
        view.drawn = bool(wanted.classes)
        return look()

    @app.get("/style.css")
    def style() -> Response:
        return Response((files("monai_surg") / "style.css").read_bytes(), media_type="text/css")

    app.mount("/", StaticFiles(directory=Path(__file__).with_name("page"), html=True))
    return app
