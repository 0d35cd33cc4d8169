"""Finds, compares with and updates the stored baseline of a run."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from avconflict.harness.comparison import Comparison, compare, unanswered_message
from avconflict.harness.errors import InputError
from avconflict.harness.files import NewerFormatError
from avconflict.harness.report.text import plain
from avconflict.harness.runs import Run, read_runs, write_baseline
from avconflict.harness.settings import Strictness


@dataclass(frozen=True)
class Verdict:
    """A comparison, or the problem that stood in its way."""

    comparison: Comparison | None = None
    problem: str | None = None
    written: str | None = None
    """What an update did."""


def baseline_path(folder: Path, run: Run) -> Path:
    dataset, model, decoder = (_file_name(name) for name in run.key)
    return folder / dataset / model / f"{decoder}.json"


def judge(run: Run, folders: Sequence[Path], strictness: Strictness, *, update: bool) -> Verdict:
    if run.unanswered:
        return Verdict(problem=unanswered_message(run))
    paths = [baseline_path(folder, run) for folder in folders]
    try:
        if update:
            written = _update(paths[0], run)
            return Verdict(compare(run, run, strictness), written=written)
        path = next((path for path in paths if path.exists()), None)
        if path is None:
            raise InputError(f"no baseline at {paths[0]}; if these results are right, store them with --av-update")
        old = _read(path)
        try:
            return Verdict(compare(old, run, strictness))
        except InputError as error:
            raise InputError(f"{path}: {error}\nUse another NAME=, or replace it with --av-update.") from None
    except InputError as error:
        return Verdict(problem=f"{plain(run.title)}: {error}")


def _update(path: Path, run: Run) -> str:
    try:
        old = _read(path) if path.exists() else None
    except InputError as error:
        # A whole run may replace a damaged file, such as one with merge conflicts.
        if isinstance(error, NewerFormatError) or run.is_narrowed:
            raise
        old = None
    changed = (
        sum(key not in old.items or old.items[key].answer != item.answer for key, item in run.items.items())
        if old
        else 0
    )
    if old and run.is_narrowed and old.items.keys() - run.items.keys():
        if changed:
            raise InputError(
                f"{path} was left as it is: it holds {len(old.items):,} questions, and this narrowed run would "
                f"replace them with {len(run.items):,}.\nRun --av-update without -k or --av-limit."
            )
        return f"kept {path}, which is fuller and has the same answers"
    write_baseline(path, run)
    return f"wrote {path}" + (f" ({changed:,} answers changed)" if old else "")


def _read(path: Path) -> Run:
    runs = read_runs(path)
    if len(runs) != 1:
        raise InputError(f"{path}: a baseline holds one run, but this holds {len(runs)}")
    return runs[0]


def _file_name(name: str) -> str:
    """One safe path component for any name, and a different one for each."""
    escaped = quote(name, safe="=,+@")
    return f"%2E{escaped[1:]}" if escaped.startswith(".") else escaped
