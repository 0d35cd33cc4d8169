"""A report as one HTML file that needs no other, and may load nothing but its clips."""

import base64
import hashlib
import re
from pathlib import Path

from jinja2 import Environment, StrictUndefined
from markupsafe import Markup

from ..base.text import escaped, escaped_lines
from ..tasks.yes_no.plots import all_plots
from ..tasks.yes_no.tables import BY_FIRST_WORD
from .browser import Sources, browser_data
from .content import Report
from .published import MARK

PARTS = Path(__file__).parent / "page"


def web_page(report: Report, sources: Sources, path: Path) -> str:
    template, style, script = ((PARTS / f"report.{kind}").read_text("utf-8") for kind in ("html", "css", "js"))
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    environment.filters |= {"plain": escaped, "lines": escaped_lines, "base64": _base64, "figure": _figure}
    environment.filters |= {
        "row_kind": _row_kind,
        "sha256": lambda text: _base64(hashlib.sha256(text.encode()).digest()),
    }
    return environment.from_string(template).render(
        report=report,
        plots={section.dataset: all_plots(section) for section in report.sections},
        run_keys=[run.key for section in report.sections for run in section.runs],
        data=browser_data(report, sources, path),
        style=Markup(style),
        script=Markup(script),
    )


def _base64(content: bytes) -> str:
    return base64.b64encode(content).decode()


def _figure(cell: str) -> tuple[str, str]:
    """A cell's value, and its interval if it has one."""
    match = re.fullmatch(r"(\S+) (\[.*\]|\(.*\)|± .*)", cell)
    return (match[1], match[2]) if match else (cell, "")


def _row_kind(name: str) -> str:
    return "published" if name.endswith(MARK) else "continued" if name == BY_FIRST_WORD else ""
