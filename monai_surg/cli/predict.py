"""`monai-surg predict`."""

import json
import logging
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from monai_surg.cli import overlay_options as options
from monai_surg.cli.options import Device, Json, Out, RunFolder, TrackingUri, Trust
from monai_surg.files import require_vacant
from monai_surg.inference.settings import PredictSettings, Style
from monai_surg.media.crop import Crop

logger = logging.getLogger(__name__)


def predict(
    run: RunFolder,
    source: Annotated[Path, typer.Argument(metavar="INPUT", help="A frame, a video or a folder of them.")],
    out: Out,
    style: options.Style = Style.OUTLINE,
    classes: options.Classes = "",
    colours: options.Colours = "",
    opacity: options.Opacity = None,
    crop: options.Crop = None,
    keep_surround: options.KeepSurround = False,
    draw_always: options.DrawAlways = False,
    legend: Annotated[bool, typer.Option(help="Name the colours in a corner.")] = True,
    overlay: Annotated[bool, typer.Option(help="Write the overlay pictures or video.")] = True,
    heatmaps: Annotated[bool, typer.Option("--heatmaps", help="Save each class's probability as a PNG.")] = False,
    masks: Annotated[bool, typer.Option("--masks", help="Save a mask for each frame of a video.")] = False,
    smooth: options.Smooth = True,
    start: Annotated[str, typer.Option(metavar="TIME", help="Begin here: seconds, m:ss or h:mm:ss.")] = "0",
    end: Annotated[str | None, typer.Option(metavar="TIME", help="Stop here.")] = None,
    stride: Annotated[int, typer.Option(metavar="N", help="Take every nth frame of a video.")] = 1,
    intervals: Annotated[Path | None, typer.Option(metavar="CSV", help="Draw only during these times.")] = None,
    exclude: Annotated[Path | None, typer.Option(metavar="CSV", help="Do not draw during these times.")] = None,
    runtime: options.Runtime = "auto",
    tracking_uri: TrackingUri = None,
    device: Device = "auto",
    trust: Trust = False,
    as_json: Json = False,
) -> None:
    """Find the anatomy in frames or videos: masks, overlays and a table of areas."""
    from monai_surg.data.intervals import parse_time, read_intervals

    settings = PredictSettings(
        style=style,
        classes=options.parse_names(classes),
        colours=options.parse_colours(colours),
        opacity=opacity,
        crop=Crop.parse(crop) if crop else None,
        keep_surround=keep_surround,
        legend=legend,
        overlay=overlay,
        heatmaps=heatmaps,
        masks=masks,
        smooth=smooth,
        start=parse_time(start, "--start"),
        end=parse_time(end, "--end") if end else float("inf"),
        stride=stride,
        intervals=read_intervals(intervals) if intervals else None,
        exclude=read_intervals(exclude) if exclude else None,
    )
    require_vacant(out)

    from monai_surg.data.frames import is_video
    from monai_surg.inference import load_predictor, predict_files

    inputs = predict_files.find_inputs(source)  # a mistake is answered before the model loads
    predictor = load_predictor(
        run, device=device, trust=trust, runtime=runtime, throughput=True, video=any(map(is_video, inputs))
    )
    predictor.withhold = not draw_always
    try:
        summary = predict_files.predict(predictor, source, out, settings)
    except KeyboardInterrupt:
        logger.warning(f"Interrupted. What was finished is in {out}, and any video there plays up to this point.")
        raise typer.Exit(130) from None
    if as_json:
        print(json.dumps(asdict(summary), indent=2))
    elif frames := summary.images + summary.video_frames:
        logger.info(
            f"Predicted {frames} frame{'s' * (frames > 1)} in {summary.seconds:.1f} s. The results are in {out}"
        )
        if summary.withheld:
            logger.info(
                f"Nothing was drawn on {summary.withheld} of them: dark, inside a trocar or not surgery, as frames.csv "
                "says. --draw-always draws on those too."
            )
    for problem in summary.problems:
        logger.error(f"Error: {problem}")
    if summary.problems:
        raise typer.Exit(1)
