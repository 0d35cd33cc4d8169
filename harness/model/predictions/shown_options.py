"""Tells apart multiple-choice questions that have one clip and one text, by the options that a row shows."""

import re
from collections.abc import Sequence

from ...data.questions import Question
from ...data.rows import Row
from .outputs import OPTIONS, TEXT

_LETTERED_COLUMN = re.compile(r"(?:(?:option|choice)_?)?[a-j]")


def rows_for(question: Question, repeats: Sequence[Question], rows: Sequence[Row]) -> list[Row]:
    """A row that shows no options can only be for a question that has no rival."""
    offers = {_words_of(own) for own in repeats}
    own = _words_of(question)

    def fits(row: Row) -> bool:
        shown = _shown(row, question)
        # One question's options may be among another's.
        if found := [offer for offer in offers if _in_order(offer, shown)]:
            sizes = {offer: sum(map(len, offer)) for offer in found}
            return [offer for offer in found if sizes[offer] == max(sizes.values())] == [own]
        return len(offers) == 1 and not all(option in shown for option in own)

    return list(filter(fits, rows))


def _shown(row: Row, question: Question) -> str:
    """Its columns of options, or else what its prompt has besides the question."""
    columns = [name for name in sorted(row.cells) if name in OPTIONS or _LETTERED_COLUMN.fullmatch(name)]
    cells = [row.cells.get(name) for name in columns or TEXT]
    parts = (part for cell in cells for part in _parts(cell))
    return _words(" ".join(map(str, parts))).replace(_words(question.text), " ", 0 if columns else -1)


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
    return tuple(map(_words, question.options))


def _words(text: str) -> str:
    return " ".join(["", *re.findall(r"[^\W_]+", text.casefold()), ""])
