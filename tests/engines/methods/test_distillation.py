import pytest

from monai_surg.engines import train
from monai_surg.errors import UserError
from monai_surg.label.models import TrainingSetup
from tests.engines.tiny import assert_same_weights, terminate_after, tiny


def student(dataset, out, teacher, **settings):
    small = {"encoder": "test_resnet", "height": 64, "max_steps": 3, "overlays": ["distil"], "teacher_run": teacher}
    return train(**tiny("surgical_anatomy", dataset, out, **small | settings))


def test_a_teacher_with_one_output_for_duct_and_artery_gives_such_a_student(dataset, tmp_path):
    teacher = train(**tiny("critical_structures", dataset, tmp_path / "teacher", method="supervised", max_steps=1))
    run = student(dataset, tmp_path / "student", teacher.folder, fill_holes=True)
    assert (run.spec.classes, run.spec.fill_holes) == (("cystic_duct+cystic_artery",), True)


def test_a_student_resumes_to_the_same_weights_and_only_with_the_same_teacher(dataset, trained_run, tmp_path):
    student(dataset, tmp_path / "whole", trained_run.folder)
    with pytest.raises(KeyboardInterrupt):
        student(dataset, tmp_path / "pieces", trained_run.folder, on_progress=terminate_after(1))
    other = train(**tiny("liver_mean_teacher", dataset, tmp_path / "other", max_steps=1))
    with pytest.raises(UserError, match="earlier_weights was"):
        student(dataset, tmp_path / "pieces", other.folder, resume=True)
    student(dataset, tmp_path / "pieces", trained_run.folder, resume=True)
    assert_same_weights(tmp_path / "whole", tmp_path / "pieces")


@pytest.mark.parametrize("classes", ["gallbladder,liver", "liver"])
def test_a_student_cannot_be_given_other_classes_than_its_teachers(dataset, tmp_path, classes):
    teacher = train(**tiny("surgical_anatomy", dataset, tmp_path / "teacher", classes="liver,gallbladder", max_steps=1))
    with pytest.raises(UserError, match="in their order: liver, gallbladder"):
        student(dataset, tmp_path / "student", teacher.folder, classes=classes)


def test_a_supervised_control_asks_the_teacher_for_no_label(dataset, trained_run, tmp_path):
    for method, labels in (("supervised", False), ("distillation", True)):
        student(dataset, tmp_path / method, trained_run.folder, method=method)
        assert any((tmp_path / method).glob("private/pseudo_labels/*")) == labels


@pytest.mark.parametrize("fine_tune", [False, True])
def test_the_label_server_trains_a_students_network_again(dataset, trained_run, tmp_path, fine_tune):
    served = student(dataset, tmp_path / "served", trained_run.folder, encoder="test_vit", depth=3)
    settings = TrainingSetup("surgical_anatomy").settings_for({"liver": 1}, served, fine_tune=fine_tune)
    again = train(**tiny("surgical_anatomy", dataset, tmp_path / "again", classes="liver", max_steps=1, **settings))
    assert again.network_config == served.network_config
