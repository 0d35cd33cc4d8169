"""Decides which changes from a baseline are regressions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from avconflict.harness.errors import InputError, first_few
from avconflict.harness.items import Item
from avconflict.harness.paired import GATED, Answers, PairedChange
from avconflict.harness.questions import ALL
from avconflict.harness.report.text import percent, plain, points, quoted
from avconflict.harness.resampling import holm
from avconflict.harness.runs import Run
from avconflict.harness.settings import Strictness

ALPHA = 0.05
FLIPS_SHOWN = 5

Cell = tuple[str, str]
"""A slice and a metric."""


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

    def __repr__(self) -> str:
        return f"<{self.metric} {points(self.change)}>"

    @property
    def headline(self) -> str:
        p = "p < 0.001" if self.p < 0.001 else f"p = {self.p:.3f}"
        return (
            f"{self.metric} on {plain(self.slice)}: {percent(self.old)} -> {percent(self.new)}, "
            f"{points(self.change)} points [{points(self.low)}, {points(self.high)}], {p}, n = {self.n:,}"
        )

    def __str__(self) -> str:
        flips = [f"{self.flipped:,} flipped, first:", *(f"  {flip}" for flip in self.first_flips)]
        return "\n".join([self.headline, *(flips if self.flipped else [])])


@dataclass(frozen=True)
class Comparison:
    changes: list[Change]
    changed_answers: int
    detectable_drops: dict[str, float | None]
    """Of accuracy, by slice. None where the slice is too small for any."""
    changed_settings: list[str]

    @property
    def regressions(self) -> list[Change]:
        return [change for change in self.changes if change.regressed]

    def change(self, slice_name: str, metric: str) -> Change:
        return next(change for change in self.changes if (change.slice, change.metric) == (slice_name, metric))


def gated_metrics(labels: set[str]) -> list[str]:
    return [metric for metric, gated in GATED.items() if gated.labels <= labels]


def unanswered_message(run: Run) -> str:
    causes = [f"{plain(item.video)} {quoted(item.text)}: {plain(item.error or '')}" for item in run.unanswered]
    return (
        f"{plain(run.title)}: {len(causes):,} of {len(run.items):,} questions have no answer:\n{first_few(causes, 10)}"
    )


def check_comparable(old: Run, new: Run) -> None:
    for run in (old, new):
        if run.unanswered:
            raise InputError(unanswered_message(run))
    absent = [key for key in new.items if key not in old.items]
    if old.provenance.get("questions") != new.provenance.get("questions"):
        gone = sum(key not in new.items for key in old.items)
        counts = f" ({len(absent):,} are new or changed" + (")" if new.is_narrowed else f", {gone:,} are gone)")
        raise InputError(f"incomparable: the baseline is for other questions, labels or conditions{counts}")
    if absent:
        raise InputError(f"incomparable: the baseline lacks {len(absent):,} of these {len(new.items):,} questions")
    if not new.slices:
        raise InputError("incomparable: the new run has no scored slice")


def compare(old: Run, new: Run, strictness: Strictness) -> Comparison:
    check_comparable(old, new)
    sides = {
        name: (Answers([old.items[item.id] for item in items]), Answers(items)) for name, items in new.slices.items()
    }
    cells = {
        (name, metric): PairedChange(metric, *sides[name])
        for name, items in new.slices.items()
        for metric in gated_metrics({item.label for item in items})
    }
    p_values = _corrected(cells, sides)
    tolerance = strictness.tolerance / 100

    changes = []
    for (name, metric), paired in cells.items():
        before, after = (side.items for side in sides[name])
        size = abs(paired.change) if metric == "yes_rate" else -paired.change
        regressed = p_values[name, metric] <= ALPHA and size > tolerance + 1e-12
        if regressed and metric == "yes_rate":
            regressed = not _is_improvement(name, cells, before, after)
        flips = list((paired.moves * (paired.change or -1) > 0).nonzero()[0])
        if strictness.exact and not regressed:
            flips = [index for index, item in enumerate(after) if item.answer != before[index].answer]
            regressed = bool(flips)
        shown = [_describe_flip(before[index], after[index]) for index in flips[:FLIPS_SHOWN]]
        changes.append(
            Change(name, metric, paired.old, paired.new, paired.change, *paired.interval(), paired.n,
                   p_values[name, metric], regressed, len(flips), shown)
        )  # fmt: skip

    drops = {name: cells[name, "accuracy"].detectable_drop(ALPHA / len(cells)) for name in sides}
    return Comparison(
        changes,
        changed_answers=sum(item.answer != old.items[key].answer for key, item in new.items.items()),
        detectable_drops={name: drop and max(drop, tolerance) for name, drop in drops.items()},
        changed_settings=[
            f"{key} {old.provenance.get(key)} -> {new.provenance.get(key)}"
            for key in old.provenance | new.provenance
            if old.provenance.get(key) != new.provenance.get(key)
        ],
    )


def _corrected(cells: Mapping[Cell, PairedChange], sides: Mapping[str, tuple[Answers, Answers]]) -> dict[Cell, float]:
    """Holm over the distinct tests. A cell in which nothing moved cannot fail, and two that are one test count once."""
    tests, raw = {}, {}
    for (name, metric), paired in cells.items():
        if paired.per_clip.any():
            moved = paired.moves.nonzero()[0]
            test = tests[name, metric] = (
                metric if metric in ("yes_rate", "instruction_following") else "accuracy",
                tuple(sides[name][1].items[index].id for index in moved),
                paired.per_clip[paired.per_clip != 0].tobytes(),
            )
            raw[test] = paired.p_moved if metric == "yes_rate" else paired.p_fell
    adjusted = dict(zip(raw, holm(list(raw.values())), strict=True))
    return {cell: adjusted[tests[cell]] if cell in tests else 1.0 for cell in cells}


def _is_improvement(
    name: str, cells: Mapping[Cell, PairedChange], before: Sequence[Item], after: Sequence[Item]
) -> bool:
    """A shift in Yes-rate passes if it only fixes answers, or comes with a significant gain in balanced accuracy."""
    if all(new.is_right for old, new in zip(before, after, strict=True) if old.reading != new.reading):
        return True
    here = cells[name, "balanced_accuracy"]
    # A slice with few of one label cannot show a gain by itself, so the whole run may show it.
    overall = cells.get((ALL, "balanced_accuracy"), here)
    return here.change > 0 and min(here.p_rose, overall.p_rose) <= ALPHA / 2


def _describe_flip(old: Item, new: Item) -> str:
    answers = f"{quoted(old.answer or '', 30)} -> {quoted(new.answer or '', 30)}"
    return f"{plain(new.video)} {quoted(new.text)} (truth {new.label}): {answers}"
