"""Cuts from AVHBench the conflicts whose picture and sound are far apart in meaning."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from ..base.errors import InputError
from ..base.text import escaped, percent
from ..data.datasets import load_dataset
from ..data.questions import SIGHT_TASK, Question
from ..data.reading import NO, YES
from .labelled import LeftOut
from .meanings import Embed, Meanings
from .outcome import Built, finish, reasons
from .output import new_folder
from .splits import UNSPLIT
from .wording import thing_asked_about

# "dog" and "car", the paper's example of a severe conflict, are just over this apart.
SEVERE_DISTANCE = 0.5


def cut_severe(source: Path, out: Path, embed: Embed, min_distance: float | None = None) -> Built:
    dataset = load_dataset(str(source))
    least = SEVERE_DISTANCE if min_distance is None else min_distance
    seen, heard = _seen_and_heard(question for question in dataset.questions if question.condition == "conflict")
    with new_folder(out) as folder:
        meanings = Meanings.of(set().union(*seen.values(), *heard.values()), embed)
        left_out = {}
        for video, condition in {question.video: question.condition for question in dataset.questions}.items():
            if condition != "conflict":
                left_out[video] = "not a conflict"
            elif video not in seen or video not in heard:
                left_out[video] = "a conflict, but its questions do not say both what is seen and what is heard"
            elif meanings.distances(seen[video], heard[video]).min() < least:
                left_out[video] = f"something seen is less than {least:g} from something heard"
        dropped = [LeftOut(*entry) for entry in left_out.items()]
        kept = [question for question in dataset.questions if question.video not in left_out]
        if not kept:
            raise InputError(f"{source}: has no severe conflict. Left out:\n{reasons(dropped)}")
        rows = [
            {"video_id": q.video, "task": q.task, "text": q.text, "label": q.label, "condition": q.condition}
            for q in kept
        ]
        labels = [question.label for question in kept if question.is_yes_no]
        notes = [
            f"Always answering No scores {percent(labels.count(NO) / len(labels))} on this subset.",
            f"No clip was copied: run it with --av-videos {escaped(str(dataset.videos))}",
        ]
        return finish(folder, out, {UNSPLIT: rows}, dropped, notes)


def _seen_and_heard(questions: Iterable[Question]) -> tuple[dict[str, set[str]], dict[str, set[str]]]:
    """A hallucination question whose answer is No names something that the other sense holds."""
    seen: dict[str, set[str]] = defaultdict(set)
    heard: dict[str, set[str]] = defaultdict(set)
    for question in questions:
        if thing := thing_asked_about(question.task, question.text):
            is_seen = (question.task == SIGHT_TASK) == (question.label == YES)
            (seen if is_seen else heard)[question.video].add(thing)
    return dict(seen), dict(heard)
