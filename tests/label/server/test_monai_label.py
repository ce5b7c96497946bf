"""The real server, started by the command and driven by MONAI Label's own client and CVAT function."""

import base64
import json
import logging
import re
import runpy
import socket
import sqlite3
import subprocess
import sys
import time
from importlib import metadata
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import urlparse

import cv2
import numpy as np
import pytest
from PIL import Image
from scipy.ndimage import binary_fill_holes

pytest.importorskip("monailabel", reason="run monai-surg label-install")

import requests
import SimpleITK as sitk
from monailabel.client.client import MONAILabelClient, MONAILabelClientException

from monai_surg.errors import UserError
from monai_surg.label.server.app import claim

MODEL = "liver_mean_teacher"
COMMAND = [sys.executable, "-c", "from monai_surg.cli.main import main; main()", "label"]
TINY = ["--set", "widths=[8,8,16]", "--set", "height=32", "--set", "learning_rate=0.01", "--set", "val_interval=1"]
UNLABELLED = "Quenby1__000003"


def until(condition, seconds=300):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.1)
    return result


def refusal(call, *arguments, **keywords):
    with pytest.raises(MONAILabelClientException) as raised:
        call(*arguments, **keywords)
    return raised.value.msg


def as_slicer_saves(path, values):
    sitk.WriteImage(sitk.GetImageFromArray(values.astype(np.int16)[None]), path)
    return str(path)


@pytest.fixture(scope="module")
def server(tmp_path_factory, make_studies, tiny_sam):
    home = tmp_path_factory.mktemp("server")
    studies, truth = make_studies(home / "Quenby's studies")
    options = ["--classes", "liver,gallbladder", "--bundle", MODEL, "--port", "0", "--no-browser", *TINY]
    options += ["--sam", tiny_sam]
    log = home / "log"
    with (
        log.open("w") as errors,
        subprocess.Popen([*COMMAND, studies.folder, *options], stderr=errors, cwd=home) as process,
    ):
        try:
            url = until(lambda: re.search(r"http://127.0.0.1:\d+/\w+", log.read_text()) or process.poll() is not None)
            assert process.poll() is None, log.read_text()
            client = MONAILabelClient(url[0], tmpdir=str(home))
            yield SimpleNamespace(url=url[0], client=client, home=home, studies=studies, truth=truth)
        finally:
            process.terminate()
    assert process.returncode == 0
    assert "Traceback" not in log.read_text()


@pytest.fixture(scope="module")
def loop(server):
    """Label ten frames as the server offers them, and train."""
    client = server.client
    seen = SimpleNamespace(models=client.info()["models"], offered=[])
    seen.proposal = refusal(client.infer, MODEL, UNLABELLED, {})
    seen.training = refusal(client.train_start, MODEL, {})
    for _ in range(10):
        seen.offered.append(name := client.next_sample("mixed", {})["id"])
        label = as_slicer_saves(server.home / "label.nii.gz", np.choose(server.truth[name], [0, 2, 1, 0, 0]))
        client.save_label(
            name, label, params={"label_info": [{"name": "Gallbladder", "idx": 1}, {"name": "liver", "idx": 2}]}
        )
    client.train_start(MODEL, {"max_steps": 60})
    seen.second = refusal(client.train_start, MODEL, {})
    until(lambda: not client.train_status(check_if_running=True))
    seen.status = json.loads(requests.get(f"{server.url}/train/").text)
    assert seen.status["status"] == "DONE", seen.status
    return seen


@pytest.fixture(scope="module")
def predicted(server, loop):
    from monai_surg.inference import load_predictor, predict

    predictor = load_predictor(server.studies.folder / "models" / "0001", throughput=True)
    predict(predictor, server.studies.frame(UNLABELLED), server.home / "predicted")
    mask = np.array(Image.open(server.home / "predicted" / "masks" / f"{UNLABELLED}.png"))
    assert 0.05 < mask.mean() < 0.8 and not np.array_equal(mask, mask[::-1]) and not np.array_equal(mask, mask[:, ::-1])
    return mask


