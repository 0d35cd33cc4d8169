"""AV-SpeakerBench (Nguyen et al., 2025)."""

import re
from pathlib import Path

from ..prompting import Prompt
from ..rows import Row
from .layout import Layout
from .makers import benchmark, has, without
from .video_mme import wording

COLUMNS = [["audio_visual_path"], ["question"], ["choices"], ["answer"], ["task_id"]]
OPENINGS = (
    *("The best answer is", "The correct answer is", "The answer is", "The answer", "Answer:", "Option:"),
    *("The correct answer", "The correct option", "Based", "Correct answer", "\N{WHITE RIGHT POINTING INDEX}"),
)
_BREAK = re.compile(r"""[\s.,:!'";/?`~@#$%^&*()\[\]{}\\|<>]""")


def recognises(row: Row, path: Path) -> bool:
    return has(row, COLUMNS)


def convert(rows: list[Row], path: Path) -> Layout:
    groups = {name: name for name in ("category", "sub_category")}
    return benchmark(
        "av-speakerbench",
        rows,
        _prompt,
        _reading,
        task="task_id",
        video=lambda row: row.required(COLUMNS[0]),
        groups=groups,
        folders=(".",),
    )


def _prompt(question: str, options: list[str]) -> Prompt:
    return Prompt(wording(question, options), 1024)


def _reading(answer: str) -> str | None:
    return next((word for word in _BREAK.split(without(answer, OPENINGS)) if word in [*"ABCDE"]), None)
