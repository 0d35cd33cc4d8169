"""Numbers and other people's text, as they appear in a terminal."""

import math

from ..tasks.yes_no.metrics import Estimate

MISSING = "-"


def escaped(text: str) -> str:
    """With line breaks and terminal escapes spelled out."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def escaped_lines(text: str) -> str:
    return "\n".join(map(escaped, text.split("\n")))


def quoted(text: str, limit: int = 70) -> str:
    return f'"{escaped(text[:limit])}{"..." if len(text) > limit else ""}"'


def percent(value: float | None) -> str:
    return MISSING if value is None else f"{100 * value:.1f}%"


def points(value: float) -> str:
    return f"{round(100 * value, 1) + 0.0:+.1f}"


def with_interval(estimate: Estimate | None, *, signed: bool = False) -> str:
    if estimate is None or estimate.value is None or estimate.low is None or estimate.high is None:
        return MISSING
    # Rounded outward, so that a narrow interval does not read as none.
    low, high = math.floor(round(estimate.low * 1000, 6)) / 1000, math.ceil(round(estimate.high * 1000, 6)) / 1000
    if signed:
        return f"{points(estimate.value)} [{points(low)}, {points(high)}]"
    return f"{100 * estimate.value:.1f} [{100 * low:.1f}, {100 * high:.1f}]"


def with_unit_interval(estimate: Estimate, form: str = "+.2f") -> str:
    """For values that are not shares."""
    return (
        MISSING
        if estimate.value is None
        else f"{estimate.value:{form}} [{estimate.low:{form}}, {estimate.high:{form}}]"
    )
