"""Answers that a user already has, matched to questions by content and never by position."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from avconflict.harness.datasets import Dataset
from avconflict.harness.errors import InputError
from avconflict.harness.formats import cmm, plain
from avconflict.harness.formats.layout import VIDEO_SUFFIXES
from avconflict.harness.jobs import Answer, Failure
from avconflict.harness.questions import Question
from avconflict.harness.rows import Row, read_rows, tidy
from avconflict.harness.settings import QA_SUFFIX, YES_NO_SUFFIX, Prompting

CLIP = plain.VIDEO
# The papers' scripts write the clip's id here for AVHBench, and the question's for other benchmarks.
ID = ("id", "question_id")
VIDEO = (*CLIP[:2], ID[0], *CLIP[2:], ID[1])
TEXT = plain.TEXT
# Not `answer`: in AVCD's outputs, and in question files, that is the label.
PREDICTION = ("prediction", "pred", "response", "output", "model_answer", "model_output", "completion")
LABEL = ("label", "gold_label", "answer")
# As word processors replace them.
PLAIN_MARKS = str.maketrans("\u2018\u2019\u201c\u201d\u2013\u2014", "''\"\"--")


@dataclass(frozen=True)
class _Prediction:
    reply: Answer | Failure
    task: str
    label: str
    place: str


def match_predictions(path: Path, dataset: Dataset, prompting: Prompting) -> dict[str, Answer | Failure]:
    """A reply for every question of the data set, by its id. Repeated questions share out their rows."""
    endings = [own.strip().casefold() for own in (prompting.suffix, YES_NO_SUFFIX, prompting.qa_suffix, QA_SUFFIX)]
    wanted: dict[tuple[str, str], list[Question]] = defaultdict(list)
    by_given_id: dict[tuple[str | None, str], set[str]] = defaultdict(set)
    for question in dataset.questions:
        video, wording = _without_extension(question.video), _wording(question.text, endings)
        wanted[video, wording].append(question)
        if question.id in dataset.given_ids:
            by_given_id[dataset.given_ids[question.id], wording].add(video)
    videos = _spellings({video for video, _ in wanted})

    found: dict[tuple[str, str], list[_Prediction]] = defaultdict(list)
    rows = read_rows(path, [VIDEO, TEXT, PREDICTION])
    worded = [(row, _wording(row.required(TEXT), endings)) for row in rows]
    # Decided for the whole file, since one number can be a question's id and a clip's too.
    ids_are_of_questions = 2 * sum((row.optional(ID), wording) in by_given_id for row, wording in worded) > len(rows)
    for row, wording in worded:
        if ids_are_of_questions and not row.optional(CLIP):
            clips = by_given_id.get((row.optional(ID), wording), set())
            if len(clips) > 1:
                raise InputError(f"{row.place}: questions on several clips have this id and wording; add `video_id`")
        else:
            named = _without_extension(cmm.clip_id(row) if cmm.recognises(row, path) else row.required(VIDEO))
            clips = {next((videos[name] for name in _looser_forms(named) if name in videos), named)}
        for video in clips:
            found[video, wording].append(_read(row))
    if not found.keys() & wanted.keys():
        raise InputError(f"{path}: no row has the clip and the wording of any question; is it for another data set?")

    replies = {}
    for key, repeats in wanted.items():
        for question in repeats:
            replies[question.id] = _choose(path, question, repeats, found[key])
    return replies


def _read(row: Row) -> _Prediction:
    if row.cells.keys().isdisjoint(PREDICTION):
        raise InputError(f"{row.place}: no `{'` or `'.join(PREDICTION[:4])}`")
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


def _wording(text: str, endings: Sequence[str]) -> str:
    wording = tidy(text).casefold().translate(PLAIN_MARKS)
    for ending in endings:
        wording = wording.removesuffix(ending).rstrip()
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
