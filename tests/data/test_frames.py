import numpy as np
import pytest

from monai_surg.cli.data_options import parse_data_options
from monai_surg.data import CachedFrames, FrameCache, read_catalogue, select_data
from monai_surg.data.datalist import save_datalist
from monai_surg.data.frames import read_view
from monai_surg.errors import UserError
from monai_surg.media.field_of_view import Box
from monai_surg.media.images import write_image
from tests.recorders import tissue


def test_a_crop_holds_for_every_frame_of_a_run_and_in_its_datalist(dataset, tmp_path):
    write_image(tmp_path / "raw" / "theatre" / "a.png", tissue(0, (72, 128)).transpose(2, 0, 1))
    data = select_data(dataset, unlabelled_dir=tmp_path / "raw", options=parse_data_options(None, "10,20,40,30"))
    save_datalist(data.catalogue(), tmp_path / "datalist.json")
    records = (*data.catalogue().records, *read_catalogue(tmp_path / "datalist.json").records)
    assert {read_view(record)[1].box for record in records} == {Box(20, 10, 50, 50)}


def test_a_frame_is_cached_anew_for_another_crop(dataset, tmp_path):
    for left in (10, 50):
        record = read_catalogue(dataset, crop=f"{left},20,40,30").records[0]
        cached = CachedFrames([record], size=(30, 40), cache=FrameCache(folder=tmp_path)).image(record)
        assert np.array_equal(cached, read_view(record)[0][:, 20:50, left : left + 40])


def test_a_crop_that_does_not_fit_names_the_frame(dataset):
    with pytest.raises(UserError, match=r"frame_0000\.png: The crop 0,0,640,480 lies outside a frame of 128x72"):
        read_view(read_catalogue(dataset, crop="0,0,640,480").records[0])
