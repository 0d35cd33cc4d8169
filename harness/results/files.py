"""The JSON form that results and baselines share."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

from ..base.errors import InputError
from ..base.files import read_versioned, validate
from ..base.writing import write_text
from ..data.questions import YES_NO
from ..mechanism.analysis import Analysis
from ..model.jobs import Work
from ..tasks.yes_no.decoder_effects import DecoderEffect
from .items import Item
from .result import Run

SCHEMA = 1

Result = Run | Analysis


def write_baseline(path: Path, result: Result) -> None:
    write_text(path, _object([_pair("schema", SCHEMA), *_lines(result)]) + "\n")


def write_results(
    path: Path, runs: Sequence[Run], analyses: Sequence[Analysis], effects: Sequence[DecoderEffect], work: Work
) -> None:
    members = [_pair("schema", SCHEMA), _pair("work", asdict(work))]
    kinds: dict[str, Sequence[Result]] = {"runs": runs, "analyses": analyses}
    for name, results in kinds.items():
        listed = ",\n".join(_object(_lines(result)) for result in results)
        members.append(f'"{name}": [{listed}]')
    members.append(_pair("decoder_effects", list(map(asdict, effects))))
    write_text(path, _object(members) + "\n")


def read_results(path: Path) -> list[Result]:
    """Of a baseline, which holds one, or of a results file."""
    content = read_versioned(path, SCHEMA)
    if "runs" not in content:
        return [validate(Analysis, content, path) if "analysis" in content else validate(Run, content, path)]
    runs, analyses = content["runs"], content.get("analyses", [])
    if not isinstance(runs, list) or not isinstance(analyses, list):
        raise InputError(f"{path}: `runs` and `analyses` must be lists")
    return [*(validate(Run, run, path) for run in runs), *(validate(Analysis, own, path) for own in analyses)]


def _lines(result: Result) -> list[str]:
    """One line per setting, metric and question, so that a diff shows only what changed."""
    is_run = isinstance(result, Run)
    metrics = (
        _spread(name, {metric: vars(estimate) for metric, estimate in estimates.items()})
        for name, estimates in result.metrics.items()
    )
    items = {key: _item_fields(item) if isinstance(item, Item) else item for key, item in sorted(result.items.items())}
    return [
        *(_pair(name, getattr(result, name)) for name in ("model", "dataset", "decoder" if is_run else "analysis")),
        *([_pair("kind", result.kind)] if isinstance(result, Run) and result.kind != YES_NO else []),
        _spread("provenance", result.provenance),
        _pair("notes", result.notes),
        _spread("counts", result.counts) if isinstance(result, Run) else _spread("facts", result.facts),
        f'"metrics": {_object(metrics)}',
        _spread("items", items),
    ]


def _spread(key: str, members: Mapping[str, object]) -> str:
    return f"{json.dumps(key)}: {_object(_pair(*member) for member in members.items())}"


def _item_fields(item: Item) -> dict[str, Any]:
    values = {field.name: getattr(item, field.name) for field in fields(item)}
    # The answer comes first, where a diff's long line is still in view.
    return {"answer": item.answer, "label": item.label} | {
        name: value for name, value in values.items() if name != "id" and value is not None and value is not False
    }


def _pair(key: str, value: object) -> str:
    return f"{json.dumps(key)}: {json.dumps(value, allow_nan=False)}"


def _object(members: Iterable[str]) -> str:
    return "{\n " + ",\n".join(members).replace("\n", "\n ") + "\n}"
