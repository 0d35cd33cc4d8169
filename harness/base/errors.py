"""The error that users are shown without a traceback."""

from collections.abc import Sequence


class InputError(Exception):
    """Something the user gave us cannot be used. The message names it and the cause."""


class NoResult(InputError):
    """Why a case has none. The others go on."""


class NotApplicable(NoResult):
    """This model or data set lacks what the task needs."""


def first_few(lines: Sequence[str], limit: int = 5) -> str:
    """An indented list that says how much it left out."""
    shown = [f"  {line}" for line in lines[:limit]]
    if len(lines) > limit:
        shown.append(f"  ... and {len(lines) - limit:,} more")
    return "\n".join(shown)
