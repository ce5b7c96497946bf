import json
import shutil
import signal
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import submitit
from mlflow import MlflowClient
from submitit.core.job_environment import SignalHandler
from submitit.core.utils import DelayedSubmission, JobPaths
from typer.testing import CliRunner

from monai_surg import engines
from monai_surg.cli.main import app
from monai_surg.data.patients.names import pseudonyms
from monai_surg.errors import UserError
from monai_surg.files import claim_folder
from monai_surg.handlers.mlflow_store import tracking_store
from monai_surg.inference import load_predictor, open_run
from monai_surg.inference.runtimes import TorchRuntime
from monai_surg.media.images import read_image, read_values, write_image
from monai_surg.studies import Arm, Study, compare
from tests.reports.pages import text_of, unexplained_columns

TINY = ["--bundle", "liver_mean_teacher", "--quick", "--steps", "2", "--device", "cpu"]
TINY += [f"--set={setting}" for setting in ("widths=[4,8]", "height=32", "val_interval=1", "precision=float32")]
MARKUP = "=<script>alert(1)</script>"


def run(*arguments):
    return CliRunner().invoke(app, [str(argument) for argument in arguments])


def trained(out):
    return sorted(path.parents[1] for path in out.glob("runs/*/configs/metadata.json"))


@pytest.fixture(scope="module")
def ablation(dataset, tmp_path_factory):
    """Two arms that finish around one that fails, on patients with telling names."""
    root = tmp_path_factory.mktemp("ablation")
    data = shutil.copytree(dataset, root / "data")
    for folder in list(data.glob("*/patient*")):
        folder.rename(folder.with_name(f"Jane Roe {folder.name[-1]}"))
    command = ["study", "ablation", data, *TINY, "--vary", f"method=supervised,{MARKUP},mean_teacher"]
    return root, command, run(*command, "--out", root / "out", "--json")


def test_a_failed_arm_is_marked_and_the_others_go_on(ablation):
    root, _, result = ablation
    assert result.exit_code and "1 of 3 arms failed" in str(result.exception)
    table = pd.read_csv(root / "out" / "results.csv")
    assert table["status"].tolist() == ["finished", "failed", "finished"]
    assert table["dice"].notna().tolist() == [True, False, True]
    assert json.loads(result.stdout)["differences"]["dice"][0]["conclusion"] == "too few patients"


def test_what_is_shared_holds_no_name_path_or_markup(ablation):
    root = ablation[0]
    for name in ("report.html", "results.csv", "details.csv", "summary.csv"):
        text = (root / "out" / name).read_text()
        assert "Roe" not in text and str(root) not in text
    page = (root / "out" / "report.html").read_text()
    assert not unexplained_columns(root / "out")
    assert "&lt;script&gt;" in page and "<script" not in page


def test_arms_nest_under_one_run_and_compare_by_id_or_folder(ablation):
    folders = trained(ablation[0] / "out")
    ids = [open_run(folder).training["mlflow_run_id"] for folder in folders]
    client = MlflowClient(tracking_store())
    (parent,) = {client.get_run(each).data.tags["mlflow.parentRunId"] for each in ids}
    assert client.get_run(parent).info.status == "FAILED"
    dice = [open_run(folder).training["scores"]["dice"] for folder in folders]
    assert compare([folders[0], ids[1]]).differences[0].difference.mean == pytest.approx(dice[1] - dice[0], abs=1e-6)


def test_only_what_has_changed_is_trained_again(ablation, tmp_path, trained_run):
    root, command, _ = ablation
    out, data = shutil.copytree(root / "out", tmp_path / "out"), shutil.copytree(root / "data", tmp_path / "data")
    command = [*command[:2], data, *TINY, "--out", out, "--arm", "method=supervised"]
    assert run(*command, "--arm", "method=mean_teacher").exit_code == 0
    assert len(trained(out)) == 2
    assert run(*command, "--arm", "method=mean_teacher learning_rate=1e-3").exit_code == 0
    before = trained(out)
    assert len(before) == 3

    for mask in data.glob("masks/*/frame_0000.png"):
        write_image(mask, np.roll(read_values(mask), 1, axis=1))
    assert run(*command, "--arm", "method=mean_teacher").exit_code == 0
    fresh = sorted(set(trained(out)) - set(before))
    assert len(fresh) == 2
    with pytest.raises(UserError, match="different masks"):
        compare([before[0], fresh[0]])
    with pytest.raises(UserError, match="different patients"):
        compare([before[0], trained_run.folder])


