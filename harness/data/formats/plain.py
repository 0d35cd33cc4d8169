"""From rows in AVHBench's columns to questions."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Mapping
from pathlib import Path

from ...base.errors import InputError
from ...base.files import digest
from ..columns import read_table, refuse_rivals
from ..questions import ALL, CAPTION_TASK, CONDITIONS, MATCHING_TASK, SIGHT_TASK, SOUND_TASK, Condition, Question
from ..reading import NO, YES, parse
from ..rows import Columns, Row, column_name, tidy
from .choices import Choice

VIDEO = ("video_id", "video", "video_name", "video_path", "video_file", "clip", "clip_id", "file", "filename")
TEXT = ("text", "question", "prompt")
LABEL = ("label", "answer", "gold_label", "ground_truth", "reference", "caption")
TWIN = ("twin", "same_picture_as")
ID = ("question_id", "qid", "id")
COLUMNS = [VIDEO, TEXT, LABEL]
ROLES = {
    "video": VIDEO,
    "question": ("question", *TEXT, "question_content"),
    "label": ("answer", *LABEL, "anser"),
    "id": ID,
    "task": ("task", "sub_category"),
    "condition": ("condition",),
    "twin": TWIN,
    "options": ("options",),
}
MEDIA_TAG = re.compile(r"<(?:video|audio|image)>")
YES_NO_TASKS = (SOUND_TASK, SIGHT_TASK, MATCHING_TASK)


def read_questions(source: Path, *other_headers: Columns) -> list[Row]:
    return read_table(source, ROLES, COLUMNS, *other_headers, flatten=_one_per_question)


def _one_per_question(row: Row) -> list[Row]:
    """Some files list a clip's questions inside its row."""
    inner = row.cells.get("questions")
    if not isinstance(inner, list) or not inner or not all(isinstance(own, dict) for own in inner):
        return [row]
    return [row.replacing(**{column_name(name): cell for name, cell in own.items()}) for own in inner]


def twins_from(rows: list[Row]) -> dict[str, str]:
    groups: dict[str, set[str]] = {}
    for row in rows:
        if twin := row.optional(TWIN):
            smaller, larger = sorted((groups.setdefault(v, {v}) for v in (row.required(VIDEO), twin)), key=len)
            if smaller is not larger:
                larger |= smaller
                groups |= dict.fromkeys(smaller, larger)
    return {video: min(group) for video, group in groups.items()}


def questions_from(rows: list[Row]) -> tuple[Question, ...]:
    """In the order of their ids."""
    questions = row_by_row(rows)
    if stray := stray_label(rows, questions):
        raise InputError(stray)
    return tuple(sorted(questions, key=lambda question: question.id))


def row_by_row(rows: list[Row], choices: Mapping[int, Choice] | None = None) -> list[Question]:
    spellings = {task.casefold(): task for task in (*YES_NO_TASKS, CAPTION_TASK)}
    fields = []
    for row in rows:
        task = tidy(row.optional(["task"]) or "")
        if task in (ALL, *CONDITIONS):
            raise InputError(f"{row.place}: a task cannot be called {task!r}, which is the name of a slice")
        task = spellings.get(task.casefold(), task)
        fields.append((row.required(VIDEO), task, row.required(TEXT), _label(row, task)))
    # A `caption` usually describes the clip. But so may `label`, unless it holds Yes or No.
    may_be_class = any("label" in row.cells for row in rows) and not any(label in (YES, NO) for *_, label in fields)
    refuse_rivals(rows, "label", LABEL if may_be_class else LABEL[:-1], _same_label)
    refuse_rivals(rows, "question", TEXT, _same_question)
    conditions, tasks = _conditions(rows, fields), usual_spellings(Counter(task for _, task, *_ in fields))

    # Rows may repeat, even with opposite labels. Each is kept; only rows equal in every field need a number.
    seen = Counter[str]()
    questions = []
    for place, (video, task, *written) in enumerate(fields):
        text, options, label = (choices or {}).get(place) or Choice(written[0], (), written[1])
        key = f"{video}:{digest(task, tidy(text), tidy(label), *map(tidy, options))[:8]}"
        seen[key] += 1
        unique = key if seen[key] == 1 else f"{key}-{seen[key]}"
        condition = conditions.get(video, "unlabelled")
        questions.append(Question(unique, video, tasks[task], text, label, condition, options=options))
    return questions


def usual_spellings(tasks: Counter[str]) -> dict[str, str]:
    """`Sound`, `SOUND` and `Sound.` are one slice."""
    keys = {task: unicodedata.normalize("NFKC", task).casefold().rstrip(".") for task in tasks}
    usual = {keys[task]: task for task in sorted(tasks, key=lambda task: (tasks[task], task))}
    return {task: usual[key] for task, key in keys.items()}


def _label(row: Row, task: str) -> str:
    label = _as_label(row.required(LABEL))
    if task in YES_NO_TASKS and label not in (YES, NO):
        raise InputError(f"{row.place}: the label must be Yes or No in {task}, not {label!r}")
    return label


def _as_label(text: str) -> str:
    return {"yes": YES, "no": NO, "true": YES, "false": NO}.get(text.lower().rstrip("."), text)


def _same_label(row: Row, used: str, other: str) -> bool:
    label, rival = _as_label(row.required([used])), _as_label(row.texts([other]).get(other, ""))
    return not rival or tidy(label).casefold() == tidy(rival).casefold() or label == parse(rival)


def _same_question(row: Row, *names: str) -> bool:
    """One may be the prompt around the other. But a prompt may also quote a transcript or a keyword."""
    texts = {name: tidy(MEDIA_TAG.sub(" ", text)).casefold() for name, text in row.texts(names).items()}
    inner, outer = min(texts.values(), key=len), max(reversed(texts.values()), key=len)
    is_question = inner == texts.get("question") or inner.endswith("?")
    return outer.startswith(inner) or (is_question and inner.rstrip("?.") in outer)


def stray_label(rows: list[Row], questions: list[Question]) -> str | None:
    """The first mistyped label, which would turn its row into an open question and leave the Yes/No denominator."""
    balance = Counter[str]()
    for question in questions:
        balance[question.task] += 1 if question.is_yes_no else -1
    for row, question in zip(rows, questions, strict=True):
        label = question.label
        is_open = not question.is_closed
        if balance[question.task] > 0 and is_open and (len(label.split()) == 1 or parse(label)):
            return f"{row.place}: the label {label!r} is neither Yes nor No, unlike most in its task"
    return None


def _conditions(rows: list[Row], fields: list[tuple[str, str, str, str]]) -> dict[str, Condition]:
    """By a clip's `condition` field, else by its AV Matching label."""
    stated: dict[str, set[Condition]] = defaultdict(set)
    implied: dict[str, set[Condition]] = defaultdict(set)
    for row, (video, task, _, label) in zip(rows, fields, strict=True):
        if condition := (row.optional(["condition"]) or "").lower():
            if condition not in CONDITIONS:
                raise InputError(
                    f"{row.place}: the condition must be one of {', '.join(CONDITIONS)}, not {condition!r}"
                )
            stated[video].add(condition)
            if len(stated[video]) > 1:
                raise InputError(f"{row.place}: clip {video} was given another condition in an earlier row")
        if task == MATCHING_TASK:
            implied[video].add("agreement" if label == YES else "conflict")
    return {video: found.pop() for video, found in (implied | stated).items() if len(found) == 1}
