"""Plots as files, and text in them."""

import io
import warnings
from collections.abc import Iterable
from pathlib import Path

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ..base.text import escaped
from ..base.writing import replacing
from ..results.display import Plot
from ..stats.estimates import Estimate


def image(plot: Plot, kind: str) -> bytes:
    """As `png`, or as `svg` with its text left to the browser's fonts."""
    file = io.BytesIO()
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "avconflict"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        plot.figure.savefig(file, format=kind, dpi=130, metadata={"Date": None})
    return file.getvalue()


def write_plots(folder: Path, plots: Iterable[Plot]) -> None:
    for plot in plots:
        with replacing(folder / f"{plot.id}.png") as scratch:
            scratch.write_bytes(image(plot, "png"))


def literal(text: str, limit: int = 48) -> str:
    """matplotlib reads a formula between dollar signs, and leaves a label that starts with _ out of a legend."""
    text = escaped(text)
    if len(text) > limit:
        text = f"{text[: limit // 2]}…{text[1 - limit // 2 :]}"
    return " " * text.startswith("_") + text.replace("$", r"\$")


def new_figure(title: str, height: float, xlabel: str, ylabel: str) -> tuple[Figure, Axes]:
    figure = Figure((7.2, height), layout="constrained")
    axes = figure.add_subplot(title=title, xlabel=xlabel, ylabel=ylabel, axisbelow=True)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(color="#eeeeee")
    return figure, axes


def in_percent(estimate: Estimate) -> tuple[float, list[list[float]]]:
    """The value, and its interval as matplotlib takes it."""
    value, low, high = (100 * (number or 0) for number in (estimate.value, estimate.low, estimate.high))
    return value, [[value - low], [high - value]]