@pytest.fixture(scope="module")
def folds(dataset, tmp_path_factory):
    """Two folds of four patients, with the fifth kept for testing."""
    out = tmp_path_factory.mktemp("studies") / "folds"
    result = run("study", "folds", dataset, *TINY, "--folds", 2, "--set", "test_patients=patient04", "--out", out)
    assert result.exit_code == 0, result.exception
    return out


def test_folds_score_every_patient_with_a_model_that_never_saw_them(folds):
    table = pd.read_csv(folds / "results.csv")
    assert len(table) == table["patient"].nunique() == table["dice"].count() == 4
    assert not unexplained_columns(folds) and "each held out in one of 2 folds" in text_of(folds).split(" Methods ")[1]
    for folder, (_, fold) in zip(trained(folds), table.groupby("fold"), strict=True):
        training = open_run(folder).training
        assert set(training["patients"]["train"]) == set(table["patient"]) - set(fold["patient"])
        assert not training["selected_on_validation"]
        assert f"({training['scores']['dice_low']:.3f} to " in training["summary"]["Dice"]


def test_the_folds_predict_by_their_mean_probability(folds, dataset, tmp_path):
    frame = read_image(dataset / "images" / "patient04" / "frame_0000.png")
    first, second = (load_predictor(folder, runtime="torch")(frame).scores for folder in trained(folds))
    assert np.abs(first - second).max() > 1e-4
    predictor = load_predictor(folds, runtime="torch")
    np.testing.assert_allclose(predictor(frame).scores, (first + second) / 2, atol=1e-6)
    teacher = TorchRuntime(open_run(folds).network())(predictor.prepare(frame).pixels[None])[0][0]
    np.testing.assert_allclose(teacher, (first + second) / 2, atol=1e-5)
    assert (
        run("predict", folds, dataset / "images" / "patient04", "--out", tmp_path, "--runtime", "torch").exit_code == 0
    )
    assert "is an ensemble of 2 networks" in str(run("export", folds, "--out", tmp_path / "export").exception)


def test_an_ensemble_is_scored_only_on_patients_that_no_member_trained_on(folds, dataset, tmp_path):
    figures = json.loads(run("evaluate", folds, dataset, "--json", "--out", tmp_path / "scores").stdout)
    assert figures["split"] == "test" and "an ensemble of 2 models" in text_of(tmp_path / "scores")
    assert set(pd.read_csv(tmp_path / "scores" / "patients.csv")["patient"]) == {"patient04"}
    assert "no validation patients" in str(run("evaluate", folds, dataset, "--split", "val").exception)
    assert "trained on 4 of the scored" in run("evaluate", folds, dataset, "--split", "all").stdout
    seen = shutil.copytree(dataset, tmp_path / "seen", ignore=shutil.ignore_patterns("patient04", "split.json"))
    for folder in list(seen.glob("*/patient*")):
        folder.rename(folder.with_name(f"renamed {folder.name[-1]}"))
    assert "none can score them together" in str(run("evaluate", folds, seen).exception)


def test_a_study_without_a_list_of_members_is_an_ensemble_only_beyond_doubt(folds, ablation, tmp_path):
    study = shutil.copytree(folds, tmp_path / "study", ignore=shutil.ignore_patterns("ensemble.json"))
    assert sorted(member.folder for member in open_run(study).members) == trained(study)
    shutil.copytree(trained(study)[0], study / "runs" / f"{trained(study)[0].name[:-12]}{'0' * 12}")
    for folder in (study, ablation[0] / "out"):
        with pytest.raises(UserError, match="has no ensemble"):
            open_run(folder)


