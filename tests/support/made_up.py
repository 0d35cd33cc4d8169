"""Small data sets and runs, built in memory or written as users write them."""

import json
from pathlib import Path

from avconflict.harness.base.options import Options
from avconflict.harness.data.datasets import Dataset
from avconflict.harness.data.formats.plain import questions_from
from avconflict.harness.data.questions import MATCHING_TASK, SIGHT_TASK, SOUND_TASK
from avconflict.harness.data.rows import Row
from avconflict.harness.evaluation import evaluate
from avconflict.harness.model.jobs import Answer
from avconflict.harness.model.kinds import FixedAnswers, Setup
from avconflict.harness.model.runner import Runner
from avconflict.harness.results.items import Item
from avconflict.harness.results.task import Case, task_named

OTHER = {"Yes": "No", "No": "Yes"}


def item(label, answer, video="v", task="t", condition="agreement"):
    return Item("id", video, task, "?", label, condition, answer)


def question_rows(clips):
    """Five questions a clip, with balanced labels. Odd clips conflict."""
    asked = [(SOUND_TASK, "Dog heard?", "Yes"), (SOUND_TASK, "Car heard?", "No")]
    asked += [(SIGHT_TASK, "Dog seen?", "Yes"), (SIGHT_TASK, "Car seen?", "No")]
    return [
        {"video_id": f"{clip:05}", "task": task, "text": text, "label": label}
        for clip in range(clips)
        for task, text, label in [*asked, (MATCHING_TASK, "Matching?", "No" if clip % 2 else "Yes")]
    ]


def dataset(rows, limit=None):
    return Dataset("set", Path(), Path(), questions_from([Row("", row) for row in rows]), limit)


class Scripted(FixedAnswers):
    def __init__(self, name, answer):
        super().__init__(name, "scripted")
        self._answer = answer

    def fixed_answers(self, dataset, prompting):
        replies = {question.id: self._answer(question) for question in dataset.questions}
        return {key: Answer(reply) if isinstance(reply, str) else reply for key, reply in replies.items()}


def run(data, answer, slices=("all",), name="model", kind="yes-no", **options):
    """`answer` takes a question and gives the text, or an Answer or a Failure."""
    case = Case(task_named(kind), Scripted(name, answer), data, Setup(), Options(**options), frozenset(slices))
    (result,) = evaluate([case], Runner(case.options))
    return result


def write_json(path, content):
    path.write_text(json.dumps(content))
    return path


def write_predictions(path, rows, answer=lambda row: row["label"]):
    return write_json(path, [row | {"prediction": answer(row)} for row in rows])
