"""Finds the clip that a row names, however it is spelled."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import cache, cached_property

from ...data.formats import cmm
from ...data.formats.layout import VIDEO_SUFFIXES

MAX_FOLDERS = 8


class Clips:
    def __init__(self, videos: set[str], other_names: Mapping[str, Iterable[str]]) -> None:
        self._videos, self._other_names = videos, other_names
        self.find = cache(self._find)

    def _find(self, name: str) -> str | None:
        """A clip goes by every form of its names that no other clip shares. Its own id comes first."""
        if name in self._videos:
            return name
        return next(filter(None, map(self._spellings.get, _forms(name))), None)

    @cached_property
    def _spellings(self) -> dict[str, str]:
        spellings: dict[str, str] = {}
        own_forms = {video: _forms(video) for video in sorted(self._videos)}
        others = {video: [form for name in own for form in _forms(name)] for video, own in self._other_names.items()}
        for forms in (others, own_forms):
            owners = defaultdict(set)
            for video, own in forms.items():
                for form in own:
                    owners[form].add(video)
            spellings |= {form: min(owner) if len(owner) == 1 else "" for form, owner in owners.items()}
        return spellings | {own[1]: video for video, own in own_forms.items()} | {video: video for video in own_forms}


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
