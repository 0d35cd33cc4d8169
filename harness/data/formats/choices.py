"""Which rows are multiple choice, and which option is true in each."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from ...base.errors import InputError
from ...base.text import quoted
from ..questions import LETTERS
from ..rows import Row, tidy
from .option_cells import in_columns, inline, own_letters, without_letters

_LETTERED = re.compile(r"(?i)(?:option )?[(\[]?([A-J])(?:[.):\]]\s*(.*))?", re.DOTALL)
_INDEX = re.compile(r"(\d{1,2})(?:\.0)?")


class Choice(NamedTuple):
    text: str
    options: tuple[str, ...]
    label: str


def choices_in(
    rows: Sequence[Row], texts: Sequence[str], labels: Sequence[str], *, by_letter: bool
) -> dict[int, Choice]:
    """By the row's place. `by_letter` is for a benchmark, all of whose labels are letters."""
    found = {place: own for place, row in enumerate(rows) if (own := _choice(row, texts, labels)).options}
    for place, row in enumerate(rows) if found or by_letter else ():
        if place not in found and (by_letter or re.fullmatch(r"\(?[A-J][.)]?", row.required(labels))):
            raise InputError(f"{row.place}: found no options for its answer; give a list, or (A) x (B) y in order")
    for place, own in () if by_letter else found.items():  # A benchmark is asked as it is, slips and all.
        if "" in own.options:
            raise InputError(f"{rows[place].place}: option {LETTERS[own.options.index('')]} is empty")
    letters = (not by_letter and _by_index(rows, found)) or [
        _true_letter(rows[place], own, by_letter) for place, own in found.items()
    ]
    return {place: own._replace(label=letter) for (place, own), letter in zip(found.items(), letters, strict=True)}


def _choice(row: Row, texts: Sequence[str], labels: Sequence[str]) -> Choice:
    text, label = row.required(texts), row.required(labels)
    options, (stem, within) = without_letters(in_columns(row)), inline(text)
    if not options and _key(label) in ("yes", "no") and _key(label) not in map(_key, within):
        within = []  # Its letters name people or things.
    if within and (not options or list(map(_key, options)) == list(map(_key, within))):
        text, options = stem, within
    if options and not 2 <= len(options) <= len(LETTERS):
        raise InputError(f"{row.place}: a question needs 2 to {len(LETTERS)} options, not {len(options)}")
    return Choice(text, tuple(options), label)


def _key(text: str) -> str:
    return tidy(text).casefold().rstrip(".")


def _by_text(choice: Choice) -> set[str]:
    lettered = list(zip(LETTERS, choice.options, strict=False))
    exact = {letter for letter, option in lettered if option == choice.label}
    return exact or {letter for letter, option in lettered if _key(option) == _key(choice.label)}


def _true_letter(row: Row, choice: Choice, by_letter: bool) -> str:
    readings = set() if by_letter else _by_text(choice)
    if (found := _LETTERED.fullmatch(choice.label)) and (place := LETTERS.find(found[1].upper())) < len(choice.options):
        readings |= {LETTERS[place]} if not found[2] or _key(found[2]) == _key(choice.options[place]) else set()
        if not (found[2] or by_letter) and (shuffled := own_letters(choice.options)):
            readings.add(LETTERS[shuffled.index(LETTERS[place])])
    if len(readings) == 1:
        return readings.pop()
    last = LETTERS[len(choice.options) - 1]
    cause = f"could be {' or '.join(sorted(readings))}" if readings else f"is no letter from A to {last}, nor an option"
    raise InputError(f"{row.place}: the answer {quoted(choice.label, 40)} {cause}; write it as in `B. its text`")


def _by_index(rows: Sequence[Row], found: dict[int, Choice]) -> list[str] | None:
    """Where every answer is a number, all ways of reading the file that fit it must agree."""
    numbers = [int(match[1]) for own in found.values() if (match := _INDEX.fullmatch(own.label))]
    if not found or len(numbers) < len(found):
        return None
    readings = {
        f"count from {base}": [LETTERS[number - base] for number in numbers]
        for base in (0, 1)
        if all(0 <= number - base < len(own.options) for number, own in zip(numbers, found.values(), strict=True))
    }
    if all(texts := list(map(_by_text, found.values()))):
        if not readings:
            return None
        readings["be the options' texts"] = list(map(min, texts))
    for place, letters in zip(found, zip(*readings.values(), strict=True), strict=False):
        if len(set(letters)) > 1:
            raise InputError(f"{rows[place].place}: the answers could {' or '.join(readings)}; give letters")
    return next(iter(readings.values()), None)
