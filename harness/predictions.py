"""Answers that a user already has, matched to questions by content and never by position."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath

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
VIDEO = (*CLIP, *ID)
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


Asked = tuple[str, str]
"""A clip and a wording."""


def match_predictions(path: Path, dataset: Dataset, prompting: Prompting) -> dict[str, Answer | Failure]:
    """A reply for every question of the data set, by its id. Repeated questions share out their rows."""
    endings = [own.strip().casefold() for own in (prompting.suffix, YES_NO_SUFFIX, prompting.qa_suffix, QA_SUFFIX)]
    wanted: dict[Asked, list[Question]] = defaultdict(list)
    by_given_id: dict[str | None, set[Asked]] = defaultdict(set)
    for question in dataset.questions:
        asked = _without_extension(question.video), _wording(question.text, endings)
        wanted[asked].append(question)
        if question.id in dataset.given_ids:
            by_given_id[dataset.given_ids[question.id]].add(asked)
    videos = _spellings({video for video, _ in wanted})

    def by_id(row: Row) -> list[Asked]:
        text, alike = row.optional(TEXT), by_given_id.get(row.optional(ID[::-1]), ())
        return [asked for asked in alike if text is None or asked[1] == _wording(text, endings)]

    def by_clip(row: Row) -> list[Asked]:
        named = _without_extension(cmm.clip_id(row) if cmm.recognises(row, path) else row.required(VIDEO))
        wording = _wording(row.required(TEXT), endings)
        return [(videos[form], wording) for form in _looser_forms(named) if form in videos][:1]

    found: dict[Asked, list[_Prediction]] = defaultdict(list)
    rows = read_rows(path, [VIDEO, TEXT, PREDICTION], *([[ID, PREDICTION]] if by_given_id else []))
    # Decided for the whole file, since one number can be a question's id and a clip's too.
    identified = list(map(by_id, rows))
    ids_are_of_questions = 2 * sum(map(bool, identified)) > len(rows)
    for row, with_its_id in zip(rows, identified, strict=True):
        is_whole = row.optional(CLIP) and row.optional(TEXT)
        matched = with_its_id if ids_are_of_questions and not is_whole else by_clip(row)
        if len(matched) > 1:
            raise InputError(f"{row.place}: several questions have this id; give the clip and the question's text")
        for asked in matched:
            found[asked].append(_read(row))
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
    """Scripts write a clip's whole path, ActivityNet's files start with v_, and spreadsheets take ids for numbers."""
    name = PureWindowsPath(video).name
    number = name.removesuffix(".0")
    return [video, name, number.lstrip("0") or "0"] if number.isdecimal() else [video, name, name.removeprefix("v_")]


def _spellings(videos: set[str]) -> dict[str, str]:
    """Each clip by every form of its id that no other clip shares."""
    owners = defaultdict(set)
    for video in videos:
        for form in _looser_forms(video):
            owners[form].add(video)
    return {form: min(owner) for form, owner in owners.items() if len(owner) == 1} | {video: video for video in videos}