def test_it_starts_with_no_model(loop):
    assert {name: model["type"] for name, model in loop.models.items()} == {"clicks": "deepgrow"}
    assert "no model yet" in loop.proposal
    assert "at least two patients" in loop.training


def test_patients_are_offered_in_turn(loop):
    assert len(set(loop.offered)) == 10
    assert len({name[:7] for name in loop.offered[:5]}) == len({name[:7] for name in loop.offered[5:]}) == 5


def test_slicers_labels_are_saved_upright_and_by_name(server, loop):
    for name in loop.offered:
        saved = np.array(Image.open(server.client.download_label(name, "final")))
        assert np.array_equal(saved, np.choose(server.truth[name], [0, 1, 2, 0, 0]))
    assert list(server.client.datastore()["objects"][name]["labels"]) == ["final"]


def test_training_uses_labels_and_unlabelled_frames_and_is_served(server, loop):
    info = server.client.info()
    assert info["models"][MODEL]["labels"] == {"liver": 1}
    assert loop.status["progress"] == 1 and loop.status["result"]["served"]
    assert info["train_stats"][MODEL]["best_metric"] == pytest.approx(loop.status["result"]["dice"], abs=0.01)
    with sqlite3.connect(server.home / "mlflow.db") as store:
        params = dict(store.execute("select key, value from params"))
    assert [params[f"data.{kind}_frames"] for kind in ("labelled", "unlabelled", "validation")] == ["8", "8", "2"]


def test_a_second_training_is_refused(loop):
    assert "429" in loop.second and "already running" in loop.second


def test_stopping_keeps_the_model_and_the_split_and_ends_the_mlflow_run(server, loop):
    client, folder = server.client, server.studies.folder
    before = [(folder / name).read_text() for name in ("split.json", "models/served.json")]
    client.train_start(MODEL, {"max_steps": 2000})
    until(lambda: client.info()["train_stats"][MODEL]["epoch"] > 0 or not client.train_status(check_if_running=True))
    assert client.infer(MODEL, UNLABELLED, {})[0]
    assert client.train_stop()["status"] == "STOPPED"
    assert [(folder / name).read_text() for name in ("split.json", "models/served.json")] == before
    assert sorted(path.name for path in (folder / "models").iterdir()) == ["0001", "served.json"]
    with sqlite3.connect(server.home / "mlflow.db") as store:
        assert sorted(status for (status,) in store.execute("select status from runs")) == ["FINISHED", "KILLED"]


def test_no_name_reaches_mlflow_or_the_model(server, loop):
    run = server.studies.folder / "models" / "0001"
    files = [path for path in run.rglob("*") if path.is_file() and "private" not in path.relative_to(run).parts]
    assert run / "models" / "model.pt" in files
    for path in [*files, server.home / "mlflow.db"]:
        assert b"quenby" not in path.read_bytes().lower(), path


@pytest.mark.parametrize("suffix", [".png", ".tif", ".bmp", ".nrrd", ".nii", ".nii.gz", ".mha"])
def test_a_served_mask_equals_predicts(server, predicted, suffix):
    path, params = server.client.infer(MODEL, UNLABELLED, {"result_extension": suffix, "result_dtype": "uint8"})
    assert path.endswith(suffix) and params == {"label_names": {"liver": 1}}
    if suffix in (".png", ".tif", ".bmp"):
        assert np.array_equal(np.array(Image.open(path)), predicted)
    else:
        volume = sitk.ReadImage(path)
        assert volume.GetSize() == (128, 72, 1) and volume.GetPixelID() == sitk.sitkUInt8
        assert np.array_equal(volume.GetDirection(), np.eye(3).ravel())
        assert np.array_equal(sitk.GetArrayFromImage(volume)[0], predicted)
    server.client.save_label(UNLABELLED, path, tag="original")
    assert np.array_equal(np.array(Image.open(server.client.download_label(UNLABELLED, "original"))), predicted)


def test_an_uploaded_frame_gets_the_same_mask(server, predicted):
    path, _ = server.client.infer(MODEL, "", {}, file=str(server.studies.frame(UNLABELLED)))
    assert np.array_equal(np.array(Image.open(path)), predicted)


