"""SVHalluc (Zhang et al., 2026), whose questions are asked as they stand, with their options inline."""

from pathlib import Path

from ..prompting import Prompt
from ..questions import LETTERS, Question
from ..rows import Row
from .layout import Layout, Protocol
from .makers import has
from .option_cells import inline

COLUMNS = [["video_path"], ["question"], ["answer"], ["task_type"], ["task_type_abbr"]]


def recognises(row: Row, path: Path) -> bool:
    return has(row, COLUMNS)


def convert(rows: list[Row], path: Path) -> Layout:
    texts = {row.required(["question"]) for row in rows}
    written = {(stem, *options): text for text in sorted(texts) for stem, options in [inline(text)]}

    def prompt(question: Question) -> Prompt:
        options = (f"({letter}) {option}" for letter, option in zip(LETTERS, question.options, strict=False))
        text = written.get((question.text, *question.options)) or " ".join([question.text, *options])
        return Prompt(text, 64, options=len(question.options))

    rows = [row.replacing(task=row.optional(["task_type"])) for row in rows]
    return Layout(rows, "svhalluc", folders=(".",), protocol=Protocol(prompt), groups={"data_type": "data_type"})
