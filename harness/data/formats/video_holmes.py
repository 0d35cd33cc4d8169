"""Video-Holmes (Cheng et al., 2025)."""

import unicodedata
from pathlib import Path

from ..prompting import Prompt
from ..rows import Row
from .layout import Layout
from .makers import benchmark, has, lettered

COLUMNS = [["video_id"], ["question_id"], ["question_type"], ["question"], ["options"], ["answer"]]
PROMPT = (
    "Based on the given video, reason and answer the single-choice question. Provide your reasoning between the "
    "<think> and </think> tags, and then give your final answer between the <answer> and </answer> tags. "
    "The question is: {}. The options are: {}. Your answer:"
)
TYPES = ("SR", "IMC", "TCI", "TA", "MHR", "PAR", "CTI")


def recognises(row: Row, path: Path) -> bool:
    """Its columns are common ones, so the type of question decides."""
    kind = unicodedata.normalize("NFKC", str(row.cells.get("question_type")))
    return has(row, COLUMNS) and kind.strip(". ").upper() in TYPES


def convert(rows: list[Row], path: Path) -> Layout:
    return benchmark("video-holmes", rows, _prompt, _reading, task="question_type", is_lettered=False)


def _prompt(question: str, options: list[str]) -> Prompt:
    return Prompt(PROMPT.format(question, ", ".join(lettered(options, ":"))), 1024)


def _reading(answer: str) -> str | None:
    """The first letter of the alphabet that appears, not the first to appear."""
    tagged = [part.partition("<answer>")[2] for part in answer.split("</answer>")[:-1] if "<answer>" in part]
    text = tagged[-1].strip() if tagged else answer
    marked = (letter for letter in "ABCDEF" if any(form in text for form in (f"{letter} ", f"{letter}:", f"[{letter}")))
    return next(marked, None) or next((letter for letter in "ABCDEF" if letter in text), None)
