from monai_surg.data.catalogue import Catalogue, Record
from monai_surg.data.datalist import save_datalist
from monai_surg.inference import open_run
from monai_surg.inference.evaluation.cohort import roles_in
from tests.toy_models import random_run


def test_a_patient_whose_raw_video_was_learnt_from_under_a_longer_name_has_been_seen(tmp_path):
    run = open_run(random_run(tmp_path / "run"))
    raw = Record("unlabelled/ward/Case7_part2/000025", "ward", tmp_path / "moved.mp4", 25)
    save_datalist(Catalogue((raw,), ("liver",), "run"), run.folder / "private" / "datalist.json")
    (still := tmp_path / "still.png").touch()
    records = [Record(f"{patient}/1", patient, still) for patient in ("case07", "case70")]
    assert roles_in(run, records) == {"case07": "train"}
