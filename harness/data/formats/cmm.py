"""CMM (Leng et al., 2024), and other sets whose picture and sound are separate files, or withheld."""

from pathlib import Path, PurePosixPath

from ...base.errors import InputError
from ...media.clip_files import ClipFiles
from ..rows import Row
from .layout import Layout

COLUMNS = [["video_path"], ["audio_path"], ["question"], ["answer"]]
SUFFIX = "Answer with yes or no."
JOIN = " + "


def recognises(row: Row, path: Path) -> bool:
    return row.cells.keys() >= {"video_path", "audio_path"} and row.cells.keys().isdisjoint(["video_id", "video"])


def convert(rows: list[Row], path: Path) -> Layout:
    names: dict[str, tuple[str | None, str | None]] = {}
    for row in rows:
        if names.setdefault(clip_id(row), _names(row)) != _names(row):
            raise InputError(f"{row.place}: {clip_id(row)} is the picture in one row and the sound in another")

    def locate(folder: Path, video: str) -> ClipFiles:
        return ClipFiles(*(folder / name if name else None for name in names[video]))

    converted = [row.replacing(video_id=clip_id(row), task=row.optional(["sub_category", "task"])) for row in rows]
    name, suffix = ("cmm", SUFFIX) if "sub_category" in rows[0].cells else (None, None)
    return Layout(converted, name, locate, (".",), suffix=suffix)


def clip_id(row: Row) -> str:
    return JOIN.join(filter(None, _names(row)))


def _names(row: Row) -> tuple[str | None, str | None]:
    given = row.optional(["video_path"]), row.optional(["audio_path"])
    picture, sound = (
        str(PurePosixPath(name)) if name and name.lower() not in ("null", "none") else None for name in given
    )
    if not picture and not sound:
        raise InputError(f"{row.place}: it has neither a `video_path` nor an `audio_path`")
    return picture, sound
