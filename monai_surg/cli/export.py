"""`monai-surg export`."""

import json
import logging

from monai_surg.cli.options import Json, Out, RunFolder, TrackingUri, Trust

logger = logging.getLogger(__name__)


def export(
    run: RunFolder, out: Out, tracking_uri: TrackingUri = None, trust: Trust = False, as_json: Json = False
) -> None:
    """Write a bundle to share, with ONNX and TorchScript models that are checked against the original."""
    from monai_surg.inference import export_run

    checks = export_run(run, out, trust=trust)
    if as_json:
        print(json.dumps(checks, indent=2))
        return
    for name, check in checks.items():
        logger.info(
            f"{out / 'models' / name}: {check['mask_agreement']:.3%} of mask pixels agree with the eager network, "
            f"and probabilities within {check['largest_difference']:.1e}."
        )