def test_a_final_model_has_no_score_and_quotes_its_cross_validation(folds, dataset, tmp_path):
    final = ["train", dataset, *TINY, "--steps", 3, "--set", "test_patients=patient04", "--out", tmp_path / "final"]
    assert "Add --all-patients" in str(run(*final, "--cross-validation", folds).exception)
    assert "nobody to choose" in str(run(*final, "--all-patients", "--set", "select_checkpoint=true").exception)
    result = run(*final, "--all-patients", "--cross-validation", folds, "--minutes", 60, "--json")
    assert json.loads(result.stdout)["scores"] == {}
    patients = open_run(tmp_path / "final").training["patients"]
    assert [len(patients[role]) for role in ("train", "val", "test")] == [4, 0, 1]
    card, dice = (tmp_path / "final" / "docs" / "README.md").read_text(), pd.read_csv(folds / "results.csv")["dice"]
    assert "Dice: none of its own" in card and f"cross-validation: Dice {dice.mean():.3f} (" in card
    assert "those had max_minutes None (here 60.0); max_steps 2 (here 3)\n" in card
    assert json.loads(run("evaluate", tmp_path / "final", dataset, "--json").stdout)["patients"] == 1
    assert "holds no scores" in str(run("compare", tmp_path / "final", trained(folds)[0]).exception)


def test_a_student_of_the_ensemble_counts_as_having_seen_its_patients(folds, dataset, tmp_path):
    small = [f"--set={each}" for each in ("encoder=test_vit", "weights=none", "height=32", "test_patients=patient04")]
    distil = ["distil", folds, dataset, "--steps", 2, "--set=precision=float32", *small, "--out", tmp_path]
    assert "was trained on patient01" in str(run(*distil, "--set", "val_patients=patient01").exception)
    assert run(*distil).exit_code == 0
    training = open_run(tmp_path).training
    assert training["patients"]["train"] == open_run(folds).training["patients"]["train"] and not training["scores"]


def test_a_tuned_arm_shares_its_training_and_is_tuned_on_other_patients(dataset, tmp_path):
    settings = {"dataset_dir": dataset, "max_steps": 2, "weights": "none", "height": 64, "batch_size": 2}
    settings |= {"method": "supervised", "precision": "float32", "val_patients": ["patient03"]}
    study = Study(out=tmp_path, bundle="critical_structures", quick=True, settings=settings, set_aside=0.2)
    arms = [Arm("plain"), Arm("tuned", tune="iou")]
    with pytest.raises(UserError, match="tuned on the scored patients"):
        replace(study, set_aside=0).run(arms)
    results = study.run(arms)
    (folder,) = trained(tmp_path)
    scored = list(pseudonyms(["patient03"]).values())
    assert results.patients["patient"].tolist() == scored * 2 and not results.failed
    assert open_run(folder).training["patients"]["test"] == scored
    assert results.summary["threshold"].notna().tolist() == [False, True]


def test_a_plan_holds_the_pool_fixed(dataset, tmp_path):
    grid = ["--labelled", "25%,0.5,1", "--unlabelled-fractions", "1", "--patient-fractions", "0.5,1"]
    result = run("study", "plan", dataset, *TINY, *grid, "--out", tmp_path, "--json")
    figures = json.loads(result.stdout)
    amounts = [(arm["masks"], arm["unlabelled_frames"], arm["training_patients"]) for arm in figures["arms"].values()]
    assert amounts == [(4, 24, 4), (8, 24, 4), (16, 24, 4), (8, 12, 2)]
    conclusions = [advice["conclusion"] for advice in figures["advice"]]
    assert conclusions == ["the data cannot tell", "not measured: needs two amounts", "the data cannot tell"]
    assert "16 from 4, 8" in (tmp_path / "report.html").read_text() and not unexplained_columns(tmp_path)


@pytest.mark.parametrize(("steps", "finding"), [(2, "reached only 4 of the 24 frames"), (8, "the data cannot tell")])
def test_a_plan_extends_only_a_pool_that_training_reached(dataset, tmp_path, steps, finding):
    grid = ["--labelled", "1", "--unlabelled-fractions", "0.5,1", "--patient-fractions", "1", "--steps", steps]
    result = run("study", "plan", dataset, *TINY, *grid, "--out", tmp_path, "--json")
    assert finding in json.loads(result.stdout)["advice"][1]["conclusion"]


def test_folds_refuse_to_start_from_a_run_that_saw_their_patients(dataset, trained_run, tmp_path):
    result = run("study", "folds", dataset, *TINY, "--init", trained_run.folder, "--out", tmp_path)
    assert "trained on 4 of the patients" in str(result.exception)


