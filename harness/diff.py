"""Pairs the runs of two files or folders, and compares each pair."""

from dataclasses import dataclass
from pathlib import Path

from avconflict.harness.baselines import Verdict, against
from avconflict.harness.errors import InputError
from avconflict.harness.result_files import Result, read_results
from avconflict.harness.settings import Strictness

RunKey = tuple[str, str, str]


@dataclass(frozen=True)
class Diff:
    judged: list[tuple[Result, Verdict]]
    only_old: list[Result]


def diff_runs(old_path: Path, new_path: Path, strictness: Strictness) -> Diff:
    old, new = _runs_in(old_path), _runs_in(new_path)
    if old_path.is_file() and new_path.is_file() and len(old) == len(new) == 1:
        old = dict(zip(new, old.values(), strict=True))  # Two single runs are meant as a pair, whatever their names.
    judged = []
    for key, run in new.items():
        try:
            if key not in old:
                raise InputError("no run with this data set, model name and decoder")
            judged.append((run, against(old[key], run, strictness)))
        except InputError as error:
            judged.append((run, Verdict(problem=f"{run.title} in {new_path}, against {old_path}: {error}")))
    return Diff(judged, [run for key, run in old.items() if key not in new])


def _runs_in(path: Path) -> dict[RunKey, Result]:
    runs: dict[RunKey, Result] = {}
    for file in sorted(path.rglob("*.json")) if path.is_dir() else [path]:
        for run in read_results(file):
            if run.key in runs:
                raise InputError(f"{file}: a second run of {run.title} in {path}")
            runs[run.key] = run
    if not runs:
        raise InputError(f"{path}: holds no baselines or results")
    return runs
