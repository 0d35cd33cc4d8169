"""Pairs the runs of two files or folders, and compares each pair."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from .base.errors import InputError
from .data.prompting import Strictness
from .report.published import is_publication
from .results.baselines import Verdict, against
from .results.files import Result, read_results

RunKey = tuple[str, str, str]


@dataclass(frozen=True)
class Diff:
    judged: list[tuple[Result, Verdict]]
    only_old: list[Result]


def diff_runs(old_path: Path, new_path: Path, strictness: Strictness) -> Diff:
    old, new = results_in([old_path]), results_in([new_path])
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


def results_in(paths: Sequence[Path]) -> dict[RunKey, Result]:
    """Each path is a baseline, a results file, or a folder of them."""
    runs: dict[RunKey, Result] = {}
    for path in paths:
        found = [(file, run) for file in result_files(path) for run in read_results(file)]
        if not found:
            raise InputError(f"{path}: holds no baselines or results")
        for file, run in found:
            if run.key in runs:
                raise InputError(f"{file}: a second run of {run.title}")
            runs[run.key] = run
    return runs


def result_files(path: Path) -> list[Path]:
    return [file for file in sorted(path.rglob("*.json")) if not is_publication(file)] if path.is_dir() else [path]
