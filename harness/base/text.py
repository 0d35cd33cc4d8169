"""Numbers and other people's text, as they appear in a terminal or a report."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

MISSING = "-"
NAMES_LISTED = 6
_PATH_START = r"(?<![^\s'\"(=:`\[])"
_FOLDER = r"(?:[^/\s.:,;]+ ){0,4}[^/\s]+(?<!['\"(=:`\[])/"
_FOLDERS = re.compile(rf"{_PATH_START}/(?:{_FOLDER})*(?={_FOLDER}[^/\s])")


def escaped(text: str) -> str:
    """With line breaks and terminal escapes spelled out."""
    return text if text.isprintable() else "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def escaped_lines(text: str) -> str:
    return "\n".join(map(escaped, text.split("\n")))


def quoted(text: str, limit: int = 70) -> str:
    return f'"{escaped(text[:limit])}{"..." if len(text) > limit else ""}"'


def listed(names: Iterable[str], word: str = "and", limit: int = NAMES_LISTED) -> str:
    """As in `a, b and c`, without repeats. A long list ends with a count."""
    shown = list(dict.fromkeys(names))
    if len(shown) > limit:
        shown[limit - 1 :] = [f"{len(shown) - limit + 1:,} more"]
    return f" {word} ".join(filter(None, [", ".join(shown[:-1]), shown[-1]]))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def said_once(remarks: Iterable[tuple[str, str]], about: str = "") -> Iterator[str]:
    """From each name and a remark on it, to one sentence for all that share a remark."""
    names = defaultdict(list)
    for name, remark in remarks:
        names[remark].append(name)
    return (f"{'For each of ' * bool(own[1:])}{listed(own)}{about}: {escaped(text)}." for text, own in names.items())


def percent(value: float | None) -> str:
    return MISSING if value is None else f"{100 * value:.1f}%"


def portable(message: str) -> str:
    """Reports get shared, so a path starts at the working folder, or else keeps only its last two parts."""
    if (here := Path.cwd()).name:  # In the root, as in many containers, the pattern would be the // of a URL.
        message = re.sub(f"{_PATH_START}{re.escape(str(here))}/", "", message)
    return _FOLDERS.sub(".../", message)
