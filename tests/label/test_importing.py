import cv2
import numpy as np
import pytest
from PIL import Image, PngImagePlugin

from monai_surg.data.intervals import read_intervals
from monai_surg.data.synthetic import draw_scene
from monai_surg.errors import UserError
from monai_surg.label.clips import surrounding_clip
from monai_surg.label.importing import import_frames
from monai_surg.label.split import placed_records
from monai_surg.label.store import Store
from monai_surg.label.suggestions import suggest_frames
from monai_surg.media.images import read_image
from monai_surg.media.video import read_video_frames
from tests.videos import decode, encode


def scene(patient, seconds=0):
    return np.ascontiguousarray(draw_scene(patient, seconds, (90, 160))[0].transpose(1, 2, 0))


@pytest.fixture
def operation(tmp_path):
    """Frames 0-7 show one scene, 8-9 are black, 10-11 dim, 12-13 blurred, 14-15 a second scene and 16 a third."""
    poor = [scene(4) * 0, scene(4) // 8, cv2.GaussianBlur(scene(4), (0, 0), 4)]
    frames = [scene(1)] * 8 + [frame for frame in poor for _ in range(2)] + [scene(2)] * 2 + [scene(3)]
    return encode(tmp_path / "videos" / "Dr. Quenby__op.mkv", frames, codec="ffv1", pix_fmt="bgr0", rate=1)


def test_it_takes_each_sharp_lit_scene_once(tmp_path, operation):
    studies = Store(tmp_path / "studies")
    done = import_frames(operation.parent, studies, count=6)
    assert (done.frames, done.problems) == ({"Dr_Quenby_op": 3}, [])
    assert list(studies.frames.names()) == [f"Dr_Quenby_op__{index:06d}" for index in (0, 14, 16)]
    saved = read_image(studies.frame("Dr_Quenby_op__000014")).transpose(1, 2, 0)
    assert np.array_equal(saved[:, 30:130], decode(operation)[1][14][:, 30:130])
    studies.take_out("Dr_Quenby_op__000016")
    again = import_frames(operation.parent, studies, count=6)
    assert (again.frames, again.problems) == ({"Dr_Quenby_op": 0}, [])


def test_excluded_times_are_left_out(tmp_path, operation):
    (tmp_path / "outside.csv").write_text(f"video,start,end\n{operation.name},13.5,15.5\n")
    studies = Store(tmp_path / "studies")
    import_frames(operation, studies, patient="a", exclude=read_intervals(tmp_path / "outside.csv"))
    assert list(studies.frames.names()) == ["a__Dr_Quenby_op_000000", "a__Dr_Quenby_op_000016"]
    assert [source["within"] for source in studies.sources.read().values()] == [[0, 13], [16, 16]]
    (tmp_path / "clip.mp4").write_bytes(surrounding_clip(studies, "a__Dr_Quenby_op_000016"))
    assert len(decode(tmp_path / "clip.mp4")[1]) == 1


def test_real_frames_that_are_dark_or_inside_the_trocar_are_neither_kept_nor_offered(tmp_path, real_data):
    video, studies, poor = real_data / "unlabelled" / "VID73.mp4", Store(tmp_path), (150, 161, 171)
    assert import_frames(video, studies).frames["VID73"] > 20
    assert not {f"VID73__{index:06d}" for index in poor} & studies.frames.names().keys()
    for index, frame in zip(poor, read_video_frames(video, poor), strict=True):
        studies.add_frame(f"older__{index}", frame)
    assert {frame.record.patient for frame in suggest_frames(tmp_path, count=99)} == {"VID73"}


def test_a_folder_is_one_patient_and_a_bad_file_stops_nothing(tmp_path):
    for part in (1, 2):
        encode(tmp_path / "in" / "videos" / "anna" / f"part{part}.mp4", [scene(part)])
    (tmp_path / "in" / "broken.mp4").write_bytes(b"junk")
    studies = Store(tmp_path / "in" / "studies")
    for _ in range(2):
        done = import_frames(tmp_path / "in", studies)
        assert list(studies.frames.names()) == ["anna__part1_000000", "anna__part2_000000"]
        assert len(done.problems) == 1 and "broken.mp4" in done.problems[0]


def test_stills_need_a_patient_lose_their_tags_and_never_overwrite(tmp_path):
    tags, still, studies = PngImagePlugin.PngInfo(), tmp_path / "still.png", Store(tmp_path / "studies")
    tags.add_text("Title", "Quenby")
    Image.fromarray(scene(1)).save(still, pnginfo=tags)
    with pytest.raises(UserError, match="Nothing names the patient"):
        import_frames(still, studies)
    import_frames(still, studies, patient="p1")
    saved = studies.frame("p1__still").read_bytes()
    assert b"Quenby" not in saved
    Image.fromarray(scene(2)).save(still)
    assert "already another frame" in import_frames(still, studies, patient="p1").problems[0]
    assert studies.frame("p1__still").read_bytes() == saved


def test_frames_that_came_in_before_their_times_were_excluded_are_named(tmp_path, operation):
    (tmp_path / "outside.csv").write_text("start,end\n13.5,15.5\n")
    studies = Store(tmp_path / "studies")
    import_frames(operation, studies, patient="a")
    (problem,) = import_frames(
        operation, studies, patient="a", exclude=read_intervals(tmp_path / "outside.csv")
    ).problems
    assert "000014 came in before" in problem


def test_the_tables_test_patient_is_set_aside(tmp_path):
    for number in (1, 2):
        encode(tmp_path / "videos" / f"case0{number}.mkv", [scene(number)] * 2, codec="ffv1", pix_fmt="bgr0", rate=1)
    (tmp_path / "videos" / "patients.csv").write_text(
        "file,patient,split\ncase01.mkv,case01,\ncase02.mkv,Case 2,test\n"
    )
    studies = Store(tmp_path / "studies")
    assert import_frames(tmp_path / "videos", studies).problems == []
    assert [record.split for record in placed_records(studies)] in ([None, "test"], ["test", None])
    assert next(record for record in placed_records(studies) if record.split).patient.endswith("2")


def test_studies_that_hold_an_operations_parts_apart_get_no_second_copy(tmp_path):
    studies = Store(tmp_path / "studies")
    studies.create()
    for part in (1, 2):
        video = encode(
            tmp_path / "videos" / f"case01_part{part}.mkv", [scene(part)], codec="ffv1", pix_fmt="bgr0", rate=1
        )
        studies.add_frame(f"case01_part{part}__000000", next(iter(read_video_frames(video, [0]))))
    assert set(import_frames(tmp_path / "videos", studies).frames.values()) == {0}
    assert len(studies.sources.read()) == 2
