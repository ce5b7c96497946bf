"""The page in Chromium, against the real routes and a real training. Only SAM is stood in for."""

import errno
import shutil
import threading
from contextlib import contextmanager
from types import SimpleNamespace
from urllib.parse import unquote, urlparse

import cv2
import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright
from typer.testing import CliRunner

from monai_surg.cli.main import app as cli
from monai_surg.data.synthetic import draw_scene
from monai_surg.errors import UserError
from monai_surg.label.classes import settle_classes
from monai_surg.label.importing import import_frames
from monai_surg.label.loop import Loop
from monai_surg.label.models import Models, TrainingSetup
from monai_surg.label.server.app import build_app
from monai_surg.label.store import Store
from monai_surg.media.images import read_values
from monai_surg.media.video_writer import write_video
from monai_surg.serving import LocalServer

pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not on PATH")

HEIGHT, WIDTH = 90, 160
TINY = {"widths": [8, 8, 16], "height": 32, "learning_rate": 0.01, "val_interval": 1, "max_steps": 60}
MARKUP = "<img src=x onerror=alert(1)>"
TABLET = {"viewport": {"width": 768, "height": 1024}, "has_touch": True, "is_mobile": True}
PATIENCE = 300_000
expect.set_options(timeout=PATIENCE)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@contextmanager
def serving(studies, port=0):
    loop = Loop(studies, Models(studies.folder), TrainingSetup("liver_mean_teacher", True, TINY))
    with LocalServer(port, name="page") as server:
        thread = threading.Thread(target=server.run, args=(build_app(loop),))
        thread.start()
        try:
            yield SimpleNamespace(url=server.url, loop=loop)
        finally:
            server.stop()
            thread.join()
            loop.close()


@pytest.fixture
def studies(tmp_path, colour_sam):
    """Three short operations, imported."""
    for patient in range(3):
        frames = (draw_scene(patient, index / 2, (HEIGHT, WIDTH))[0] for index in range(12))
        write_video(tmp_path / "videos" / f"case{patient}.mp4", frames, rate=4)
    studies = Store(tmp_path / "studies")
    import_frames(tmp_path / "videos", studies, count=3)
    settle_classes(studies, ["liver", "gallbladder"])
    return studies


class User:
    """One tab, worked by mouse or by touch. Points are in the frame's pixels."""

    def __init__(self, context, url, touch):
        self.page, self.touch, self.faults = context.new_page(), touch, []
        self.page.set_default_timeout(PATIENCE)
        self.page.on("pageerror", lambda error: self.faults.append(error))
        self.page.on("dialog", lambda dialog: self.faults.append(dialog.message))
        self.page.on("request", lambda r: urlparse(r.url).hostname in (None, "127.0.0.1") or self.faults.append(r.url))
        self.page.add_init_script("if (location.host) localStorage.helped = 'yes'")
        self.page.goto(url)
        self.ready()

    def ready(self):
        expect(self.page.locator("#skip:visible")).to_be_enabled()  # it starts enabled, on a hidden screen
        self.field = self.page.evaluate("id => fetch(`api/frames/${id}`).then(answer => answer.json())", self.frame)[
            "field"
        ]

    @property
    def frame(self):
        return unquote(self.page.evaluate("location.hash").partition("/")[2])

    def truth(self):
        return draw_scene(int(self.frame[4]), int(self.frame[-6:]) / 2, (HEIGHT, WIDTH))[1]

    def press(self, name, role="button"):
        target = self.page.get_by_role(role, name=name).first
        toggle = target.get_attribute("aria-pressed")
        target.tap() if self.touch else target.click()
        if toggle:  # a tap's click comes a moment after the finger lifts
            expect(target).to_have_attribute("aria-pressed", "true")

    def on_screen(self, x, y):
        """Where a point lies while the frame's field of view is fitted to the stage."""
        stage = self.page.locator("#stage").bounding_box()
        field = SimpleNamespace(**self.field)
        scale = min(stage["width"] / (field.right - field.left), stage["height"] / (field.bottom - field.top))
        left = stage["x"] + stage["width"] / 2 - scale * (field.left + field.right) / 2
        top = stage["y"] + stage["height"] / 2 - scale * (field.top + field.bottom) / 2
        return left + x * scale, top + y * scale

    def tap(self, x, y):
        (self.page.touchscreen.tap if self.touch else self.page.mouse.click)(*self.on_screen(x, y))

    def fingers(self, *moments):
        session = self.page.context.new_cdp_session(self.page)
        for index, points in enumerate(moments):
            touches = [dict(zip("xy", self.on_screen(*point), strict=True), id=id) for id, point in enumerate(points)]
            session.send(
                "Input.dispatchTouchEvent", {"type": "touchMove" if index else "touchStart", "touchPoints": touches}
            )
        self.page.wait_for_timeout(150)  # a finger that lifts at speed makes a fling
        session.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})

    def drag(self, start, end):
        if self.touch:
            return self.fingers([start], [end])
        self.page.mouse.move(*self.on_screen(*start))
        self.page.mouse.down()
        self.page.mouse.move(*self.on_screen(*end))
        self.page.mouse.up()

    def outline(self, name, value):
        depths = cv2.distanceTransform(np.pad(self.truth() == value, 1).view(np.uint8), cv2.DIST_L2, 3)[1:-1, 1:-1]
        y, x = np.unravel_index(depths.argmax(), depths.shape)
        self.press(name)
        self.tap(x + 0.5, y + 0.5)

    def square(self, left, top, side):
        self.press("Polygon")
        for x, y in ((0, 0), (side, 0), (side, side), (0, side), (0, 0)):
            self.tap(left + x, top + y)

    def leave(self, by="Save and next"):
        """Press a button that goes on to another frame, and return the id of this one."""
        name = self.frame
        self.press(by)
        expect(self.page.locator("#frame-name")).not_to_have_text(name.replace("__", " · "))
        self.ready()
        return name

    def kept(self):
        expect(self.page.locator("#kept")).to_have_text("Kept as a draft")

    def watch(self, button):
        """Press a button that plays a video, and return the video's size and length."""
        self.press(button)
        expect(self.page.locator("#video")).to_be_visible()
        expect(self.page.locator("#video")).to_have_js_property("readyState", 4)
        about = self.page.locator("#video").evaluate("video => [video.videoWidth, video.videoHeight, video.duration]")
        self.press("Close")
        return about


