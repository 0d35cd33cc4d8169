"""Reads a table as people save it: JSON, JSON Lines, CSV, a workbook or Parquet."""

import csv
import io
import os
import re
import subprocess
import sys
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any

from ..base.errors import InputError
from ..base.files import MAX_BYTES, as_text, parse_json, read_bytes

SEPARATORS = ",;\t|"
HEADER_WITHIN_ROWS = 20
SNIFFED_CHARACTERS = 500
UNPACKING_MEMORY = 2 * 2**30
UNPACKING_SECONDS = 120
YOUTUBE_ID = "youtube_id"
_JSON_LINES = re.compile(r"\s*\{[^\n]*\n\s*\{")

Columns = Sequence[Sequence[str]]
"""For each column, the names that it may go by."""


@dataclass(frozen=True, slots=True)
class Row:
    place: str
    """The file and row, for messages."""
    cells: dict[str, Any]

    def optional(self, names: Sequence[str]) -> str | None:
        """The first of these columns that the row has, as trimmed text."""
        for name in names:
            if name in self.cells:
                if isinstance(value := self.cells[name], (list, dict)):
                    raise InputError(f"{self.place}: `{name}` must be text, not a list or an object")
                return None if value is None else _trimmed(value)
        return None

    def required(self, names: Sequence[str]) -> str:
        value = self.optional(names)
        if not value:
            raise InputError(f"{self.place}: `{names[0]}` is missing or empty")
        return value

    def texts(self, names: Sequence[str]) -> dict[str, str]:
        """Each of these columns that holds text or a number."""
        texts = {}
        for name in names:
            if isinstance(cell := self.cells.get(name), (str, int, float)) and (text := _trimmed(cell)):
                texts[name] = text
        return texts

    def replacing(self, /, **cells: Any) -> "Row":
        return Row(self.place, self.cells | cells)


def read_rows(path: Path, *headers: Columns) -> list[Row]:
    """A CSV or a sheet must have one of these sets of columns. A message names only the first."""
    content = read_bytes(path)
    if content.startswith(b"PK\3\4"):
        rows = list(_sheet_rows(_unpacked("workbook", content, path), path, headers))
    elif content.startswith(b"PAR1"):
        rows = list(_records(_unpacked("parquet", content, path), path, headers))
    elif (text := as_text(content, path)).lstrip().startswith(("[", "{")):
        rows = list(_json_rows(text, path, headers))
    else:
        rows = list(_csv_rows(text, path, headers)) if text.strip() else []
    if not rows:
        raise InputError(f"{path}: the file has no rows")
    return rows


def _trimmed(cell: object) -> str:
    # A lone surrogate is valid JSON, but could be neither printed nor stored.
    text = str(cell).strip()
    return text if text.isascii() else text.encode(errors="replace").decode()


def tidy(text: str) -> str:
    """Undoes what editors do to text unseen: other kinds of space, and accents stored apart from their letters."""
    return " ".join(unicodedata.normalize("NFC", text).split())


@lru_cache(maxsize=1024)
def column_name(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name.strip())).lower()


@lru_cache(maxsize=64)
def _column_names(*names: str) -> list[str]:
    """Video-MME has both a `video_id` and a `videoID`."""
    joined = {name for name in names if name.strip().lower() == "videoid"}
    has_both = any(column_name(name) == "video_id" for name in names if name not in joined)
    return [YOUTUBE_ID if has_both and name in joined else column_name(name) for name in names]


def _unpacked(kind: str, content: bytearray, path: Path) -> Any:
    command = [sys.executable, "-P", str(Path(__file__).with_name("unpack.py")), kind, str(UNPACKING_MEMORY)]
    # These libraries would otherwise reserve much of that memory at the start.
    frugal = os.environ | {"OPENBLAS_NUM_THREADS": "1", "ARROW_DEFAULT_MEMORY_POOL": "system"}
    try:
        done = subprocess.run(command, input=content, capture_output=True, env=frugal, timeout=UNPACKING_SECONDS)
    except subprocess.TimeoutExpired:
        raise InputError(f"{path}: not unpacked within the limit of {UNPACKING_SECONDS} s") from None
    cause = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
    if len(done.stdout) > MAX_BYTES or (done.returncode and re.search("MemoryError|bad_alloc", cause)):
        limits = f"{MAX_BYTES // 2**20} MiB of text and {UNPACKING_MEMORY // 2**20} MiB of memory"
        raise InputError(f"{path}: unpacks to more than the limits of {limits}")
    if done.returncode:
        raise InputError(f"{path}: not a readable {kind} file: {cause:.200}")
    return parse_json(done.stdout.decode(), path)