@pytest.fixture
def cvat(server, monkeypatch):
    """Call one of MONAI Label's functions for CVAT with a frame."""

    def call(file, model, frame, **body):
        monkeypatch.setenv("MONAI_LABEL_SERVER", server.url)
        monkeypatch.setenv("MONAI_LABEL_MODEL", model)
        monkeypatch.setattr(logging, "basicConfig", lambda **_: None)
        monkeypatch.setattr("tempfile.tempdir", str(server.home))
        function = runpy.run_path(next(f for f in metadata.files("monailabel") if f.match(f"cvat/{file}")).locate())
        context = SimpleNamespace(logger=logging.getLogger("cvat"), user_data=SimpleNamespace(), Response=dict)
        function["init_context"](context)
        event = SimpleNamespace(body={"image": base64.b64encode(frame.read_bytes()), **body})
        return json.loads(function["handler"](context, event)["body"])

    return call


def test_the_cvat_interactor_gets_a_mask_that_obeys_its_clicks_and_box(server, cvat):
    frame = server.studies.frame(UNLABELLED)
    mask = np.array(cvat("interactor.py", "clicks", frame, pos_points=[[60, 30]], neg_points=[[70, 50]])["mask"])
    assert mask.shape == (72, 128) and (mask[30, 60], mask[50, 70]) == (1, 0)
    mask = np.array(cvat("interactor.py", "clicks", frame, obj_bbox=[[40, 10], [90, 30]])["mask"])
    assert mask[10:30, 40:90].sum() == mask.sum() > 0


def test_slicers_clicks_correct_one_class(server, loop):
    def click(**prompt):
        prompt |= {"label": "liver", "result_extension": ".nrrd", "slice": 0}
        path, params = server.client.infer("clicks", UNLABELLED, prompt)
        assert params == {"label_names": {"liver": 1}}
        return sitk.GetArrayFromImage(sitk.ReadImage(path))[0]

    first = click(foreground=[[60, 60, 0]], background=[], reset_state=True)
    second = click(foreground=[[60, 60, 0]], background=[[40, 10, 0]])
    assert first[60, 60] == second[60, 60] == 1 and second[10, 40] == 0
    assert np.array_equal(click(foreground=[[60, 60, 0]]), first)
    boxed = click(roi=[40, 90, 10, 30, 0, 0])
    assert boxed[10:30, 40:90].sum() == boxed.sum() > 0
    for prompt, told in (({}, "no foreground"), ({"roi": [1]}, "not a box"), ({"foreground": [1]}, "cannot be read")):
        assert told in refusal(server.client.infer, "clicks", UNLABELLED, prompt)


def test_slicer_downloads_each_frame_under_a_name_that_is_not_one_of_a_series(server):
    samples = [server.client.next_sample("random", {}) for _ in range(8)]
    assert all(sample.keys() == {"id", "name"} for sample in samples)
    assert len({re.sub(r"\d", "", sample["name"]) for sample in samples}) == len({sample["id"] for sample in samples})
    download = requests.get(f"{server.url}/datastore/image", params={"image": samples[0]["id"]})
    assert download.content == server.studies.frame(samples[0]["id"]).read_bytes()


def test_the_cvat_function_gets_polygons_that_fill_the_mask(server, loop, cvat):
    shapes = cvat("detector.py", MODEL, frame := server.studies.frame(UNLABELLED))
    Image.open(frame).save(server.home / "as_cvat_sends.jpg")
    mask = binary_fill_holes(
        np.array(Image.open(server.client.infer(MODEL, "", {}, file=str(server.home / "as_cvat_sends.jpg"))[0]))
    )
    drawn = np.zeros(mask.shape, np.uint8)
    for shape in shapes:
        assert (shape["label"], shape["type"]) == ("liver", "polygon")
        cv2.fillPoly(drawn, [np.reshape(shape["points"], (-1, 2))], 1)
    assert (drawn & mask).sum() / (drawn | mask).sum() >= 0.98


