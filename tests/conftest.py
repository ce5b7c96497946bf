import os
from pathlib import Path

import pytest
from hypothesis import settings

from monai_surg.data.synthetic import write_dataset
from monai_surg.progress import show_messages

settings.register_profile("quick", max_examples=30, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")
show_messages()


@pytest.fixture(scope="session", autouse=True)
def private_folders(tmp_path_factory):
    """Keep the cache, the pseudonyms and mlflow.db out of the user's folders."""
    home = tmp_path_factory.mktemp("home")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MONAI_SURG_HOME", str(home / "state"))
        patch.setenv("MONAI_SURG_CACHE", str(home / "cache"))
        patch.delenv("MLFLOW_TRACKING_URI", raising=False)
        patch.chdir(home)
        yield


@pytest.fixture(scope="session")
def dataset(tmp_path_factory):
    """Five drawn patients in plain folders, each with four labelled frames and two unlabelled. Do not change it."""
    return write_dataset(tmp_path_factory.mktemp("data"), patients=5, frames=4, unlabelled=2, size=(72, 128))


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("MONAI_SURG_DATA"):
        pytest.skip("MONAI_SURG_DATA is not set")
    return Path(os.environ["MONAI_SURG_DATA"])


@pytest.fixture(scope="session")
def trained_run(dataset, tmp_path_factory):
    """A small liver run on `dataset`. Do not change it."""
    from monai_surg.engines import train

    settings = {"widths": [8, 8, 16], "height": 32, "learning_rate": 0.01, "val_interval": 1, "max_steps": 60}
    folder = tmp_path_factory.mktemp("runs") / "liver"
    return train("liver_mean_teacher", quick=True, dataset_dir=dataset, output_dir=folder, **settings)
