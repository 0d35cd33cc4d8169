"""The figures of one data set's Yes/No results."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ...data.questions import ALL
from ...report.plots import literal
from ...report.published import published_points
from ...results.display import Plot
from ...results.result import Key, Result
from ...results.verdict import Verdict
from ...stats.estimates import UNDEFINED, Estimate
from .decoder_effects import DecoderEffect, decoder_effects, widest

CONDITION_STYLES = {"agreement": ("#2166ac", "o", -0.12), "conflict": ("#d6604d", "D", 0.12)}
MARKERS = "osD^vPX"
GREY = "#777777"


def plots(verdicts: Sequence[Verdict]) -> Iterator[Plot]:
    runs = [verdict.result for verdict in verdicts if verdict.result]
    moved = {own.key: own for own in verdicts if any(check.flipped for check in own.checks)}
    if shown := [run for run in runs if run.metrics.keys() & CONDITION_STYLES.keys()]:
        about = "Accuracy on agreeing and on conflicting clips, with 95% intervals. A bias alone can open a gap."
        yield Plot("conditions", about, conditions_figure(shown, moved))
    if shown := [run for run in runs if all(own.value is not None for own in _given_truth(run))]:
        about = "A change of bias moves a model along the diagonal. Only telling Yes from No lifts it off."
        yield Plot("yes-against-no", about, truth_figure(shown, moved))
    if effects := decoder_effects(runs):
        about = "What each decoder gains over greedy decoding, against what it costs."
        yield Plot("figure5-decoders", about, cost_figure(effects))


def conditions_figure(runs: Sequence[Result], moved: Mapping[Key, Verdict]) -> Figure:
    figure, axes = _figure("Agreement against conflict", max(4.2, 1.4 + 0.4 * len(runs)), "Accuracy (%)", "")
    for condition, (colour, marker, offset) in CONDITION_STYLES.items():
        scored = [(row, run.metrics[condition]) for row, run in enumerate(runs) if condition in run.metrics]
        for index, (row, metrics) in enumerate(scored):
            value, error = _percent(metrics["accuracy"])
            name = None if index else condition
            axes.errorbar(value, row + offset, xerr=error, fmt=marker, color=colour, capsize=3, label=name)
            if verdict := moved.get(runs[row].key):
                _from_baseline(
                    axes, (_old(verdict, condition, "accuracy"), row + offset), (value, row + offset), colour
                )
    conflicts = {row: run.counts["conflict"] for row, run in enumerate(runs) if "conflict" in run.counts}
    if conflicts:
        always_no = [100 * (1 - counts["truth_yes"] / counts["n"]) for counts in conflicts.values()]
        rows = [row + CONDITION_STYLES["conflict"][2] for row in conflicts]
        axes.plot(always_no, rows, "|", color=GREY, ms=14, mew=1.5, label="always-No on conflict")
    axes.set_yticks(range(len(runs)), [literal(run.label) for run in runs])
    axes.set(xlim=(-2, 102), ylim=(len(runs) - 0.5, -0.5))
    figure.legend(loc="outside lower center", ncols=4, frameon=False)
    return figure


def truth_figure(runs: Sequence[Result], moved: Mapping[Key, Verdict]) -> Figure:
    published = list(published_points(runs))
    height = max(4.2, 0.6 + 0.23 * (len(runs) + len(published)))
    figure, axes = _figure("Skill against bias", height, "Accuracy given No (%)", "Accuracy given Yes (%)")
    axes.plot([0, 100], [100, 0], "--", color=GREY, lw=1, label="chance")
    for index, run in enumerate(runs):
        (yes, yes_error), (no, no_error) = map(_percent, _given_truth(run))
        colour = f"C{index}"
        axes.errorbar(no, yes, yes_error, no_error, fmt=_marker(index), color=colour, lw=1, label=literal(run.label))
        if verdict := moved.get(run.key):
            old = _old(verdict, ALL, "accuracy_gt_no"), _old(verdict, ALL, "accuracy_gt_yes")
            _from_baseline(axes, old, (no, yes), colour)
    for index, (name, yes, no) in enumerate(published):
        axes.plot(no, yes, _marker(index), color=GREY, ms=4, label=name)
    axes.set(xlim=(-2, 102), ylim=(-2, 102))
    figure.legend(handles=_models_first(axes), loc="outside right center", frameon=False, fontsize=9)
    return figure


def cost_figure(effects: Sequence[DecoderEffect]) -> Figure:
    """AVCD's Figure 5."""
    shown = widest(effects)
    height = max(4.2, 0.9 + 0.23 * len(shown))
    figure, axes = _figure("Decoders", height, "Forward passes per token", "Change in accuracy from greedy (points)")
    axes.axhline(0, color="black", lw=0.5)
    axes.plot(1, 0, "ks", label="greedy")
    for index, effect in enumerate(shown):
        value, error = _percent(effect.changes["accuracy"])
        axes.errorbar(effect.passes_per_token, value, error, fmt=_marker(index), label=literal(effect.label))
    figure.legend(loc="outside right center", frameon=False, fontsize=9)
    return figure


def _figure(title: str, height: float, xlabel: str, ylabel: str) -> tuple[Figure, Axes]:
    figure = Figure((7.2, height), layout="constrained")
    axes = figure.add_subplot(title=title, xlabel=xlabel, ylabel=ylabel, axisbelow=True)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(color="#eeeeee")
    return figure, axes


def _from_baseline(axes: Axes, old: tuple[float, float], new: tuple[float, float], colour: str) -> None:
    if "baseline" not in axes.get_legend_handles_labels()[1]:
        axes.plot([], [], ":o", color=GREY, mfc="white", label="baseline")
    axes.plot(*zip(old, new, strict=True), ":o", color=colour, mfc="white", markevery=[0], lw=1, zorder=1.5)


def _models_first(axes: Axes) -> list[Any]:
    return [*axes.containers, *(line for line in axes.lines if not str(line.get_label()).startswith("_"))]


def _old(verdict: Verdict, slice_name: str, metric: str) -> float:
    check = verdict.check(slice_name, metric)
    return 100 * ((check.old or 0) if check else 0)


def _given_truth(run: Result) -> list[Estimate]:
    return [run.metrics.get(ALL, {}).get(f"accuracy_gt_{truth}", UNDEFINED) for truth in ("yes", "no")]


def _percent(estimate: Estimate) -> tuple[float, list[list[float]]]:
    """The value, and its interval as matplotlib takes it."""
    value, low, high = (100 * (number or 0) for number in (estimate.value, estimate.low, estimate.high))
    return value, [[value - low], [high - value]]


def _marker(index: int) -> str:
    return MARKERS[index % len(MARKERS)]