def test_jobs_go_through_submitit(dataset, tmp_path):
    result = run("study", "folds", dataset, *TINY, "--folds", 2, "--slurm", "cluster=debug", "--out", tmp_path)
    assert result.exit_code == 0, result.exception
    assert pd.read_csv(tmp_path / "results.csv")["dice"].count() == 5


def test_a_timed_out_job_is_saved_and_requeued_and_then_resumes(dataset, tmp_path, monkeypatch):
    submitted, requeued, progress, train = [], [], [], engines.train

    def submit(executor, jobs):
        submitted.extend([executor.parameters["cpus_per_task"], jobs[0]])
        raise KeyboardInterrupt

    def on_progress(done):
        progress.append(done)
        if len(progress) == 1:
            signal.raise_signal(signal.SIGUSR2)

    monkeypatch.setattr(submitit.AutoExecutor, "submit_array", submit)
    monkeypatch.setattr(engines, "train", lambda *given, **named: train(*given, **named | {"on_progress": on_progress}))
    run("study", "folds", dataset, *TINY, "--steps", 4, "--slurm", "cluster=debug", "--out", tmp_path)
    cpus, job = submitted
    delayed, paths = DelayedSubmission(job), JobPaths(tmp_path, "1")
    delayed.set_timeout(1, 3)
    handler = SignalHandler(SimpleNamespace(global_rank=0, _requeue=requeued.append), paths, delayed)
    earlier = signal.signal(signal.SIGUSR2, handler.checkpoint_and_try_requeue)
    try:
        with pytest.raises(SystemExit):
            delayed.result()
    finally:
        signal.signal(signal.SIGUSR2, earlier)
    assert (cpus, requeued, trained(tmp_path)) == (8, [2], [])
    assert DelayedSubmission.load(paths.submitted_pickle).result() is None
    assert progress == [0.25, 0.5, 0.75, 1] and len(trained(tmp_path)) == 1


def test_a_claimed_output_or_a_state_folder_that_cannot_be_written_is_refused_first(dataset, tmp_path, monkeypatch):
    evaluate = ["evaluate", "--masks", dataset / "masks", dataset, "--out", tmp_path / "out"]
    with claim_folder(tmp_path / "out"):
        assert "Another command is writing" in str(run(*evaluate).exception)
    (tmp_path / "file").touch()
    monkeypatch.setenv("MONAI_SURG_HOME", str(tmp_path / "file" / "state"))
    for command in (evaluate, ["study", "folds", dataset, *TINY, "--out", tmp_path / "out"]):
        result = run(*command)
        assert "MONAI_SURG_HOME" in str(result.exception) and not result.stdout and not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--vary", "methd=a,b"], "Did you mean 'method'"),
        (["--vary", "seed=1,1"], "there twice"),
        (["--vary", "split_seed=1,2"], "cannot be compared"),
        (["--vary", "seed=1,2", "--classes", "spleen"], "no class 'spleen'"),
        (["--vary", "seed=1,2", "--metric", "dise"], "Did you mean 'dice'"),
        (["--vary", "seed=1"], "needs two arms"),
    ],
)
def test_mistakes_are_refused_before_anything_is_written(dataset, tmp_path, arguments, message):
    result = run("study", "ablation", dataset, *TINY, *arguments, "--out", tmp_path / "out")
    assert message in str(result.exception) and not (tmp_path / "out").exists()


def test_evaluate_repeats_the_runs_own_score_and_draws_its_report(trained_run, dataset, tmp_path):
    result = run("evaluate", trained_run.folder, dataset, "--out", tmp_path / "a", "--json", "--device", "cpu")
    figures = json.loads(result.stdout)
    assert figures["split"] == "val" and figures["dice"] == pytest.approx(
        trained_run.training["scores"]["dice"], abs=0.01
    )
    page = (tmp_path / "a" / "report.html").read_text()
    assert "data:image/jpeg" in page and "patient0" not in page
    truth = run("evaluate", "--masks", dataset / "masks", dataset, "--split", "val", "--out", tmp_path / "b")
    assert "Dice 1.000" in truth.stdout
    compared = json.loads(run("compare", tmp_path / "a", tmp_path / "b", "--json", "--out", tmp_path / "c").stdout)
    assert compared["means"] == pytest.approx({"a": figures["dice"], "b": 1})
    assert pd.read_csv(tmp_path / "c" / "results.csv")["arm"].tolist() == ["a", "b"]
