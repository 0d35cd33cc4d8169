"""Video-MME (Fu et al., 2024), without subtitles."""

from pathlib import Path

from ..prompting import Prompt
from ..rows import YOUTUBE_ID, Row
from .layout import Layout
from .makers import benchmark, has

COLUMNS = [
    [YOUTUBE_ID, "video_id"],
    ["question"],
    ["options"],
    ["answer"],
    ["duration"],
    ["sub_category"],
    ["task_type"],
]
INSTRUCTION = (
    "Select the best answer to the following multiple-choice question based on the video. "
    "Respond with only the letter (A, B, C, or D) of the correct option."
)


def recognises(row: Row, path: Path) -> bool:
    return has(row, COLUMNS)


def convert(rows: list[Row], path: Path) -> Layout:
    def prompt(question: str, options: list[str]) -> Prompt:
        return Prompt(wording(question, options), 16)

    groups = {name: name for name in ("duration", "domain", "sub_category")}
    return benchmark(
        "video-mme",
        rows,
        prompt,
        None,
        task="task_type",
        video=lambda row: row.required(COLUMNS[0]),
        groups=groups,
        folders=("data", "../data", "videos"),
    )


def wording(question: str, options: list[str]) -> str:
    return "\n".join([INSTRUCTION, question, *options, "The best answer is:"])
