"""A task picks rows, words the prompt, scores an answer, and names its slices, metrics, tables and findings."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any, ClassVar, Literal

from ..base.errors import InputError
from ..base.named import Named
from ..base.options import Options
from ..base.text import said_once
from ..data.choice_prompts import own_template
from ..data.datasets import DEMO, Dataset
from ..data.own_reader import own_reader
from ..data.prompting import Prompt, Prompting
from ..data.questions import ALL, Question, by_slice
from ..media.clip_files import ClipFiles
from ..model.kinds import Model, Setup
from ..model.runner import Runner
from ..stats.estimates import DECIMALS, Estimate
from .display import COUNT, NO_VALUE, PERCENT, Cell, Plot, Table
from .gate import gate_answers, refuse_incomparable
from .items import Item, Slice
from .metric import Metric
from .result import Key, Result, run_name
from .verdict import Check, Strictness, Verdict

Grade = Literal["right", "wrong", "unparsed"]


@dataclass(frozen=True, eq=False)
class Case:
    """What is to be measured."""

    task: "Task"
    model: Model
    dataset: Dataset
    setup: Setup
    options: Options
    slices: frozenset[str] = frozenset([ALL])
    baseline: Result | None = None
    """For an analysis, which must measure again all that its baseline did."""

    @property
    def key(self) -> Key:
        return self.dataset.name, self.model.name, run_name(str(self.task), str(self.setup.decoder), self.setup.perturb)

    @cached_property
    def prompting(self) -> Prompting:
        options = self.options
        chosen = Prompting(options.suffix, options.max_new_tokens, options.qa_suffix, own_template(options))
        return self.dataset.prompting(chosen)

    @cached_property
    def answer_reader(self) -> Callable[[str], str] | None:
        return own_reader(self.options)

    @cached_property
    def questions(self) -> list[Question]:
        every = self.task.slices(self.dataset)
        names = [ALL] if ALL in self.slices else self.slices
        wanted = {question.id: question for name in names for question in every[name]}
        return [wanted[key] for key in sorted(wanted)]

    @cached_property
    def clips(self) -> dict[str, ClipFiles]:
        return {question.video: self.dataset.clip_files(question.video) for question in self.questions}


class Task(Named):
    """A new one needs `metrics`, and usually `rows`, `prompt` and `score`. The rest has defaults."""

    group = "tasks"
    metrics: ClassVar[Mapping[str, Metric]]
    gated: ClassVar[Collection[str]] = ()
    """The metrics that are gated unless a test asks for others. Default: all."""
    explaining: ClassVar[Mapping[str, str]] = {}
    """The metrics that say why one model is better, each with what it stands for. Default: the first gated ones."""
    title: ClassVar[str] = ""
    none_found: ClassVar[str] = "it has no rows for this task"
    is_costly: ClassVar[bool] = False
    """Then by default it runs on one built-in model, and not on all four."""
    demo: ClassVar[str] = DEMO
    """The built-in data set that it runs on by default."""
    shows_options: ClassVar[bool] = False
    """Its prompt does, so that it may be given multiple-choice questions."""
    variations_in_words: ClassVar[Mapping[str, str]] = {}
    """For the page, which shows the answers under them."""
    needs_p_yes: ClassVar[bool] = False
    scores_each_item: ClassVar[bool] = True
    """Without regard to the other answers, so that `-x` can score a part of them."""
    is_analysis: ClassVar[bool] = False
    result_type: ClassVar[type[Result]] = Result

    def rows(self, dataset: Dataset) -> list[Question]:
        return list(dataset.questions)

    def slices_of(self, question: Question) -> list[str]:
        return question.slices

    def prompt(self, question: Question, prompting: Prompting) -> Prompt:
        return prompting.prompt(question.text, yes_no=question.is_yes_no)

    def variations(self, case: Case) -> Mapping[str, Setup]:
        """Further setups that each question is asked under, by name."""
        return {}

    def varied(self, question: Question, variation: str) -> Question:
        """As it is asked under one of those."""
        return question

    def merged(self, item: Item, varied: Mapping[str, Item]) -> Item:
        """With its answers under those."""
        return item

    def score(self, item: Item) -> Mapping[str, float]:
        """Stored with the answer. `accuracy`, if there is one, says whether it is right."""
        return {}

    def grade(self, item: Item) -> Grade | None:
        return ("right" if item.is_right else "wrong") if "accuracy" in self.metrics else None

    def slices(self, dataset: Dataset) -> dict[str, list[Question]]:
        """Of the sampled clips."""
        if self not in dataset.sliced:
            rows = self.rows(dataset)
            if not self.shows_options and any(row.options for row in rows or dataset.questions):
                raise InputError(
                    f"{dataset.path}: the task {self} cannot score multiple-choice questions; "
                    'run suites/choice, give eval --task choice, or in Python give task="choice"'
                )
            if where := next(filter(None, (dataset.hidden_options.get(row.id) for row in rows)), None):
                raise InputError(
                    f"{where} holds options, which the task {self} would not show the model; "
                    "run suites/choice, or write them into the question's text"
                )
            dataset.sliced[self] = by_slice(dataset.sample(rows), self.slices_of)
        if not dataset.sliced[self]:
            raise InputError(f"{dataset.path}: {self.none_found}")
        return dataset.sliced[self]

    def check(self, options: Options) -> None:
        """Raises before any work if an option that it reads is wrong."""

    def about(self, dataset: Dataset) -> dict[str, Any]:
        """For the provenance."""
        return {"rows": len(self.rows(dataset))}

    def wording(self, prompting: Prompting) -> dict[str, object]:
        return prompting.provenance()

    def scored(self, items: Mapping[str, Item], case: Case, runner: Runner) -> tuple[dict[str, Item], dict[str, Any]]:
        """All items with their scores, and the provenance of those."""
        scores = {key: own for key, item in items.items() if item.answer is not None and (own := self.score(item))}
        return with_scores(items, scores), {}

    def counts(self, part: Slice) -> dict[str, int]:
        return {"n": len(part.items), "clips": int(part.clips.max()) + 1}

    def metrics_with(self, judge: object) -> dict[str, Metric]:
        return {name: metric for name, metric in self.metrics.items() if judge or not metric.is_judged}

    def compare(self, old: Result, new: Result, strictness: Strictness) -> Verdict:
        refuse_incomparable(old, new)
        return gate_answers(*self.scored_alike(old, new), strictness)

    def changes(self, old: Slice, new: Slice, names: Sequence[str]) -> dict[str, Estimate]:
        """Of these metrics, between two sets of answers to the same questions."""
        return {name: self.metrics[name].change(self.metrics[name].pair(old, new)) for name in names}

    def scored_alike(self, old: Result, new: Result) -> tuple[Result, Result]:
        """Scored again where an earlier release read one of them differently."""
        return old, new

    def what_happened(self, check: Check) -> str:
        """A cause, in words."""
        return f"{check.metric} {'rose' if check.change > 0 else 'fell'}"

    def explain(self, verdict: Verdict) -> Iterable[str]:
        """Further remarks on a regression."""
        return ()

    def why_it_cannot_fail(self, result: Result) -> str | None:
        """As a baseline, since the scores that could fall are at the floor."""
        falling = {name: metric for name, metric in self.metrics_with(result.judge).items() if metric.better > 0}
        values = [(row[name].value, falling[name]) for row in result.metrics.values() for name in falling.keys() & row]
        if values and all(metric.unit.top and (value or 0) <= metric.tolerance for value, metric in values):
            return f"next to no answer scores on {' or '.join(falling)}"
        return None

    def tables(self, results: Sequence[Any]) -> Iterator[Table]:
        """For one data set's results, of its `result_type`, as are the methods below."""
        names = [name for name in self.metrics if any(name in row for own in results for row in own.metrics.values())]
        rows = [
            [result.label, name, COUNT.cell(len(part.items))]
            + [self.metrics[metric].unit.interval(part.metrics.get(metric)) for metric in names]
            for result in results
            for name, part in result.slices.items()
        ]
        headers = ["Model", "Slice", "N", *(self.metrics[name].heading for name in names)]
        title = self.title or f"{self._topic} ({self._in_unit(names, '%')}with 95% intervals)"
        yield Table(self._topic, title, headers, rows)

    def change_tables(self, verdicts: Sequence[Verdict]) -> Iterator[Table]:
        """Of those that were compared with a baseline. Only the slices in which a score moved."""
        names = list(dict.fromkeys(check.metric for verdict in verdicts for check in verdict.checks))

        def cell(check: Check | None) -> Cell:
            if check is None:
                return NO_VALUE
            change = Estimate(check.change, check.low, check.high, check.n)
            shown = self.metrics[check.metric].unit.interval(change, signed=True, outward=False)
            return replace(shown, style="failed") if check.regressed and check.is_selected else shown

        rows = [
            [verdict.result.label, name, *(cell(verdict.check(name, metric)) for metric in names)]
            for verdict in verdicts
            if verdict.result
            for name in dict.fromkeys(check.slice for check in verdict.checks if check.change)
        ]
        topic = f"{self._topic} against the baseline"
        title = f"{topic} (changes, {self._in_unit(names, 'points')}with 95% intervals)"
        yield Table(topic, title, ["Model", "Slice", *(self.metrics[name].heading for name in names)], rows)

    def findings(self, results: Sequence[Result]) -> Iterator[str]:
        """What the tables do not say, in plain words."""
        return said_once(((own.label, note) for own in results for note in self.remarks_on(own)), f" [{self}]")

    def remarks_on(self, result: Result) -> Iterable[str]:
        return result.notes

    def plots(self, verdicts: Sequence[Verdict]) -> Iterable[Plot]:
        return ()

    def appendices(self, results: Sequence[Result]) -> Mapping[str, list[Any]]:
        """Lists that a results file has beside them."""
        return {}

    def _in_unit(self, names: Sequence[str], unit: str) -> str:
        """For a title: which of these metrics are shown times 100."""
        scaled = [self.metrics[name].heading for name in names if self.metrics[name].unit.scale == PERCENT.scale]
        return f"{'' if len(scaled) == len(names) else ', '.join(scaled) + ' '}in {unit}, " if scaled else ""

    @property
    def _topic(self) -> str:
        return self.title.partition(" (")[0] or str(self)


task_named = cache(Task.parse)


def with_scores(items: Mapping[str, Item], scores: Mapping[str, Mapping[str, float]]) -> dict[str, Item]:
    def added(item: Item) -> Item:
        rounded = {metric: round(value, DECIMALS) for metric, value in scores[item.id].items()}
        return replace(item, scores=(item.scores or {}) | rounded)

    return {**items, **{key: added(items[key]) for key, own in scores.items() if own}}
