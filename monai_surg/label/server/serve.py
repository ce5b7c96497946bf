"""Starting MONAI Label's server on loopback. Mistakes are answered before the slow imports."""

import logging
import os
import signal
import socket
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout, suppress

from monai_surg.data.catalogue import class_key
from monai_surg.engines.workflow.bundles import check_settings
from monai_surg.errors import UserError
from monai_surg.files import exclusive
from monai_surg.label.install import require_installed
from monai_surg.label.models import Models, TrainingSetup
from monai_surg.label.store import Store, settle_classes

logger = logging.getLogger(__name__)

# MONAI Label would otherwise take these from a .env file in the current folder.
_SETTINGS = {
    "API_STR": "",
    "APP_DIR": "",
    "STUDIES": "",
    "AUTH_ENABLE": "false",
    "AUTO_UPDATE_SCORING": "false",
    "SESSIONS": "false",
}


def serve(
    studies: Store,
    models: Models,
    setup: TrainingSetup,
    *,
    classes: Sequence[str] = (),
    port: int = 8000,
    hosts: Sequence[str] = (),
    trust: bool = False,
) -> None:
    """Answer clients until Ctrl-C or SIGTERM. Port 0 takes any free one."""
    require_installed()
    with _claim(studies), _listen(port) as listener:
        served = models.served
        numbered = settle_classes(studies, classes, served.spec.classes if served else setup.bundle_classes())
        finds = (*served.spec.classes, *served.spec.data_classes) if served else ()
        if served and not set(map(class_key, numbered)) & set(map(class_key, finds)):
            raise UserError(
                f"{served.folder} finds {', '.join(served.spec.classes)}, and the studies' classes are "
                f"{', '.join(numbered)}. Give a --run that finds one of them."
            )
        check_settings(setup.bundle, quick=setup.quick, **{**setup.settings, "output_dir": models.vacant()})
        os.environ.update({f"MONAI_LABEL_{key}": value for key, value in _SETTINGS.items()})
        with redirect_stdout(None):  # it announces that any origin is allowed, which the guard makes untrue
            import uvicorn
            from monailabel.interfaces.utils.app import apps

            from monai_surg.label.server.app import LabellingApp
            from monai_surg.label.server.guard import Guard
            from monai_surg.label.server.routes import build_routes

        app = apps[""] = LabellingApp(studies, numbered, models, setup, trust=trust)  # keyed by APP_DIR + STUDIES
        config = uvicorn.Config(Guard(build_routes(app), hosts), lifespan="off", ws="none", log_level="warning")
        logger.info(
            f"Serving {served.folder}" if served else "There is no model yet. Label a few patients, and then train."
        )
        logger.info(
            f"MONAI Label is at http://127.0.0.1:{listener.getsockname()[1]} as '{setup.name}'. Ctrl-C stops it."
        )
        signal.signal(signal.SIGTERM, signal.default_int_handler)  # uvicorn raises the signal again when it is done
        try:
            with suppress(KeyboardInterrupt):
                uvicorn.Server(config).run([listener])
        finally:
            app.close()


@contextmanager
def _claim(studies: Store) -> Iterator[None]:
    """Hold the studies, and clear away what a killed server was writing."""
    studies.create()
    busy = f"Another server is using {studies.folder}. Connect to that one, or stop it."
    with exclusive(studies.folder / "labels" / ".lock", busy):
        for leftover in studies.folder.glob("labels/*/.*.partial*"):
            leftover.unlink()
        yield


def _listen(port: int) -> socket.socket:
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except OSError as error:
        raise UserError(
            f"Port {port} cannot be used ({os.strerror(error.errno or 0)}). Give another --port."
        ) from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # asyncio does so only for sockets that it opens
    return listener
