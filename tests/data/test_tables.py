import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from monai_surg.data.tables import read_table
from monai_surg.errors import UserError
from tests.exports import text

COLUMNS = {"image": ("file name",), "patient": ("case",), "note": ()}
CELLS = st.text('ab é,;|"\t', min_size=1, max_size=6).map(lambda cell: f"x{cell}x")


@given(st.lists(st.tuples(CELLS, CELLS), max_size=4), st.sampled_from(",;\t|"), st.sampled_from(["\n", "\r\n", "\r"]))
def test_whatever_a_spreadsheet_saves_is_read_back(tmp_path_factory, rows, separator, ending):
    saved = io.StringIO()
    writer = csv.writer(saved, delimiter=separator, lineterminator=ending)
    writer.writerows([["\ufeffFrames"], [], ["Other", " Case", "File_Name "], *(["1", *row] for row in rows), ["", ""]])
    found = read_table(text(tmp_path_factory.getbasetemp() / "t.csv", saved.getvalue()), COLUMNS, optional=("note",))
    assert found == [{"patient": patient, "image": image, "note": ""} for patient, image in rows]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"a.png,p1\n", "no header"),
        (b"image,patient,Patient\n", "'patient' and 'Patient'"),
        (b"image,patient\n\na.png,\n", "line 3 has no patient"),
        (b"image,patient\na.png,Doe, J\n", "line 2 has more cells"),
        (b"image,patient\na.png,M\xfcller\n", "not UTF-8"),
    ],
)
def test_an_unclear_table_is_refused(tmp_path, content, message):
    (tmp_path / "t.csv").write_bytes(content)
    with pytest.raises(UserError, match=rf"t\.csv.*{message}"):
        read_table(tmp_path / "t.csv", COLUMNS, optional=("note",))
