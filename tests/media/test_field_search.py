import numpy as np
import pytest
import torch

from monai_surg.media.field_search import locate
from tests.recorders import on_canvas, through_scope, tissue


@pytest.mark.filterwarnings("ignore")
def test_a_trace_on_one_frame_answers_for_any_other_as_numpy_does():
    frames = [on_canvas(tissue(0), "bar"), on_canvas(through_scope(tissue(1), 120, 150, 140), "grey")]
    frames += [through_scope(tissue(2, (131, 250)), 60, 120, 90).transpose(2, 0, 1), np.zeros((3, 20, 30), np.uint8)]
    traced = torch.jit.trace(lambda frame: locate(frame, torch), torch.tensor(frames[0]).float(), check_trace=False)
    for frame in frames:
        found, expected = traced(torch.tensor(frame).float()).numpy(), locate(frame)
        assert np.array_equal(found[:4], expected[:4]) and abs(found[6] - expected[6]) < 0.1
