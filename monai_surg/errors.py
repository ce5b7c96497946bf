"""The error that a user can put right, and how it is found inside MONAI's wrappers."""

import difflib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

INTERRUPTED = "Stopped. Run the same command with --resume to go on from the last saved step."


class UserError(Exception):
    """A mistake in the input. The message names the file, the cause and the fix."""


def suggest(word: str, known: Iterable[str]) -> str:
    """Return " Did you mean 'x'?" for the nearest known word, or nothing when none is near."""
    nearest = difflib.get_close_matches(word, list(known), n=1, cutoff=0.5)
    return f" Did you mean '{nearest[0]}'?" if nearest else ""


def explain(error: BaseException) -> str | None:
    """Return the line to show for an error or its causes, or None for a fault that deserves a traceback."""
    if isinstance(error, UserError):
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename or 'A file'}: {error.strerror}. Check the path, its permissions and the free space."
    if isinstance(error, MemoryError) or "out of memory" in str(error) or "can't allocate memory" in str(error):
        return "The device ran out of memory. Lower batch_size, or else height, and train into a new folder."
    return explain(error.__cause__) if error.__cause__ else None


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
