"""AVUT (Yang et al., 2025). The prompt is OmniEvalKit's, not its makers'."""

from pathlib import Path, PurePosixPath

from ..prompting import Prompt
from ..rows import Row
from .layout import Layout
from .makers import benchmark, has, lettered

COLUMNS = [["qa_id"], ["video_path"], ["question"], ["option_a"], ["answer"], ["task_type"]]
PROMPT = (
    "\nCarefully read the following question and select the letter corresponding to the correct answer."
    "Highlight the applicable choices without giving explanations.\n{}\nOptions:\n{}\n"
    "Please select the correct answer from the options above. Only respond with the letter."
)


def recognises(row: Row, path: Path) -> bool:
    return has(row, COLUMNS)


def convert(rows: list[Row], path: Path) -> Layout:
    return benchmark(
        "avut",
        rows,
        _prompt,
        None,
        task="task_type",
        video=_clip,
        is_lettered=False,
        groups={"video_type": "video_type"},
    )


def _clip(row: Row) -> str:
    """The path is one on its makers' machine."""
    return PurePosixPath(row.required(["video_path"])).name


def _prompt(question: str, options: list[str]) -> Prompt:
    return Prompt(PROMPT.format(question, "\n".join(lettered(options))), 64)