def _json_rows(text: str, path: Path, headers: Sequence[Columns]) -> Iterator[Row]:
    if _JSON_LINES.match(text) and text.lstrip().partition("\n")[0].rstrip().endswith("}"):
        lines = ((number, line) for number, line in enumerate(text.split("\n"), 1) if line.strip())
        return (_row(parse_json(line, path, number), f"{path}, line {number}", headers) for number, line in lines)
    content = parse_json(text, path)
    return _records(content if isinstance(content, list) else _rows_within(content, path, headers), path, headers)


def _rows_within(content: dict[str, Any], path: Path, headers: Sequence[Columns]) -> list[Any]:
    """The list under one of its keys, or clips by id with questions inside, or else the object as the only row."""

    def is_row(record: object) -> bool:
        return isinstance(record, dict) and not _wanted(headers).isdisjoint(map(column_name, record))

    keys = [key for key, value in content.items() if isinstance(value, list) and any(map(is_row, value))]
    if len(keys) > 1:
        raise InputError(f"{path}: both `{keys[0]}` and `{keys[1]}` hold rows; keep one")
    if not keys and not is_row(content):
        clips = [{"video_id": key} | value for key, value in content.items() if isinstance(value, dict)]
        if len(clips) == len(content) and any(is_row(cell) for clip in clips for cell in clip.values()):
            return clips
        raise InputError(f"{path}: holds one JSON object; expected a list of rows, or one row per line")
    return content[keys[0]] if keys else [content]


def _wanted(headers: Sequence[Columns]) -> set[str]:
    return {name for columns in headers for names in columns for name in names}


def _records(records: list[Any], path: Path, headers: Sequence[Columns]) -> Iterator[Row]:
    return (_row(record, f"{path}, row {number}", headers) for number, record in enumerate(records, 1))


def _row(record: object, place: str, headers: Sequence[Columns]) -> Row:
    if not isinstance(record, dict):
        raise InputError(f"{place}: expected an object with one key per column")
    # pandas writes NaN for an empty cell.
    named = zip(_column_names(*record), record.values(), strict=True)
    cells = {name: None if value != value else value for name, value in named}
    for name, value in record.items() if len(cells) < len(record) else ():
        if column_name(name) in _wanted(headers) and value != cells[column_name(name)]:
            raise InputError(f"{place}: two columns are named `{column_name(name)}`")
    return Row(place, cells)


def _sheet_rows(sheets: dict[str, list[list[str]]], path: Path, headers: Sequence[Columns]) -> Iterator[Row]:
    tops = {title: [_column_names(*row) for row in rows[:HEADER_WITHIN_ROWS]] for title, rows in sheets.items()}
    titles = [title for title, top in tops.items() if any(not _lacking(row, own) for row in top for own in headers)]
    if len(titles) > 1:
        raise InputError(f"{path}: both the sheets {titles[0]!r} and {titles[1]!r} hold rows; keep one")
    top = tops[titles[0]] if titles else [row for top in tops.values() for row in top]
    start = _find_header(top, path, headers, "no sheet")
    for number, cells in enumerate(sheets[titles[0]][start:], start + 1):
        if any(cell.strip() for cell in cells):
            named = zip_longest(top[start - 1], cells, fillvalue="")
            yield Row(f"{path}, row {number}", {name: cell or None for name, cell in named})


def _csv_rows(text: str, path: Path, headers: Sequence[Columns]) -> Iterator[Row]:
    csv.field_size_limit(MAX_BYTES)
    top = [_split(line) for line in text.split("\n", HEADER_WITHIN_ROWS)[:HEADER_WITHIN_ROWS]]
    subject = "does not begin with [ or { as JSON does, and no CSV header"
    header_line = _find_header([names for _, names in top], path, headers, subject)
    separator, header = top[header_line - 1]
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


def _find_header(top: list[list[str]], path: Path, headers: Sequence[Columns], subject: str) -> int:
    """The number of the first line that names every required column."""
    for number, header in enumerate(top, 1):
        for required in headers:
            if not _lacking(header, required):
                if repeated := [name for names in required for name in names if header.count(name) > 1]:
                    raise InputError(f"{path}, line {number}: two columns are named `{repeated[0]}`")
                return number
    closest = min((_lacking(header, headers[0]) for header in top), key=len, default=headers[0])
    wanted = "; ".join(" or ".join(f"`{name}`" for name in names[:4]) for names in closest)
    raise InputError(f"{path}: {subject} has the column {wanted}")


def _split(line: str) -> tuple[str, list[str]]:
    """Its separator and names, if it were the header."""
    start, sniffer = line[:SNIFFED_CHARACTERS], csv.Sniffer()
    sniffer.preferred = sorted(SEPARATORS, key=start.count, reverse=True)
    with suppress(csv.Error):  # A title has no separator.
        separator = sniffer.sniff(start, SEPARATORS).delimiter
        return separator, _column_names(*next(csv.reader([line], delimiter=separator, skipinitialspace=True)))
    return "", []


def _lacking(header: list[str], required: Columns) -> Columns:
    return [names for names in required if set(names).isdisjoint(header)]
