"""MONAI Label's server, with a few of its routes answered in front of it.

Its training routes kill the process, so that the MLflow run never ends, and let a second request race the first. Its
inference route takes any path on the server as the image.
"""

import json
from typing import Annotated, Any, Literal

from fastapi import BackgroundTasks, Body, FastAPI, File, Form, HTTPException, Request, UploadFile
from fastapi.responses import JSONResponse
from monailabel.app import app as monai_label
from monailabel.endpoints import datastore, infer
from pydantic import BaseModel, Field

from monai_surg.errors import UserError, explain
from monai_surg.label.server.app import Busy, LabellingApp
from monai_surg.label.store import FINAL, UnknownId

_STATUSES = {UnknownId: 404, Busy: 429, OSError: 500}
Params = Annotated[str, Form()]


class TrainingRequest(BaseModel, extra="forbid"):
    """All that a client may set. A bundle's other ids can name files and code."""

    max_minutes: float = Field(default=0, ge=0, allow_inf_nan=False)
    max_steps: int = Field(default=0, ge=0)
    pretrained: bool = True
    client_id: Any = None


def build_routes(app: LabellingApp) -> FastAPI:
    """Return the ASGI application that serves `app`."""
    front = FastAPI(openapi_url=None)

    @front.post("/infer/{model}")
    def propose(
        background: BackgroundTasks,
        model: str,
        image: str = "",
        params: Params = "{}",
        file: Annotated[UploadFile | None, File()] = None,
        output: Literal["image", "json", "all"] = "all",
    ) -> Any:
        app.require_model(model, trained=True)
        if not file:
            app.datastore().get_image_uri(image)
        asked = _parse(params)
        kept = {key: asked.get(key) for key in ("result_extension", "output")}
        kept |= {} if output == "all" else {"output": output}
        return infer.run_inference(background, model, image, "", json.dumps(kept), file, None, output)

    @front.put("/datastore/label")
    def save_label(
        background: BackgroundTasks, image: str, label: UploadFile, params: Params = "{}", tag: str = FINAL
    ) -> Any:
        return datastore.save_label(background, image, json.dumps(_parse(params)), tag, label)

    @front.post("/train/")
    def train_the_model(request: Annotated[TrainingRequest | None, Body()] = None, run_sync: bool = False) -> Any:
        asked = request or TrainingRequest()
        training = app.start_training(asked.max_minutes, asked.max_steps, asked.pretrained)
        if run_sync:
            training.wait()
        return training.describe()

    @front.post("/train/{model}")
    def train(model: str, request: Annotated[TrainingRequest | None, Body()] = None, run_sync: bool = False) -> Any:
        app.require_model(model)
        return train_the_model(request, run_sync)

    @front.get("/train/")
    async def training_status(all: bool = False, check_if_running: bool = False) -> Any:
        if not app.trainings or (check_if_running and not app.running()):
            raise HTTPException(404, "No training is running.")
        return [training.describe() for training in app.trainings] if all else app.trainings[-1].describe()

    @front.delete("/train/")
    def stop_training() -> Any:
        if training := app.running():
            training.stop()
        return training and training.describe()

    for server in (front, monai_label):
        for kind in (UserError, OSError, json.JSONDecodeError):
            server.add_exception_handler(kind, _refuse)
    front.mount("", monai_label)
    return front


def _parse(params: str) -> dict[str, Any]:
    parsed = json.loads(params)
    if not isinstance(parsed, dict):
        raise UserError("params is not a JSON object. Send {} if there are none.")
    return parsed


async def _refuse(_: Request, error: Exception) -> JSONResponse:
    status = next((code for kind, code in _STATUSES.items() if isinstance(error, kind)), 400)
    malformed = f"params is not valid JSON ({error})." if isinstance(error, json.JSONDecodeError) else repr(error)
    return JSONResponse({"detail": explain(error) or malformed}, status)
