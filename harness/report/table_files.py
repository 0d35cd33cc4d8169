"""Tables as LaTeX, and as CSV with one number to a cell."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from ..base.text import MISSING, escaped
from ..base.writing import write_text
from ..results.files import Result
from ..tasks.yes_no.tables import BY_FIRST_WORD, Table
from .content import Section

Value = str | float | None

NUMBER = r"([-+]?\d+(?:,\d{3})*(?:\.\d+)?|-|none)%?"
PAIR = ["first", "second"]
SHAPES = {
    rf"(?:all )?{NUMBER}(?: \[{NUMBER}, {NUMBER}\]| ± {NUMBER})?": ["", "low", "high", "±"],
    rf"{NUMBER} / {NUMBER}": PAIR,
    rf"{NUMBER} \({NUMBER}\)": ["", "detectable"],
}
"""The forms of a column of figures, and the names of their parts."""

LATEX = str.maketrans(
    {char: rf"\{char}" for char in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "±": r"$\pm$", "Δ": r"$\Delta$"}
)


def write_tables(folder: Path, section: Section) -> None:
    seen = Counter[str]()
    for table in [*section.tables, *section.published]:
        topic = re.split(r":|\n| \((?!\d)", table.title)[0]
        name = "-".join(re.findall("[a-z0-9]+", topic.lower()))[:80]
        seen[name] += 1
        name += f"_{seen[name]}" if seen[name] > 1 else ""
        write_text(folder / f"{name}.tex", latex(table))
        write_text(folder / f"{name}.csv", spreadsheet(table))
    write_text(folder / "metrics.csv", _csv(_metrics(section)))


def latex(table: Table) -> str:
    """For the booktabs package."""

    def row(cells: Sequence[str]) -> str:
        text = " & ".join(escaped(cell).translate(LATEX) for cell in cells)
        # These would be read as options of the command that ends the row above.
        return "{}" * text.lstrip().startswith(("[", "*")) + text + r" \\"

    caption = f"{table.title}. {table.note}".removeprefix("Table 1: ").replace("\n", " ").strip()
    lines = [
        r"\begin{table}",
        r"\centering",
        rf"\caption{{{escaped(caption[:1].upper() + caption[1:]).translate(LATEX)}}}",
        rf"\begin{{tabular}}{{l{'r' * (len(table.headers) - 1)}}}",
        r"\toprule",
        row(table.headers),
        r"\midrule",
        *map(row, table.rows),
        r"\bottomrule",
        r"\end{tabular}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


def spreadsheet(table: Table) -> str:
    first, *others = zip(table.headers, *table.rows, strict=True)
    names = [
        f"{above} {name}" if name == BY_FIRST_WORD else name for above, name in zip(("", *first), first, strict=False)
    ]
    columns = [names, *(part for header, *cells in others for part in _split(header, cells, table.title))]
    return _csv(zip(*columns, strict=True))


def _split(header: str, cells: Sequence[str], title: str) -> list[list[Value]]:
    """A column of figures becomes a column for each of their numbers. Any other stays as it is."""
    for shape, parts in SHAPES.items():
        matches = {cell: re.fullmatch(shape, cell) for cell in cells if cell not in ("", MISSING)}
        if all(matches.values()):
            numbers = {cell: list(map(_number, match.groups())) for cell, match in matches.items() if match}
            columns: list[list[Value]] = [
                [name, *(numbers[cell][index] if cell in numbers else None for cell in cells)]
                for index, name in enumerate(_part_names(header, parts, title))
            ]
            return columns[:1] + [column for column in columns[1:] if set(column[1:]) != {None}]
    return [[header, *cells]]


def _part_names(header: str, parts: Sequence[str], title: str) -> list[str]:
    """The halves of a pair are named in its header, or else in the title."""
    if parts == PAIR and header.count(" / ") == 1:
        return header.split(" / ")
    if parts == PAIR and (named := re.search(r"(\w+) / (\w+)", title)):
        parts = named.groups()
    return [f"{header} {part}".strip() for part in parts]


def _number(text: str | None) -> float | None:
    if text is None or text in (MISSING, "none"):
        return None
    return float(text.replace(",", "")) if "." in text else int(text.replace(",", ""))


def _metrics(section: Section) -> Iterator[Sequence[Value]]:
    yield "model", "run", "slice", "metric", "value", "low", "high", "n"
    results: list[Result] = [*section.runs, *section.analyses]
    for result in results:
        for name, estimates in result.metrics.items():
            for metric, own in estimates.items():
                yield result.model, result.key[2], name, metric, own.value, own.low, own.high, own.n


def _csv(rows: Iterable[Sequence[Value]]) -> str:
    file = io.StringIO()
    # All text is quoted, for spreadsheets that split at semicolons.
    writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    writer.writerows([_inert(value) if isinstance(value, str) else value for value in row] for row in rows)
    return file.getvalue()


def _inert(text: str) -> str:
    """A spreadsheet would run these as formulas."""
    return f"'{escaped(text)}" if text.lstrip().startswith(("=", "+", "-", "@")) else escaped(text)
