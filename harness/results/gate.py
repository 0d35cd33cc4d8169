"""Decides which changes from a baseline's answers are regressions, for any task's metrics."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from ..base.errors import InputError
from ..base.text import escaped
from ..data.questions import ALL
from ..stats.paired import Paired
from ..stats.resampling import holm
from .causes import FLIPS_SHOWN, describe_flip, evidence, find_causes, in_brief, largest_first
from .display import PERCENT
from .items import Item, Slice
from .metric import Metric
from .result import Result
from .verdict import Check, SliceMetric, Strictness, Verdict

ALPHA = 0.05
MIN_CLIPS, MIN_QUESTIONS = 6, 30
"""With fewer of either, a drop of 50 points can be missed more than once in twenty."""
TOO_SMALL = f"too small to judge (under {MIN_CLIPS} clips or {MIN_QUESTIONS} questions)"
SLICES_NAMED = 12


class Gate:
    """The tests of all cells of a run, corrected together."""

    def __init__(
        self,
        old: Slice,
        parts: Mapping[str, Slice],
        metrics: Mapping[SliceMetric, Metric],
        tolerance: float,
        looks: int = 1,
    ) -> None:
        """`parts` were cut from the new answers, and `old` has the same questions as those."""
        self.sides = {name: (old.cut(name, part.places), part) for name, part in parts.items()}
        self._metrics, self.tolerance, self._looks = metrics, tolerance, looks
        self.cells = {cell: metric.pair(*self.sides[cell[0]]) for cell, metric in metrics.items()}
        self.p_values, self._tests = self._corrected()
        self._members = np.zeros((len(old.items), len(parts)), bool)
        """[questions, slices]"""
        for column, part in enumerate(parts.values()):
            self._members[part.places, column] = True
        self._size = np.count_nonzero(self._members.any(1))
        # One more lost answer makes a collapse by chance about ten times rarer.
        self._margin = max(2, math.log10(len(self.cells) or 1)) + math.log10(looks)

    @cached_property
    def whole(self) -> tuple[Slice, Slice]:
        """All of the run's questions, even where `-k` left out the slice that holds them."""
        if ALL in self.sides:
            return self.sides[ALL]
        old, new = (
            {item.id: item for part in side for item in part.items} for side in zip(*self.sides.values(), strict=True)
        )
        return Slice(ALL, list(old.values())), Slice(ALL, list(new.values()))

    def is_trade(self, name: str, metric: str) -> bool:
        """It fell by enough to fail, and its metric let it pass."""
        own, cell = self._metrics[name, metric], (name, metric)
        return bool(
            own.better > 0 and self._reason(own, self.cells[cell], self.p_values[cell]) and not self.fails(*cell)
        )

    def fails(self, name: str, metric: str) -> str | None:
        """The reason, if it does."""
        own = self._metrics[name, metric]
        reason = self._reason(own, self.cells[name, metric], self.p_values[name, metric])
        return None if reason and own.is_excused(self, name) else reason

    def overlapping(self, name: str) -> dict[str, int]:
        """How many questions it shares with each slice that it meets."""
        shared = self._members[self.sides[name][1].places].sum(0).tolist()
        return {other: count for other, count in zip(self.sides, shared, strict=True) if count}

    def detectable_drop(self, name: str, metric: str) -> float | None:
        shared, own = self.overlapping(name), self._metrics[name, metric]
        # Such a drop moves this slice and those that hold a part of it, and Holm would count their tests.
        moved = 1 + sum(count < shared[name] for count in shared.values())
        tests = max(self._tests, moved * len(self.cells) / len(self.sides))
        return self.cells[name, metric].detectable_drop(
            lambda paired: bool(self._reason(own, paired, paired.p_fell * tests * self._looks)),
            self.tolerance * own.tolerance,
        )

    def _reason(self, metric: Metric, paired: Paired, p_value: float) -> str | None:
        harm = -metric.better * paired.change if metric.better else abs(paired.change)
        if harm <= self.tolerance * metric.tolerance + 1e-12:
            return None
        if p_value <= ALPHA:
            return _p_text(p_value)
        lost = paired.lost(metric.better).sum()
        # Slices are many, so they need a margin against chance. The whole run is one.
        if (paired.n == self._size and lost >= paired.n / 2) or paired.collapsed(metric.better, self._margin):
            return f"a collapse ({lost:,.0f} answers' worth lost)"
        return None

    def _corrected(self) -> tuple[dict[SliceMetric, float], int]:
        """Holm over the distinct tests: a cell in which nothing moved cannot fail, and equal cells count once."""
        tests, raw = {}, {}
        for cell, paired in self.cells.items():
            if paired.per_clip.any():
                places, better = self.sides[cell[0]][1].places, self._metrics[cell].better
                p_value = {1: paired.p_fell, -1: paired.p_rose, 0: paired.p_moved}[better]
                moved = places[paired.moves != 0].tobytes()
                tests[cell] = better == 0, p_value, moved, paired.per_clip[paired.per_clip != 0].tobytes()
                raw[tests[cell]] = p_value
        adjusted = dict(zip(raw, holm([p_value * self._looks for p_value in raw.values()]), strict=True))
        return {cell: adjusted[tests[cell]] if cell in tests else 1.0 for cell in self.cells}, len(raw)

    def check(self, name: str, metric: str, *, exact: bool, is_selected: bool) -> Check:
        paired, unit, p_value = self.cells[name, metric], self._metrics[name, metric].unit, self.p_values[name, metric]
        before, after = (side.items for side in self.sides[name])
        reason = self.fails(name, metric)
        # The flips that went the way of the change are the ones that explain it.
        explaining = paired.moves * (paired.change or -1)
        flips = largest_first(explaining)
        if exact and not reason:
            flips = [index for index, item in enumerate(after) if item.answer != before[index].answer]
            reason = "answers changed in an exact comparison" if flips else None
        estimate = self._metrics[name, metric].change(paired)
        assert estimate.low is not None and estimate.high is not None
        change = unit.interval(estimate, signed=True, outward=False)
        old, new = (unit.cell(value, symbol=True) for value in (paired.old, paired.new))
        headline = (
            f"{metric} on {escaped(name)}: {old} -> {new}, {change.text}{' points' * (unit.scale == 100)} "
            f"{change.aside}, {reason or _p_text(p_value)}, n = {paired.n:,}"
        )
        first = [describe_flip(before[index], after[index]) for index in flips[:FLIPS_SHOWN]]
        values = paired.change, estimate.low, estimate.high, p_value, len(flips), first, is_selected
        return Check(name, metric, paired.old, paired.new, paired.n, bool(reason), headline, *values)


