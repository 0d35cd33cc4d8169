"""Reads results and baselines, and writes a run's results file."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from ..base.allocation import rare_collections
from ..base.errors import InputError
from ..base.files import read_json_object, read_versioned, validate
from ..base.writing import write_text
from ..model.jobs import Work
from .result import SCHEMA, YES_NO, Key, Result, json_object, json_pair
from .task import task_named

LISTS = ("runs", "analyses")


def write_results(path: Path, results: Sequence[Result], work: Work, appendices: Mapping[str, object]) -> None:
    members = [json_pair("schema", SCHEMA), json_pair("work", asdict(work))]
    for name in LISTS:
        listed = ",\n".join(json_object(result.json_lines()) for result in results if result.listed_as == name)
        members.append(f'"{name}": [{listed}]')
    members += (json_pair(*pair) for pair in {"decoder_effects": [], **appendices}.items())
    write_text(path, json_object(members) + "\n")


@rare_collections()
def read_results(path: Path) -> list[Result]:
    """Of a baseline, which holds one, or of a results file."""
    content = read_versioned(path, SCHEMA)
    lists = [content.get(name, []) for name in LISTS] if "runs" in content else [[content]]
    if not all(isinstance(own, list) and all(isinstance(result, dict) for result in own) for own in lists):
        raise InputError(f"{path}: `runs` and `analyses` must be lists of results")
    return [_result(result, path) for own in lists for result in own]


def _result(content: dict[str, Any], path: Path) -> Result:
    kind = str(content.get("analysis", content.get("kind", YES_NO)))
    try:
        task = task_named(kind)
    except InputError as error:
        raise InputError(f"{path}: {error}. If a package adds this task, install it") from None
    return validate(task.result_type, content | {"kind": kind}, path)


def results_in(paths: Sequence[Path]) -> dict[Key, Result]:
    """Each path is a baseline, a results file, or a folder of them."""
    results: dict[Key, Result] = {}
    for path in paths:
        found = [(file, result) for file in result_files(path) for result in read_results(file)]
        if not found:
            raise InputError(f"{path}: holds no baselines or results")
        for file, result in found:
            if results.setdefault(result.key, result) is not result:
                raise InputError(f"{file}: a second run of {result.title}; `avconflict diff` compares two of one name")
    return results


def result_files(path: Path) -> list[Path]:
    return [file for file in sorted(path.rglob("*.json")) if not _is_publication(file)] if path.is_dir() else [path]


def _is_publication(path: Path) -> bool:
    """A user's data set or model may have the folder's name too."""
    return path.parent.name == "published" and "published" in read_json_object(path)
