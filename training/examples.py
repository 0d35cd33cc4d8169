"""Reads training data: AVHBench's rows, or the conversations that VideoLLaMA2 trains on."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from avconflict.harness.base.errors import InputError, first_few
from avconflict.harness.base.files import digest
from avconflict.harness.data.columns import bare_file
from avconflict.harness.data.formats.layout import find_clip
from avconflict.harness.data.formats.plain import VIDEO, questions_from, read_questions
from avconflict.harness.data.reading import NO, YES
from avconflict.harness.data.rows import Row, read_rows, tidy

_MEDIA_TAG = re.compile(r"\s*<(video|audio|image)>\s*")


@dataclass(frozen=True)
class Exchange:
    question: str
    answer: str
    task: str = ""
    history: tuple[tuple[str, str], ...] = ()
    """Earlier questions and answers of the same conversation."""

    @property
    def is_yes_no(self) -> bool:
        return self.answer in (YES, NO)


@dataclass(frozen=True)
class TrainingClip:
    video: str
    path: Path
    exchanges: tuple[Exchange, ...]
    picture_class: str | None = None
    sound_class: str | None = None
    origins: tuple[str, ...] = ()
    """Marks of the recordings it was made from. Clips that share one are never split apart."""


@dataclass(frozen=True)
class Sample:
    """What one step shows the model: one clip's picture, and the sound of the same clip or another."""

    picture: TrainingClip
    sound: TrainingClip
    exchanges: tuple[Exchange, ...]


def read_clips(data: Path, videos: Path | None, sources: Path | None) -> list[TrainingClip]:
    rows = read_questions(data)
    exchanges: dict[str, list[Exchange]] = defaultdict(list)
    if "conversations" in rows[0].cells:
        for row in rows:
            exchanges[row.required(VIDEO)] += _conversation(row)
    else:
        for question in questions_from(rows):
            exchanges[question.video].append(Exchange(question.text, question.label, question.task))

    described = _read_sources(sources, list(exchanges)) if sources else {}
    folder = videos or bare_file(data).parent / "videos"
    return [
        TrainingClip(video, find_clip(folder, video), tuple(exchanges[video]), *described.get(video, ()))
        for video in sorted(exchanges)
    ]


def _conversation(row: Row) -> Iterator[Exchange]:
    turns = row.cells.get("conversations")
    if not isinstance(turns, list) or not turns or len(turns) % 2:
        raise InputError(f"{row.place}: `conversations` must be a list of questions, each followed by its answer")
    texts = []
    for number, turn in enumerate(turns):
        speakers = ("gpt", "assistant") if number % 2 else ("human", "user")
        if not isinstance(turn, dict) or turn.get("from") not in speakers or not isinstance(turn.get("value"), str):
            raise InputError(f"{row.place}: turn {number + 1} must have `from` {speakers[0]!r} and text as its `value`")
        texts.append(_MEDIA_TAG.sub(" ", turn["value"]).strip())
    pairs = list(zip(texts[::2], texts[1::2], strict=True))
    for number, (question, answer) in enumerate(pairs):
        yield Exchange(question, answer, history=tuple(pairs[:number]))


def _read_sources(path: Path, videos: Sequence[str]) -> dict[str, tuple[str, str, tuple[str, ...]]]:
    picture, sound = ["picture_class"], ["sound_class"]
    described = {}
    for row in read_rows(path, [VIDEO, picture, sound]):
        origins = tuple(digest(sense, row.cells[sense]) for sense in ("picture", "sound") if row.cells.get(sense))
        # `Dog` and `dog` would otherwise be swapped with each other, and called a conflict.
        seen, heard = (tidy(row.required(names)).lower() for names in (picture, sound))
        described[row.required(VIDEO)] = seen, heard, origins
    if missing := [video for video in videos if video not in described]:
        raise InputError(f"{path}: no classes for {len(missing):,} of the training clips:\n{first_few(missing)}")
    return described
