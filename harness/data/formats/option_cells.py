"""Takes a row's options out of a cell, out of a column each, or out of its question."""

import ast
import json
import math
import re
import warnings
from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise

from ...base.errors import InputError
from ..questions import LETTERS
from ..rows import Row
from .options import ONE_EACH, option_columns

LONGEST_LITERAL = 50_000
_MARK = r"(?:[(\[](?P<within>[A-Ja-j])[)\]]|(?P<bare>[A-Ja-j])(?P<sign>[.):\uff0e\uff1a\u3001]))"
_LEADING = re.compile(rf"(?![a-j]\.[a-z]\.){_MARK}\s*")  # Not the a of a.m.
_ANYWHERE = re.compile(rf"(?<![^\s?:;,|]){_MARK}")
_ITEM = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+"|-?\d++(?:\.\d*+)?+"""
_LIST = re.compile(rf"[\[(]\s*+(?:(?:{_ITEM})\s*+,?+\s*+)*+[\])]", re.DOTALL)
_SEPARATOR = re.compile(r"(?:[,;|]|,? or)$")
_INSTRUCTION = re.compile(r"(?<=[.?]) (?=(?:Please )?(?i:answer|respond|reply|select|choose) (?:with|only|the)\b)")
_HEADING = re.compile(r"(?i)\b(?:options|choices):$")


def in_columns(row: Row) -> list[str]:
    """As they are written, with any letters."""
    columns = option_columns(row)
    whole = ["options"] if "options" in columns else [name for name in columns if not ONE_EACH.fullmatch(name)]
    if len(whole) > 1:
        raise InputError(f"{row.place}: `{whole[0]}` or `{whole[1]}` could hold the options; add :options=COLUMN")
    if not columns:
        return []
    cell = row.cells[whole[0]] if whole else {name: row.cells[name] for name in row.cells if ONE_EACH.fullmatch(name)}
    where = f"{row.place}: `{(whole or columns)[0]}`"
    cell = _written(cell.strip()) if isinstance(cell, str) else cell
    cell = _in_order(cell, where) if isinstance(cell, dict) else cell
    if not isinstance(cell, list) or any(isinstance(option, list | dict) for option in cell):
        raise InputError(f"{where} must be a list of texts, or give each option a line or a letter, as in (A) x (B) y")
    options = ["" if _is_empty(option) else str(option).encode(errors="replace").decode() for option in cell]
    while options and not options[-1].strip():
        options.pop()
    return options


def without_letters(options: Sequence[str]) -> list[str]:
    """`A. ` is part of an option's text unless all have their letters, in order."""
    marks = [mark for option in options if (mark := _LEADING.match(option.strip()))]
    if len(marks) == len(options) and _are_in_order(marks):
        return [mark.string[mark.end() :] for mark in marks]
    return [option.strip() for option in options]


def own_letters(options: Sequence[str]) -> list[str]:
    """Where each has a letter of its own, in whatever order."""
    letters = [_letter(mark).upper() for option in options if (mark := _LEADING.match(option))]
    return letters if sorted(letters) == [*LETTERS[: len(options)]] else []


def inline(text: str) -> tuple[str, list[str]]:
    """The text without its lettered options, and those. Letters of one style must all be in order."""
    marks = list(_ANYWHERE.finditer(text))
    styles: dict[object, list[re.Match[str]]] = {"heads a line": []}
    for mark in marks:
        if text[max(mark.start() - 8, 0) : mark.start()].rstrip(" \t").endswith("\n") or not mark.start():
            styles["heads a line"].append(mark)
        styles.setdefault((mark["sign"] or mark[0][0], _letter(mark).isupper()), []).append(mark)
    runs = [own for own in styles.values() if len(own) > 1 and _are_in_order(own)]
    if not runs:
        return text, []
    # A question may itself list (a), (b) and (c), for its options to put in order.
    run = max(runs, key=lambda own: (own is styles["heads a line"] and len(own) > 2, own[0].start(), len(own)))
    parts = [text[mark.end() : after.start()].strip() for mark, after in pairwise(run)]
    last, _, rest = _INSTRUCTION.sub("\n", text[run[-1].end() :].strip(), 1).partition("\n")
    if all(map(_SEPARATOR.search, parts)):
        parts = [_SEPARATOR.sub("", part).rstrip() for part in parts]
    stem = _HEADING.sub("", text[: run[0].start()].rstrip()).rstrip()
    return "\n".join(filter(None, [stem, rest.strip()])), [*parts, last.strip()]


def _is_empty(option: object) -> bool:
    """pandas pads with NaN."""
    return option is None or (isinstance(option, float) and math.isnan(option))


def _letter(mark: re.Match[str]) -> str:
    return mark["within"] or mark["bare"]


def _are_in_order(marks: Sequence[re.Match[str]]) -> bool:
    return LETTERS.startswith("".join(map(_letter, marks)).upper())


def _written(text: str) -> object:
    if text.startswith(("[", "(", "{")) and len(text) <= LONGEST_LITERAL:
        with suppress(ValueError, RecursionError):
            return json.loads(text, parse_float=str)
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            if text.startswith("{"):
                return ast.literal_eval(text)
            # One at a time: numpy writes no commas, and Python would join its items into one.
            if _LIST.fullmatch(text):
                return [ast.literal_eval(own) if own[0] in "'\"" else own for own in re.findall(_ITEM, text)]
    if text.startswith(("[", "{")) and not _LEADING.match(text):
        return None
    rest, options = inline(text)
    if options and not rest:
        return [f"{letter}. {option}" for letter, option in zip(LETTERS, options, strict=False)]
    lines = [line for line in text.splitlines() if line.strip()]
    return lines if len(lines) > 1 and not options else None


def _in_order(cells: dict[object, object], where: str) -> list[object]:
    """By the letter or the number that ends each name."""
    ends = [re.search(r"(?i)(?:(\d{1,2})|([a-j]))\W?$", str(name)) for name in cells]
    places = [int(end[1]) if end[1] else LETTERS.index(end[2].upper()) for end in ends if end]
    first = int(all(end and end[1] for end in ends) and 0 not in places)
    if sorted(places) != list(range(first, first + len(cells))):
        raise InputError(f"{where}: options must be named A, B, C or 1, 2, 3, not {', '.join(map(str, cells)):.80}")
    return [cell for _, cell in sorted(zip(places, cells.values(), strict=True))]
