"""What captions and open questions share: their slices, and a judge beside their own scores."""

from collections.abc import Iterator, Mapping, Sequence

from ...base.text import escaped
from ...data.questions import Question
from ...model.external import parse_judge
from ...model.runner import Runner
from ...results.display import Unit
from ...results.items import Item
from ...results.metric import Metric, score
from ...results.result import Result
from ...results.task import Case, Task, with_scores
from .judge import Submission, judge_provenance, judge_scores

JUDGE_SCORE = Metric("Judge's 0-5", score("judge_score"), unit=Unit(top=5, ceiling=5), is_judged=True)


class OpenAnswers(Task):
    def slices_of(self, question: Question) -> list[str]:
        return question.open_slices

    def judged(self, items: Mapping[str, Item], case: Case, runner: Runner) -> tuple[dict[str, Item], dict[str, str]]:
        if not case.options.judge:
            return dict(items), {}
        judge, answers = parse_judge(case.options), final_answers(items)
        asked = {
            key: Submission(self.name, items[key].text, items[key].label, own) for key, own in answers.items() if own
        }
        given = judge_scores(judge, asked.values(), runner.store)
        nothing = {name: 0 for name, metric in self.metrics.items() if metric.is_judged}
        scores = {key: given[asked[key]] if key in asked else nothing for key in answers}
        return with_scores(items, scores), judge_provenance(judge)

    def findings(self, results: Sequence[Result]) -> Iterator[str]:
        for judge in dict.fromkeys(result.judge for result in results if result.judge):
            yield f"The judge's figures are model-labelled ({escaped(judge)})."
        yield from super().findings(results)

    def remarks_on(self, result: Result) -> Iterator[str]:
        if cut := sum(item.truncated for item in result.items.values() if not item.is_yes_no):
            yield f"{cut:,} of {len(result.items):,} answers stopped at the token limit"
        yield from result.notes


def final_answers(items: Mapping[str, Item]) -> dict[str, str]:
    return {key: item.final_answer for key, item in items.items() if item.answer is not None}
