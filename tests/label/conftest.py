import pytest

from monai_surg.data.synthetic import draw_scene
from monai_surg.label.store import Store

SIZE = (72, 128)


@pytest.fixture(scope="session")
def make_studies():
    """Fill a folder with drawn patients, whose made-up surname must stay private. Also gives each frame's truth."""

    def make(folder, patients=5, frames=4, seconds=0):
        studies, truth = Store(folder), {}
        studies.create()
        for patient in range(patients):
            for index in range(frames):
                name = f"Quenby{patient}__{index:06d}"
                frame, truth[name] = draw_scene(patient, seconds + 1.7 * index, SIZE)
                studies.add_frame(name, frame)
        return studies, truth

    return make
