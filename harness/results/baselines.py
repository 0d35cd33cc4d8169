"""Finds, compares with and updates the stored baseline of a run or an analysis."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ..base.errors import InputError
from ..base.files import NewerFormatError, file_name
from ..base.text import escaped
from ..data.prompting import Strictness
from ..mechanism.analysis import Analysis, Drift, drifts
from .files import Result, read_results, write_baseline
from .result import Run
from .verdict import Comparison, compare, unanswered_message


@dataclass(frozen=True)
class Verdict:
    """A run's comparison or an analysis's drifts, or the problem that stood in the way."""

    comparison: Comparison | None = None
    drifts: list[Drift] | None = None
    problem: str | None = None
    written: str | None = None
    """What an update did."""

    @property
    def regressed(self) -> bool:
        return bool(self.drifts or (self.comparison and self.comparison.regressions))


def against(old: Result, new: Result, strictness: Strictness) -> Verdict:
    if isinstance(old, Run) and isinstance(new, Run):
        return Verdict(comparison=compare(old, new, strictness))
    if isinstance(old, Analysis) and isinstance(new, Analysis) and old.analysis == new.analysis:
        return Verdict(drifts=drifts(old, new, strictness))
    raise InputError(f"incomparable: the baseline is {escaped(old.title)}")


def stored_baseline(key: tuple[str, str, str], folders: Sequence[Path]) -> tuple[Path, Result]:
    paths = [_path(folder, key) for folder in folders]
    path = next((path for path in paths if path.exists()), None)
    if path is None:
        raise InputError(f"no baseline at {paths[0]}; if these results are right, store them with --av-update")
    return path, _read(path)


def judge(result: Result, folders: Sequence[Path], strictness: Strictness, *, update: bool) -> Verdict:
    if isinstance(result, Run) and result.unanswered:
        return Verdict(problem=unanswered_message(result))
    try:
        if update:
            written = _update(result, folders)
            return replace(against(result, result, strictness), written=written)
        path, old = stored_baseline(result.key, folders)
        try:
            return against(old, result, strictness)
        except InputError as error:
            raise InputError(f"{path}: {error}\nUse another NAME=, or replace it with --av-update.") from None
    except InputError as error:
        return Verdict(problem=f"{escaped(result.title)}: {error}")


def _update(new: Result, folders: Sequence[Path]) -> str:
    paths = [_path(folder, new.key) for folder in folders]
    # Writing to the first folder hides a baseline in a later one, as good as replacing it.
    path = next((path for path in paths if path.exists()), paths[0])
    try:
        old = _read(path) if path.exists() else None
    except InputError as error:
        # A whole run may replace a damaged file, such as one with merge conflicts.
        if isinstance(error, NewerFormatError) or new.is_narrowed:
            raise
        old = None
    for control in ("mute", "blank"):
        if old and new.provenance.get(control) and not old.provenance.get(control):
            raise InputError(f"{path} was left as it is: store a run with --av-{control} under a NAME= of its own")
    if old and "judge" in old.provenance and "judge" not in new.provenance:
        raise InputError(f"{path} was left as it is: it holds a judge's verdicts; add --av-judge, or delete it")
    changed = None
    if isinstance(old, Run) and isinstance(new, Run):
        changed = sum(key not in old.items or old.items[key].answer != item.answer for key, item in new.items.items())
    if old and new.is_narrowed and old.items.keys() - new.items.keys():
        if changed == 0:
            return f"kept {path}, which is fuller and has the same answers"
        raise InputError(
            f"{path} was left as it is: it holds {len(old.items):,} questions, and this narrowed run would "
            f"replace them with {len(new.items):,}.\nUpdate without -k, --av-limit or a smaller --av-questions."
        )
    write_baseline(paths[0], new)
    return f"wrote {paths[0]}" + ("" if changed is None else f" ({changed:,} answers changed)")


def _read(path: Path) -> Result:
    results = read_results(path)
    if len(results) != 1:
        raise InputError(f"{path}: a baseline holds one run, but this holds {len(results)}")
    return results[0]


def _path(folder: Path, key: tuple[str, str, str]) -> Path:
    dataset, model, kind = map(file_name, key)
    return folder / dataset / model / f"{kind}.json"
