"""The tables of one data set's runs."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from tabulate import tabulate

from ...base.text import MISSING, escaped, percent, points, with_interval
from ...data.questions import ALL, YES_NO
from ...results.files import Result
from ...results.result import Run
from ...results.verdict import Comparison
from .metrics import Estimate

BY_FIRST_WORD = "(by first word)"
"""Heads a row that scores the model of the row above in another way."""


@dataclass(frozen=True)
class Table:
    title: str
    headers: Sequence[str]
    rows: Sequence[Sequence[str]]
    note: str = ""
    failed: Collection[tuple[int, int]] = ()
    """The row and column of each cell that fails the gate."""

    def __str__(self) -> str:
        align = ["left"] + ["right"] * (len(self.headers) - 1)
        body = tabulate(self.rows, self.headers, colalign=align, disable_numparse=True)
        return "\n\n".join(filter(None, [self.title, body, self.note]))


def label(run: Result) -> str:
    """The model's name, with whatever makes its row unlike the others."""
    decoder = run.decoder if isinstance(run, Run) else "greedy"
    marks = {
        decoder: decoder != "greedy",
        "cannot hear": run.provenance.get("hears") is False,
        "muted": run.provenance.get("mute"),
        "blanked": run.provenance.get("blank"),
    }
    shown = ", ".join(mark for mark, applies in marks.items() if applies)
    return escaped(f"{run.model} ({shown})" if shown else run.model)


def label_with_kind(run: Result) -> str:
    """For where runs of every kind, and analyses, are listed together."""
    if not isinstance(run, Run):
        return escaped(run.title)
    return label(run) if run.kind == YES_NO else f"{label(run)} [{run.kind}]"


def answers_table(runs: Sequence[Run]) -> Table:
    """The paper's Table 1. Where its exact rule leaves answers out, a second row scores them all."""
    rows = []
    for run in runs:
        if ALL not in run.metrics:
            continue
        metrics, counts = run.metrics[ALL], run.counts[ALL]
        scored = metrics["exact_accuracy"].n
        exact = [with_interval(metrics[f"exact_accuracy{given}"]) for given in ("", "_gt_yes", "_gt_no")]
        following = percent(metrics["instruction_following"].value)
        rows.append([label(run), f"{scored:,}", *exact, f"{counts['exact_yes']:,} / {counts['exact_no']:,}", following])
        if scored < counts["n"]:
            parsed = [with_interval(metrics[f"accuracy{given}"]) for given in ("", "_gt_yes", "_gt_no")]
            said = f"{counts['true_yes'] + counts['false_yes']:,} / {counts['true_no'] + counts['false_no']:,}"
            rows.append([BY_FIRST_WORD, f"all {counts['n']:,}", *parsed, said, ""])
    headers = ["Model", "Scored N", "Accuracy", "GT=Yes", "GT=No", "Yes / No", "Exact"]
    return Table(
        "Table 1: answers that are exactly Yes or No (%, with 95% intervals; Exact is instruction following)",
        headers,
        rows,
    )


def conditions_table(runs: Sequence[Run]) -> Table:
    rows = []
    for run in runs:
        if run.metrics.keys() & {"agreement", "conflict"}:
            conflict = run.counts.get("conflict")
            always_no = f"{100 * (1 - conflict['truth_yes'] / conflict['n']):.1f}" if conflict else MISSING
            accuracies = [with_interval(_metric(run, name, "accuracy")) for name in ("agreement", "conflict")]
            gaps = [
                with_interval(_metric(run, ALL, gap), signed=True) for gap in ("conflict_gap", "matched_conflict_gap")
            ]
            rows.append([label(run), *accuracies, always_no, *gaps])
    headers = ["Model", "Agreement", "Conflict", "Always-No on conflict", "Gap", "Matched gap"]
    return Table("Agreement against conflict (the matched gap compares like task and truth)", headers, rows)


def tasks_table(runs: Sequence[Run]) -> Table:
    """Whole tasks, or their halves where only those were run."""
    items = [item for run in runs for item in run.items.values() if item.task]
    scored = {name for run in runs for name in run.metrics}
    names = {item.task if item.task in scored else f"{item.task}/{item.condition}" for item in items} & scored
    rows = [[escaped(name), *(with_interval(_metric(run, name, "accuracy")) for run in runs)] for name in sorted(names)]
    return Table("Accuracy by task", ["Task", *map(label, runs)], rows)


def cmm_table(runs: Sequence[Run]) -> Table:
    rows = [
        [f"{label(run)}, {escaped(name)}", *(with_interval(own[f"accuracy_gt_{truth}"]) for truth in ("yes", "no"))]
        for run in runs
        if run.provenance.get("format") == "cmm"
        for name in [ALL, *sorted({item.task for item in run.items.values()})]
        if (own := run.metrics.get(name))
    ]
    title = "CMM: perception accuracy (PA, on yes questions) and hallucination resistance (HR, on no questions)"
    return Table(title, ["Model and task", "PA", "HR"], rows)


def gate_table(comparisons: Mapping[str, Comparison]) -> Table:
    """`comparisons` is by column heading."""

    def cell(comparison: Comparison, name: str) -> str:
        if name not in comparison.detectable_drops:
            return MISSING
        drop = comparison.detectable_drops[name]
        detectable = "none" if drop is None else f"{100 * drop:.1f}"
        return f"{points(comparison.change(name, 'accuracy').change)} ({detectable})"

    names = dict.fromkeys(name for comparison in comparisons.values() for name in comparison.detectable_drops)
    rows = [[escaped(name), *(cell(comparison, name) for comparison in comparisons.values())] for name in names]
    title = "Accuracy against the baseline, in points (and the smallest drop that the slice could detect)"
    failed = {
        (list(names).index(change.slice), column)
        for column, comparison in enumerate(comparisons.values(), 1)
        for change in comparison.regressions
        if change.metric == "accuracy"
    }
    return Table(title, ["Slice", *comparisons], rows, failed=failed)


def _metric(run: Run, slice_name: str, metric: str) -> Estimate | None:
    return run.metrics.get(slice_name, {}).get(metric)
