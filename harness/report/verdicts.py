"""What the gate made of one run or analysis, in words."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

from ..base.errors import first_few
from ..base.text import escaped, escaped_lines
from ..data.questions import YES_NO
from ..plugin.results import Judged
from ..results.baselines import Verdict
from ..results.files import Result
from ..results.gate import MIN_CLIPS, MIN_QUESTIONS
from ..results.result import Run
from ..results.verdict import Comparison
from ..tasks.yes_no.findings import bias_against_baseline
from ..tasks.yes_no.tables import label_with_kind

Status = Literal["failed", "too small", "passed", "stored", "not gated", "skipped"]
TOO_SMALL = f"too small to judge (under {MIN_CLIPS} clips or {MIN_QUESTIONS} questions)"
SLICES_NAMED = 12


@dataclass(frozen=True)
class Outcome:
    key: tuple[str, str, str]
    status: Status
    headline: str
    remarks: list[str] = field(default_factory=list)
    details: list[str] = field(default_factory=list)
    """Each failure in full, which pytest prints by itself."""

    def __str__(self) -> str:
        prefix = {"failed": "FAILED ", "skipped": "Skipped: "}.get(self.status, "")
        return "\n".join([prefix + self.headline, *(f"  {remark}" for remark in self.remarks)])


def outcome_of(judged: Judged) -> Outcome:
    result = judged.run or judged.analysis
    if result:
        return outcome(result, judged.verdict)
    if judged.verdict.problem:
        return _problem(judged.key, judged.verdict.problem)
    return Outcome(judged.key, "skipped", escaped(judged.skipped or ""))


def outcome(result: Result, verdict: Verdict) -> Outcome:
    key, name = result.key, label_with_kind(result)
    if verdict.problem:
        return _problem(key, verdict.problem)
    if verdict.written:
        return Outcome(key, "stored", f"{name}: {escaped(verdict.written)}")
    if verdict.comparison and isinstance(result, Run):
        return _compared(result, verdict.comparison)
    if verdict.drifts:
        drifts = [escaped(str(drift)) for drift in verdict.drifts]
        first = [line.strip() for line in first_few(drifts).split("\n")]
        return Outcome(key, "failed", f"{name}: {len(drifts)} values left the baseline's interval", first, drifts)
    if verdict.drifts is not None:
        return Outcome(key, "passed", f"{name}: no drift")
    return Outcome(key, "not gated", f"{name}: not compared with a baseline")


def _problem(key: tuple[str, str, str], problem: str) -> Outcome:
    first, _, rest = escaped_lines(problem).partition("\n")
    return Outcome(key, "failed", first.rstrip(":"), details=[rest] if rest else [])


def _compared(run: Run, comparison: Comparison) -> Outcome:
    failed, remarks = comparison.regressions, list(_remarks(run, comparison))
    changed = f"{comparison.changed_answers:,} of {len(run.items):,} answers changed"
    if run.is_narrowed:
        changed += f" (a narrowed run: the data set has {run.whole_size:,})"
    if comparison.is_too_small:
        return Outcome(run.key, "too small", f"{label_with_kind(run)}: {TOO_SMALL}; {changed}", remarks)
    if not failed:
        return Outcome(run.key, "passed", f"{label_with_kind(run)}: no regression; {changed}", remarks)
    headline = f"{label_with_kind(run)}: regressed in {len(failed)} of {len(comparison.checked)} checks; {changed}"
    return Outcome(run.key, "failed", headline, remarks, [escaped_lines(str(change)) for change in failed])


def _remarks(run: Run, comparison: Comparison) -> Iterator[str]:
    failed = comparison.regressions
    yield from (change.headline for change in failed[:1])
    if run.kind == YES_NO:
        yield from bias_against_baseline(comparison)
    if (small := comparison.too_small) and not comparison.is_too_small:
        more = f"; and {len(small) - SLICES_NAMED:,} more" if len(small) > SLICES_NAMED else ""
        yield f"Slices {TOO_SMALL}: {escaped('; '.join(small[:SLICES_NAMED]))}{more}"
    if unselected := sum(change.regressed for change in comparison.changes) - len(failed):
        yield f"{unselected} checks that were not selected would fail"
    if comparison.changed_answers and comparison.changed_settings:
        yield f"Since the baseline: {escaped('; '.join(comparison.changed_settings))}"