def is_too_small(part: Slice) -> bool:
    return len(part.items) < MIN_QUESTIONS or int(part.clips.max()) + 1 < MIN_CLIPS


def gate_of(old: Result, new: Result, strictness: Strictness) -> Gate:
    """Over the task's gated metrics, and any other that is selected."""
    task, selected = new.task, strictness.selected or ()
    metrics = {
        (name, metric): own
        for name, part in new.slices.items()
        for metric, own in task.metrics_with(new.judge).items()
        if (metric in (task.gated or task.metrics) or (name, metric) in selected) and own.applies(name, part.items)
    }
    return Gate(old.matching(new.whole), new.slices, metrics, strictness.tolerance, strictness.looks)


def gate_answers(old: Result, new: Result, strictness: Strictness) -> Verdict:
    gate, selected = gate_of(old, new, strictness), strictness.selected
    checks = [
        gate.check(*cell, exact=strictness.exact, is_selected=selected is None or cell in selected)
        for cell in gate.cells
    ]
    lead, first = next(iter(new.task.metrics.items()))
    is_share = first.unit == PERCENT and first.better > 0
    drops = {name: gate.detectable_drop(name, lead) for name in new.slices if is_share and (name, lead) in gate.cells}
    verdict = Verdict(new.key, "passed", "no regression", new, old, checks, detectable_drops=drops)

    changed = new.changed_since(old)
    checked, failed = [check for check in checks if check.is_selected], verdict.regressions
    if not checked:
        raise InputError("nothing would be gated: no slice has the labels or conditions that these metrics need")
    unfailed = {check.slice for check in checked} - {check.slice for check in failed}
    small = [
        name for name in new.slices if name in unfailed and is_too_small(new.slices[name]) and not strictness.exact
    ]
    if failed:
        causes = find_causes(gate, checks, old, new)
        verdict = replace(verdict, status="failed", reason=f"regressed: {in_brief(causes)}", causes=causes)
    elif small and set(small) == unfailed:
        verdict, small = replace(verdict, status="too small", reason=TOO_SMALL), []
    elif not strictness.exact and (cause := new.task.why_it_cannot_fail(old)) and new.task.why_it_cannot_fail(new):
        verdict = replace(verdict, status="too small", reason=f"nothing could fail against its baseline: {cause}")
    narrowed = f" (a narrowed run: the data set has {new.whole_size:,})" * new.is_narrowed
    reason = f"{new.label_with_task}: {verdict.reason}; {changed:,} of {len(new.items):,} answers changed{narrowed}"
    remarks = [*_remarks(verdict, small), *(_changed_settings(old, new) if changed else ())]
    if not failed and (traded := [check for check in checked if gate.is_trade(check.slice, check.metric)]):
        remarks.append(f"Passed as a trade for a gain overall: {traded[0].headline}")
    return replace(verdict, reason=reason, remarks=remarks, details=[check.headline for check in failed])


