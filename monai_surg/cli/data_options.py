"""How every command that reads labelled data takes the options of `read_catalogue`."""

from collections.abc import Sequence
from typing import Annotated

import typer

from monai_surg.data.options import ReadOptions
from monai_surg.errors import UserError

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


def parse_data_options(values: Sequence[str] | None) -> dict[str, str]:
    """Turn repeated `--data name=value` into checked keywords for `read_catalogue`, or a bundle's `data_options`."""
    options: dict[str, str] = {}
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
