"""Finds multiple-choice rows whose options a model would never see."""

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache

from ..questions import Question
from ..rows import Row

_ALL_IN_ONE = re.compile(
    r"(\w+_)?(options|choices|candidates|alternatives|distractors)(_list|_text|_str)?"
    r"|(multi(ple)?_?)?(option|choice)(_list|_text|_str)?|(candidate|possible)_answers|opts"
)
ONE_EACH = re.compile(r"(option|opt|choice|candidate)_?([a-j]|\d+)|(answer|ans)_?[a-j]|a\d|\(?[a-j]\)?")
_LETTER = re.compile(r"(?<![^\s(\['\",;|?])([A-Ja-j])\s?[.):\]\N{FULLWIDTH FULL STOP}\N{IDEOGRAPHIC COMMA}]")
_WORD = re.compile(r"[^\W_]+")


def hidden_options(row: Row, question: Question) -> str | None:
    """The column that holds them, unless the question's text has them too."""
    if question.is_closed:
        return None
    label = question.label.strip("().").casefold()
    is_lettered = len(label) == 1 and label.isalpha()
    columns = option_columns(row)
    if is_lettered and label not in _letters([question.text]):
        columns += [name for name, cell in row.cells.items() if {"a", "b"} <= _letters(_texts(cell))]
        return next(iter(columns), None)
    if not columns:
        return None
    # A label that is an option's number means nothing unless the text numbers them.
    options = [label, *(_LETTER.sub(" ", text) for name in columns for text in _texts(row.cells[name]))]
    shown = question.text.casefold()
    return None if _words(" ".join(options).casefold()) <= _words(shown) else columns[0]


def option_columns(row: Row) -> list[str]:
    return [name for name in _option_names(tuple(row.cells)) if any(_texts(row.cells[name]))]


@lru_cache(maxsize=64)
def _option_names(names: tuple[str, ...]) -> list[str]:
    each = list(filter(ONE_EACH.fullmatch, names))
    whole = [name for name in names if _ALL_IN_ONE.fullmatch(name) and not name.startswith(("n_", "num_", "has_"))]
    return whole + (each if len(each) > 1 else [])


def _texts(cell: object) -> Iterator[str]:
    if isinstance(cell, list | dict):
        for part in cell.values() if isinstance(cell, dict) else cell:
            yield from _texts(part)
    elif cell is not None:
        yield str(cell).strip("[]{} ")


def _letters(texts: Iterable[str]) -> set[str]:
    return {letter.lower() for text in texts for letter in _LETTER.findall(text)}


def _words(text: str) -> set[str]:
    return set(_WORD.findall(text))
