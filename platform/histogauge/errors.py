"""The errors that users are meant to read."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """A mistake that the user can mend. The message names the cause and the remedy."""


class NotComputableError(InputError):
    """The cohort is too small or lopsided for one analysis; a study goes on without it."""


def listed(names: Iterable[object], most: int = 8) -> str:
    """Quote names for a message, cutting a long list short."""
    quoted = [repr(str(name)) for name in names]
    rest = f" and {len(quoted) - most:,} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + rest


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, or else all of them."""
    known = list(known)
    spelt = {str(each).lower(): each for each in known}
    if nearest := difflib.get_close_matches(name.lower(), spelt, n=1):
        return f"Did you mean {spelt[nearest[0]]!r}?"
    return f"Choose from {listed(known, most=30)}." if known else "There is none yet."
