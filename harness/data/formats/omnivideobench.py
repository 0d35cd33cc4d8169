"""OmniVideoBench (Li et al., 2025)."""

import re
import string
from pathlib import Path

from ...base.errors import InputError
from ..prompting import Prompt
from ..questions import LETTERS
from ..rows import Row
from .layout import Layout
from .makers import benchmark, has

COLUMNS = [["video"], ["question"], ["options"], ["correct_option"], ["question_type"], ["audio_type"]]
PROMPT = (
    "You are given a video. Based on the content of the video, answer the following question:\n\n"
    "Question:\n{}\n\nOptions:\n{}\n\nAnswer with the option's letter directly(e.g., A, B, C, or D)."
    "If your access to the video content is limited, at least one option that is more likely than the others must be "
    "chosen.Mustn't give any other reason for can not choose!"
)
MINUTES = {1: "up to 1 min", 5: "1 to 5 min", 10: "5 to 10 min"}


def recognises(row: Row, path: Path) -> bool:
    return has(row, COLUMNS)


def convert(rows: list[Row], path: Path) -> Layout:
    groups = {name: name for name in ("audio_type", "video_type", "duration")}
    rows = [row.replacing(duration=_length(row)) for row in rows]
    return benchmark(
        "omnivideobench", rows, _prompt, _reading, task="question_type", label="correct_option", groups=groups
    )


def _length(row: Row) -> str | None:
    if not (duration := row.optional(["duration"])):
        return None
    if not (found := re.fullmatch(r"(\d{1,3}):(\d\d)", duration)):
        raise InputError(f"{row.place}: the `duration` must be MM:SS, not {duration!r}")
    minutes = int(found[1]) + int(found[2]) / 60
    return next((name for most, name in MINUTES.items() if minutes <= most), "over 10 min")


def _prompt(question: str, options: list[str]) -> Prompt:
    return Prompt(PROMPT.format(question, "\n".join(options)), 1024)


def _reading(answer: str) -> str | None:
    """Nothing but the letter may remain, unless a full stop follows it."""
    text = answer.rpartition("assistant")[2].strip()
    for box in ("/box{", "\\boxed{"):
        inner, closed, _ = text.partition(box)[2].partition("}")
        text = inner.strip() if inner and closed else text
    text = text[0] if text[1:2] == "." else text
    letter = text.translate(str.maketrans("", "", string.punctuation)).strip().upper()
    return letter if letter in [*LETTERS] else None
