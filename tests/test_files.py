import pytest

from monai_surg.errors import UserError
from monai_surg.files import claim_folder, state_folder


def test_a_claimed_folder_refuses_a_second_command_and_keeps_only_the_output(tmp_path):
    out = tmp_path / "new" / "scores"
    with claim_folder(out):
        with pytest.raises(UserError, match="Another command is writing"), claim_folder(out):
            pass
        (out / "scores.json").write_text("{}")
    assert [path.name for path in out.iterdir()] == ["scores.json"]
    with pytest.raises(UserError, match="not empty"), claim_folder(out):
        pass


def test_a_command_that_fails_before_it_writes_leaves_no_folder(tmp_path):
    with pytest.raises(KeyError), claim_folder(tmp_path / "out"):
        raise KeyError
    assert not list(tmp_path.iterdir())


def test_a_state_folder_that_cannot_be_written_names_the_fix(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("MONAI_SURG_HOME", str(tmp_path / "file" / "state"))
    with pytest.raises(UserError, match="Set MONAI_SURG_HOME"):
        state_folder()