@pytest.fixture
def visit(browser):
    users = []

    def visit(url, touch=False):
        users.append(User(browser.new_context(**TABLET if touch else {}), url, touch))
        return users[-1]

    yield visit
    for user in users:
        user.page.context.close()
    assert [fault for user in users for fault in user.faults] == []


def square(left, top, side, value=1):
    labels = np.zeros((HEIGHT, WIDTH), np.uint8)
    labels[top : top + side, left : left + side] = value
    return labels


def test_from_videos_to_an_overlay_by_mouse_and_by_touch(studies, visit):
    with serving(studies) as server:
        for user in (visit(server.url), visit(server.url, touch=True)):
            assert user.watch("Play video")[:2] == [WIDTH, HEIGHT]
            truth = user.truth()
            user.outline("liver", 1)
            user.outline("gallbladder", 2)
            saved = read_values(studies.labels().path(user.leave()))
            assert ((saved == 2) & (truth == 2)).sum() > 0.7 * ((saved == 2) | (truth == 2)).sum()
            assert (truth[saved == 1] == 1).mean() > 0.9
        expect(user.page.locator("#hint")).to_contain_text("The model's proposal")
        user.leave()
        assert [list(match["dice"]) for match in server.loop.matches.read().values()] == [["liver"]]
        user.press("Model", "link")
        user.press("Stop training")
        expect(user.page.locator("#advice")).to_contain_text("too early")
        expect(user.page.locator("#score")).to_contain_text("on 1 labelled frame of 1 validation patient")
        expect(user.page.locator("#charts circle")).to_have_count(1)
        assert user.watch("Show the overlay") == [WIDTH, HEIGHT, pytest.approx(3, abs=0.3)]
        user.press("Train a longer model")
        expect(user.page.locator("#status")).to_contain_text("Training a longer model")


@pytest.mark.parametrize("touch", [False, True])
def test_the_tools_paint_where_they_are_used(studies, visit, touch):
    with serving(studies) as server:
        user = visit(server.url, touch)
        user.square(40, 20, 30)
        user.square(100, 20, 20)
        for step in ("Undo", "Undo", "Redo", "Unsure", "Brush"):
            user.press(step)
        user.drag((30, 70), (120, 70))
        user.press("Eraser")
        user.drag((90, 60), (90, 80))
        user.kept()
        if touch:  # a pinch to twice the size, about the middle, paints nothing
            user.fingers([(60, 45), (100, 45)], [(40, 45), (120, 45)])
            user.press("gallbladder")
            user.press("Brush")
            user.tap(140, 45)
        saved = read_values(studies.labels().path(user.leave()))
    assert np.array_equal(saved == 1, square(40, 20, 30))
    assert saved[70, [20, 40, 90, 110, 130]].tolist() == [0, 255, 0, 255, 0] and (saved[:65] != 255).all()
    assert saved[45, 110] == (2 if touch else 0)


