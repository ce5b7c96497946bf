"""`monai-surg demo`."""

import logging
from pathlib import Path
from typing import Annotated

import typer

from monai_surg.cli import training_options as options
from monai_surg.cli.data_options import DataOptions, parse_data_options
from monai_surg.cli.evaluate import evaluate
from monai_surg.cli.options import Device
from monai_surg.files import require_vacant
from monai_surg.process import command_started

logger = logging.getLogger(__name__)

_OVERLAYS = 12
_PATIENTS = 8
_VIDEO_FRAMES, _VIDEO_RATE, _VIDEO_SIZE = 125, 25, (360, 640)


def demo(
    data: Annotated[Path | None, typer.Argument(help="Your own labelled data, in place of drawn frames.")] = None,
    out: Annotated[Path | None, typer.Option(help="A new or empty folder. By default demo/1, demo/2, ...")] = None,
    classes: options.Classes = None,
    minutes: options.Minutes = 1.25,
    steps: options.Steps = None,
    device: Device = "auto",
    data_options: DataOptions = None,
) -> None:
    """Train a small model, score it and draw overlays, in under two minutes and with no download."""
    out = out or next(path for number in range(1, 10**6) if not (path := Path("demo", str(number))).exists())
    require_vacant(out)

    from monai_surg.data import read_catalogue, select_data, synthetic
    from monai_surg.data.catalogue import class_key
    from monai_surg.data.frames import read_frames
    from monai_surg.engines import train
    from monai_surg.engines.validator import spread
    from monai_surg.inference import load_predictor
    from monai_surg.inference.predict_files import predict
    from monai_surg.inference.settings import PredictSettings, Style
    from monai_surg.media.images import write_image
    from monai_surg.media.video_writer import write_video

    source = data or synthetic.write_dataset(out / "data", patients=_PATIENTS, frames=6, unlabelled=6)
    reading = parse_data_options(data_options)
    found = select_data(source, classes=classes, options=reading).classes
    run = train(
        "liver_mean_teacher",
        quick=True,
        dataset_dir=source,
        data_options=reading,
        output_dir=out / "run",
        classes=found if classes or not data else [name for name in found if class_key(name) == "liver"] or found,
        **({"max_steps": steps} if steps else {"max_minutes": minutes, "started": command_started()}),
        widths=[8, 16, 32, 48, 64],
        learning_rate=8e-3,
        batch_size=4,
        val_interval=1,
        fill_holes=False,
        device=device,
    )
    evaluate([run.folder, source], out=out / "scores", data_options=data_options, device=device)

    shown = out / "unseen"
    if data:
        records = read_catalogue(run.folder / "private" / "datalist.json").records
        chosen = spread([record for record in records if record.split == "val"], _OVERLAYS)
        for number, frame in enumerate(read_frames(chosen)):
            write_image(shown / f"{number:02d}.png", frame)
    else:
        frames = (synthetic.draw_scene(_PATIENTS, n / _VIDEO_RATE, _VIDEO_SIZE)[0] for n in range(_VIDEO_FRAMES))
        shown = shown / "new_patient.mp4"
        write_video(shown, frames, _VIDEO_RATE)
    predictor = load_predictor(run.folder, device=device)
    predict(
        predictor,
        shown,
        out / "overlays",
        PredictSettings(style=Style.SIDE_BY_SIDE, crop=chosen[0].crop if data else None),
    )
    logger.info(
        f"The overlays are in {out / 'overlays'}. For a real model: monai-surg train {data or 'DATA'} --out runs/first"
    )
