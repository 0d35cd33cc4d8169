"""ActivityNet-QA (Yu et al., 2019), and other sets with questions in `NAME_q.json` and answers in `NAME_a.json`."""

from pathlib import Path

from ...base.errors import InputError
from ...media.clip_files import ClipFiles
from ..rows import Row, read_rows
from .layout import Layout, find_clip
from .plain import LABEL

COLUMNS = [["video_name"], ["question"], ["question_id"]]
KINDS_OF_FREE = ("Yes or No", "Color", "Object", "Location", "Number", "Other")
TYPES = ("Motion", "Spatial Relationship", "Temporal Relationship", *(f"Free/{kind}" for kind in KINDS_OF_FREE))
YOUTUBE_ID_LENGTH = 11


def recognises(row: Row, path: Path) -> bool:
    return row.cells.keys() >= {name for (name,) in COLUMNS} and row.cells.keys().isdisjoint(["video_id", "video"])


def convert(rows: list[Row], path: Path) -> Layout:
    if "answer" not in rows[0].cells and (answers_file(path).exists() or rows[0].cells.keys().isdisjoint(LABEL)):
        rows = _with_answers(rows, path)
    if not all(len(row.required(["video_name"])) == YOUTUBE_ID_LENGTH and "type" in row.cells for row in rows):
        return Layout(rows)
    return Layout(
        [row.replacing(task=_type(row)) for row in rows], "activitynet-qa", _picture_only, has_open_answers=True
    )


def answers_file(path: Path) -> Path:
    return path.parent / f"{path.stem.removesuffix('_q')}_a{path.suffix}"


def _with_answers(rows: list[Row], path: Path) -> list[Row]:
    beside = answers_file(path)
    if not beside.exists():
        raise InputError(f"{path}: it has no `answer`, and there is no {beside.name} beside it")
    answers: dict[str, Row] = {}
    for row in read_rows(beside, [["question_id"], ["answer"]]):
        if answers.setdefault(row.required(["question_id"]), row).cells != row.cells:
            raise InputError(f"{row.place}: an earlier row gives this question another answer")
    for row in rows:
        if row.required(["question_id"]) not in answers:
            raise InputError(f"{row.place}: {beside.name} has no answer to this question")
    return [row.replacing(**answers[row.required(["question_id"])].cells) for row in rows]


def _type(row: Row) -> str:
    number = row.required(["type"])
    if number not in map(str, range(len(TYPES))):
        raise InputError(f"{row.place}: the `type` must be from 0 to {len(TYPES) - 1}, not {number!r}")
    return TYPES[int(number)]


def _picture_only(folder: Path, video: str) -> ClipFiles:
    return ClipFiles(find_clip(folder, f"v_{video}", video), None)
