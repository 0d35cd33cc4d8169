"""Tells apart multiple-choice questions that have one text, by the options that a row shows."""

import re
from collections.abc import Sequence

from ...data.questions import Question
from ...data.rows import Row
from .outputs import OPTIONS, TEXT
from .wordings import spaced_words

_LETTERED_COLUMN = re.compile(r"(?:(?:option|choice)_?)?[a-j]")


def rows_for(question: Question, repeats: Sequence[Question], rows: Sequence[Row]) -> list[Row]:
    """A row that shows no options can only be for a question that has no rival."""
    has_rival = any(_words_of(own) != _words_of(question) for own in repeats)

    def fits(row: Row) -> bool:
        if found := shown_by(row, repeats):
            return {_words_of(own) for own in found} == {_words_of(question)}
        return not has_rival and not all(option in _shown(row, question.text) for option in _words_of(question))

    return list(filter(fits, rows))


def shown_by(row: Row, questions: Sequence[Question]) -> list[Question]:
    """Those whose options it has in order. One question's may be among another's, so the longest win."""
    shown = {text: _shown(row, text) for text in {own.text for own in questions}}
    found = [own for own in questions if own.options and _in_order(_words_of(own), shown[own.text])]
    sizes = [sum(map(len, _words_of(own))) for own in found]
    longest = max(sizes, default=0)
    return [own for own, size in zip(found, sizes, strict=True) if size == longest]


def _shown(row: Row, question: str) -> str:
    """Its columns of options, or else what its prompt has besides the question."""
    columns = [name for name in sorted(row.cells) if name in OPTIONS or _LETTERED_COLUMN.fullmatch(name)]
    cells = [row.cells.get(name) for name in columns or TEXT]
    parts = (part for cell in cells for part in _parts(cell))
    return spaced_words(" ".join(map(str, parts))).replace(spaced_words(question), " ", 0 if columns else -1)


def _parts(cell: object) -> Sequence[object]:
    return [cell[key] for key in sorted(cell)] if isinstance(cell, dict) else cell if isinstance(cell, list) else [cell]


def _in_order(options: Sequence[str], shown: str) -> bool:
    place = 0
    for option in options:
        if (place := shown.find(option, place)) < 0:
            return False
        place += len(option) - 1
    return True


def _words_of(question: Question) -> tuple[str, ...]:
    return tuple(map(spaced_words, question.options))
