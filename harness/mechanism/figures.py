"""The paper's Figures 2, 3 and 4, and maps of heads and patches."""

from collections.abc import Sequence

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from ..data.questions import ALL
from ..report.plots import literal
from ..stats.estimates import Estimate
from .analysis import Analysis
from .audit import BIAS, HALLUCINATION, HELPFUL, INCONCLUSIVE, NONE, RESOLUTION, parse_head, worded
from .lens import BY_TOKEN, BY_WORD, snap_summary

COLOURS = {
    HALLUCINATION: "#2166ac",
    RESOLUTION: "#b2182b",
    HELPFUL: "#009e73",
    BIAS: "#e69f00",
    INCONCLUSIVE: "#7b3294",
}
MARKS = {HALLUCINATION: "H", RESOLUTION: "C", HELPFUL: "+", BIAS: "b", INCONCLUSIVE: "?"}


def heads_figure(audit: Analysis) -> Figure:
    """Figure 2: each head's Δ by layer, under the paper's rule and calibrated."""
    figure, (paper, calibrated) = _figure(f"Heads of {audit.model} on {audit.dataset}", 2)
    width = 1 + max(parse_head(name)[1] for name in audit.facts)
    panels = [(paper, "delta", "paper_label", "The paper's rule", "Δ error rate")]
    panels.append((calibrated, "logit_delta", "label", "Calibrated", "Δ logit, correct minus wrong"))
    for axes, metric, key, title, unit in panels:
        for label in [*COLOURS, NONE]:
            names = [name for name in audit.metrics if audit.facts[name][key] == label]
            if names:
                places = [layer + 0.6 * ((head + 0.5) / width - 0.5) for layer, head in map(parse_head, names)]
                value, low, high = _arrays([audit.metrics[name][metric] for name in names])
                errors = [value - low, high - value] if key == "label" else None
                colour = COLOURS.get(label, "#999999")
                legend = f"{worded(label) if key == 'label' else label} ({len(names)})"
                axes.errorbar(places, value, errors, fmt="o", ms=4, lw=1, color=colour, label=legend)
        axes.axhline(0, color="black", lw=0.5)
        axes.set(title=title, ylabel=unit)
        axes.legend(frameon=False, loc="upper center", bbox_to_anchor=(0.5, -0.15), ncols=2)
    return figure


def head_map(audit: Analysis) -> Figure:
    figure, (axes,) = _figure(f"Heads of {audit.model} on {audit.dataset}", 1)
    heads = {parse_head(name): name for name in audit.facts}
    (first, _), (last, top) = min(heads), max(heads)
    grid = np.full((top + 1, last - first + 1), np.nan)
    for (layer, head), name in heads.items():
        if name in audit.metrics:
            grid[head, layer - first] = audit.metrics[name]["logit_delta"].value
    reach = np.nanmax(np.abs(grid)) or 1
    colours = colormaps["RdBu"].with_extremes(bad="#d9d9d9")
    extent = first - 0.5, last + 0.5, -0.5, top + 0.5
    image = axes.imshow(grid, colours, vmin=-reach, vmax=reach, origin="lower", extent=extent, aspect="auto")
    for (layer, head), name in heads.items():
        if mark := MARKS.get(audit.facts[name]["label"]):
            ink = "white" if abs(grid[head, layer - first]) > 0.6 * reach else "black"
            axes.text(layer, head, mark, ha="center", va="center", color=ink)
    axes.set(ylabel="Head")
    axes.yaxis.set_major_locator(MaxNLocator(integer=True))
    axes.set_title(", ".join(f"{mark} {label}" for label, mark in MARKS.items()) + "\nGrey is not measured", size=9)
    figure.colorbar(image, label="Δ logit when ablated")
    return figure


def lens_figure(lenses: Sequence[Analysis]) -> Figure:
    """Figure 3: the probability of the final answer's token by layer, and where answers snap."""
    figure, (curves, *panels) = _figure(f"Logit lens on {lenses[0].dataset}", 3)
    width = 0.8 / len(lenses)
    for index, lens in enumerate(lenses):
        curves.plot(lens.facts[ALL]["p_answer"], label=literal(lens.model), color=f"C{index}")
        for axes, form in zip(panels, (BY_WORD, BY_TOKEN), strict=True):
            counts = lens.facts[ALL].get(f"{form}_counts", {})
            places = [int(layer) - 0.4 + (index + 0.5) * width for layer in counts]
            shares = [count / len(lens.items) for count in counts.values()]
            axes.bar(places, shares, width, color=f"C{index}", label=str(snap_summary(lens, form)) if counts else None)
    curves.set(title="The answer's token", ylabel="Mean probability", ylim=(0, 1.02))
    for axes, title in zip(panels, ("Snap layer, by word", "By token, as in the paper"), strict=True):
        axes.sharex(curves)
        axes.set(title=title, ylabel="Share of questions", ylim=(0, 1.02))
    for axes in (curves, *panels):
        if axes.get_legend_handles_labels()[0]:
            axes.legend(frameon=False, loc="upper left")
    return figure


def survival_figure(survivals: Sequence[Analysis]) -> Figure:
    """Figure 4."""
    figure, panels = _figure(f"AV survival on {survivals[0].dataset} (a heuristic)", 2)
    panels[1].sharey(panels[0])
    for axes, kind, title in zip(panels, ("raw", "corrected"), ("Raw", "Less the time embedding"), strict=True):
        for survival in survivals:
            _band(axes, [estimates[kind] for estimates in survival.metrics.values()], survival.model)
        axes.set(title=title, ylabel="Cosine of mean audio and video states")
    panels[0].legend(frameon=False)
    return figure


def patching_figure(patching: Analysis) -> Figure:
    figure, (axes,) = _figure(f"Patching {patching.model} from agreeing twins on {patching.dataset}", 1)
    for modality in ("video", "audio", "text"):
        _band(axes, [row["recovered"] for name, row in patching.metrics.items() if name.startswith(modality)], modality)
    axes.set(ylabel="Share of the logit gap recovered")
    axes.legend(frameon=False, title="Positions patched")
    return figure


def _figure(title: str, panels: int) -> tuple[Figure, list[Axes]]:
    figure = Figure((3 + 4.2 * panels, 4.2), layout="constrained")
    figure.suptitle(literal(title, 80))
    all_axes = [figure.add_subplot(1, panels, index + 1, xlabel="Layer") for index in range(panels)]
    for axes in all_axes:
        axes.spines[["top", "right"]].set_visible(False)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    return figure, all_axes


def _band(axes: Axes, by_layer: Sequence[Estimate], label: str) -> None:
    value, low, high = _arrays(by_layer)
    (line,) = axes.plot(value, label=literal(label))
    axes.fill_between(range(len(value)), low, high, color=line.get_color(), alpha=0.2, lw=0)


def _arrays(estimates: Sequence[Estimate]) -> np.ndarray:
    return np.array([(estimate.value, estimate.low, estimate.high) for estimate in estimates], float).T
