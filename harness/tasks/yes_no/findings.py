"""Says in plain words what the tables could be misread as showing."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from ...base.text import NAMES_LISTED, escaped, percent, said_once
from ...data.questions import ALL, CONDITIONS, MATCHING_TASK
from ...results.causes import CAUSES_SHOWN
from ...results.display import NUMBER, PERCENT
from ...results.gate import ALPHA
from ...results.result import Result
from ...results.verdict import Check, Verdict
from ...stats.estimates import UNDEFINED, Estimate
from ...stats.paired import Paired
from .diagnosis import Diagnosis, diagnosis
from .metrics import METRICS
from .tables import whole_tasks

SKEWED_FROM = 0.7
BIAS_SHIFT_FROM = 0.02


def findings(results: Sequence[Result]) -> Iterator[str]:
    """For the results of one data set."""
    if left_out := results[0].provenance.get("open_questions"):
        yield f"{left_out:,} rows have a label other than Yes or No, as captions do, and are in no Yes/No figure."
    yield from _skew(results)
    yield from _by_task([result for result in results if not _change(result)])
    yield from said_once((result.label, note) for result in results for note in [*_form(result), *result.notes])
    for result in results[1:]:
        yield from _bias_between(results[0], result)


def bias_against_baseline(verdict: Verdict) -> Iterator[str]:
    """What became of accuracy where a bias is the cause."""
    for cause in verdict.causes[:CAUSES_SHOWN]:
        if cause.metric == "yes_rate" and (accuracy := verdict.check(cause.slice, "accuracy")):
            low, high = accuracy.low or 0, accuracy.high or 0
            where = f"On {escaped(cause.slice)}, the" if verdict.causes[1:] else "The"
            effect = "with no clear change in accuracy" if low <= 0 <= high else "and accuracy with it"
            yield f"{where} bias moved, {effect}: {_from_to(accuracy, low, high)}."


def _skew(results: Sequence[Result]) -> Iterator[str]:
    shares = {name: c["truth_yes"] / c["n"] for result in results for name, c in result.counts.items()}
    skewed = [
        f"{escaped(name)} is {percent(max(share, 1 - share))} {'Yes' if share > 0.5 else 'No'}"
        for name, share in shares.items()
        # The matching label is what defines a condition, so its two halves have one label by construction.
        if max(share, 1 - share) >= SKEWED_FROM and not name.startswith(f"{MATCHING_TASK}/")
    ]
    if skewed:
        yield f"Labels are skewed, so a bias alone can score well or badly: {'; '.join(skewed)}."


def _change(result: Result) -> str:
    return result.perturb or " and ".join(name for name in ("mute", "blank") if result.provenance.get(name))


def _by_task(results: Sequence[Result]) -> Iterator[str]:
    """One for all the models of which a task shows the same."""
    alike: dict[tuple[str, str], dict[str, Diagnosis]] = defaultdict(dict)
    for result in results:
        for name in whole_tasks(result) or [name for name in result.slices if name in CONDITIONS]:
            where = {ALL: ""}.get(name, f" under {name}" if name in CONDITIONS else f" on {escaped(name)}")
            found = diagnosis(result.slices[name])
            alike[where, found.shared][result.label] = found
    for (where, shared), group in sorted(alike.items(), key=lambda pair: pair[0][0]):
        if len(group) == 1:
            yield from (f"{label}{where}: {own.text}." for label, own in group.items())
            continue
        figures = {label: own.unit.cell(own.figure, symbol=True) for label, own in group.items()}
        low, *_, high = sorted(group, key=lambda label: group[label].figure)
        ranged = f"{len(group):,} runs, from {figures[low]} ({low}) to {figures[high]} ({high})"
        each = ranged if len(group) > NAMES_LISTED else ", ".join(f"{label} {own}" for label, own in figures.items())
        sentence = f"{where}, {shared}: {each}.".lstrip(", ")
        yield sentence[0].upper() + sentence[1:]


def _form(result: Result) -> Iterator[str]:
    if change := _change(result):
        yield f"the labels are for the clips without {change}, so each score is only the score kept"
    answered = [item for item in result.items.values() if item.answer is not None and not item.error]
    if unparsed := [item for item in answered if item.reading is None]:
        cut = sum(item.truncated for item in unparsed)
        fault = "are not read as" if result.provenance.get("answer_reader") else "do not begin with"
        yield f"{len(unparsed):,} of {len(answered):,} answers {fault} yes or no, and count as wrong" + (
            f"; {cut:,} of them stopped at the token limit" if cut else ""
        )
    if 0 < (unknown := sum(item.p_yes is None for item in answered)) < len(answered):
        yield f"{unknown:,} of {len(answered):,} answers have no p_yes, so the slices that hold them have no AUROC"


def _bias_between(first: Result, other: Result) -> Iterator[str]:
    if ALL not in first.metrics or ALL not in other.metrics or list(first.items) != list(other.items):
        return
    sides = first.slices[ALL], other.slices[ALL]
    bias, accuracy = (METRICS[m].pair(*sides) for m in ("yes_rate", "accuracy"))
    if bias.p_moved > ALPHA or abs(bias.change) < BIAS_SHIFT_FROM:
        return
    start, scores = f"From {first.label} to {other.label}, bias moved", _from_to(accuracy, *accuracy.interval())
    figures = f"the Yes-rate went from {percent(bias.old)} to {percent(bias.new)}, and accuracy {scores}"
    if accuracy.p_moved > ALPHA:
        yield f"{start}, with no clear change in accuracy: {figures}."
    elif all(own.metrics[ALL].get("auroc", UNDEFINED).value is not None for own in (first, other)):
        area = METRICS["auroc"].pair(*sides)
        if area.p_moved > ALPHA:
            change = NUMBER.interval(METRICS["auroc"].change(area), signed=True)
            yield f"{start} and accuracy with it, with no clear change in AUROC, {change}: {figures}."


def _from_to(accuracy: Check | Paired, low: float, high: float) -> str:
    change = PERCENT.interval(Estimate(accuracy.change, low, high, accuracy.n), signed=True, outward=False)
    return f"from {percent(accuracy.old)} to {percent(accuracy.new)}, {change} points"
