"""A report as one HTML file that needs no other, and may load nothing but its clips."""

import base64
import hashlib
from pathlib import Path

from jinja2 import Environment, StrictUndefined
from markupsafe import Markup

from ..base.text import escaped, escaped_lines
from .browser import Clips, browser_data
from .content import Report
from .plots import image

PARTS = Path(__file__).parent / "page"


def web_page(report: Report, clips: Clips, path: Path) -> str:
    template, style, script = ((PARTS / f"report.{kind}").read_text("utf-8") for kind in ("html", "css", "js"))
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    environment.filters |= {"escaped": escaped, "lines": escaped_lines, "base64": _base64, "image": image}
    environment.filters["sha256"] = lambda text: _base64(hashlib.sha256(text.encode()).digest())
    runs = [
        verdict
        for section in report.sections
        for verdict in section.verdicts
        if verdict.result and verdict.result.answers
    ]
    return environment.from_string(template).render(
        report=report,
        run_keys=[verdict.key for verdict in runs],
        data=browser_data(runs, clips, path),
        style=Markup(style),
        script=Markup(script),
    )


def _base64(content: bytes) -> str:
    return base64.b64encode(content).decode()
