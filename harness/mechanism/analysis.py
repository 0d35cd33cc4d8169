"""An analysis is a task that measures with probes. Its gate asks whether values left their baseline's intervals."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar

from ..base.errors import InputError
from ..base.files import file_name
from ..base.options import Options
from ..base.text import escaped
from ..data.datasets import Dataset
from ..data.questions import Question
from ..results.causes import CAUSES_SHOWN, in_brief
from ..results.display import NUMBER, Plot, Table, Unit
from ..results.items import Item
from ..results.metric import Metric
from ..results.result import Result
from ..results.task import Task
from ..results.verdict import Cause, Check, SliceMetric, Strictness, Verdict
from ..stats.estimates import UNDEFINED, Estimate

if TYPE_CHECKING:
    from .study import Study

ROUNDING = 1e-3
LOGITS = replace(NUMBER, symbol=" logits")


class Analysis(Result):
    """`metrics` are by row: a slice, a head, a layer or a trial."""

    listed_as = "analyses"
    metrics: dict[str, dict[str, Estimate]] = {}  # noqa: RUF012
    facts: dict[str, dict[str, Any]] = {}  # noqa: RUF012
    """By row: whatever has no interval."""
    items: dict[str, Any] = {}  # noqa: RUF012
    """By question id, for every question that it rests on."""

    @property
    def analysis(self) -> str:
        return self.kind

    @property
    def label_with_task(self) -> str:
        return self.title

    @property
    def folder(self) -> str:
        """For its own figures and interventions."""
        return file_name(self.model_and_setup)

    @property
    def is_narrowed(self) -> bool:
        return self.provenance.get("limit") is not None

    @property
    def answers(self) -> Mapping[str, Item]:
        return {}

    @classmethod
    def _with_id(cls, key: str, item: dict[str, Any]) -> dict[str, Any]:
        return item

    def _row(self, key: str) -> dict[str, Any]:
        return {"id": key, **self.items[key]}

    def _stored_parts(self) -> tuple[dict[str, str | None], str]:
        return {"analysis": self.kind, "perturb": self.perturb}, "facts"

    def _stored_item(self, key: str, as_baseline: bool) -> object:
        return self.items[key]


class AnalysisTask(Task):
    """A new one needs `measure`, and the gated `metrics` with their tolerances."""

    is_analysis = True
    is_costly = True
    none_found = "no question has the label Yes or No"
    result_type: ClassVar[type[Analysis]] = Analysis

    def rows(self, dataset: Dataset) -> list[Question]:
        return dataset.yes_no_rows()

    def check(self, options: Options) -> None:
        if not options.strengths or not all(0 < strength < math.inf for strength in options.strengths):
            raise InputError("the strengths must be finite numbers above 0")
        for text in filter(None, (options.layers, options.intervene_layers)):
            layers_in(text)

    def measure(self, study: "Study") -> Analysis:
        raise NotImplementedError

    def gated_cells(self, old: Any, new: Any) -> Iterable[SliceMetric]:
        """Rows and metrics."""
        return self.cells_in(old, [row for row in old.metrics if row in new.metrics])

    def cells_in(self, old: Result, rows: Iterable[str]) -> list[SliceMetric]:
        return [(row, m) for row in rows for m in self.metrics if old.metrics[row].get(m, UNDEFINED).value is not None]

    def compare(self, old: Result, new: Result, strictness: Strictness) -> Verdict:
        for key in ("questions", "sample", "probe"):
            if old.provenance.get(key) != new.provenance.get(key):
                what = "other settings" if key == "probe" else "other questions"
                raise InputError(f"incomparable: the baseline is for {what} ({old.provenance.get(key)})")
        checks = [self._check(old, new, *cell, strictness) for cell in self.gated_cells(old, new)]
        if not (drifts := [escaped(check.headline) for check in checks if check.regressed]):
            return Verdict(new.key, "passed", f"{new.title}: no drift", new, old, checks)
        if old.provenance.get("clips") not in (None, new.provenance.get("clips")) and "clips" in new.provenance:
            raise InputError("incomparable: its clips are not the baseline's files; check --av-videos")
        causes = [Cause(own.slice, own.metric, self.what_happened(own), own) for own in self.leading(checks)]
        reason = f"{new.title}: {in_brief(causes)}; {len(drifts)} of {len(checks)} values left the baseline's interval"
        first = [escaped(cause.check.headline) for cause in causes[:CAUSES_SHOWN]]
        return Verdict(new.key, "failed", reason, new, old, checks, first, drifts, causes=causes)

    def leading(self, checks: Sequence[Check]) -> list[Check]:
        """The drifts that explain the others: one for each row, the largest against its tolerance first."""
        drifts = [check for check in checks if check.regressed]
        drifts.sort(key=lambda check: -abs(check.change) / (self.metrics[check.metric].tolerance or 1))
        return [next(own for own in drifts if own.slice == row) for row in dict.fromkeys(own.slice for own in drifts)]

    def what_happened(self, check: Check) -> str:
        if check.old is None or check.new is None:
            return f"{check.metric} {'appeared' if check.old is None else 'was not measured'}"
        return super().what_happened(check)

    def _check(self, old: Result, new: Result, row: str, metric: str, strictness: Strictness) -> Check:
        before, after = (own.metrics.get(row, {}).get(metric, UNDEFINED) for own in (old, new))
        unit = self.metrics[metric].unit
        unit = unit if unit.scale != 1 else replace(unit, decimals=3)
        shown = "not measured" if after.value is None else unit.cell(after.value, symbol=True).text
        if before.value is None:
            headline = f"{row}: newly calibrated, with {metric} {shown}; the baseline screened it out"
            return Check(row, metric, None, after.value, after.n, True, headline)
        headline = f"{row}: {metric} {unit.interval(before, outward=False)} -> {shown}"
        if after.value is None:
            return Check(row, metric, before.value, None, after.n, True, headline)
        change, least = after.value - before.value, self.metrics[metric].tolerance * strictness.tolerance + 1e-9
        is_inside = before.low is not None and before.high is not None and before.low <= after.value <= before.high
        has_left = not is_inside and abs(change) > least
        drifted = abs(change) > ROUNDING if strictness.exact else has_left
        return Check(row, metric, before.value, after.value, after.n, drifted, headline, change)

    def why_it_cannot_fail(self, result: Result) -> None:
        """Any value can drift."""

    def tables(self, results: Sequence[Analysis]) -> Iterator[Table]:
        rows = [
            [own.label, name, *(metric.unit.interval(row.get(key)) for key, metric in self.metrics.items())]
            for own in results
            for name, row in own.metrics.items()
        ]
        headers = ["Model", "Row", *(metric.heading for metric in self.metrics.values())]
        yield Table(self.name, self.title or self.name, headers, rows)

    def change_tables(self, verdicts: Sequence[Verdict]) -> Iterator[Table]:
        return iter(())

    def plots(self, verdicts: Sequence[Verdict]) -> Iterable[Plot]:
        return self.figures([verdict.result for verdict in verdicts])

    def figures(self, results: Sequence[Any]) -> Iterable[Plot]:
        return ()


def drifting(unit: Unit = NUMBER, **tolerances: float) -> dict[str, Metric]:
    """Metrics with the smallest change that can fail, as it is stored."""
    return {name: Metric(name, bad="either", unit=unit, tolerance=least) for name, least in tolerances.items()}


def layers_in(text: str, count: float = math.inf) -> list[int]:
    """Of a model with `count` layers."""
    found = re.fullmatch(r"(\d{1,4})(?:-(\d{1,4}))?", text.strip())
    layers = list(range(int(found[1]), int(found[2] or found[1]) + 1)) if found else []
    if not layers:
        raise InputError(f"layers are given as FIRST-LAST, counting from 0, as in 14-27; not {text!r}")
    if layers[-1] >= count:
        raise InputError(f"layers {text}: the model has {count} layers, numbered 0 to {count - 1}")
    return layers
