"""Plots as files, and text in them."""

import io
import warnings
from collections.abc import Iterable
from pathlib import Path

from matplotlib import rc_context

from ..base.text import escaped
from ..base.writing import replacing
from ..results.display import Plot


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
