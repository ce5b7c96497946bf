"""`monai-surg mlflow` and `sync`."""

import logging
import os
import signal
import socket
import subprocess
import sys
import time
import webbrowser
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Annotated

import psutil
import typer

from monai_surg.cli.options import RunFolder, TrackingUri
from monai_surg.errors import UserError

logger = logging.getLogger(__name__)


def mlflow(
    tracking_uri: TrackingUri = None,
    experiment: Annotated[str | None, typer.Option(help="By default, the one with the latest run.")] = None,
    port: Annotated[int, typer.Option(min=0, max=65535, help="By default, any that is free.")] = 0,
    browser: Annotated[bool, typer.Option(help="Open the page in your browser.")] = True,
) -> None:
    """Show the runs side by side in MLflow's own pages."""
    from monai_surg.handlers.mlflow_store import is_missing, runs_page, tracking_store

    uri = tracking_store(tracking_uri)
    if is_missing(uri):
        raise UserError(f"There is no store at {uri}. Run this in the folder that you trained from, or name the store.")
    page = runs_page(uri, experiment)

    def show(address: str) -> None:
        print(address.rstrip("/") + page, flush=True)
        if browser:
            webbrowser.open(address.rstrip("/") + page)

    if uri.startswith(("http://", "https://")):
        show(uri)
        return
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # or the server would outlive this command
    with suppress(KeyboardInterrupt), _serving(uri, port) as (address, server):
        show(address)
        logger.info("MLflow is running. Ctrl-C stops it.")
        server.wait()


def sync(
    run: RunFolder,
    bundle: Annotated[bool, typer.Option("--bundle", help="Log the model too, without its private folder.")] = False,
) -> None:
    """Send MLflow what it lacks of a run's logs and, on request, the model itself."""
    from monai_surg.handlers.delivery import JOURNAL, Delivery
    from monai_surg.inference.runs.run import is_finished

    if not (run / "private" / JOURNAL).exists():
        raise UserError(f"{run} holds no logs. Give the output folder of a training, with its private folder.")
    if bundle and not is_finished(run):
        raise UserError(f"{run} holds no finished model. Leave out --bundle, or give a run that has ended.")
    delivery = Delivery(run / "private")
    try:
        delivery.send()
        if bundle:
            delivery.send_bundle()
    except Exception as error:
        raise UserError(f"MLflow did not take the logs of {run} ({error}). They are kept: try again later.") from error
    logger.info(f"MLflow has all the logs of {run}{' and its model' * bundle}, as the run {delivery.run_ids['run']}.")


@contextmanager
def _serving(uri: str, port: int) -> Iterator[tuple[str, subprocess.Popen[bytes]]]:
    """Run MLflow's server for this machine alone, and yield its address once it listens."""
    try:
        with socket.create_server(("127.0.0.1", port)) as probe:
            port = probe.getsockname()[1]
    except OSError as error:
        raise UserError(f"Port {port} cannot be used ({os.strerror(error.errno or 0)}). Leave out --port.") from error
    command = [sys.executable, "-m", "mlflow", "server", "--host", "127.0.0.1", "--port", str(port), "--workers", "1"]
    command += ["--uvicorn-opts", "--log-level warning"]
    settings = {"MLFLOW_BACKEND_STORE_URI": uri, "MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_LOGGING_LEVEL": "WARNING"}
    settings["MLFLOW_SERVER_ENABLE_JOB_EXECUTION"] = "false"  # its workers serve language models, and cost gigabytes
    settings["PYTHONWARNINGS"] = "ignore"
    logger.info("Starting MLflow.")
    server = subprocess.Popen(command, env=os.environ | settings, stdout=subprocess.DEVNULL)
    try:
        while True:
            with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                break
            if server.poll() is not None:
                raise UserError(f"MLflow's server did not start on {uri}. Its own message is above.")
            time.sleep(0.2)
        yield f"http://127.0.0.1:{port}", server
    finally:
        with suppress(psutil.NoSuchProcess):
            parent = psutil.Process(server.pid)
            for process in (*parent.children(recursive=True), parent):
                process.terminate()
        server.wait()
