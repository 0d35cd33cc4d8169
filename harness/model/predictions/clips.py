"""Finds the clip that a row names, however it is spelled."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import cache

from ...data.formats import cmm
from ...data.formats.layout import VIDEO_SUFFIXES

MAX_FOLDERS = 8


class Clips:
    def __init__(self, videos: set[str], other_names: Mapping[str, Iterable[str]]) -> None:
        """A clip goes by every form of its names that no other clip shares. Its own id comes first."""
        self.find = cache(self._find)
        self._spellings: dict[str, str] = {}
        for names in (other_names, {video: [video] for video in videos}):
            owners = defaultdict(set)
            for video, own in names.items():
                for form in (form for name in own for form in _forms(name)):
                    owners[form].add(video)
            self._spellings |= {form: min(owner) if len(owner) == 1 else "" for form, owner in owners.items()}
        self._spellings |= {_forms(video)[1]: video for video in sorted(videos)} | {video: video for video in videos}

    def _find(self, name: str) -> str | None:
        return next(filter(None, map(self._spellings.get, _forms(name))), None)


def _forms(name: str) -> list[str]:
    """Scripts write a clip's whole path, ActivityNet's files start with v_, and spreadsheets take ids for numbers."""
    files = [re.split(r"[/\\]", _without_extension(file)) for file in name.split(cmm.JOIN)]
    depth = max(map(len, files))
    depths = (depth, *range(min(depth - 1, MAX_FOLDERS), 0, -1))
    tails = [cmm.JOIN.join("/".join(parts[-depth:]) for parts in files) for depth in depths]
    return [name, *tails, as_number(tails[-1]).removeprefix("v_")]


def as_number(name: str) -> str:
    """As a spreadsheet would leave it."""
    number = name.removesuffix(".0")
    return number.lstrip("0") or "0" if number.isdecimal() else name


def _without_extension(video: str) -> str:
    stem, dot, extension = video.rpartition(".")
    return stem if f"{dot}{extension}".lower() in VIDEO_SUFFIXES else video
