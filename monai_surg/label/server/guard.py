"""What may reach the server. It has no login, so a web page in the user's browser must not be able to use it."""

import re
from collections.abc import Iterable

from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

MAX_UPLOAD_BYTES = 256 << 20
_LOOPBACK = ("127.0.0.1", "localhost", "[::1]")
# The rest of MONAI Label deletes frames, uploads weights, unpacks archives, proxies and starts processes.
_OPEN = re.compile(
    r"GET /(info|train|datastore)/?"
    r"|(GET|HEAD|PUT) /datastore/(image|label)|PUT /datastore/|DELETE /datastore/label|GET /datastore/image/info"
    r"|POST /(infer|train|activelearning)/[^/]+|(POST|DELETE) /train/"
)


class Guard:
    """ASGI middleware. `hosts` are further names under which a tunnel or a container reaches the server."""

    def __init__(self, app: ASGIApp, hosts: Iterable[str] = ()) -> None:
        self._app = app
        self._hosts = {_without_port(host) for host in (*_LOOPBACK, *hosts)}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = self._refusal(Headers(scope=scope), f"{scope['method']} {scope['path']}")
        if refusal is None:
            await self._app(scope, receive, send)
        else:
            await JSONResponse({"detail": refusal[1]}, refusal[0])(scope, receive, send)

    def _refusal(self, headers: Headers, route: str) -> tuple[int, str] | None:
        if _without_port(headers.get("host", "")) not in self._hosts:
            return 403, "This server answers only as localhost. Use an SSH tunnel, or start it with --allow-host."
        if "origin" in headers or headers.get("sec-fetch-site", "none") != "none":
            return 403, "This server does not answer web pages."
        if not _OPEN.fullmatch(route):
            return 404, "This server does not offer that route. /info/ says what it does."
        if "transfer-encoding" in headers:
            return 411, "Send the request with a Content-Length."
        if int(headers.get("content-length", 0)) > MAX_UPLOAD_BYTES:
            return 413, f"A request holds at most {MAX_UPLOAD_BYTES >> 20} MiB. Send one frame or one label."
        return None


def _without_port(host: str) -> str:
    return re.sub(r":\d*$", "", host.lower())
