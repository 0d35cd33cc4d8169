"""A run against its baseline: each cell's change, the gate's verdict on it, and the questions behind it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from ..base.errors import InputError, first_few
from ..base.text import escaped, percent, points, quoted
from ..data.prompting import Strictness
from ..data.questions import YES_NO
from ..tasks.open_answers.gate import ScoreGate
from ..tasks.open_answers.metrics import METRICS, OPENING, metrics_of
from ..tasks.open_answers.scoring import scored_alike
from .gate import Gate
from .items import Item
from .result import Run

FLIPS_SHOWN = 5
NOT_SHARES: dict[str, Callable[[Any], str]] = {
    "cider": lambda value: f"{100 * value:.1f}",
    "meteor": lambda value: f"{100 * value:.1f}",
    "judge_score": "{:.2f}".format,
}


@dataclass(frozen=True, repr=False)
class Change:
    """One metric on one slice, against the baseline. Values are fractions."""

    slice: str
    metric: str
    old: float | None
    new: float | None
    change: float
    low: float
    high: float
    n: int
    p: float
    """After Holm's correction."""
    regressed: bool
    flipped: int
    first_flips: list[str] = field(default_factory=list)
    reason: str = ""
    """Why it regressed, if not for its p."""

    def __repr__(self) -> str:
        return f"<{self.metric} {self.with_interval}>"

    @property
    def with_interval(self) -> str:
        shown = "{:+.2f}".format if self.metric == "judge_score" else points
        return f"{shown(self.change)} [{shown(self.low)}, {shown(self.high)}]"

    @property
    def headline(self) -> str:
        p = "p < 0.001" if self.p < 0.001 else f"p = {self.p:.3f}"
        shown = NOT_SHARES.get(self.metric, percent)
        change = self.with_interval if self.metric == "judge_score" else self.with_interval.replace(" ", " points ", 1)
        return (
            f"{self.metric} on {escaped(self.slice)}: {shown(self.old)} -> {shown(self.new)}, "
            f"{change}, {self.reason or p}, n = {self.n:,}"
        )

    def __str__(self) -> str:
        flips = [f"{self.flipped:,} flipped, first:", *(f"  {flip}" for flip in self.first_flips)]
        return "\n".join([self.headline, *(flips if self.flipped else [])])


@dataclass(frozen=True)
class Comparison:
    changes: list[Change]
    changed_answers: int
    detectable_drops: dict[str, float | None]
    """Of accuracy, by slice. None where losing every right answer would not fail."""
    changed_settings: list[str]
    selected: list[tuple[str, str]] | None = None
    """The slices and metrics that tests look at, if not all."""
    small_slices: list[str] = field(default_factory=list)
    """Those in which a large drop could be missed. They can still fail."""

    @property
    def checked(self) -> list[Change]:
        selected = None if self.selected is None else set(self.selected)
        return [change for change in self.changes if selected is None or (change.slice, change.metric) in selected]

    @property
    def regressions(self) -> list[Change]:
        return [change for change in self.checked if change.regressed]

    @property
    def too_small(self) -> list[str]:
        """The checked slices that did not fail, but are too small for that to clear them."""
        unfailed = {change.slice for change in self.checked} - {change.slice for change in self.regressions}
        return [name for name in self.small_slices if name in unfailed]

    @property
    def is_too_small(self) -> bool:
        """Nothing failed, and no checked slice is large enough to judge."""
        return bool(self.too_small) and {change.slice for change in self.checked} == set(self.too_small)

    def change(self, slice_name: str, metric: str) -> Change:
        return next(change for change in self.changes if (change.slice, change.metric) == (slice_name, metric))


def unanswered_message(run: Run) -> str:
    causes = [f"{escaped(item.video)} {quoted(item.text)}: {escaped(item.error or '')}" for item in run.unanswered]
    return f"{escaped(run.title)}: {len(causes):,} of {len(run.items):,} questions have no answer:\n{first_few(causes, 10)}"