def test_bad_labels_are_refused_and_the_saved_one_stays(server, loop):
    client, name = server.client, loop.offered[0]
    before = server.studies.labels().path(name).read_bytes()
    for suffix in (".png", ".nii.gz", ".nrrd", ".bin"):
        (junk := server.home / f"junk{suffix}").write_bytes(b"not a label" * 50)
        assert re.search("400.*The label cannot be read", refusal(client.save_label, name, str(junk)))
    turned = as_slicer_saves(server.home / "turned.nii.gz", np.zeros((128, 72)))
    assert "is 72x128 but its frame is 128x72" in refusal(client.save_label, name, turned)
    assert re.search("404.*no frame 'nobody__1'", refusal(client.save_label, "nobody__1", turned))
    good = as_slicer_saves(server.home / "good.nii.gz", np.zeros((72, 128)))
    assert "no label tag" in refusal(client.save_label, name, good, tag="../..")
    for params in ("{", "[]"):
        sent = {"data": {"params": params}, "files": {"label": ("label.png", before)}}
        assert requests.put(f"{server.url}/datastore/label?image={name}", **sent).status_code == 400
    assert server.studies.labels().path(name).read_bytes() == before


def test_other_mistakes_get_a_clear_answer(server, loop):
    client = server.client
    (junk := server.home / "junk.jpg").write_bytes(b"not a frame")
    assert "The frame cannot be read" in refusal(client.infer, MODEL, "", {}, file=str(junk))
    assert f"This server has '{MODEL}'" in refusal(client.infer, "other", UNLABELLED, {})
    assert "result_extension" in refusal(client.infer, MODEL, UNLABELLED, {"result_extension": ".jpg"})
    assert "Choose from" in refusal(client.next_sample, "epistemic", {})
    assert "dataset_dir" in refusal(client.train_start, MODEL, {"dataset_dir": str(server.home)})
    assert "max_steps" in refusal(client.train_start, MODEL, {"max_steps": -1})
    frame = str(server.studies.frame(UNLABELLED))
    assert "already another frame" in refusal(client.upload_image, frame, loop.offered[0])
    assert "<patient>__<frame>" in refusal(client.upload_image, frame, "../outside__1")


def test_no_file_outside_the_studies_is_read(server, predicted):
    outside = server.home / "outside.png"
    Image.new("RGB", (30, 20), "red").save(outside)
    (link := server.studies.folder / "link__1.png").symlink_to(outside)
    for name in (str(outside), "../outside", "link__1"):
        assert "404" in refusal(server.client.infer, MODEL, name, {})
        assert requests.get(f"{server.url}/datastore/image", params={"image": name}).status_code == 404
    link.unlink()
    path, _ = server.client.infer(MODEL, UNLABELLED, {"image": str(outside)})
    assert np.array_equal(np.array(Image.open(path)), predicted)
    for suffix in (".nhdr", ".mhd"):
        header = as_slicer_saves(server.home / f"detached{suffix}", predicted)
        for name in (header, Path(header).with_suffix({".nhdr": ".nrrd", ".mhd": ".mha"}[suffix])):
            Path(name).write_bytes(Path(header).read_bytes())
            assert "names another file" in refusal(server.client.save_label, UNLABELLED, str(name))


def test_nothing_is_answered_without_the_secret(server):
    for route in ("/", "/info/", "/api/state", f"/datastore/image?image={UNLABELLED}"):
        assert requests.get(server.url + route).status_code == 200
        assert requests.get(server.url.rpartition("/")[0] + route).status_code == 403


def test_monai_labels_other_routes_are_not_there(server):
    for method, route in (("DELETE", f"/datastore/image?id={UNLABELLED}"), ("PUT", "/model/a"), ("PUT", "/session/")):
        assert requests.request(method, server.url + route).status_code in (404, 405)


def test_it_listens_on_loopback_alone(server):
    import psutil

    port = urlparse(server.url).port
    listening = [c for child in psutil.Process().children() for c in child.net_connections() if c.status == "LISTEN"]
    assert [(c.family, c.laddr.ip) for c in listening if c.laddr.port == port] == [(socket.AF_INET, "127.0.0.1")]


def test_a_second_server_is_refused(server):
    with pytest.raises(UserError, match="Another server"), claim(server.studies):
        pass
