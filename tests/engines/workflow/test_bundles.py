import shutil

import numpy as np
import pytest
import torch
from mlflow import MlflowClient

from monai_surg.data.synthetic import draw_scene, write_dataset
from monai_surg.engines import check_settings, train
from monai_surg.errors import UserError
from monai_surg.handlers import KeepLowestLoss
from monai_surg.handlers.mlflow_store import tracking_store
from monai_surg.inference import load_predictor
from monai_surg.media.images import write_image
from monai_surg.media.video_writer import write_video
from monai_surg.networks import EncoderDecoder
from tests.engines.tiny import TINY, CountsFrames, assert_same_weights, tiny, weights

LIVER = "liver_mean_teacher"


def test_a_run_learns_and_is_in_mlflow(trained_run):
    logged = MlflowClient(tracking_store()).get_run(trained_run.training["mlflow_run_id"])
    metrics, params = logged.data.metrics, logged.data.params
    assert trained_run.training["scores"]["liver/dice"] > 0.8
    assert metrics["val/liver/dice"] == metrics["teacher/liver/dice"] != metrics["student/liver/dice"]
    assert {"train/loss", "train/supervised", "train/consistency", "val/liver/hd95"} <= metrics.keys()
    assert (params["method"], params["learning_rate"], params["noise.degrees"]) == ("mean_teacher", "0.01", "15")
    assert params["data.fingerprint"] == trained_run.training["fingerprint"]
    assert logged.info.status == "FINISHED"


def test_the_seed_decides_the_weights(dataset, tmp_path):
    for name, seed in (("a", 0), ("b", 0), ("c", 1)):
        train(**tiny(LIVER, dataset, tmp_path / name, seed=seed, method="supervised_affine"))
    assert_same_weights(tmp_path / "a", tmp_path / "b")
    assert not torch.equal(weights(tmp_path / "a")["head.weight"], weights(tmp_path / "c")["head.weight"])


def test_without_unlabelled_frames_the_default_is_the_supervised_recipe(dataset, tmp_path):
    for method in ("consistency", "supervised"):
        train(**tiny("surgical_anatomy", dataset, tmp_path / method, method=method, unlabelled_fraction=0))
    assert_same_weights(tmp_path / "consistency", tmp_path / "supervised")


def test_self_training_is_nested_runs_and_survives_black_frames_and_empty_masks(dataset, tmp_path):
    data = shutil.copytree(dataset, tmp_path / "data")
    for patient in range(5):
        write_image(data / f"images/patient0{patient}/frame_0000.png", np.zeros((3, 72, 128), np.uint8))
        for frame in range(2):
            write_image(data / f"masks/patient0{patient}/frame_000{frame}.png", np.zeros((72, 128), np.uint8))
    run = train(**tiny("critical_structures", data, tmp_path / "run", max_steps=12, pretraining_epochs=10))
    client, parent = MlflowClient(tracking_store()), run.training["mlflow_run_id"]
    stages = client.search_runs([client.get_run(parent).info.experiment_id], f"tags.`mlflow.parentRunId` = '{parent}'")
    assert [stage.info.run_name for stage in stages[::-1]] == ["teacher", "pretraining", "pseudo_labels", "fine_tuning"]
    assert (run.training["steps"], run.training["selected_on_validation"]) == (12, True)
    assert run.spec.parts == {"cystic_duct+cystic_artery": ("cystic_duct", "cystic_artery")}
    assert np.isfinite(list(run.training["scores"].values())).all()


