"""The paper's Figures 2, 3 and 4, and maps of heads and patches."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from ..data.questions import ALL
from ..report.plots import Point, curve_style, literal, places_apart
from ..stats.estimates import Estimate
from .analysis import Analysis
from .audit import BIAS, HALLUCINATION, HELPFUL, INCONCLUSIVE, NONE, RESOLUTION, parse_head, worded
from .lens import BY_TOKEN, BY_WORD
from .patching import patched_modalities

COLOURS = {
    HALLUCINATION: "#2166ac",
    RESOLUTION: "#b2182b",
    HELPFUL: "#009e73",
    BIAS: "#e69f00",
    INCONCLUSIVE: "#7b3294",
}
MARKS = {HALLUCINATION: "H", RESOLUTION: "C", HELPFUL: "+", BIAS: "b", INCONCLUSIVE: "?"}
HEADS_NAMED = 12
_GROUND = {"color": "white", "pad": 0.5}


def heads_figure(audit: Analysis) -> Figure:
    """Figure 2: each head's Δ by layer, under the paper's rule and calibrated."""
    figure, (paper, calibrated) = _figure(f"Heads of {audit.label} on {audit.dataset}", 2)
    width = 1 + max(parse_head(name)[1] for name in audit.facts)
    panels = [(paper, "delta", "paper_label", 100, "The paper's rule", "Accuracy gained by ablating (points)")]
    panels.append((calibrated, "logit_delta", "label", 1, "Calibrated", "Logits gained, right less wrong"))
    for axes, metric, key, scale, title, unit in panels:
        points: dict[str, Point] = {}
        for label in [*COLOURS, NONE]:
            names = [name for name in audit.metrics if audit.facts[name][key] == label]
            if names:
                places = [layer + 0.6 * ((head + 0.5) / width - 0.5) for layer, head in map(parse_head, names)]
                value, low, high = scale * _arrays([audit.metrics[name][metric] for name in names])
                errors = [value - low, high - value] if key == "label" else None
                colour = COLOURS.get(label, "#999999")
                legend = f"{worded(label) if key == 'label' else label} ({len(names)})"
                axes.errorbar(places, value, errors, fmt="o", ms=4, lw=1, color=colour, label=legend)
                points |= zip(names, zip(places, value, strict=True), strict=True)
        axes.axhline(0, color="black", lw=0.5)
        axes.margins(0.1)
        axes.set(title=title, ylabel=unit)
        _name_heads(axes, points, {name: audit.facts[name][key] for name in points})
        axes.legend(frameon=False, loc="upper center", bbox_to_anchor=(0.45, -0.18), ncols=2, fontsize=9)
    return figure


def _name_heads(axes: Axes, points: Mapping[str, Point], labels: Mapping[str, str]) -> None:
    """The largest effects among those that have a label."""
    found = [name for name in points if labels[name] != NONE]
    named = sorted(found, key=lambda name: -abs(points[name][1]))[:HEADS_NAMED]
    places = places_apart(axes, [points[name] for name in named], (0.14, 0.07), avoid=list(points.values()))
    for name, place in zip(named, places, strict=True):
        line = {"arrowstyle": "-", "color": COLOURS[labels[name]], "lw": 0.5, "shrinkA": 0}
        axes.annotate(name, points[name], place, ha="center", va="center", size=9, arrowprops=line, bbox=_GROUND)


def head_map(audit: Analysis) -> Figure:
    figure, (axes,) = _figure(f"Map of the heads of {audit.label} on {audit.dataset}", 1)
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
    key = [f"{mark} {label}" for label, mark in MARKS.items()]
    axes.set_title(f"{', '.join(key[:3])},\n{', '.join(key[3:])}. Grey is not measured", size=9)
    figure.colorbar(image, label="Logits gained by ablating")
    return figure


def lens_figure(lenses: Sequence[Analysis]) -> Figure:
    """Figure 3: the probability of the final answer's token by layer, and where answers are decided and snap."""
    figure, (curves, *panels) = _figure(f"Logit lens on {lenses[0].dataset}", 2, rows=2)
    titles = {"decision_layer": "Decision layer, Yes against No", BY_WORD: "Snap layer, by word"}
    titles[BY_TOKEN] = "By token, as in the paper"
    width = 0.8 / len(lenses)
    for index, lens in enumerate(lenses):
        curves.plot(lens.facts[ALL]["p_answer"], label=literal(lens.label), **curve_style(index, len(lenses)))
        for axes, form in zip(panels, titles, strict=True):
            if layers := [item[form] for item in lens.items.values() if form in item]:
                counts = Counter(layers)
                places = [layer - 0.4 + (index + 0.5) * width for layer in counts]
                shares = [100 * count / len(layers) for count in counts.values()]
                summary = f"{literal(lens.label, 24)}: {np.mean(layers):.1f} ± {np.std(layers):.1f}"
                axes.bar(places, shares, width, color=f"C{index}", label=summary)
    curves.set(title="The answer's token", ylabel="Mean probability", ylim=(0, 1.02))
    for axes, title in zip(panels, titles.values(), strict=True):
        axes.sharex(curves)
        axes.set(title=title, ylabel="Share of questions (%)", ylim=(0, 102))
    for axes in (curves, *panels):
        if axes.get_legend_handles_labels()[0]:
            axes.legend(frameon=False, loc="upper left", fontsize=9)
    return figure


def survival_figure(survivals: Sequence[Analysis]) -> Figure:
    """Figure 4."""
    figure, panels = _figure(f"AV survival on {survivals[0].dataset} (a heuristic)", 2)
    panels[1].sharey(panels[0])
    for axes, kind, title in zip(panels, ("raw", "corrected"), ("Raw", "Less the time embedding"), strict=True):
        for index, survival in enumerate(survivals):
            _band(axes, [row[kind] for row in survival.metrics.values()], survival.label, index, len(survivals))
        axes.set(title=title, ylabel="Cosine of mean audio and video")
    panels[0].legend(frameon=False)
    return figure


def patching_figure(patching: Analysis) -> Figure:
    figure, (axes,) = _figure(f"Patching {patching.label} from agreeing twins on {patching.dataset}", 1)
    for index, modality in enumerate(patched_modalities(patching)):
        recovered = [row["recovered"] for name, row in patching.metrics.items() if name.startswith(modality)]
        _band(axes, recovered, modality, index, 3)
    axes.set(ylabel="Share of the logit gap recovered")
    axes.legend(frameon=False, title="Positions patched")
    return figure


def _figure(title: str, columns: int, rows: int = 1) -> tuple[Figure, list[Axes]]:
    figure = Figure((3 + 4.2 * columns, 1.4 + 3 * rows), layout="constrained")
    figure.suptitle(literal(title, 80))
    all_axes = [figure.add_subplot(rows, columns, index + 1, xlabel="Layer") for index in range(rows * columns)]
    for axes in all_axes:
        axes.spines[["top", "right"]].set_visible(False)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    return figure, all_axes


def _band(axes: Axes, by_layer: Sequence[Estimate], label: str, index: int, curves: int) -> None:
    value, low, high = _arrays(by_layer)
    (line,) = axes.plot(value, label=literal(label), **curve_style(index, curves))
    axes.fill_between(range(len(value)), low, high, color=line.get_color(), alpha=0.12, lw=0)


def _arrays(estimates: Sequence[Estimate]) -> np.ndarray:
    return np.array([(estimate.value, estimate.low, estimate.high) for estimate in estimates], float).T
