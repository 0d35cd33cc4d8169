"""Which of a verdict's failed checks explain the others, and how that is said."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from ..base.text import escaped, listed, quoted
from ..data.questions import ALL
from ..stats.locating import Harm, Mask
from ..stats.resampling import Floats
from .items import Item, Slice
from .result import Result
from .verdict import Cause, Check

if TYPE_CHECKING:
    from .gate import Gate

FLIPS_SHOWN = 5
CAUSES_SHOWN = 4
CHANGED = "answers changed"
HEAD_START = 1.15
"""Of the first metric over a bias. On a slice with nearly one label the two fit alike, and noise must not choose."""


def find_causes(gate: "Gate", checks: Sequence[Check], old: Result, new: Result) -> list[Cause]:
    """The first metric's slices, or a bias's if it fits better, and then those of what they leave unexplained."""
    failed = [check for check in checks if check.regressed and check.is_selected]
    # A slice that no test selected can still be where a selected one's loss lies.
    meets = {name: gate.overlapping(name) for name in {check.slice for check in failed}}
    touched = {(check.metric, other) for check in failed for other in meets[check.slice]}
    moves: dict[tuple[str, bool], list[Check]] = defaultdict(list)
    for check in checks:
        if check.regressed and (check.metric, check.slice) in touched and gate.fails(check.slice, check.metric):
            moves[check.metric, check.change > 0].append(check)
    if not moves:
        return [_changed_text(failed, old, new)] if failed else []

    clips, metrics = new.whole.clips, new.task.metrics
    harms = {move: _harm(gate, own, clips) for move, own in moves.items()}
    order = sorted(moves, key=lambda move: list(metrics).index(move[0]))
    rivals = [order[0], *(move for move in order[1:] if not metrics[move[0]].better)]
    lead = max(rivals, key=lambda move: harms[move].fit(harms[move].locate()) * (HEAD_START if move == order[0] else 1))
    causes: list[Cause] = []
    explained: Mask = np.zeros(len(clips), bool)
    for move in dict.fromkeys([lead, *order]):
        harm = harms[move].without(explained)
        for name in harm.locate():
            check = next(check for check in moves[move] if check.slice == name)
            moved = gate.cells[name, check.metric].moves
            explained[new.slices[name].places[moved != 0]] = True
            items = [new.slices[name].items[index] for index in largest_first(moved * check.change)]
            causes.append(cause_of(check, new.task.what_happened(check), items, *gate.sides[name]))
    return causes


def largest_first(moves: Floats) -> list[int]:
    """The places of those above zero."""
    places = np.flatnonzero(moves > 0)
    return list(places[np.argsort(-moves[places], kind="stable")].tolist())


def _harm(gate: "Gate", checks: Sequence[Check], clips: np.ndarray) -> Harm:
    places = {name: part.places for name, (_, part) in gate.sides.items()}
    lost, room, slices = np.zeros(len(clips)), np.zeros(len(clips)), {}
    for check in sorted(checks, key=lambda check: len(places[check.slice])):  # The widest one's weights stay.
        here = places[check.slice]
        lost[here], room[here] = gate.cells[check.slice, check.metric].toward(1 if check.change > 0 else -1)
        slices[check.slice] = np.bincount(here, minlength=len(clips)) > 0
    # Of several names for the same questions, the last says the most, unless they are all questions.
    names = {slices[name].tobytes(): name for name in sorted(slices, key=lambda name: name == ALL)}
    return Harm(lost, room, clips, {name: slices[name] for name in names.values()}, len(places))


def _changed_text(failed: Sequence[Check], old: Result, new: Result) -> Cause:
    """For an exact comparison: the smallest slice that holds every change."""
    check = min(failed, key=lambda check: (-check.flipped, len(new.slices[check.slice].items)))
    part = new.slices[check.slice]
    changed = [item for item in part.items if item.answer != old.items[item.id].answer]
    return cause_of(check, CHANGED, changed, old.matching(part), part)


def cause_of(check: Check, what: str, moved: Sequence[Item], old: Slice, new: Slice) -> Cause:
    turned = [item for before, item in zip(old.items, new.items, strict=True) if item.is_right != before.is_right]
    flipped, fixed = ([item.id for item in turned if item.is_right == is_right] for is_right in (False, True))
    return Cause(check.slice, check.metric, what, check, flipped, fixed, [item.id for item in moved])


def in_brief(causes: Sequence[Cause]) -> str:
    places = defaultdict(list)
    for cause in causes[:CAUSES_SHOWN]:
        places[cause.what].append(escaped(cause.slice))
    said = [f"{what} on {listed(names)}" for what, names in places.items()]
    rest = len(causes) - CAUSES_SHOWN
    return ", and ".join(said) + f", with {rest:,} more causes" * (rest > 0)


def evidence(causes: Sequence[Cause], old: Result, new: Result) -> Iterator[str]:
    """Each one's figures, and its first questions."""
    shown = causes[:CAUSES_SHOWN]
    for cause in shown:
        headline = cause.check.headline
        yield headline if len(shown) > 1 else headline.replace(f" on {escaped(cause.slice)}:", ":", 1)
        turned = f"{len(cause.flipped):,} flipped from right to wrong, and {len(cause.fixed):,} from wrong to right"
        if set(cause.moved) != set(cause.flipped):
            moved = f"{len(cause.moved):,} answers moved that way"
            turned = f"{moved}; {turned}" if cause.flipped or cause.fixed else moved
        yield f"  {turned}. First:"
        flipped = set(cause.flipped)
        first = sorted(cause.moved, key=lambda key: key not in flipped)[: max(2, FLIPS_SHOWN // len(shown))]
        yield from (f"  {describe_flip(old.items[key], new.items[key])}" for key in first)


def describe_flip(old: Item, new: Item) -> str:
    length, truth = (30, new.label) if new.is_closed else (70, quoted(new.label))
    answers = f"{quoted(old.answer or '', length)} -> {quoted(new.answer or '', length)}"
    if old.answer == new.answer:  # Then what moved is an answer under one of the task's variations.
        before = old.under or {}
        moved = [(name, said) for name, said in (new.under or {}).items() if before.get(name, said) != said]
        answers = (
            "; ".join(f"under {name} {quoted(before[name], 30)} -> {quoted(said, 30)}" for name, said in moved[:3])
            or answers
        )
    return f"{escaped(new.video)} {quoted(new.text)} (truth {truth}): {answers}"
