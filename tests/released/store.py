"""Run by test_stored.py with the released package on the path: stores one of everything in the current folder."""

import json
import shutil
import signal
import sys
from contextlib import suppress
from pathlib import Path

from monai_surg.cli.main import app
from monai_surg.data.synthetic import write_dataset
from monai_surg.engines import train


def command(line):
    app(line.split(), standalone_mode=False)


def main():
    data = write_dataset(Path("data"), patients=5, frames=4, unlabelled=2, size=(72, 128))
    for bundle, settings in json.loads(sys.argv[1]).items():
        train(**settings)
        steps = iter(range(99))
        with suppress(KeyboardInterrupt):
            train(
                **settings | {"output_dir": f"unfinished/{bundle}"},
                on_progress=lambda _, steps=steps: next(steps) == 1 and signal.raise_signal(signal.SIGTERM),
            )
    small = "--bundle liver_mean_teacher --quick --set widths=[8,8,16] --set height=32 --set learning_rate=0.01"
    command(f"train data --out run --steps 60 --set val_interval=1 {small}")
    command("export run --out export")
    command("evaluate run data --out scores")
    command("predict run data/images/patient00 --out predicted")
    command(f"study ablation data --out study --vary seed=0,1 --steps 2 {small}")
    command("bundles --out bundles")
    command("label-import data/images studies --count 3")

    from monai_surg.data.images import read_values
    from monai_surg.label.studies import Studies

    from monai_surg.label.classes import settle_classes

    studies = Studies(Path("studies"))
    settle_classes(studies, ["liver"])
    for record in studies.records()[::2]:
        studies.save_label(record.name, read_values(next(data.glob("masks/*/*.png"))).clip(max=1))
    shutil.copytree("run", "studies/models/0001")


if __name__ == "__main__":
    main()