def check_comparable(old: Run, new: Run) -> None:
    for run in (old, new):
        if run.unanswered:
            raise InputError(unanswered_message(run))
    if old.kind != new.kind:
        raise InputError(f"incomparable: the baseline is of {old.kind} questions, and this run of {new.kind}")
    if (judge := old.provenance.get("judge")) != new.provenance.get("judge"):
        had = f"the judge {judge}" if judge else "no judge"
        raise InputError(f"incomparable: the baseline had {had}, and --av-judge must be the same")
    absent = [key for key in new.items if key not in old.items]
    if old.provenance.get("questions") != new.provenance.get("questions"):
        if _differ_in_zeros(old, new):
            raise InputError("incomparable: the clips' ids have other leading zeros, as after a spreadsheet")
        gone = sum(key not in new.items for key in old.items)
        counts = f" ({len(absent):,} are new or changed" + (")" if new.is_narrowed else f", {gone:,} are gone)")
        raise InputError(f"incomparable: the baseline is for other questions, labels or conditions{counts}")
    if absent:
        raise InputError(f"incomparable: the baseline lacks {len(absent):,} of these {len(new.items):,} questions")
    counted, *_ = metrics = ["accuracy"] if new.kind == YES_NO else _open_metrics(new)
    needed = set() if new.kind == YES_NO else set(metrics) - {OPENING}
    if not all(needed <= set(run.items[key].scores or ()) for run in (old, new) for key in new.items):
        raise InputError(f"incomparable: some answers lack one of the scores {', '.join(sorted(needed))}")
    sizes = {name: estimates[counted].n for name, estimates in new.metrics.items() if counted in estimates}
    if not sizes or sizes != {name: len(items) for name, items in new.slices.items()}:
        raise InputError("incomparable: the new run's questions are not those that its metrics were counted on")


def _differ_in_zeros(old: Run, new: Run) -> bool:
    theirs, ours = ({item.video for item in run.items.values()} for run in (old, new))
    return not ours <= theirs and {video.lstrip("0") for video in ours} <= {video.lstrip("0") for video in theirs}


def compare(old: Run, new: Run, strictness: Strictness) -> Comparison:
    check_comparable(old, new)
    old, new = scored_alike(old, new)
    sides = old.items, new.slices, strictness.tolerance
    gate = Gate(*sides) if new.kind == YES_NO else ScoreGate(*sides, _open_metrics(new))
    return Comparison(
        [_change(gate, name, metric, strictness.exact) for name, metric in gate.cells],
        changed_answers=sum(item.answer != old.items[key].answer for key, item in new.items.items()),
        detectable_drops={name: gate.detectable_drop(name) for name in new.slices},
        changed_settings=[
            f"{key} {old.provenance.get(key)} -> {new.provenance.get(key)}"
            for key in old.provenance | new.provenance
            if old.provenance.get(key) != new.provenance.get(key)
        ],
        small_slices=[name for name in new.slices if gate.is_too_small(name) and not strictness.exact],
    )


def _open_metrics(run: Run) -> list[str]:
    return metrics_of(run.kind, judged="judge" in run.provenance)


def _change(gate: Gate, name: str, metric: str, exact: bool) -> Change:
    paired = gate.cells[name, metric]
    before, after = (side.items for side in gate.sides[name])
    failure = gate.fails(name, metric)
    reason = ""
    if failure == "collapse":
        reason = f"a collapse ({paired.lost(gate.better(metric)).sum():,.0f} answers' worth lost)"
    # The flips that went the way of the change are the ones that explain it.
    explaining = paired.moves * (paired.change or -1)
    flips = sorted((explaining > 0).nonzero()[0].tolist(), key=lambda index: -explaining[index])
    if exact and not failure:
        flips = [index for index, item in enumerate(after) if item.answer != before[index].answer]
        reason = "answers changed in an exact comparison" if flips else ""
    most = METRICS[metric].ceiling if metric in METRICS else 1
    low, high = (max(-most, min(most, bound)) for bound in paired.interval())
    return Change(
        slice=name,
        metric=metric,
        old=paired.old,
        new=paired.new,
        change=paired.change,
        low=low,
        high=high,
        n=paired.n,
        p=gate.p_values[name, metric],
        regressed=bool(failure or reason),
        flipped=len(flips),
        first_flips=[_describe_flip(before[index], after[index]) for index in flips[:FLIPS_SHOWN]],
        reason=reason,
    )


def _describe_flip(old: Item, new: Item) -> str:
    length, truth = (30, new.label) if new.is_yes_no else (70, quoted(new.label))
    answers = f"{quoted(old.answer or '', length)} -> {quoted(new.answer or '', length)}"
    return f"{escaped(new.video)} {quoted(new.text)} (truth {truth}): {answers}"
