"""Chooses the questions that an analysis rests on. The choices are seeded, and independent of the model."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence

from ..base.files import digest
from ..data.questions import Question
from ..data.reading import NO, YES


def by_clip(questions: Iterable[Question]) -> dict[str, list[Question]]:
    clips = defaultdict(list)
    for question in sorted(questions, key=lambda question: question.id):
        clips[question.video].append(question)
    return dict(clips)


def balanced_sample(questions: Sequence[Question], size: int) -> list[Question]:
    """As many Yes as No, where there are both, on as many different clips as possible.

    They come clip by clip, as probes' results do. Ids alone would mix the clips `talk` and `talk:5`.
    """
    shuffled = sorted(questions, key=lambda question: digest(question.id))
    pools = [pool for label in (YES, NO) if (pool := [question for question in shuffled if question.label == label])]
    taken = Counter[str]()
    sample = []
    for _ in range(min(size // len(pools), *map(len, pools))):
        for pool in pools:
            sample.append(pool.pop(_least_taken(pool, taken)))
            taken[sample[-1].video] += 1
    return [question for own in by_clip(sample).values() for question in own]


def _least_taken(pool: Sequence[Question], taken: Counter[str]) -> int:
    unused = (index for index, question in enumerate(pool) if not taken[question.video])
    index = next(unused, None)
    return min(range(len(pool)), key=lambda index: taken[pool[index].video]) if index is None else index


def split_by_picture(questions: Sequence[Question], pictures: Mapping[str, str]) -> list[list[Question]]:
    """Two halves that share no picture."""
    first = set(sorted({pictures[question.video] for question in questions}, key=digest)[::2])
    return [
        [question for question in questions if (pictures[question.video] in first) == side] for side in (True, False)
    ]


def twin_questions(questions: Sequence[Question], pictures: Mapping[str, str]) -> list[tuple[str, list[Question]]]:
    """For each conflicting clip that has one: its agreeing twin, and its questions that the twin answers otherwise."""
    clips = by_clip(questions)
    agreeing = {pictures[video]: video for video, own in clips.items() if own[0].condition == "agreement"}
    pairs = []
    for video in sorted(clips, key=digest):
        twin = agreeing.get(pictures[video])
        if twin and clips[video][0].condition == "conflict":
            theirs = {(question.text, question.label) for question in clips[twin]}
            if flipped := [q for q in clips[video] if (q.text, NO if q.label == YES else YES) in theirs]:
                pairs.append((twin, flipped))
    return pairs
