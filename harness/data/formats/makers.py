"""What the readers of multiple-choice benchmarks share."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

from ..prompting import Prompt
from ..questions import LETTERS, Question
from ..rows import Row
from .layout import Layout, Protocol
from .option_cells import in_columns
from .plain import LABEL, TEXT, VIDEO

# These files have slips such as `B text` and A, B, A, B. The place decides.
_MARK = re.compile(r"\s*\(?[A-J][.):\s]\s*")
# Predictions may go by these.
_OTHER_IDS = {"qa_id": "question_id", "video_id": "clip_id"}


def has(row: Row, columns: Iterable[Sequence[str]]) -> bool:
    return all(not row.cells.keys().isdisjoint(names) for names in columns)


def benchmark(
    name: str,
    rows: list[Row],
    prompt: Callable[[str, list[str]], Prompt],
    reading: Callable[[str], str | None] | None,
    *,
    task: str,
    video: Callable[[Row], str] = lambda row: row.required(VIDEO),
    label: str = "answer",
    is_lettered: bool = True,
    **layout: Any,
) -> Layout:
    """`prompt` gets the question and the options as the file has them, stray spaces and all, as its makers' does."""
    converted, written = [], {}
    for row in rows:
        given = in_columns(row)
        marks = [found[0] if is_lettered and (found := _MARK.match(own)) else "" for own in given]
        marks = marks if 2 * marks.count("") < len(given) else [""] * len(given)
        texts = [own.removeprefix(mark) for own, mark in zip(given, marks, strict=True)]
        clip, text = video(row), row.required(["question"])
        raw = str(row.cells["question"]).encode(errors="replace").decode()
        written[clip, text, frozenset(own.strip() for own in texts)] = raw, marks, {own.strip(): own for own in texts}
        kept = {column: cell for column, cell in row.cells.items() if column not in (*TEXT, *LABEL, "condition")}
        own = {"video_id": clip, "text": text, "label": row.required([label]), "task": row.optional([task])}
        ids = {ours: row.cells[theirs] for theirs, ours in _OTHER_IDS.items() if theirs in row.cells}
        converted.append(Row(row.place, kept | own | ids | {"options": lettered(texts) if texts else None}))

    def asked(question: Question) -> Prompt:
        """Rotated options take the letters of their new places."""
        key = question.video, question.text, frozenset(question.options)
        text, marks, texts = written.get(key, (question.text, [], {}))
        options = [texts.get(option, option) for option in question.options]
        if is_lettered:
            options = list(map(str.__add__, marks, options)) if any(marks) else lettered(options)
        return replace(prompt(text, options), options=len(options))

    return Layout(converted, name, protocol=Protocol(asked, reading and (lambda answer, _: reading(answer))), **layout)


def lettered(options: Sequence[str], sign: str = ".") -> list[str]:
    # An eleventh is kept, to be refused with its row.
    return [f"{LETTERS[place % len(LETTERS)]}{sign} {option}" for place, option in enumerate(options)]


def without(answer: str, phrases: Iterable[str]) -> str:
    for phrase in phrases:
        answer = answer.replace(phrase, "")
    return answer
