"""The labelling server: the page, its routes and MONAI Label's, under one secret address."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from fastapi import FastAPI, Request
from fastapi.responses import FileResponse, JSONResponse
from fastapi.staticfiles import StaticFiles

from monai_surg.data.catalogue import class_key
from monai_surg.engines.workflow.bundles import check_settings
from monai_surg.errors import UserError, explain
from monai_surg.files import exclusive
from monai_surg.label.classes import settle_classes
from monai_surg.label.loop import Loop
from monai_surg.label.models import Models, TrainingSetup
from monai_surg.label.server.monai_label import datastore_routes, model_routes
from monai_surg.label.server.page import Conflict, frame_routes, studies_routes
from monai_surg.label.store import Store, UnknownId
from monai_surg.label.training import Busy
from monai_surg.process import keep_freed_memory
from monai_surg.serving import LocalServer

logger = logging.getLogger(__name__)

_PACKAGE = Path(__file__).parents[2]
_PAGE = _PACKAGE / "label" / "page"
_STATUSES = {UnknownId: 404, Conflict: 409, Busy: 429, OSError: 507}


def build_app(loop: Loop) -> FastAPI:
    """Return the ASGI application that serves `loop`."""
    app = FastAPI(openapi_url=None)
    for routes in (frame_routes, studies_routes, model_routes, datastore_routes):
        app.include_router(routes(loop))

    @app.get("/")
    def page() -> FileResponse:
        loop.trainer.catch_up()
        return FileResponse(_PAGE / "index.html")

    app.get("/style.css")(lambda: FileResponse(_PACKAGE / "style.css"))
    app.mount("/page", StaticFiles(directory=_PAGE))
    for kind in (UserError, OSError):
        app.add_exception_handler(kind, _refuse)
    return app


@contextmanager
def claim(studies: Store) -> Iterator[None]:
    """Hold the studies for this server, and clear away what a killed one was writing."""
    studies.create()
    busy = f"Another server is using {studies.folder}. Connect to that one, or stop it."
    with exclusive(studies.folder / "labels" / ".lock", busy):
        for leftover in (*studies.folder.glob("labels/*/.*.partial*"), *studies.drafts.folder.glob(".*.partial*")):
            leftover.unlink()
        yield


def serve(
    server: LocalServer,
    studies: Store,
    models: Models,
    setup: TrainingSetup,
    *,
    classes: Sequence[str] = (),
    test_patients: Sequence[str] = (),
    sam: str | None = None,
    browser: bool = False,
    trust: bool = False,
) -> None:
    """Answer the page and MONAI Label's clients until Ctrl-C or SIGTERM."""
    with claim(studies):
        served = models.served
        numbered = settle_classes(studies, classes, served.spec.classes if served else setup.bundle_classes())
        finds = (*served.spec.classes, *served.spec.data_classes) if served else ()
        if served and not set(map(class_key, numbered)) & set(map(class_key, finds)):
            raise UserError(
                f"{served.folder} finds {', '.join(served.spec.classes)}, and the studies' classes are "
                f"{', '.join(numbered)}. Give a --run that finds one of them."
            )
        check_settings(setup.bundle, quick=setup.quick, **{**setup.settings, "output_dir": models.vacant()})
        with closing(Loop(studies, models, setup, sam=sam, trust=trust)) as loop:
            if test_patients:
                loop.set_aside(test_patients)
            keep_freed_memory()
            app = build_app(loop)
            if len({record.patient for record in studies.records()}) < 2:
                logger.warning("The frames are of one patient. You can label them, but a model needs a second one.")
            if served:
                logger.info(f"Proposals come from {served.folder}.")
            logger.info(f"Label at {server.url}")
            logger.info("It is also the server address for 3D Slicer and CVAT. Keep it to yourself. Ctrl-C stops it.")
            if browser:
                server.open_browser()
            server.run(app)


async def _refuse(_: Request, error: Exception) -> JSONResponse:
    status = next((code for kind, code in _STATUSES.items() if isinstance(error, kind)), 400)
    return JSONResponse({"detail": explain(error) or repr(error)}, status)
