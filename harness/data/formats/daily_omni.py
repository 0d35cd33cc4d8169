"""Daily-Omni (Zhou et al., 2025)."""

import re
from pathlib import Path

from ...media.clip_files import ClipFiles
from ..prompting import Prompt
from ..rows import Row
from .layout import Layout, find_clip
from .makers import benchmark, has

COLUMNS = [["video_id"], ["question"], ["choice"], ["answer"], ["type"], ["video_duration"]]
PROMPT = """
Your task is to accurately answer multiple-choice questions based on the given video.
Select the single most accurate answer from the given choices.
Question: {}
Choices: {}
Your answer should be a capital letter representing your choice: A, B, C, or D. Don't generate any other text.
"""


def recognises(row: Row, path: Path) -> bool:
    return has(row, COLUMNS)


def convert(rows: list[Row], path: Path) -> Layout:
    groups = {"duration": "video_duration", "category": "video_category"}
    rows = [row.replacing(filename=f"{row.required(['video_id'])}_video") for row in rows]  # As predictions name it.
    return benchmark(
        "daily-omni", rows, _prompt, _reading, task="type", groups=groups, locate=_locate, folders=("Videos", "videos")
    )


def _prompt(question: str, options: list[str]) -> Prompt:
    return Prompt("", 10, before=PROMPT.format(question, options))


def _reading(answer: str) -> str | None:
    return found[1].upper() if (found := re.match(r"\s*([A-Da-d])", answer)) else None


def _locate(folder: Path, video: str) -> ClipFiles:
    return ClipFiles.of(find_clip(folder, f"{video}/{video}_video", f"{video}_video", video))
