"""Reads a table as people save it: JSON, JSON Lines or CSV, with columns under any of their usual names."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any

from avconflict.harness.errors import InputError
from avconflict.harness.files import MAX_BYTES, parse_json, read_text

SEPARATORS = ",;\t|"
HEADER_WITHIN_ROWS = 20
SNIFFED_CHARACTERS = 500

Columns = Sequence[Sequence[str]]
"""For each column, the names that it may go by."""


@dataclass(frozen=True)
class Row:
    place: str
    """The file and row, for messages."""
    cells: dict[str, Any]

    def optional(self, names: Sequence[str]) -> str | None:
        """The first of these columns that the row has, as trimmed text."""
        value = next((self.cells[name] for name in names if name in self.cells), None)
        if isinstance(value, list | dict):
            raise InputError(f"{self.place}: `{names[0]}` must be text, not a list or an object")
        # A lone surrogate is valid JSON, but could be neither printed nor stored.
        return None if value is None else str(value).strip().encode(errors="replace").decode()

    def required(self, names: Sequence[str]) -> str:
        value = self.optional(names)
        if not value:
            raise InputError(f"{self.place}: `{names[0]}` is missing or empty")
        return value

    def replacing(self, /, **cells: Any) -> "Row":
        return Row(self.place, self.cells | cells)


def read_rows(path: Path, *headers: Columns) -> list[Row]:
    """A CSV must have one of these sets of columns. A message names only the first."""
    text = read_text(path)
    is_json = text.lstrip().startswith(("[", "{"))
    rows = list(_json_rows(text, path) if is_json else _csv_rows(text, path, headers)) if text.strip() else []
    if not rows:
        raise InputError(f"{path}: the file has no rows")
    return rows


def tidy(text: str) -> str:
    """Undoes what editors do to text unseen: other kinds of space, and accents stored apart from their letters."""
    return " ".join(unicodedata.normalize("NFC", text).split())


@lru_cache(maxsize=1024)
def _column_name(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name.strip())).lower()


def _json_rows(text: str, path: Path) -> Iterator[Row]:
    records: Iterable[tuple[str, Any]]
    if text.lstrip().startswith("["):
        records = ((f"row {number}", record) for number, record in enumerate(parse_json(text, path), 1))
    elif text.lstrip().partition("\n")[0].strip() == "{":
        raise InputError(f"{path}: holds one JSON object; expected a list of rows, or one row per line")
    else:
        lines = enumerate(text.split("\n"), 1)
        records = ((f"line {number}", parse_json(line, path, number)) for number, line in lines if line.strip())
    for place, record in records:
        if not isinstance(record, dict):
            raise InputError(f"{path}, {place}: expected an object with one key per column")
        yield Row(f"{path}, {place}", {_column_name(name): value for name, value in record.items()})


def _csv_rows(text: str, path: Path, headers: Sequence[Columns]) -> Iterator[Row]:
    csv.field_size_limit(MAX_BYTES)
    separator, header_line, header = _find_header(text, path, headers)
    lines = islice(io.StringIO(text), header_line, None)
    # Strict, or a quote that is never closed would swallow the rows after it.
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    place = f"{path}, line {header_line + 1}"
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells):
                if any(cells[len(header) :]) or any(header[len(cells) :]):
                    raise InputError(f"{place}: {len(cells)} cells under {len(header)} columns; is a quote missing?")
                yield Row(place, {name: cell or None for name, cell in zip(header, cells, strict=False)})
            place = f"{path}, line {header_line + reader.line_num + 1}"
    except csv.Error as error:
        raise InputError(f"{place}: not valid CSV: {error}") from None


def _find_header(text: str, path: Path, headers: Sequence[Columns]) -> tuple[str, int, list[str]]:
    """The separator, number and names of the first early line that names every required column."""
    closest: Columns = headers[0]
    for number, line in enumerate(text.split("\n", HEADER_WITHIN_ROWS)[:HEADER_WITHIN_ROWS], 1):
        with suppress(csv.Error):  # A title has no separator.
            separator = _separator(line[:SNIFFED_CHARACTERS])
            header = list(map(_column_name, next(csv.reader([line], delimiter=separator, skipinitialspace=True))))
            for required in headers:
                if not _lacking(header, required):
                    if repeated := [name for names in required for name in names if header.count(name) > 1]:
                        raise InputError(f"{path}, line {number}: two columns are named `{repeated[0]}`")
                    return separator, number, header
            closest = min(closest, _lacking(header, headers[0]), key=len)
    wanted = "; ".join(" or ".join(f"`{name}`" for name in names[:4]) for names in closest)
    raise InputError(f"{path}: does not begin with [ or {{ as JSON does, and no CSV header has the column {wanted}")


def _separator(line: str) -> str:
    sniffer = csv.Sniffer()
    sniffer.preferred = sorted(SEPARATORS, key=line.count, reverse=True)
    return sniffer.sniff(line, SEPARATORS).delimiter


def _lacking(header: list[str], required: Columns) -> Columns:
    return [names for names in required if set(names).isdisjoint(header)]
