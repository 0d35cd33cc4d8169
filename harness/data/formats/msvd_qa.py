"""MSVD-QA (Xu et al., 2017): clips are numbered in the questions, and named in a file beside them."""

from pathlib import Path

from ...base.errors import InputError
from ...base.files import read_text
from ...media.clip_files import ClipFiles
from ..rows import Row
from .layout import Layout, find_clip

COLUMNS = [["video_id"], ["question"], ["answer"], ["id"]]
NAMES_FILE = "youtube_mapping.txt"


def recognises(row: Row, path: Path) -> bool:
    return row.cells.keys() == {name for (name,) in COLUMNS} and path.with_name(NAMES_FILE).exists()


def convert(rows: list[Row], path: Path) -> Layout:
    names = _names(path.with_name(NAMES_FILE))

    def picture_only(folder: Path, video: str) -> ClipFiles:
        return ClipFiles(find_clip(folder, names.get(video, video), f"vid{video}", video), None)

    # The benchmark's question types are what, who, how, when and where.
    converted = [row.replacing(task=row.required(["question"]).split()[0].lower()) for row in rows]
    return Layout(converted, "msvd-qa", picture_only, ("videos", "video", "YouTubeClips"), has_open_answers=True)


def _names(path: Path) -> dict[str, str]:
    names = {}
    for number, line in enumerate(read_text(path).splitlines(), 1):
        match line.split():
            case [name, video]:
                names[video.removeprefix("vid")] = name
            case [_, *_]:
                raise InputError(f"{path}, line {number}: expected a clip's name and its number, as in `abc_1_9 vid7`")
    return names
