"""`monai-surg live`."""

import logging
from typing import Annotated

import typer

from monai_surg.cli import overlay_options as options
from monai_surg.cli.options import Device, RunFolder, TrackingUri, Trust
from monai_surg.inference.settings import OverlaySettings, Style
from monai_surg.media.crop import Crop

logger = logging.getLogger(__name__)


def live(
    run: RunFolder,
    source: Annotated[
        str, typer.Argument(help="A camera's number, such as 0; a stream's address; or a video file to rehearse with.")
    ],
    style: options.Style = Style.OUTLINE,
    classes: options.Classes = "",
    colours: options.Colours = "",
    opacity: options.Opacity = None,
    crop: options.Crop = None,
    keep_surround: options.KeepSurround = False,
    draw_always: options.DrawAlways = False,
    smooth: options.Smooth = True,
    port: Annotated[int, typer.Option(min=0, max=65535, help="Where to serve the page. 0 takes any free port.")] = 8100,
    browser: Annotated[bool, typer.Option(help="Open the page in your browser.")] = True,
    runtime: options.Runtime = "auto",
    tracking_uri: TrackingUri = None,
    device: Device = "auto",
    trust: Trust = False,
) -> None:
    """Show the overlay for a camera, a capture card or a stream in the browser, until Ctrl-C."""
    settings = OverlaySettings(
        style=style,
        legend=False,  # the page's buttons name the colours
        classes=options.parse_names(classes),
        colours=options.parse_colours(colours),
        opacity=opacity,
        keep_surround=keep_surround,
    )
    given = Crop.parse(crop) if crop else None

    import torch

    from monai_surg.inference import LivePredictor, load_predictor
    from monai_surg.inference.video.server import LiveOverlay, live_app
    from monai_surg.media.feed import Feed
    from monai_surg.media.field_of_view import FieldTracker
    from monai_surg.serving import LocalServer

    torch.set_num_threads(max(torch.get_num_threads() - 1, 1))  # one core is kept for following and drawing
    with LocalServer(port, name="live") as server:
        predictor = load_predictor(run, device=device, trust=trust, runtime=runtime)
        predictor.withhold = not draw_always
        model = LivePredictor(predictor, smooth=smooth, fields=FieldTracker(given), background=True)
        with Feed(source) as feed, LiveOverlay(model, feed, settings, on_error=server.stop) as view:
            logger.info(f"{feed.name} is live at {server.url}\nCtrl-C stops it. Nothing is recorded.")
            if browser:
                server.open_browser()
            server.run(live_app(view))