def _remarks(verdict: Verdict, small: Sequence[str]) -> Iterator[str]:
    failed = verdict.regressions
    if verdict.baseline and verdict.result:
        yield from evidence(verdict.causes, verdict.baseline, verdict.result)
    yield from verdict.result.task.explain(verdict) if verdict.result else ()
    if small:
        more = f"; and {len(small) - SLICES_NAMED:,} more" if len(small) > SLICES_NAMED else ""
        yield f"Slices {TOO_SMALL}: {escaped('; '.join(small[:SLICES_NAMED]))}{more}"
    if unselected := sum(check.regressed for check in verdict.checks) - len(failed):
        yield f"{unselected} checks that were not selected would fail"


def _changed_settings(old: Result, new: Result) -> Iterator[str]:
    if changes := list(_differences(old.provenance, new.provenance)):
        yield f"Since the baseline: {escaped('; '.join(changes))}"


def _differences(old: Mapping[str, object], new: Mapping[str, object]) -> Iterator[str]:
    """Of a group such as the libraries, only the members that differ."""
    for key in {**old, **new}:
        before, after = old.get(key), new.get(key)
        if isinstance(before, dict) and isinstance(after, dict):
            yield from (f"{key}.{own}" for own in _differences(before, after))
        elif before != after:
            yield f"{key} {before} -> {after}"


def refuse_incomparable(old: Result, new: Result) -> None:
    if old.judge != new.judge:
        had = f"the judge {old.judge}" if old.judge else "no judge"
        raise InputError(f"incomparable: the baseline had {had}, and --av-judge must be the same")
    absent = new.items.keys() - old.items.keys()
    if old.questions != new.questions:
        theirs, ours = ({item.video for item in result.items.values()} for result in (old, new))
        if not ours <= theirs and {video.lstrip("0") for video in ours} <= {video.lstrip("0") for video in theirs}:
            raise InputError("incomparable: the clips' ids have other leading zeros, as after a spreadsheet")
        gone = sum(key not in new.items for key in old.items)
        counts = f" ({len(absent):,} are new or changed" + (")" if new.is_narrowed else f", {gone:,} are gone)")
        raise InputError(f"incomparable: the baseline is for other questions, labels or conditions{counts}")
    if absent:
        raise InputError(f"incomparable: the baseline lacks {len(absent):,} of these {len(new.items):,} questions")
    pairs = [(old.items[key], item) for key, item in new.items.items()]
    if any((before.scores or {}).keys() != (after.scores or {}).keys() for before, after in pairs):
        raise InputError("incomparable: some answers lack a score that the other side has")
    sizes = {name: max((estimate.n for estimate in row.values()), default=0) for name, row in new.metrics.items()}
    if not sizes or any(name not in new.slices or size > len(new.slices[name].items) for name, size in sizes.items()):
        raise InputError("incomparable: the new run's questions are not those that its metrics were counted on")
    if old.perturb == new.perturb:  # Otherwise other files are the point.
        _refuse_other_files(pairs, is_perturbed=bool(new.perturb))


def _refuse_other_files(pairs: Sequence[tuple[Item, Item]], *, is_perturbed: bool) -> None:
    """Other files that change no answer, as after a remux, are no reason to stop."""
    others = [(before, after) for before, after in pairs if before.clip and after.clip not in (None, before.clip)]
    if any((before.answer, before.under) != (after.answer, after.under) for before, after in others):
        videos, every = sorted({item.video for _, item in others}), {item.video for _, item in pairs}
        swaps = " and, for swaps, sources.json" if is_perturbed or others[0][1].under else ""
        raise InputError(
            f"incomparable: {len(videos):,} of {len(every):,} clips are not the baseline's files, such as "
            f"{escaped(videos[0])}, so the model may not be to blame; check --av-videos{swaps}"
        )


def _p_text(p_value: float) -> str:
    return "p < 0.001" if p_value < 0.001 else f"p = {p_value:.3f}"
