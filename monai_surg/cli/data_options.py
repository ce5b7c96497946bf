"""How every command that reads labelled data takes the options of `read_catalogue`."""

from collections.abc import Sequence
from typing import Annotated

import typer

from monai_surg.data.options import ReadOptions
from monai_surg.errors import UserError
from monai_surg.media.crop import CROP_HELP

DataOptions = Annotated[
    list[str] | None,
    typer.Option(
        "--data",
        metavar="NAME=VALUE",
        help="How to read the data; repeatable. patient_pattern=REGEX, merge=a+b:new, rename=old:new, layout=NAME, "
        "value_255=foreground|unlabelled, empty_masks=absent|unlabelled, first_frame=0|1, mask_rate=NUMBER, "
        "palette=indices|colours, split=own|new, "
        "same_names=same_patient|different_patients.",
    ),
]
CropOption = Annotated[str | None, typer.Option("--crop", metavar="X,Y,WIDTH,HEIGHT", help=CROP_HELP)]


def parse_data_options(values: Sequence[str] | None, crop: str | None = None) -> dict[str, str]:
    """Turn each `--data name=value`, and `--crop`, into checked keywords for `read_catalogue` or `data_options`."""
    options: dict[str, str] = {} if crop is None else {"crop": crop}
    for text in values or ():
        name, equals, value = text.partition("=")
        name = name.strip().replace("-", "_")
        if not equals:
            raise UserError(f"--data takes name=value, such as empty_masks=absent, and not '{text}'.")
        if name in options and name in ("merge", "rename"):
            value = f"{options[name]},{value}"
        elif options.get(name, value) != value:
            raise UserError(f"--data sets {name} twice, to '{options[name]}' and '{value}'. Keep one.")
        options[name] = value
    ReadOptions.parse(options)
    return options
