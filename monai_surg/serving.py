"""A web server that only the user who started it can reach: its address holds a secret."""

import html
import os
import re
import secrets
import signal
import socket
import threading
import webbrowser
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Self

import uvicorn
from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from monai_surg.errors import UserError
from monai_surg.files import atomic, state_folder

LOOPBACK = "127.0.0.1"
MAX_REQUEST_BYTES = 256 << 20
_SECONDS_TO_FINISH = 3
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; img-src 'self' blob: data:; media-src 'self' blob:; frame-ancestors 'none'"
    ),
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


class LocalServer:
    """A listening socket and the secret address under which it serves an ASGI application.

    Args:
        port: 0 takes any free one.
        name: a word that is safe in a file's name. A server of the same name gets the same secret again, so that
            open pages and configured clients outlast a restart.
        host: the address to listen on.
        aliases: further host names under which a tunnel or a container reaches the server.
    """

    def __init__(self, port: int, *, name: str, host: str = LOOPBACK, aliases: Iterable[str] = ()) -> None:
        self._file = state_folder() / "addresses" / name
        self._secret = _secret_in(self._file)
        self._hosts = (host, *aliases)
        self._server: uvicorn.Server | None = None
        self._stopped = False
        try:
            self._listener = socket.create_server((host, port))
        except OSError as error:
            other = "--port" if host == LOOPBACK else "--port or --host"
            cause = os.strerror(error.errno) if error.errno and error.errno > 0 else "there is no such address"
            raise UserError(f"Port {port} of {host} cannot be used ({cause}). Give another {other}.") from error
        self._listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # asyncio sets it on its own sockets only
        self.url = f"http://{host}:{self._listener.getsockname()[1]}/{self._secret}/"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._listener.close()

    def open_browser(self) -> None:
        """Show the page in the user's browser, through a private file: other users can read a command's arguments."""
        page = self._file.with_suffix(".html")
        _write_private(page, f'<meta http-equiv="refresh" content="0;url={html.escape(self.url)}">')
        with suppress(webbrowser.Error):
            browser = webbrowser.get()
            if os.name == "nt" or os.uname().sysname == "Darwin" or {"DISPLAY", "WAYLAND_DISPLAY"} & os.environ.keys():
                threading.Thread(target=browser.open, args=(page.as_uri(),), daemon=True).start()

    def run(self, app: ASGIApp) -> None:
        """Serve `app` until Ctrl-C, SIGTERM or `stop`."""
        config = uvicorn.Config(
            Guard(app, self._secret, self._hosts),
            lifespan="off",
            ws="none",
            log_config=None,
            access_log=False,
            timeout_graceful_shutdown=_SECONDS_TO_FINISH,
        )
        self._server = uvicorn.Server(config)
        self._server.should_exit = self._stopped
        # Uvicorn raises the signal again when it is done, and SIGTERM would then skip the caller's clean-up.
        in_main = threading.current_thread() is threading.main_thread()
        earlier = signal.signal(signal.SIGTERM, signal.default_int_handler) if in_main else None
        try:
            with suppress(KeyboardInterrupt):
                self._server.run([self._listener])
        finally:
            if earlier is not None:
                signal.signal(signal.SIGTERM, earlier)

    def stop(self) -> None:
        """Make `run` return. Any thread may call it."""
        self._stopped = True
        if self._server:
            self._server.should_exit = True


class Guard:
    """ASGI middleware that passes on only the requests below `/<secret>/`, and none from another site's page.

    Args:
        app: what to serve. Its routes are relative to the secret.
        secret: the first part of every path.
        hosts: the names that the server answers to, besides those of the loopback interface.
    """

    def __init__(self, app: ASGIApp, secret: str, hosts: Iterable[str] = ()) -> None:
        self._app, self._secret = app, secret
        self._hosts = {_without_port(host) for host in (LOOPBACK, "localhost", "[::1]", *hosts)}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        answer = self._refusal(Headers(scope=scope), scope["path"]) or self._app
        await answer({**scope, "root_path": f"/{self._secret}"}, receive, send_with_headers)

    def _refusal(self, headers: Headers, path: str) -> Response | None:
        given, slash, _ = path.removeprefix("/").partition("/")
        host = headers.get("host", "")
        if _without_port(host) not in self._hosts:
            return _error(403, "This server does not answer to that name. Use an SSH tunnel, or --allow-host.")
        if not secrets.compare_digest(given.encode(errors="replace"), self._secret.encode()):
            return _error(403, "Use the whole address that the server printed when it started, with its secret.")
        if headers.get("origin", f"//{host}").partition("//")[2] != host:
            return _error(403, "This server does not answer other sites' pages.")
        if "transfer-encoding" in headers:
            return _error(411, "Send the request with a Content-Length.")
        if int(headers.get("content-length", 0)) > MAX_REQUEST_BYTES:
            return _error(413, f"A request holds at most {MAX_REQUEST_BYTES >> 20} MiB. Send one frame or one label.")
        return None if slash else RedirectResponse(f"/{self._secret}/")


def _error(status: int, message: str) -> Response:
    return JSONResponse({"detail": message}, status)


def _without_port(host: str) -> str:
    return re.sub(r":\d*$", "", host.lower())


def _secret_in(path: Path) -> str:
    if not (path.is_file() and re.fullmatch(r"[0-9a-f]{32}", secret := path.read_text(errors="replace"))):
        _write_private(path, secret := secrets.token_hex(16))
    return secret


def _write_private(path: Path, text: str) -> None:
    with atomic(path) as scratch:
        scratch.touch(0o600)
        scratch.write_text(text)
