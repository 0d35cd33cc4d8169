"""WorldSense (Hong et al., 2025), asked as VLMEvalKit asks it with sound."""

import re
from pathlib import Path

from ..prompting import Prompt
from ..rows import Row, column_name
from .layout import Layout
from .makers import benchmark, has, without
from .plain import VIDEO

COLUMNS = [VIDEO, ["question"], ["candidates"], ["answer"], ["task_domain"], ["task_type"]]
BEFORE = (
    "Carefully watch this video and pay attention to every detail. "
    "Based on your observations, select the best option that accurately addresses the question."
)
PROMPT = (
    "\nThese are the frames of a video and the corresponding audio. "
    "Select the best answer to the following multiple-choice question based on the video. "
    "Respond with only the letter (A, B, C, or D) of the correct option.\nQuestion: {}\nAnswer: "
)


def recognises(row: Row, path: Path) -> bool:
    return any(has(own, COLUMNS) for own in _questions(row))


def convert(rows: list[Row], path: Path) -> Layout:
    groups = {name: name for name in ("duration", "domain", "sub_category", "task_domain", "audio_class")}
    flat = [own for row in rows for own in _questions(row)]
    return benchmark("worldsense", flat, _prompt, _reading, task="task_type", groups=groups)


def _questions(row: Row) -> list[Row]:
    """A clip has them under `task0`, `task1` and so on."""
    tasks = [cell for name, cell in row.cells.items() if "task" in name and isinstance(cell, dict)]
    return [row.replacing(**{column_name(name): cell for name, cell in task.items()}) for task in tasks] or [row]


def _prompt(question: str, options: list[str]) -> Prompt:
    return Prompt(PROMPT.format("\n".join([question, *options])), 64, before=BEFORE)


def _reading(answer: str) -> str | None:
    """The other phrases that its scorer deletes have no capital from A to D."""
    return found[0] if (found := re.search("[A-D]", without(answer, ["Best answer:Best option:", "Answer:"]))) else None
