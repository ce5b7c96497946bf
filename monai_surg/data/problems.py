"""Gathering problems, so that a user can put them all right in one go."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from monai_surg.errors import UserError


@contextmanager
def collecting(problems: list[str]) -> Iterator[None]:
    """Add a `UserError` to `problems` and carry on after the block."""
    try:
        yield
    except UserError as error:
        problems.append(str(error))


def refuse(problems: Sequence[str]) -> None:
    """Raise the first problem, if there is one, and count the others."""
    if problems:
        more = f" ({len(problems) - 1} more besides: `monai-surg check` lists every problem.)" if problems[1:] else ""
        raise UserError(problems[0] + more)


def some_of(names: Sequence[object], shown: int = 3) -> str:
    """List the first few names for a message, and count the rest."""
    return ", ".join(map(str, names[:shown])) + (f" and {len(names) - shown} more" if len(names) > shown else "")
