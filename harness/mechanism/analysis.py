"""An analysis is a task that measures with probes. Its gate asks whether values left their baseline's intervals."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

from ..base.errors import InputError, first_few
from ..base.files import file_name
from ..base.options import Options
from ..base.text import escaped
from ..data.datasets import Dataset
from ..data.questions import Question
from ..results.display import NUMBER, Plot, Table
from ..results.items import Item
from ..results.metric import Metric
from ..results.result import Result
from ..results.task import Task
from ..results.verdict import Check, SliceMetric, Strictness, Verdict
from ..stats.estimates import UNDEFINED, Estimate

if TYPE_CHECKING:
    from .study import Study

ROUNDING = 1e-3
DRIFTS_SHOWN = 5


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
        """For its own figures."""
        return file_name("+".join(filter(None, [self.model, self.perturb])))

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

    def _stored_parts(self, as_baseline: bool) -> tuple[dict[str, str | None], str, Mapping[str, object]]:
        return {"analysis": self.kind, "perturb": self.perturb}, "facts", self.items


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
        reason = f"{new.title}: {len(drifts)} values left the baseline's interval"
        first = [line.strip() for line in first_few(drifts, DRIFTS_SHOWN).split("\n")]
        return Verdict(new.key, "failed", reason, new, old, checks, first, drifts)

    def _check(self, old: Result, new: Result, row: str, metric: str, strictness: Strictness) -> Check:
        before, after = (own.metrics.get(row, {}).get(metric, UNDEFINED) for own in (old, new))
        shown = "not measured" if after.value is None else f"{after.value:.3f}"
        if before.value is None or before.low is None or before.high is None:
            headline = f"{row}: newly calibrated, with {metric} {shown}; the baseline screened it out"
            return Check(row, metric, None, after.value, after.n, True, headline)
        headline = f"{row}: {metric} {before.value:.3f} [{before.low:.3f}, {before.high:.3f}] -> {shown}"
        if after.value is None:
            return Check(row, metric, before.value, None, after.n, True, headline)
        change, least = after.value - before.value, self.metrics[metric].tolerance * strictness.tolerance + 1e-9
        has_left = not before.low <= after.value <= before.high and abs(change) > least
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

    def findings(self, results: Sequence[Result]) -> Iterator[str]:
        return (f"{own.title}: {escaped(note)}." for own in results for note in own.notes)

    def plots(self, verdicts: Sequence[Verdict]) -> Iterable[Plot]:
        return self.figures([verdict.result for verdict in verdicts])

    def figures(self, results: Sequence[Any]) -> Iterable[Plot]:
        return ()


def drifting(**tolerances: float) -> dict[str, Metric]:
    """Metrics with the smallest change that can fail, in each one's own unit."""
    return {name: Metric(name, bad="either", unit=NUMBER, tolerance=least) for name, least in tolerances.items()}


def layers_in(text: str, count: float = math.inf) -> list[int]:
    """Of a model with `count` layers."""
    found = re.fullmatch(r"(\d{1,4})(?:-(\d{1,4}))?", text.strip())
    layers = list(range(int(found[1]), int(found[2] or found[1]) + 1)) if found else []
    if not layers:
        raise InputError(f"layers are given as FIRST-LAST, counting from 0, as in 14-27; not {text!r}")
    if layers[-1] >= count:
        raise InputError(f"layers {text}: the model has {count} layers, numbered 0 to {count - 1}")
    return layers