def test_nothing_drawn_is_lost_with_the_tab_or_the_server(studies, visit):
    with serving(studies) as server:
        user = visit(server.url)
        user.square(40, 20, 30)
        user.kept()
        name = user.frame
        user.page.close()
        user = visit(server.url)
        assert user.frame == name
    user.square(100, 20, 20)
    expect(user.page.locator("#notices")).to_contain_text("kept in this browser")
    user.page.goto("about:blank")
    with serving(studies, urlparse(server.url).port):
        user.page.goto(server.url)
        user.ready()
        assert np.array_equal(
            read_values(studies.labels().path(user.leave())), square(40, 20, 30) + square(100, 20, 20)
        )


def test_a_late_answer_does_not_bring_back_an_older_state(studies, visit):
    with serving(studies) as server:
        labels = visit(server.url).page.evaluate("""async () => {
            const module = await import("./page/state.js");
            const answers = [];
            window.fetch = () => new Promise((resolve) => answers.push(resolve));
            const [older, newer] = [module.refresh(), module.refresh()];
            answers[1](Response.json({ ...module.state, labels: 2 }));
            await newer;
            answers[0](Response.json({ ...module.state, labels: 1 }));
            await older;
            return module.state.labels;
        }""")
    assert labels == 2


def test_two_tabs_cannot_silently_overwrite_each_other(studies, visit):
    with serving(studies) as server:
        first = visit(server.url)
        second = visit(f"{server.url}#label/{first.frame}")
        first.square(40, 20, 30)
        first.kept()
        second.square(100, 20, 20)
        second.press("Keep mine")
        second.kept()
        first.press("Save and next")
        first.press("Show the other version")
        assert np.array_equal(read_values(studies.labels().path(first.leave())), square(100, 20, 20))
    (earlier,) = studies.folder.glob("labels/.history/drafts/*")
    assert np.array_equal(read_values(earlier), square(40, 20, 30))


def test_a_new_class_brings_earlier_frames_back_and_its_name_stays_text(studies, visit):
    with serving(studies) as server:
        user = visit(server.url)
        user.square(40, 20, 30)
        earlier = user.leave()
        user.press("New class")
        user.page.get_by_label("Name of the structure").fill(MARKUP)
        user.press("Add the class")
        expect(user.page.locator("#hint")).to_contain_text(MARKUP)
        assert studies.not_annotated.read() == {earlier: [MARKUP]}
        skipped = user.leave("Skip")
        assert user.frame == earlier
        user.square(100, 20, 20)
        user.leave()
        assert np.array_equal(read_values(studies.labels().path(earlier)), square(40, 20, 30) + square(100, 20, 20, 3))
        assert studies.not_annotated.read() == {}
        removed = user.leave("Not surgery")
        assert removed not in studies.frames.names() and list(studies.skipped.read()) == [skipped]
        user.press("Model", "link")
        expect(user.page.locator("#charts")).to_contain_text(MARKUP)
        user.press("Frames", "link")
        user.press("Test patient", "checkbox")
        expect(user.page.locator("#patients")).to_contain_text("kept for the test")
        assert server.loop.is_test("case0__1")
        user.press(removed)
        expect(user.page.locator("#frame-name")).to_have_text(removed.replace("__", " · "))


def test_without_sam_and_on_a_full_disk_it_says_so_and_loses_nothing(studies, visit, monkeypatch):
    def unavailable(*_):
        raise UserError("Give --sam FOLDER.")

    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("monai_surg.label.sam.Sam", unavailable)
    with serving(studies) as server:
        user = visit(server.url)
        expect(user.page.locator("#notices")).to_contain_text("--sam FOLDER")
        expect(user.page.get_by_role("button", name="Add", exact=True)).to_be_disabled()
        with monkeypatch.context() as patch:
            patch.setattr("monai_surg.label.store.write_image", full)
            user.square(40, 20, 30)
            user.press("Save and next")
            expect(user.page.locator("#notices .danger", has_text="No space left")).to_have_count(2)
        assert np.array_equal(read_values(studies.labels().path(user.leave())), square(40, 20, 30))


def test_the_command_explains_a_folder_without_videos(tmp_path):
    result = CliRunner().invoke(cli, ["label", str(tmp_path), "--out", str(tmp_path / "studies"), "--port", "0"])
    assert "holds no videos" in str(result.exception) and not (tmp_path / "studies").exists()
