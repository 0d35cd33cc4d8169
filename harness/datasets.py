"""Reads question files in AVHBench's format."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from avconflict.harness.clip_files import ClipFiles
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
    by_slice,
)
from avconflict.harness.reading import NO, YES, parse
from avconflict.harness.rows import Row, read_rows, tidy

DEMO = "demo"
DEMO_FILE = Path(__file__).parent / "demo" / "questions.json"
VIDEO_SUFFIXES = (".mp4", ".mkv", ".webm", ".mov", ".avi", ".m4v")

VIDEO = ("video_id", "video")
TEXT = ("text", "question")
LABEL = ("label", "answer")
TWIN = ("twin", "same_picture_as")
YES_NO_TASKS = (SOUND_TASK, SIGHT_TASK, MATCHING_TASK)


@dataclass(frozen=True)
class Dataset:
    name: str
    path: Path
    videos: Path
    questions: tuple[Question, ...]
    """Every row of the file, in the order of their ids."""
    limit: int | None = None
    twins: Mapping[str, str] = field(default_factory=dict, compare=False)
    """For each clip that the file itself pairs with others, one clip that stands for them all."""

    @cached_property
    def fingerprint(self) -> str:
        """Of the whole file's questions, whatever their order and the limit."""
        return digest([(question.id, question.condition) for question in self.questions])[:16]

    @cached_property
    def slices(self) -> dict[str, list[Question]]:
        """The Yes/No questions of the sampled clips. A smaller sample is part of every larger one."""
        yes_no = [question for question in self.questions if question.is_yes_no]
        if self.limit is None:
            return by_slice(yes_no)
        sample = set(sorted({question.video for question in yes_no}, key=digest)[: self.limit])
        return by_slice(question for question in yes_no if question.video in sample)

    def clip_path(self, video: str) -> Path:
        return self._clip_paths[video]

    def clip_files(self, video: str) -> ClipFiles:
        return ClipFiles.of(self.clip_path(video))

    @cached_property
    def _clip_paths(self) -> dict[str, Path]:
        return {video: find_clip(self.videos, video) for video in {question.video for question in self.questions}}


def find_clip(folder: Path, video: str) -> Path:
    """The file for an id, with or without its extension. If there is none, the path it should have."""
    named = folder / video
    if named.suffix.lower() in VIDEO_SUFFIXES:
        return named
    candidates = [folder / f"{video}{suffix}" for suffix in (*VIDEO_SUFFIXES, "")]
    return next((path for path in candidates if path.is_file()), candidates[0])


def load_dataset(source: str, name: str | None = None, videos: Path | None = None, limit: int | None = None) -> Dataset:
    path = DEMO_FILE if source == DEMO else Path(source).expanduser()
    if videos is None or source == DEMO:
        videos = path.parent / "videos"
    rows = read_rows(path, [VIDEO, TEXT, LABEL])
    return Dataset(
        name or (DEMO if source == DEMO else path.stem), path, videos, questions_from(rows), limit, _twins(rows)
    )


def _twins(rows: list[Row]) -> dict[str, str]:
    groups: dict[str, set[str]] = {}
    for row in rows:
        if twin := row.optional(TWIN):
            smaller, larger = sorted((groups.setdefault(v, {v}) for v in (row.required(VIDEO), twin)), key=len)
            if smaller is not larger:
                larger |= smaller
                groups |= dict.fromkeys(smaller, larger)
    return {video: min(group) for video, group in groups.items()}


def questions_from(rows: list[Row]) -> tuple[Question, ...]:
    spellings = {task.casefold(): task for task in (*YES_NO_TASKS, CAPTION_TASK)}
    fields = []
    for row in rows:
        task = tidy(row.optional(["task"]) or "")
        if task in (ALL, *CONDITIONS):
            raise InputError(f"{row.place}: a task cannot be called {task!r}, which is the name of a slice")
        task = spellings.get(task.casefold(), task)
        fields.append((row.required(VIDEO), task, row.required(TEXT), _label(row, task)))
    _refuse_stray_labels(rows, fields)
    conditions = _conditions(rows, fields)

    # Rows may repeat, even with opposite labels. Each is kept; only rows equal in every field need a number.
    seen = Counter[str]()
    questions = []
    for video, task, text, label in fields:
        key = f"{video}:{digest(task, tidy(text), tidy(label))[:8]}"
        seen[key] += 1
        unique = key if seen[key] == 1 else f"{key}-{seen[key]}"
        questions.append(Question(unique, video, task, text, label, conditions.get(video, "unlabelled")))
    return tuple(sorted(questions, key=lambda question: question.id))


def _label(row: Row, task: str) -> str:
    label = row.required(LABEL)
    label = {"yes": YES, "no": NO, "true": YES, "false": NO}.get(label.lower().rstrip("."), label)
    if task in YES_NO_TASKS and label not in (YES, NO):
        raise InputError(f"{row.place}: the label must be Yes or No in {task}, not {label!r}")
    return label


def _refuse_stray_labels(rows: list[Row], fields: list[tuple[str, str, str, str]]) -> None:
    """A mistyped label would otherwise turn its row into an open question, and leave the denominator."""
    balance = Counter[str]()
    for _, task, _, label in fields:
        balance[task] += 1 if label in (YES, NO) else -1
    for row, (_, task, _, label) in zip(rows, fields, strict=True):
        if balance[task] > 0 and label not in (YES, NO) and (len(label.split()) == 1 or parse(label)):
            raise InputError(f"{row.place}: the label {label!r} is neither Yes nor No, unlike most in its task")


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
