"""MUSIC-AVQA (Li et al., 2022)."""

import json
import re
from pathlib import Path

from ...base.errors import InputError
from ..rows import Row
from .layout import Layout
from .plain import LABEL, TEXT

COLUMNS = [["video_id"], ["question_content"], ["anser", "answer"]]
_SLOT = re.compile(r"<\w+>")


def recognises(row: Row, path: Path) -> bool:
    return "question_content" in row.cells


def convert(rows: list[Row], path: Path) -> Layout:
    return Layout(list(map(_converted, rows)), "music-avqa", has_open_answers=True)


def _converted(row: Row) -> Row:
    label = row.required(["anser", "answer", *LABEL])
    own = {name: cell for name, cell in row.cells.items() if name not in TEXT}
    task = "/".join(_words(row, "type"))
    return Row(row.place, own | {"text": question_text(row), "task": task, "label": label})


def question_text(row: Row) -> str:
    template, values = row.required(["question_content"]), _words(row, "templ_values")
    if (slots := len(_SLOT.findall(template))) != len(values):
        raise InputError(f"{row.place}: the question has {slots} slots, but `templ_values` has {len(values)} values")
    unused = iter(values)
    return _SLOT.sub(lambda _: next(unused), template)


def _words(row: Row, column: str) -> list[str]:
    """The makers store each list as JSON inside a string."""
    words = row.cells.get(column) or []
    try:
        words = json.loads(words) if isinstance(words, str) else words
    except (ValueError, RecursionError):
        words = None
    if not isinstance(words, list) or not all(isinstance(word, str) for word in words):
        raise InputError(f'{row.place}: `{column}` must be a list of words, as in ["violin", "left"]')
    return words
