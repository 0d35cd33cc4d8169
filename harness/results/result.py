"""One task, model, data set and setup: its items, metrics and facts. A baseline is a stored Result."""

import html
import json
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from itertools import starmap
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from pydantic import BaseModel, ConfigDict, field_validator

from ..base.errors import InputError, first_few
from ..base.layout import bulleted
from ..base.options import user_path
from ..base.text import escaped, quoted
from ..base.writing import followed, write_text
from ..data.questions import ALL
from ..model.runner import NOT_ASKED
from ..stats.estimates import Estimate
from .display import Table
from .items import Item, Slice

if TYPE_CHECKING:
    from pandas import DataFrame

    from .task import Task

SCHEMA = 1
YES_NO, GREEDY = "yes-no", "greedy"
"""The defaults, which names and files leave unsaid."""
SWITCHED = {"mute": "muted", "blank": "blanked"}
COLUMNS = ("id", "video", "task", "condition", "text", "label", "answer", "reading", "is_right", "p_yes")
CHOICE_COLUMNS = ("options", "groups", "p_options")
_as_json = json.JSONEncoder(allow_nan=False, check_circular=False).encode

Key = tuple[str, str, str]
"""The data set, the model, and the name that tells its results there apart."""


class Result(BaseModel):
    model_config = ConfigDict(defer_build=True)
    listed_as: ClassVar[str] = "runs"

    model: str
    training_run: str | None = None
    step: int | None = None
    """With `training_run`, of a checkpoint whose folder says which it is."""
    dataset: str
    kind: str = YES_NO
    """The task's name, with its settings."""
    decoder: str = GREEDY
    perturb: str | None = None
    provenance: dict[str, Any]
    notes: list[str] = []
    """What a reader should know about how it was made."""
    counts: dict[str, dict[str, int]] = {}
    metrics: dict[str, dict[str, Estimate]]
    """By slice, for the slices in which every question was answered."""
    items: dict[str, Item]

    @field_validator("items", mode="before")
    @classmethod
    def _restore_ids(cls, items: Any) -> Any:
        if not isinstance(items, dict):
            return items
        return {key: cls._with_id(key, item) if isinstance(item, dict) else item for key, item in items.items()}

    @classmethod
    def _with_id(cls, key: str, item: dict[str, Any]) -> dict[str, Any]:
        return item | {"id": key}

    @field_validator("provenance")
    @classmethod
    def _check_sizes(cls, provenance: dict[str, Any]) -> dict[str, Any]:
        if not all(isinstance(provenance.get(name, 0), int) for name in ("yes_no_questions", "rows")):
            raise ValueError("the numbers of questions must be whole numbers")
        return provenance

    @property
    def task(self) -> "Task":
        from .task import task_named

        return task_named(self.kind)

    @property
    def key(self) -> Key:
        return self.dataset, self.model, run_name(self.kind, self.decoder, self.perturb)

    @property
    def title(self) -> str:
        what = self.model if self.kind == YES_NO else f"{self.kind} of {self.model}"
        setup = " and ".join(name for name in (self.decoder, self.perturb) if name and name != GREEDY)
        return escaped(f"{what} on {self.dataset}" + (f" with {setup}" if setup else ""))

    @property
    def label(self) -> str:
        """The model's name, with whatever makes its row unlike the others."""
        marks = [self.decoder] * (self.decoder != GREEDY) + ["cannot hear"] * (not self.hears) + self.perturbations
        return escaped(f"{self.model} ({', '.join(marks)})" if marks else self.model)

    @property
    def model_and_setup(self) -> str:
        """Names the files that are about this run alone."""
        return "+".join(filter(None, [self.model, self.decoder * (self.decoder != GREEDY), self.perturb]))

    @property
    def label_with_task(self) -> str:
        return self.label if self.kind == YES_NO else f"{self.label} [{escaped(self.kind)}]"

    @property
    def perturbations(self) -> list[str]:
        controls = [word for name, word in SWITCHED.items() if self.provenance.get(name)]
        return controls + ([self.perturb] if self.perturb and self.perturb not in SWITCHED else [])

    @property
    def hears(self) -> bool:
        return self.provenance.get("hears") is not False

    @property
    def questions(self) -> str | None:
        """The fingerprint of the whole data set's."""
        return self.provenance.get("questions")

    @property
    def format(self) -> str | None:
        return self.provenance.get("format")

    @property
    def judge(self) -> str | None:
        return self.provenance.get("judge")

    @property
    def whole_size(self) -> int:
        """How many questions the data set has for this task."""
        return int(self.provenance.get("rows", self.provenance.get("yes_no_questions", 0)))

    @property
    def is_narrowed(self) -> bool:
        """By `-k` or a limit."""
        return len(self.items) < self.whole_size

    @property
    def answers(self) -> Mapping[str, Item]:
        """The items, where those are answers."""
        return self.items

    @cached_property
    def whole(self) -> Slice:
        """All answers, scored or not."""
        return Slice(ALL, list(self.answers.values()))

    @cached_property
    def slices(self) -> dict[str, Slice]:
        """Those that were scored."""
        return {
            name: replace(part, counts=self.counts.get(name, {}), metrics=self.metrics[name])
            for name, part in self.whole.split(self.task.slices_of).items()
            if name in self.metrics
        }

    def refuse_unanswered(self) -> None:
        if unasked := sum(item.error == NOT_ASKED.cause for item in self.answers.values()):
            asked = f"{len(self.items) - unasked:,} of {len(self.items):,} questions"
            raise InputError(f"{self.title}: -x stopped it at a regression after {asked}; run without -x for the rest")
        if missing := [item for item in self.answers.values() if item.answer is None]:
            causes = [f"{escaped(item.video)} {quoted(item.text)}: {escaped(item.error or '')}" for item in missing]
            count = f"{len(causes):,} of {len(self.items):,}"
            raise InputError(f"{self.title}: {count} questions have no answer:\n{first_few(causes, 10)}")

    def changed_since(self, old: "Result") -> int:
        """How many questions have another answer, or another under one of the task's variations."""
        pairs = ((old.items[key], item) for key, item in self.items.items())
        return sum(a.answer != b.answer or bool(a.under and b.under and a.under != b.under) for a, b in pairs)

    def matching(self, part: Slice) -> Slice:
        """This result's answers to the questions of another's slice."""
        return Slice(part.name, [self.items[item.id] for item in part.items])

    def with_items(self, items: Mapping[str, Item]) -> "Result":
        return Result.model_validate(dict(self) | {"items": items})

    def minus(self, other: "Result", metric: str = "accuracy", slice: str = ALL) -> Estimate:
        """This result's metric less the other's, question by question."""
        for what, name, known in ("slice", slice, self.slices), ("metric", metric, self.task.metrics):
            if name not in known:
                raise InputError(f"{self.title} has no {what} {name!r}; it has {', '.join(known)}")
        part = self.slices[slice]
        other.refuse_unanswered()
        if other.kind != self.kind or any(item.id not in other.items for item in part.items):
            raise InputError(f"{self.title} and {other.title} are not of the same task and questions")
        measure = self.task.metrics[metric]
        return measure.change(measure.pair(other.matching(part), part))

    def flat(self) -> dict[str, float]:
        """Each defined value as `slice/metric`, for a logger."""
        every = ((f"{name}/{metric}", e.value) for name, row in self.metrics.items() for metric, e in row.items())
        return {name: value for name, value in every if value is not None}

    def to_pandas(self) -> "DataFrame":
        """A row per question."""
        from pandas import DataFrame

        return DataFrame(map(self._row, self.items), columns=None if self.items else COLUMNS)

    def _row(self, key: str) -> dict[str, Any]:
        item = self.items[key]
        names = (*COLUMNS, *(CHOICE_COLUMNS if item.options else ()))
        return {name: getattr(item, name) for name in names} | (item.scores or {})

    def save(self, path: str | Path) -> None:
        self.write(followed(user_path(str(path))), as_baseline=False)

    def write(self, path: Path, *, as_baseline: bool = True) -> None:
        """A baseline leaves out what moves by rounding, so that it diffs cleanly."""
        write_text(path, json_object([json_pair("schema", SCHEMA), *self.json_lines(as_baseline)]) + "\n")

    def json_lines(self, as_baseline: bool = False) -> list[str]:
        """One line per setting, metric and question, so that a diff shows only what changed."""
        names, plain_rows = self._stored_parts()
        left_out = {name for name, metric in self.task.metrics.items() if as_baseline and metric.moves_by_rounding}
        metrics = (
            _spread(name, ((metric, vars(estimate)) for metric, estimate in row.items() if metric not in left_out))
            for name, row in self.metrics.items()
        )
        return [
            *(json_pair(*pair) for pair in {"model": self.model, "dataset": self.dataset, **names}.items() if pair[1]),
            *(json_pair(name, getattr(self, name)) for name in ("training_run", "step") if self.training_run),
            _spread("provenance", self.provenance.items()),
            json_pair("notes", self.notes),
            _spread(plain_rows, getattr(self, plain_rows).items()),
            f'"metrics": {json_object(metrics)}',
            _spread("items", ((key, self._stored_item(key, as_baseline)) for key in sorted(self.items))),
        ]

    def _stored_parts(self) -> tuple[dict[str, str | None], str]:
        """What names it, and the field that has a row of plain values per slice."""
        names = {"decoder": self.decoder, "kind": None if self.kind == YES_NO else self.kind, "perturb": self.perturb}
        return names, "counts"

    def _stored_item(self, key: str, as_baseline: bool) -> object:
        return self.items[key].stored(as_baseline=as_baseline)

    def _shown(self) -> tuple[list[Table], list[str]]:
        return [table for table in self.task.tables([self]) if table.rows], list(self.task.findings([self]))

    def __repr__(self) -> str:
        return f"<Result: {self.title}, {len(self.items):,} questions>"

    def __str__(self) -> str:
        tables, findings = self._shown()
        return "\n\n".join([self.title, *map(str, tables), bulleted(findings)]).strip()

    def _repr_pretty_(self, printer: Any, is_cycle: bool) -> None:
        printer.text(str(self))

    def _repr_html_(self) -> str:
        tables, findings = self._shown()
        listed = "".join(f"<li>{html.escape(finding)}</li>" for finding in findings)
        return f"<h4>{html.escape(self.title)}</h4>{''.join(t._repr_html_() for t in tables)}<ul>{listed}</ul>"


def run_name(kind: str, decoder: str, perturb: str | None) -> str:
    """Names a baseline's file."""
    name = decoder if kind == YES_NO else f"{kind}+{decoder}".removesuffix(f"+{GREEDY}")
    return f"{name}+{perturb}" if perturb else name


def json_pair(key: str, value: object) -> str:
    return f"{_as_json(key)}: {_as_json(value)}"


def json_object(members: Iterable[str]) -> str:
    inside = ",\n".join(members).replace("\n", "\n ")
    return f"{{\n {inside}\n}}"


def _spread(key: str, members: Iterable[tuple[str, object]]) -> str:
    return f"{_as_json(key)}: {json_object(starmap(json_pair, members))}"
