"""The one measure that models are ranked by. Where answers are Yes, No or a letter, a bias cannot game it."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from statistics import harmonic_mean

import numpy as np

from ..data.questions import Question
from ..results.items import Slice
from ..results.metric import Metric
from ..results.result import Result
from ..stats.estimates import Estimate, mean_score
from ..stats.paired import Paired
from ..stats.resampling import Floats

RIGHT_ANSWERS = ("judge_accuracy", "accuracy")
HEAVIEST_LETTER = 3
"""A letter that is seldom right counts at most this many times the mean, or a few questions would decide."""


class Balanced(Metric):
    """Another metric's mean, in which every label weighs alike."""

    def __init__(self, metric: Metric, heading: str, questions: Sequence[Question]) -> None:
        super().__init__(heading, unit=metric.unit)
        self._metric = metric
        self._weights = dict(zip((own.id for own in questions), label_weights(questions).tolist(), strict=True))

    def values(self, part: Slice) -> Floats:
        return part.derived(self._metric.values)

    def weights(self, part: Slice) -> Floats:
        weights = np.array([self._weights[item.id] for item in part.items])
        return weights / weights.mean()

    def estimate(self, part: Slice) -> Estimate:
        return mean_score(self.values(part), part.clips, self.unit.top, part.derived(self.weights))

    def pair(self, old: Slice, new: Slice) -> Paired:
        return Paired(self.values(old), self.values(new), new.derived(self.weights), new.clips)


def measure_of(result: Result, questions: Sequence[Question]) -> tuple[str, Metric] | None:
    """The name of the task's metric that it rests on, and the measure. None if no metric has a better way."""
    metrics = {name: metric for name, metric in result.task.metrics_with(result.judge).items() if metric.better}
    if not (name := next((name for name in (*RIGHT_ANSWERS, *metrics) if name in metrics), None)):
        return None
    if name in RIGHT_ANSWERS and len({own.label for own in questions if own.is_closed}) > 1:
        return name, Balanced(metrics[name], f"Balanced {name.replace('judge_', 'judged ')}", questions)
    return name, metrics[name]


def label_weights(questions: Sequence[Question]) -> Floats:
    """With a mean of one among the Yes/No questions, and among those with each number of options. Others have one."""
    weights, by_options = np.ones(len(questions)), defaultdict(list)
    for place, question in enumerate(questions):
        if question.is_closed:
            by_options[len(question.options)].append(place)
    for options, places in by_options.items():
        weights[places] = (_by_letter if options else _within_tasks)([questions[place] for place in places])
        weights[places] /= weights[places].mean()
    return weights


def _by_letter(questions: Sequence[Question]) -> list[float]:
    sizes = Counter(question.label for question in questions)
    return [1 / max(sizes[question.label], len(questions) / len(sizes) / HEAVIEST_LETTER) for question in questions]


def _within_tasks(questions: Sequence[Question]) -> list[float]:
    """A task weighs as the harmonic mean of its labels' counts. If one lacks a label, all tasks are taken as one."""
    sizes: dict[str, Counter[str]] = defaultdict(Counter)
    for question in questions:
        sizes[question.task][question.label] += 1
    if any(len(own) == 1 for own in sizes.values()):
        pooled = Counter(question.label for question in questions)
        sizes = dict.fromkeys(sizes, pooled)
    shares = {task: harmonic_mean(own.values()) for task, own in sizes.items()}
    return [shares[question.task] / sizes[question.task][question.label] for question in questions]
