"""Says in plain words what the tables could be misread as showing."""

from collections.abc import Iterator, Sequence

from ...base.text import escaped, percent, points, with_interval
from ...data.questions import ALL, CONDITIONS, MATCHING_TASK
from ...results.gate import ALPHA
from ...results.result import Run
from ...results.verdict import Change, Comparison
from ...stats.paired import Answers, PairedChange
from .tables import label

SKEWED_FROM = 0.7
BIAS_SHIFT_FROM = 0.02


def findings(runs: Sequence[Run]) -> Iterator[str]:
    """For the runs of one data set."""
    if runs and (left_out := runs[0].provenance.get("open_questions")):
        yield f"{left_out:,} rows have a label other than Yes or No, as captions do, and are in no Yes/No figure."
    yield from _skew(runs)
    for run in runs:
        yield from (f"{label(run)}: {escaped(note)}." for note in [*_chance(run), *_form(run), *run.notes])
    for run in runs[1:]:
        yield from _bias_between(runs[0], run)


def bias_against_baseline(comparison: Comparison) -> Iterator[str]:
    """For the widest slice in which it happened."""
    for shift in comparison.regressions:
        accuracy = comparison.change(shift.slice, "accuracy")
        if shift.metric == "yes_rate" and shift.p <= ALPHA and accuracy.low <= 0 <= accuracy.high:
            yield f"On {escaped(shift.slice)}, " + _bias_moved(shift, accuracy, accuracy.low, accuracy.high)
            return


def _skew(runs: Sequence[Run]) -> Iterator[str]:
    counts = {name: counts for run in runs for name, counts in run.counts.items()}
    skewed = []
    for name, count in counts.items():
        share_yes = count["truth_yes"] / count["n"]
        # The matching label is what defines a condition, so its two halves have one label by construction.
        if max(share_yes, 1 - share_yes) >= SKEWED_FROM and not name.startswith(f"{MATCHING_TASK}/"):
            skewed.append(
                f"{escaped(name)} is {percent(max(share_yes, 1 - share_yes))} {'Yes' if share_yes > 0.5 else 'No'}"
            )
    if skewed:
        yield f"Labels are skewed, so a bias alone can score well or badly: {'; '.join(skewed)}."


def _chance(run: Run) -> Iterator[str]:
    tasks = sorted({item.task for item in run.items.values()})
    whole = [ALL, *tasks] if ALL in run.metrics else list(run.metrics)
    unclear: list[str] = []
    below: list[str] = []
    for name in whole:
        balanced = run.metrics.get(name, {}).get("balanced_accuracy")
        if balanced and balanced.low is not None and balanced.high is not None and balanced.low <= 0.5:
            where = {ALL: "overall"}.get(name, f"under {name}" if name in CONDITIONS else f"on {name}")
            (unclear if balanced.high >= 0.5 else below).append(f"{where} ({with_interval(balanced)})")
    if unclear:
        yield f"balanced accuracy is not clearly different from chance {', '.join(unclear)}"
    if below:
        yield f"balanced accuracy is below chance {', '.join(below)}"


def _form(run: Run) -> Iterator[str]:
    answered = [item for item in run.items.values() if item.answer is not None]
    if unparsed := [item for item in answered if item.reading is None]:
        cut = sum(item.truncated for item in unparsed)
        yield f"{len(unparsed):,} of {len(answered):,} answers do not begin with yes or no, and count as wrong" + (
            f"; {cut:,} of them stopped at the token limit" if cut else ""
        )


def _bias_between(first: Run, run: Run) -> Iterator[str]:
    if ALL not in first.metrics or ALL not in run.metrics or list(first.items) != list(run.items):
        return
    sides = Answers(first.slices[ALL]), Answers(run.slices[ALL])
    bias, accuracy = PairedChange("yes_rate", *sides), PairedChange("accuracy", *sides)
    if bias.p_moved <= ALPHA < accuracy.p_moved and abs(bias.change) >= BIAS_SHIFT_FROM:
        yield f"From {label(first)} to {label(run)}, " + _bias_moved(bias, accuracy, *accuracy.interval())


def _bias_moved(bias: Change | PairedChange, accuracy: Change | PairedChange, low: float, high: float) -> str:
    change = f"{points(accuracy.change)} [{points(low)}, {points(high)}]"
    return (
        f"bias moved, with no clear change in accuracy: the Yes-rate went from {percent(bias.old)} to "
        f"{percent(bias.new)}, and accuracy from {percent(accuracy.old)} to {percent(accuracy.new)}, {change} points."
    )
