"""From rows in AVHBench's columns to questions."""

from collections import Counter, defaultdict

from avconflict.harness.errors import InputError
from avconflict.harness.files import digest
from avconflict.harness.questions import (
    ALL,
    CAPTION_TASK,
    CONDITIONS,
    MATCHING_TASK,
    SIGHT_TASK,
    SOUND_TASK,
    Condition,
    Question,
)
from avconflict.harness.reading import NO, YES, parse
from avconflict.harness.rows import Row, tidy

VIDEO = ("video_id", "video", "video_name", "video_path", "video_file", "clip", "clip_id", "file", "filename")
TEXT = ("text", "question", "prompt")
LABEL = ("label", "answer", "gold_label", "ground_truth", "reference", "caption")
TWIN = ("twin", "same_picture_as")
COLUMNS = [VIDEO, TEXT, LABEL]
YES_NO_TASKS = (SOUND_TASK, SIGHT_TASK, MATCHING_TASK)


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


def row_by_row(rows: list[Row]) -> list[Question]:
    spellings = {task.casefold(): task for task in (*YES_NO_TASKS, CAPTION_TASK)}
    fields = []
    for row in rows:
        task = tidy(row.optional(["task"]) or "")
        if task in (ALL, *CONDITIONS):
            raise InputError(f"{row.place}: a task cannot be called {task!r}, which is the name of a slice")
        task = spellings.get(task.casefold(), task)
        fields.append((row.required(VIDEO), task, row.required(TEXT), _label(row, task)))
    if not any(label in (YES, NO) for *_, label in fields):
        _refuse_two_answers(rows)
    conditions = _conditions(rows, fields)

    # Rows may repeat, even with opposite labels. Each is kept; only rows equal in every field need a number.
    seen = Counter[str]()
    questions = []
    for video, task, text, label in fields:
        key = f"{video}:{digest(task, tidy(text), tidy(label))[:8]}"
        seen[key] += 1
        unique = key if seen[key] == 1 else f"{key}-{seen[key]}"
        questions.append(Question(unique, video, task, text, label, conditions.get(video, "unlabelled")))
    return questions


def _label(row: Row, task: str) -> str:
    label = row.required(LABEL)
    label = {"yes": YES, "no": NO, "true": YES, "false": NO}.get(label.lower().rstrip("."), label)
    if task in YES_NO_TASKS and label not in (YES, NO):
        raise InputError(f"{row.place}: the label must be Yes or No in {task}, not {label!r}")
    return label


def _refuse_two_answers(rows: list[Row]) -> None:
    """`label` is often a clip's class. Only where it holds Yes or No is it surely the answer."""
    for row in rows:
        if len({tidy(text).casefold() for name in LABEL[:2] if (text := row.optional([name]))}) > 1:
            raise InputError(f"{row.place}: `label` and `answer` differ; rename the one that is not the right answer")


def stray_label(rows: list[Row], questions: list[Question]) -> str | None:
    """The first mistyped label, which would turn its row into an open question and leave the Yes/No denominator."""
    balance = Counter[str]()
    for question in questions:
        balance[question.task] += 1 if question.is_yes_no else -1
    for row, question in zip(rows, questions, strict=True):
        label = question.label
        if balance[question.task] > 0 and not question.is_yes_no and (len(label.split()) == 1 or parse(label)):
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
