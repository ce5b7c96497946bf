import http.client
import threading
from urllib.parse import urlparse

import pytest
from starlette.applications import Starlette
from starlette.responses import PlainTextResponse
from starlette.routing import Route

from monai_surg.errors import UserError
from monai_surg.files import state_folder
from monai_surg.serving import LocalServer


@pytest.fixture(scope="module")
def address():
    app = Starlette(routes=[Route("/hello", lambda _: PlainTextResponse("hello"))])
    with LocalServer(0, name="test", aliases=["tunnel"]) as server:
        thread = threading.Thread(target=server.run, args=(app,))
        thread.start()
        yield urlparse(server.url)
        server.stop()
        thread.join()


@pytest.mark.parametrize(
    ("path", "headers", "status"),
    [
        ("{secret}/hello", {}, 200),
        ("{secret}/hello", {"Host": "localhost:9000", "Origin": "http://localhost:9000"}, 200),
        ("{secret}/hello", {"Host": "tunnel:9000"}, 200),
        ("{secret}", {}, 307),
        ("/hello", {}, 403),
        ("/", {}, 403),
        ("{secret}0/hello", {}, 403),
        ("/%C3%A9/hello", {}, 403),
        ("{secret}/hello", {"Host": "localhost.example"}, 403),
        ("{secret}/hello", {"Origin": "https://page.example"}, 403),
        ("{secret}/hello", {"Origin": "null"}, 403),
        ("{secret}/hello", {"Content-Length": str(1 << 30)}, 413),
    ],
)
def test_only_requests_with_the_secret_get_in(address, path, headers, status):
    connection = http.client.HTTPConnection(address.hostname, address.port)
    connection.request("GET", path.format(secret=address.path.rstrip("/")), headers=headers)
    response = connection.getresponse()
    assert (response.status, response.read() == b"hello") == (status, status == 200)
    assert "default-src 'self'" in response.headers["content-security-policy"]
    connection.close()


def test_the_secret_is_private_and_outlasts_a_restart(address):
    with LocalServer(0, name="test") as again, LocalServer(0, name="other") as other:
        assert urlparse(again.url).path == address.path != urlparse(other.url).path
    assert address.hostname == "127.0.0.1"
    assert (state_folder() / "addresses" / "test").stat().st_mode & 0o077 == 0


def test_a_port_in_use_is_explained(address):
    with pytest.raises(UserError, match=f"Port {address.port} .* Give another --port"):
        LocalServer(address.port, name="test")
