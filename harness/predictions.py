"""Answers that a user already has, matched to questions by content and never by position."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from avconflict.harness.datasets import VIDEO_SUFFIXES
from avconflict.harness.errors import InputError
from avconflict.harness.jobs import Answer, Failure
from avconflict.harness.questions import Question
from avconflict.harness.rows import Row, read_rows, tidy
from avconflict.harness.settings import YES_NO_SUFFIX

VIDEO = ("video_id", "video", "id")
TEXT = ("text", "question", "prompt")
# Not `answer`: in AVCD's outputs, and in question files, that is the label.
PREDICTION = ("prediction", "pred", "response", "output")
LABEL = ("label", "gold_label", "answer")


@dataclass(frozen=True)
class _Prediction:
    reply: Answer | Failure
    task: str
    label: str
    place: str


def match_predictions(path: Path, questions: Sequence[Question], suffix: str) -> dict[str, Answer | Failure]:
    """A reply for each question's id. Give all of a file's questions: repeated ones share out their rows."""
    wanted: dict[tuple[str, str], list[Question]] = defaultdict(list)
    for question in questions:
        wanted[_without_extension(question.video), _wording(question.text, suffix)].append(question)
    videos = _spellings({video for video, _ in wanted})

    found: dict[tuple[str, str], list[_Prediction]] = defaultdict(list)
    for row in read_rows(path, [VIDEO, TEXT, PREDICTION]):
        named = _without_extension(row.required(VIDEO))
        video = next((videos[name] for name in _looser_forms(named) if name in videos), named)
        found[video, _wording(row.required(TEXT), suffix)].append(_read(row))
    if not found.keys() & wanted.keys():
        raise InputError(f"{path}: no row has the clip and the wording of any question; is it for another data set?")

    replies = {}
    for key, repeats in wanted.items():
        for question in repeats:
            replies[question.id] = _choose(path, question, repeats, found[key])
    return replies


def _read(row: Row) -> _Prediction:
    if row.cells.keys().isdisjoint(PREDICTION):
        raise InputError(f"{row.place}: no `{'` or `'.join(PREDICTION)}`")
    text, error = row.optional(PREDICTION), row.optional(["error"])
    failed = text is None or (error and error.lower() not in ("none", "null", "nan", "false", "0", "0.0"))
    reply = (
        Failure(f"{row.place}: {error or 'the prediction is null or an empty cell'}") if failed else Answer(text or "")
    )
    task, label = row.optional(["task"]) or "", row.optional(LABEL) or ""
    return _Prediction(reply, task.casefold(), label.casefold(), row.place)


def _choose(path: Path, question: Question, repeats: list[Question], rows: list[_Prediction]) -> Answer | Failure:
    if not rows:
        return Failure(f"{path} has no row for it")
    rows = [row for row in rows if row.task == question.task.casefold()] or rows
    if labelled := [row for row in rows if row.label == question.label.casefold()]:
        rows, repeats = labelled, [q for q in repeats if (q.task, q.label) == (question.task, question.label)]
    # A script that was resumed appends the retry after the failure.
    texts = sorted(row.reply.text for row in rows if isinstance(row.reply, Answer))
    if not texts:
        return rows[0].reply
    if texts[0] == texts[-1]:
        return Answer(texts[0])
    if len(texts) == len(repeats) and len({repeat.label for repeat in repeats}) == 1:
        return Answer(texts[repeats.index(question)])
    return Failure(f"{len(texts)} rows answer it differently, among them {rows[0].place} and {rows[-1].place}")


def _wording(text: str, suffix: str) -> str:
    wording = tidy(text).casefold()
    for ending in (suffix, YES_NO_SUFFIX):
        wording = wording.removesuffix(ending.strip().casefold()).rstrip()
    return wording


def _without_extension(video: str) -> str:
    stem, dot, extension = video.rpartition(".")
    return stem if f"{dot}{extension}".lower() in VIDEO_SUFFIXES else video


def _looser_forms(video: str) -> list[str]:
    """Scripts write a clip's whole path, and spreadsheets drop leading zeros."""
    name = PurePosixPath(video).name
    return [video, name, name.lstrip("0") or "0"] if name.isdecimal() else [video, name]


def _spellings(videos: set[str]) -> dict[str, str]:
    """Each clip by every form of its id that no other clip shares."""
    owners = defaultdict(set)
    for video in videos:
        for form in _looser_forms(video):
            owners[form].add(video)
    return {form: min(owner) for form, owner in owners.items() if len(owner) == 1} | {video: video for video in videos}
