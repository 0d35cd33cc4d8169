"""The data behind the page's question browser. page/report.js reads it."""

import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import quote

from ..base.text import escaped, escaped_lines
from ..data.choosing import letter_in
from ..data.questions import LETTERS
from ..media.clip_files import ClipFiles
from ..results.items import Item
from ..results.task import Task
from ..results.verdict import Verdict
from .frames import frame_strips

PAGE_SIZE = 20
FLAGS = ("flipped", "changed", "wrong", "unparsed", "unanswered", "right", "broken", "fixed")
"""What may hold of an answer, in the order of their bits."""
INTEREST = ("broken", "flipped", "unanswered", "changed", "unparsed", "wrong")
"""The order in which questions are listed."""


Clips = Mapping[str, Callable[[str], ClipFiles]]
"""What finds a clip's files, by the name of the data set."""


@dataclass(frozen=True)
class Reply:
    run: int
    dataset: str
    task: Task
    new: Item
    old: Item | None
    flags: frozenset[str]

    @property
    def clip(self) -> tuple[str, str]:
        return self.dataset, self.new.video


def browser_data(verdicts: Sequence[Verdict], sources: Clips, page: Path) -> dict[str, Any]:
    """Every text is a number in `texts`, since thousands of questions share a few hundred."""
    by_question: dict[tuple[str, str, str], list[Reply]] = defaultdict(list)
    runs = [(verdict.result, verdict.baseline) for verdict in verdicts if verdict.result]
    for index, (run, baseline) in enumerate(runs):
        old, task = baseline.answers if baseline else {}, run.task
        for key, item in run.items.items():
            flags = frozenset(_flags(task, item, old.get(key)))
            by_question[run.dataset, run.kind, key].append(Reply(index, run.dataset, task, item, old.get(key), flags))

    texts: dict[str, int] = {}
    listed = sorted(by_question.values(), key=_interest)
    clips = {clip: number for number, clip in enumerate(_clips_by_need(listed))}

    @cache
    def text(value: str) -> int:
        return texts.setdefault(escaped_lines(value), len(texts))

    questions = []
    for replies in listed:
        item = replies[0].new
        clip = clips[replies[0].clip]
        about = [text(item.text), text(item.label), text(item.task), text(item.condition)]
        slices = replies[0].task.slices_of(item)
        answers = [_reply(own, text) for own in replies]
        questions.append([clip, *about, list(map(text, slices)), answers, list(map(text, item.options))])
    return {
        "flags": FLAGS,
        "pageSize": PAGE_SIZE,
        "runs": [
            {"name": run.label_with_task, "dataset": escaped(run.dataset), "isGraded": "accuracy" in run.task.metrics}
            for run, _ in runs
        ],
        "questions": questions,
        "texts": list(texts),
        "clips": _clips(list(clips), sources, page),
    }


def _flags(task: Task, new: Item, old: Item | None) -> Iterator[str]:
    if new.answer is None:
        yield "unanswered"
        return
    if old and old.answer != new.answer:
        yield "changed"
    if grade := task.grade(new):
        yield grade
        if old and task.grade(old) != grade:
            yield "flipped"
        if old and old.is_right != new.is_right:
            yield "fixed" if new.is_right else "broken"


def _interest(replies: Sequence[Reply]) -> list[bool]:
    held = frozenset().union(*(reply.flags for reply in replies))
    return [flag not in held for flag in INTEREST]


def _clips_by_need(listed: Sequence[Sequence[Reply]]) -> list[tuple[str, str]]:
    """Of frames: those on the first page of each data set and task, and then down the list."""
    seen = Counter[tuple[str, Task]]()
    first_pages = []
    for reply, *_ in listed:
        seen[reply.dataset, reply.task] += 1
        if seen[reply.dataset, reply.task] <= PAGE_SIZE:
            first_pages.append(reply.clip)
    return list(dict.fromkeys([*first_pages, *(replies[0].clip for replies in listed)]))


def _reply(reply: Reply, text: Callable[[str], int]) -> list[int | None]:
    new = reply.new
    metrics = {name: metric for name, metric in reply.task.metrics.items() if not name.endswith("accuracy")}
    scores = [(metrics[name], score) for name, score in (new.scores or {}).items() if name in metrics]
    remarks = [f"{metric.heading} {score * metric.unit.scale:.1f}" for metric, score in scores]
    if new.options and new.reading not in (None, new.answer):
        remarks.append(f"read as {new.reading}")
    if new.p_options and letter_in(new.final_answer):  # In "A dog barks", the chance of A is that of a word.
        remarks += [f"{letter} {p:.0%}" for letter, p in zip(LETTERS, new.p_options, strict=False)]
    remarks += ["stopped at the token limit"] * new.truncated
    return [
        reply.run,
        sum(1 << FLAGS.index(flag) for flag in reply.flags),
        text((new.error or "") if new.answer is None else new.answer),
        text(reply.old.answer or "") if reply.old and "changed" in reply.flags else None,
        text(" · ".join(remarks)),
    ]


def _clips(clips: Sequence[tuple[str, str]], sources: Clips, page: Path) -> list[dict[str, str]]:
    found = [sources[dataset](video) if dataset in sources else None for dataset, video in clips]
    at_hand = [files if files and all(map(os.path.isfile, files.paths)) else None for files in found]
    strips = frame_strips(list(dict.fromkeys(files.picture for files in at_hand if files and files.picture)))

    def describe(files: ClipFiles | None) -> dict[str, str]:
        if files is None:
            return {"problem": "The clip was not at hand"}
        strip = strips.get(files.picture, "") if files.picture else ""
        if strip is None:
            return {"problem": "The clip cannot be read"}
        tracks = {"picture": files.picture, "sound": files.sound}
        return {"frames": strip} | {name: _link(path, page) for name, path in tracks.items() if path}

    return [{"name": escaped(video)} | describe(files) for (_, video), files in zip(clips, at_hand, strict=True)]


def _link(path: Path, page: Path) -> str:
    return "./" + quote(os.fsencode(Path(os.path.relpath(path, page.parent)).as_posix()))