def test_a_student_is_a_run_like_any_other_and_is_not_scored_on_its_teachers_patients(dataset, trained_run, tmp_path):
    settings = {"overlays": ["distil"], "teacher_run": trained_run.folder, "encoder": "test_resnet", "height": 64}
    student = train(**tiny("surgical_anatomy", dataset, tmp_path / "student", **settings, max_steps=60))
    assert student.training["scores"]["liver/dice"] > 0.7
    assert load_predictor(student.folder, runtime="torch").spec.classes == ("liver",)
    assert set(trained_run.training["patients"]["train"]) <= set(student.training["patients"]["train"])
    everyone = [f"patient0{number}" for number in range(4)]
    with pytest.raises(UserError, match="was trained on patient"):
        train(**tiny("surgical_anatomy", dataset, tmp_path / "leak", **settings, val_patients=everyone))


@pytest.mark.parametrize("bundle", TINY)
@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"max_stpes": 1}, "no setting 'max_stpes'. Did you mean 'max_steps'"),
        ({"train#trainer#max_epoch": 1}, "Did you mean 'train#trainer#max_epochs'"),
        ({"trian#trainer": 1}, "Did you mean 'train'"),
        ({"labelled_fraction": 20}, "labelled_fraction is 20"),
        ({"max_minutes": "ten"}, "max_minutes is 'ten'"),
        ({"seed": None}, "seed is empty"),
    ],
)
def test_a_bad_setting_is_named_before_any_data_is_read(bundle, settings, message):
    with pytest.raises(UserError, match=message):
        check_settings(bundle, **settings)


@pytest.mark.parametrize(
    ("name", "fits", "too_far"),
    [("window", 1, 0), ("second_view", 2, 2.5), ("frozen", 1, 1.5), ("depth", 3, 4.5), ("light", 0, -1)],
)
def test_the_recipes_settings_have_a_range(name, fits, too_far):
    check_settings(**{name: fits})
    with pytest.raises(UserError, match=f"{name} is {too_far}. Set it to"):
        check_settings(**{name: too_far})


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"dataset_dir": "$nowhere"}, r"\$nowhere does not exist"),
        ({"classes": "livr"}, "Did you mean 'liver'"),
        ({"method": "mean-teacher"}, "Did you mean 'mean_teacher'"),
        ({"max_steps": None, "max_minutes": 0.01}, "next to none of the budget"),
    ],
)
def test_bad_input_leaves_nothing_behind(dataset, tmp_path, settings, message):
    with pytest.raises(UserError, match=message):
        train(**tiny(LIVER, dataset, tmp_path / "run", **settings))
    assert not (tmp_path / "run").exists()


