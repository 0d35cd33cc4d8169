"""From cases to results."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from .base.text import portable
from .compute.fill import Failure
from .data.own_reader import own_reader
from .data.questions import Question
from .data.reading import reasons_from_the_start, shows_reasoning
from .mechanism.analysis import NoResult
from .mechanism.study import Study
from .model.jobs import Reply
from .model.runner import Ask, Runner
from .reasoning_room import with_room
from .results.items import Item, Slice
from .results.result import Result
from .results.task import Case


def evaluate(cases: Sequence[Case], runner: Runner) -> list[Result | NoResult]:
    """One for each. What is loaded for one model serves all its cases, before the next is loaded."""
    results: dict[Case, Result | NoResult] = {}
    asks: dict[Case, dict[Ask, list[Question]]] = {}
    with runner:
        # Fixed answers first: a mistake in a predictions file should not wait for a model.
        for case in (case for case in cases if not case.task.is_analysis):
            if (replies := case.model.fixed_answers(case.dataset, case.prompting)) is not None:
                items = {question.id: _item(question, replies[question.id], case) for question in case.questions}
                results[case] = scored(case, items, runner, runner.provenance(case.model, case.setup))
            else:
                asks[case] = _asks(case)
        runner.prepare([ask for own in asks.values() for ask in own])
        together: dict[Hashable, list[Case]] = defaultdict(list)
        for case in (case for case in cases if case not in results):
            together[case.model.loads].append(case)
        for group in together.values():
            results |= _answered({case: asks[case] for case in group if case in asks}, runner)
            results |= {case: _analysed(case, runner) for case in group if case not in asks}
    return [results[case] for case in cases]


def _asks(case: Case) -> dict[Ask, list[Question]]:
    asks = defaultdict(list)
    for question in case.questions:
        prompt = case.task.prompt(question, case.prompting)
        asks[Ask(case.model, case.setup, case.dataset.clip_files(question.video), prompt)].append(question)
    return asks


def _answered(asks: Mapping[Case, Mapping[Ask, Sequence[Question]]], runner: Runner) -> dict[Case, Result]:
    every = [ask for own in asks.values() for ask, questions in own.items() for _ in questions]
    replies = dict(zip(every, runner.answer(every), strict=True))
    remarks: dict[Ask, str] = {}
    if runner.options.max_new_tokens is None:
        askers = {ask: (questions[0], case) for case, own in asks.items() for ask, questions in own.items()}
        replies, remarks = with_room(replies, runner.answer, lambda ask, r: _item(askers[ask][0], r, askers[ask][1]))
    results = {}
    for case, own in asks.items():
        marks = {ask.clip: ask.clip.content(runner.digests)[:8] for ask in own}
        pairs = sorted(((question, ask) for ask in own for question in own[ask]), key=lambda pair: pair[0].id)
        items = {question.id: _item(question, replies[ask], case, marks[ask.clip]) for question, ask in pairs}
        remarked = Counter(remarks[ask] for _, ask in pairs if ask in remarks)
        notes = runner.notes(case.model, marks)
        notes += [f"{number:,} of {len(items):,} answers {remark}" for remark, number in remarked.items()]
        provenance = runner.provenance(case.model, case.setup) | case.task.wording(case.prompting)
        results[case] = scored(case, items, runner, provenance, notes)
    return results


def _analysed(case: Case, runner: Runner) -> Result | NoResult:
    try:
        return Study(case, runner).measure()
    except NoResult as cause:
        return cause


def _item(question: Question, reply: Reply, case: Case, clip: str | None = None) -> Item:
    if isinstance(reply, Failure):
        answer = "" if case.options.missing_as_wrong else None
        return Item(**vars(question), answer=answer, error=portable(reply.cause), clip=clip)
    read = own_reader(case.options)
    return Item(
        **vars(question),
        answer=reply.text,
        read_as=read(reply.text) if read else None,
        truncated=reply.truncated,
        input_tokens=reply.input_tokens or None,
        decoding=reply.decoding or None,
        clip=clip,
    )


def scored(
    case: Case, items: Mapping[str, Item], runner: Runner, provenance: Mapping[str, Any], notes: Sequence[str] = ()
) -> Result:
    task, dataset, options = case.task, case.dataset, case.options
    if not options.answer_reader and any(reasons_from_the_start(item.answer or "") for item in items.values()):
        # Without the closing tag, a cut text is all reasoning, whatever its first word.
        cut = [item for item in items.values() if item.truncated and not shows_reasoning(item.answer or "")]
        items = {**items, **{item.id: replace(item, read_as="") for item in cut}}
    if options.missing_as_wrong and (missing := sum(item.error is not None for item in items.values())):
        notes = [*notes, f"{missing:,} of {len(items):,} questions have no answer, and count as wrong"]
    items, scored_by = task.scored(items, case, runner)
    answered = {key for key, item in items.items() if item.answer is not None}
    # A slice with a question missing has no score: its denominator must not shrink.
    parts = [
        Slice(name, [items[question.id] for question in questions])
        for name, questions in task.slices(dataset).items()
        if all(question.id in answered for question in questions)
    ]
    metrics = task.metrics_with(scored_by.get("judge"))
    stated = {
        "format": dataset.format,
        **{name: getattr(options, name) for name in ("answer_reader", "missing_as_wrong")},
    }
    about = {"questions": dataset.fingerprint} | {name: value for name, value in stated.items() if value}
    return Result(
        model=case.model.name,
        dataset=dataset.name,
        kind=str(task),
        decoder=str(case.setup.decoder),
        perturb=case.setup.perturb,
        provenance={**about, **task.about(dataset), **scored_by, **provenance},
        notes=list(notes),
        counts={part.name: task.counts(part) for part in parts},
        metrics={part.name: {name: e for name in metrics if (e := metrics[name].estimate(part))} for part in parts},
        items=items,
    )
