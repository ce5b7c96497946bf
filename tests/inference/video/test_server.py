import shutil
import threading
import time
import urllib.error
import urllib.request

import pytest

from monai_surg.errors import UserError
from monai_surg.inference import LivePredictor
from monai_surg.inference.settings import OverlaySettings
from monai_surg.inference.video.server import LiveOverlay, live_app
from monai_surg.media.crop import Crop
from monai_surg.media.feed import Feed
from monai_surg.media.field_of_view import FieldTracker
from monai_surg.serving import LocalServer
from tests.toy_models import red_finder, red_patch
from tests.videos import encode, served

GREEN_IN_THE_PATCH = """() => {
    const copy = new OffscreenCanvas(80, 48).getContext("2d");
    copy.drawImage(document.querySelector("canvas"), 0, 0);
    return copy.getImageData(25, 24, 1, 1).data[1];
}"""


@pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not on PATH")
def test_a_stream_in_a_browser(tmp_path):
    from playwright.sync_api import expect, sync_playwright

    bright, black = (encode(tmp_path / f"{level}.ts", [red_patch() * level] * 5, bf=0).read_bytes() for level in (1, 0))
    sending = [bright]

    def chunks():
        while sending:
            yield from sending[:1]
            time.sleep(0.1)

    def green_becomes(test):
        deadline = time.monotonic() + 60
        while not test(page.evaluate(GREEN_IN_THE_PATCH)):
            assert time.monotonic() < deadline

    live = LivePredictor(red_finder((48, 80), ("<b>liver</b>",)), fields=FieldTracker(Crop()))
    with (
        served([chunks()]) as address,
        LocalServer(0, name="test") as server,
        Feed(address) as feed,
        LiveOverlay(live, feed, OverlaySettings(legend=False), on_error=server.stop) as view,
        sync_playwright() as playwright,
    ):
        threading.Thread(target=server.run, args=(live_app(view),), daemon=True).start()
        page, faults = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page(), []
        page.on("pageerror", faults.append)
        page.goto(server.url)
        expect(page.locator("#delay")).to_contain_text("ms", timeout=60_000)
        green_becomes(lambda green: abs(green - 40) < 15)
        page.select_option("#style", "fill")
        green_becomes(lambda green: abs(green - (0.65 * 40 + 0.35 * 230)) < 15)
        page.get_by_role("button", name="<b>liver</b>").click()
        green_becomes(lambda green: abs(green - 40) < 15)
        with pytest.raises(urllib.error.HTTPError, match="403"):
            urllib.request.urlopen(server.url.rsplit("/", 2)[0] + "/frame")
        sending[0] = black
        expect(page.locator("#notice")).to_contain_text("Too dark", timeout=60_000)
        sending.clear()
        expect(page.locator("#notice")).to_contain_text("No picture", timeout=60_000)
        expect(page.locator("canvas")).to_be_hidden()
        server.stop()
        expect(page.locator("#notice")).to_contain_text("not answering", timeout=60_000)
    assert not faults


def test_a_failure_stops_the_server_and_is_raised(tmp_path):
    stopped, live = threading.Event(), LivePredictor(red_finder(), fields=FieldTracker(Crop.parse("0,0,900,900")))
    with (
        Feed(str(encode(tmp_path / "v.mp4", [red_patch()] * 3))) as feed,
        pytest.raises(UserError, match="lies outside"),
        LiveOverlay(live, feed, OverlaySettings(), on_error=stopped.set),
    ):
        assert stopped.wait(60)