def test_an_occupied_folder_is_left_as_it_was(dataset, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    for resume in (False, True):
        with pytest.raises(UserError, match="not empty"):
            train(**tiny(LIVER, dataset, tmp_path, resume=resume))
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


def test_a_loss_that_is_not_finite_writes_no_model(dataset, tmp_path):
    with pytest.raises(UserError, match=r"stopped being finite.*learning_rate"):
        train(**tiny(LIVER, dataset, tmp_path, learning_rate="1e38"))
    assert not list(tmp_path.rglob("*.pt"))


def test_the_output_stride_is_refused_by_the_network_that_has_none():
    check_settings("critical_structures", **{"network_def#output_stride": 16})
    with pytest.raises(UserError, match="no setting 'network_def#output_stride'"):
        check_settings("critical_structures", quick=True, **{"network_def#output_stride": 16})


@pytest.mark.parametrize("method", ["consistency", "supervised"])
def test_a_thin_class_is_learnt_from_windows_and_at_the_end_from_whole_frames(dataset, tmp_path, method):
    shapes = []

    def record(module, inputs):
        if isinstance(module, EncoderDecoder) and module.training:
            shapes.append(tuple(inputs[0].shape[::2]))

    settings = {"classes": "cystic_artery", "method": method, "height": 64, "max_steps": 10, "whole_frames": 0.2}
    with torch.nn.modules.module.register_module_forward_pre_hook(record):
        train(**tiny("surgical_anatomy", dataset, tmp_path, **settings))
    assert shapes == [(4, 32)] * 8 + [(2, 64)] * 2


def test_a_method_of_the_users_own_gets_a_whole_batch_of_unlabelled_frames(dataset, tmp_path):
    objective = {"_target_": "tests.engines.tiny.CountsFrames"}
    own = {"method": "own", "methods#own": {"unlabelled": "@unlabelled", "objective": objective}, "whole_frames": 0}
    CountsFrames.seen.clear()
    train(**tiny("surgical_anatomy", dataset, tmp_path, max_steps=2, batch_size=3, **own))
    assert CountsFrames.seen == [(6, 3), (6, 3)]


@pytest.mark.parametrize("bundle", TINY)
def test_select_checkpoint_ships_the_weights_with_the_lowest_validation_loss(bundle, dataset, tmp_path, monkeypatch):
    seen = []

    def second_is_lowest(self):
        seen.append(self.network.head.weight.clone())
        return abs(len(seen) - 2)

    monkeypatch.setattr(KeepLowestLoss, "measure", second_is_lowest)
    method = {"method": "supervised", "batch_size": 16} if bundle == "critical_structures" else {}
    run = train(**tiny(bundle, dataset, tmp_path, select_checkpoint=True, val_interval=0.3, **method))
    assert run.training["selected_on_validation"]
    assert torch.equal(weights(tmp_path)["head.weight"], seen[1])
    assert not torch.equal(seen[1], seen[-1])


@pytest.mark.parametrize(("passes", "used"), [(1000, 0), (0, 3)])
def test_unlabelled_frames_are_cached_only_if_used_and_the_run_says_how_many(dataset, tmp_path, capsys, passes, used):
    run = train(**tiny("surgical_anatomy", dataset, tmp_path / "run", passes=passes, cache_dir=tmp_path))
    images = [path for path in tmp_path.glob("monai-surg/frames/*/*/*") if path.read_bytes()[0] == 3]
    assert (len(images), run.training["unlabelled_frames_used"]) == (24 if used else 16, used)
    assert f"16 labelled frames and {used} of 8 unlabelled ones" in capsys.readouterr().err


def test_a_budget_in_steps_caches_only_the_part_of_a_long_video_that_it_can_use(dataset, tmp_path, capsys):
    scenes = [draw_scene(77, time, (72, 128))[0] for time in range(10)]
    write_video(tmp_path / "long.mp4", scenes * 64, rate=1)
    pool = {"unlabelled_dir": tmp_path / "long.mp4", "passes": 0, "cache_dir": tmp_path}
    run = train(**tiny("surgical_anatomy", dataset, tmp_path / "run", **pool))
    images = [path for path in tmp_path.glob("monai-surg/frames/*/*/*") if path.read_bytes()[0] == 3]
    assert 16 + 256 <= len(images) < 16 + 256 + 32 and run.training["unlabelled_frames_used"] == 3
    assert "of 648 unlabelled frames, evenly" in capsys.readouterr().err


def test_the_users_own_mlflow_handler_is_kept(dataset, tmp_path):
    store = f"sqlite:///{tmp_path}/own.db"
    handlers = [{"_target_": "MLFlowHandler", "tracking_uri": store, "close_on_complete": True}]
    train(**tiny(LIVER, dataset, tmp_path / "run", **{"train#handlers": handlers}))
    client = MlflowClient(store)
    (logged,) = client.search_runs([client.get_experiment_by_name("monai_experiment").experiment_id])
    assert len(client.get_metric_history(logged.info.run_id, "Loss")) == 6


def test_the_default_recipe_learns_on_its_real_encoder(tmp_path):
    data = write_dataset(tmp_path / "data", patients=5, frames=4, size=(112, 196))
    run = train(dataset_dir=data, output_dir=tmp_path / "run", classes="liver,gallbladder", height=84, max_steps=60)
    assert "dinov2" in run.network_config["encoder"]
    assert min(run.training["scores"][f"{name}/dice"] for name in ("liver", "gallbladder")) > 0.7
