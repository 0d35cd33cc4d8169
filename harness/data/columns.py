"""Which column plays which role: the user's word, as in `q.csv:question=prompt_en`, or else its usual names."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from ..base.errors import InputError
from .rows import Columns, Row, column_name, read_rows

Roles = Mapping[str, Sequence[str]]
"""For each role that a user can give a column, the names that it usually goes by."""
_SETTINGS = re.compile(r"(?P<file>.+):(?P<settings>\w+=.*)", re.DOTALL)


def split_settings(source: Path) -> tuple[Path, str]:
    """A path that exists as typed has no settings."""
    found = None if os.path.exists(source) else _SETTINGS.fullmatch(str(source))  # noqa: PTH110
    return (Path(found["file"]), found["settings"]) if found else (source, "")


def bare_file(source: Path) -> Path:
    return split_settings(source)[0]


def named_columns(source: Path, roles: Roles) -> dict[str, str]:
    path, settings = split_settings(source)
    named: dict[str, str] = {}
    for setting in filter(None, settings.split(",")):
        role, _, column = map(str.strip, setting.partition("="))
        if role not in roles or role in named or not column:
            raise InputError(f"{path}: expected ROLE=COLUMN, once each for any of {', '.join(roles)}; not {setting!r}")
        named[role] = column_name(column)
    return named


def read_table(source: Path, roles: Roles, *headers: Columns, flatten: Callable[[Row], list[Row]]) -> list[Row]:
    """Each named column is put in the place of all others that could play its role."""
    path, named = bare_file(source), named_columns(source, roles)
    wanted = [[[column] for column in named.values()]] if named else headers
    rows = [flat for row in read_rows(path, *wanted) for flat in flatten(row)]
    if not named:
        return rows
    for column in named.values():
        if not any(column in row.cells for row in rows):
            raise InputError(f"{path}: no column `{column}`; it has {', '.join(rows[0].cells)}")
    moves = {column if column in roles[role] else roles[role][0]: column for role, column in named.items()}
    displaced = {*named.values(), *(name for role in named for name in roles[role])}
    return [
        Row(
            row.place,
            {name: cell for name, cell in row.cells.items() if name not in displaced}
            | {name: row.cells.get(column) for name, column in moves.items()},
        )
        for row in rows
    ]


def refuse_rivals(rows: Sequence[Row], role: str, names: Sequence[str], agree: Callable[[Row, str, str], bool]) -> None:
    """Stops at the first row where two columns that could play the role do not agree."""
    present = set().union(*(row.cells for row in rows))
    if len(rivals := [name for name in names if name in present]) < 2:
        return
    for row in rows:
        own = [name for name in rivals if name in row.cells]
        for other in own[1:]:
            if not agree(row, own[0], other):
                file = Path(row.place.rpartition(", ")[0]).name
                raise InputError(
                    f"{row.place}: `{own[0]}` and `{other}` differ, and either could be the {role}; "
                    f"name it after the file, as in {file}:{role}={other}"
                )
