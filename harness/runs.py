"""One model's results on one data set with one decoder, and the JSON form that results and baselines share."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import asdict, fields
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import BaseModel, field_validator

from avconflict.harness.errors import InputError
from avconflict.harness.files import read_versioned, validate, write_text
from avconflict.harness.items import Item
from avconflict.harness.jobs import Work
from avconflict.harness.metrics import Estimate
from avconflict.harness.questions import by_slice

SCHEMA = 1


class Run(BaseModel):
    model: str
    dataset: str
    decoder: str
    provenance: dict[str, Any]
    notes: list[str] = []
    """What a reader should know about how the answers were made."""
    counts: dict[str, dict[str, int]] = {}
    metrics: dict[str, dict[str, Estimate]]
    """By slice, for the slices in which every question was answered."""
    items: dict[str, Item]

    @field_validator("items", mode="before")
    @classmethod
    def _restore_ids(cls, items: Any) -> Any:
        if not isinstance(items, dict):
            return items
        return {key: item | {"id": key} if isinstance(item, dict) else item for key, item in items.items()}

    @property
    def key(self) -> tuple[str, str, str]:
        return self.dataset, self.model, self.decoder

    @property
    def title(self) -> str:
        return f"{self.model} on {self.dataset}" + ("" if self.decoder == "greedy" else f" with {self.decoder}")

    @cached_property
    def slices(self) -> dict[str, list[Item]]:
        """The items of each scored slice."""
        return {name: items for name, items in by_slice(self.items.values()).items() if name in self.metrics}

    @property
    def unanswered(self) -> list[Item]:
        return [item for item in self.items.values() if item.answer is None]

    @property
    def is_narrowed(self) -> bool:
        """By `-k` or a limit."""
        return bool(len(self.items) < self.provenance.get("yes_no_questions", 0))


def write_baseline(path: Path, run: Run) -> None:
    write_text(path, _object([_pair("schema", SCHEMA), *_run_lines(run)]) + "\n")


def write_results(path: Path, runs: Sequence[Run], work: Work) -> None:
    listed = ",\n".join(_object(_run_lines(run)) for run in runs)
    write_text(path, _object([_pair("schema", SCHEMA), _pair("work", asdict(work)), f'"runs": [{listed}]']) + "\n")


def read_runs(path: Path) -> list[Run]:
    """Of a baseline, which holds one, or of a results file."""
    content = read_versioned(path, SCHEMA)
    listed = content.get("runs", [content])
    if not isinstance(listed, list):
        raise InputError(f"{path}: `runs` must be a list")
    return [validate(Run, run, path) for run in listed]


def _run_lines(run: Run) -> list[str]:
    """One line per setting, metric and question, so that a diff shows only what changed."""
    metrics = (
        f"{json.dumps(name)}: {_object(_pair(metric, vars(estimate)) for metric, estimate in estimates.items())}"
        for name, estimates in run.metrics.items()
    )
    return [
        *(_pair(name, getattr(run, name)) for name in ("model", "dataset", "decoder")),
        f'"provenance": {_object(_pair(*entry) for entry in run.provenance.items())}',
        _pair("notes", run.notes),
        f'"counts": {_object(_pair(*entry) for entry in run.counts.items())}',
        f'"metrics": {_object(metrics)}',
        f'"items": {_object(_pair(key, _item_fields(run.items[key])) for key in sorted(run.items))}',
    ]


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
