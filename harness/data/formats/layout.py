"""What a reader makes of a question file, and how an id leads to a clip's file."""

import os
from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from ...media.clip_files import ClipFiles
from ..prompting import Prompt
from ..questions import Question
from ..rows import Row

VIDEO_SUFFIXES = (".mp4", ".mkv", ".webm", ".mov", ".avi", ".m4v")


def find_clip(folder: Path, *names: str) -> Path:
    """The file for an id, with or without its extension. If there is none, the path it should have."""
    if os.path.splitext(names[0])[1].lower() in VIDEO_SUFFIXES:  # noqa: PTH122
        return folder / names[0]
    endings = (*VIDEO_SUFFIXES, "", *map(str.upper, VIDEO_SUFFIXES))
    candidates = (folder / f"{name}{ending}" for name in names for ending in endings)
    # Unlike Path.is_file, this says no to a name that is too long to be a file's.
    return next(filter(os.path.isfile, candidates), folder / f"{names[0]}{VIDEO_SUFFIXES[0]}")


def one_file(folder: Path, video: str) -> ClipFiles:
    return ClipFiles.of(find_clip(folder, video))


@dataclass(frozen=True)
class Protocol:
    """How a multiple-choice benchmark's makers ask and score."""

    prompt: Callable[[Question], Prompt]
    reading: Callable[[str, Question], str | None] | None = None
    """The letter that their scorer takes from a whole answer. None where it finds none, or would guess."""


@dataclass(frozen=True)
class Layout:
    rows: list[Row]
    format: str | None = None
    """The benchmark, where the file's form gives it away."""
    locate: Callable[[Path, str], ClipFiles] = one_file
    folders: tuple[str, ...] = ("videos",)
    """Beside the file. The first that exists holds the clips."""
    has_open_answers: bool = False
    """Then a label other than Yes or No is no slip."""
    suffix: str | None = None
    """Its own way of asking for yes or no."""
    protocol: Protocol | None = None
    groups: Mapping[str, str] = field(default_factory=dict)
    """The column of each further kind of slice."""


def padded_ids(folder: Path) -> dict[str, str]:
    """For a number whose leading zeros a spreadsheet dropped, the one clip that it can mean."""
    stems = defaultdict(set)
    with suppress(OSError):
        for path in folder.iterdir():
            if path.stem.isdecimal() and path.suffix.lower() in VIDEO_SUFFIXES:
                stems[path.stem.lstrip("0") or "0"].add(path.stem)
    return {number: min(found) for number, found in stems.items() if len(found) == 1 and number not in found}
