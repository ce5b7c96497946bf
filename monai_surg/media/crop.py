"""A field of view that the user gives, in place of the one that would be found."""

import re
from dataclasses import dataclass
from typing import Self

from monai_surg.errors import UserError

CROP_HELP = (
    "The camera's picture within the frame, in pixels: X,Y,WIDTH,HEIGHT or circle:X,Y,RADIUS, "
    "or none for the whole frame. By default it is found."
)
_SMALLEST = 8


@dataclass(frozen=True)
class Crop:
    """A rectangle, a circle, or with neither the whole frame. Pixels count from the top left corner.

    Args:
        rectangle: x, y, width and height.
        circle: the centre's x and y, and the radius.
    """

    rectangle: tuple[int, ...] | None = None
    circle: tuple[int, ...] | None = None

    @classmethod
    def parse(cls, text: object) -> Self:
        """Read `X,Y,WIDTH,HEIGHT`, `circle:X,Y,RADIUS` or `none`. A config may give the four numbers as a list."""
        typed = ",".join(map(str, text)) if isinstance(text, list | tuple) else str(text)
        words = re.split(r"[\s,;]+", re.sub(r"^circle\s*:", "circle,", typed.strip().lower()))
        if words == ["none"]:
            return cls()
        is_circle = words[0] == "circle"
        numbers = tuple(int(word) if re.fullmatch("[0-9]{1,6}", word) else -1 for word in words[is_circle:])
        if len(numbers) != 4 - is_circle or min(numbers) < 0 or min(numbers[2:]) < _SMALLEST:
            raise UserError(
                f"The crop cannot be '{typed}'. Give whole pixels as X,Y,WIDTH,HEIGHT or circle:X,Y,RADIUS, with "
                f"sizes of {_SMALLEST} or more, or none for the whole frame."
            )
        return cls(circle=numbers) if is_circle else cls(rectangle=numbers)

    def __str__(self) -> str:
        return "circle:" * bool(self.circle) + ",".join(map(str, self.circle or self.rectangle or ("none",)))
