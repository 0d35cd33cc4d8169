"""From cases to results."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from .base.errors import InputError, NoResult, NotApplicable
from .base.files import digest
from .base.text import portable
from .compute.fill import Failure
from .data.questions import ALL, Question
from .data.reading import reasons_from_the_start, shows_reasoning
from .mechanism.study import Study
from .media.clip_files import ClipFiles
from .model.jobs import Reply
from .model.kinds import Setup
from .model.runner import NOT_ASKED, Ask, Runner
from .reasoning_room import with_room
from .results.items import Item, Slice
from .results.result import Result
from .results.task import Case
from .stopping import Asks, Follower, Stopping, Watch, is_comparable

TEXT_MOVED = (
    "the prompt has text before the clip, but the model does not state `takes_before`, so it got all text after"
)
NO_P_YES = "were stored without p_yes, so there is no AUROC; `avconflict cache --prune --kind answers` renews them"


def evaluate(cases: Sequence[Case], runner: Runner, stopping: Stopping | None = None) -> list[Result | NoResult]:
    """One for each. What is loaded for one model serves all its cases, before the next is loaded."""
    results: dict[Case, Result | NoResult] = {}
    asks: dict[Case, Asks] = {}
    stopping = stopping or Stopping()
    with runner:
        # Fixed answers first: a mistake in a predictions file should not wait for a model.
        for case in (case for case in cases if not case.task.is_analysis):
            if (replies := case.model.fixed_answers(case.dataset, case.prompting)) is not None:
                results[case] = _read_off(case, replies, runner)
            else:
                asks[case] = {"": _asks(case, case.setup, runner)}
        runner.prepare([ask for own in asks.values() for ask in own[""].values()])
        for case in list(asks):
            try:
                asks[case] |= {name: _asks(case, own, runner, name) for name, own in case.task.variations(case).items()}
            except NotApplicable as cause:
                results[case] = cause
        runner.prepare([ask for own in asks.values() for name in own if name for ask in own[name].values()])
        together: dict[Hashable, list[Case]] = defaultdict(list)
        for case in (case for case in cases if case not in results):
            together[case.model.loads].append(case)
        for group in together.values():
            if not stopping.is_due(results):
                results |= _answered({case: asks[case] for case in group if case in asks}, runner, stopping)
            for case in group:
                if case not in asks and not stopping.is_due(results):
                    results[case] = _analysed(case, runner)
    return [results[case] if case in results else stopping.passed_over(case) for case in cases]


def _read_off(case: Case, replies: Mapping[str, Reply], runner: Runner) -> Result | NoResult:
    """A control says the same however its clips are changed."""
    try:
        for setup in (variations := case.task.variations(case)).values():
            case.model.refuse(setup)
    except InputError as cause:
        return NotApplicable(str(cause))
    plain = (_item(question, replies[question.id], case) for question in case.questions)
    items = {item.id: case.task.merged(item, dict.fromkeys(variations, item)) for item in plain}
    return scored(case, items, runner, runner.provenance(case.model, case.setup))


def _asks(case: Case, setup: Setup, runner: Runner, variation: str = "") -> dict[Question, Ask]:
    task, clips = case.task, runner.under(setup, case.clips, case.dataset)
    return {
        own: Ask(case.model, setup, clips[own.video], task.prompt(own, case.prompting), task.needs_p_yes)
        for own in (task.varied(question, variation) if variation else question for question in case.questions)
    }


def _answered(asks: Mapping[Case, Asks], runner: Runner, stopping: Stopping) -> dict[Case, Result]:
    """For every case, or only for the one that stops the evaluation."""
    followers = [
        Follower(case, asks[case], old, strictness, runner, _items)
        for case, (old, strictness) in stopping.gates.items()
        if case in asks and is_comparable(old, case, _clip_marks(asks[case], runner))
    ]
    watch = Watch(followers) if followers else None
    waiting = [ask for own in asks.values() for varied in own.values() for ask in varied.values()]
    replies: dict[Ask, Reply] = {}
    while waiting:
        replies |= zip(waiting, runner.answer(waiting, watch), strict=True)
        waiting = [ask for ask in waiting if replies[ask] is NOT_ASKED]
        if waiting and watch and (follower := watch.certain):
            if stopped := _stopped(follower, asks[follower.case], replies, runner, stopping):
                return stopped
            watch.certain = None
    return _results(asks, replies, runner)


def _stopped(
    follower: Follower, asks: Asks, replies: Mapping[Ask, Reply], runner: Runner, stopping: Stopping
) -> dict[Case, Result] | None:
    """An unfinished result has only the answers that were looked at, so that timing and the store do not change it."""
    case, own = follower.case, {ask: replies[ask] for varied in asks.values() for ask in varied.values()}
    if NOT_ASKED not in own.values():
        return results if stopping.is_due(results := _results({case: asks}, own, runner)) else None
    results = _results({case: asks}, dict.fromkeys(own, NOT_ASKED) | {ask: own[ask] for ask in follower.seen}, runner)
    if regression := follower.confirmed(results[case]):
        stopping.cause, stopping.regression = case, regression
    return results if regression else None


def _results(asks: Mapping[Case, Asks], replies: Mapping[Ask, Reply], runner: Runner) -> dict[Case, Result]:
    remarks: dict[Ask, str] = {}
    if runner.options.max_new_tokens is None:
        askers = {
            ask: (question, case) for case in asks for own in asks[case].values() for question, ask in own.items()
        }
        replies, remarks = with_room(
            replies, runner.answer_again, lambda ask, r: _item(askers[ask][0], r, askers[ask][1])
        )
    return {case: _result(case, own, replies, remarks, runner) for case, own in asks.items()}


def _items(case: Case, asks: Asks, replies: Mapping[Ask, Reply], marks: Mapping[str, str] = {}) -> dict[str, Item]:
    varied: dict[str, dict[str, Item]] = defaultdict(dict)
    for name in filter(None, asks):
        for question, ask in asks[name].items():
            varied[question.id][name] = _item(question, replies[ask], case)
    return {
        own.id: case.task.merged(_item(own, replies[ask], case, marks.get(own.video)), varied[own.id])
        for own, ask in asks[""].items()
    }


def _result(case: Case, asks: Asks, replies: Mapping[Ask, Reply], remarks: Mapping[Ask, str], runner: Runner) -> Result:
    items = _items(case, asks, replies, _clip_marks(asks, runner))
    remarked = Counter(remarks[ask] for ask in asks[""].values() if ask in remarks)
    if case.model.checkpoint:
        remarked.update(NO_P_YES for item in items.values() if item.is_yes_no and item.p_yes is None and not item.error)
    notes = runner.notes(case.model, {ask.clip for ask in asks[""].values()})
    if not case.model.takes_before and any(ask.prompt.before for ask in asks[""].values()):
        notes.append(TEXT_MOVED)
    notes += [f"{number:,} of {len(items):,} answers {remark}" for remark, number in remarked.items()]
    provenance = runner.provenance(case.model, case.setup) | case.task.wording(case.prompting)
    return scored(case, items, runner, provenance, notes)


def _clip_marks(asks: Asks, runner: Runner) -> dict[str, str]:
    """Of the files that stood for each clip, those swapped in included. Muted and black, any would do."""
    given: dict[str, dict[ClipFiles, None]] = defaultdict(dict)
    for name, own in asks.items():
        for question, ask in own.items():
            if not (name and ask.setup.inputs.mute and ask.setup.inputs.blank):
                given[question.video][ask.clip] = None
    contents = {video: [files.content(runner.digests) for files in own] for video, own in given.items()}
    return {video: (digest(own) if own[1:] else own[0])[:8] for video, own in contents.items()}


def _analysed(case: Case, runner: Runner) -> Result | NoResult:
    try:
        return Study(case, runner).measure()
    except NoResult as cause:
        return cause


def _item(question: Question, reply: Reply, case: Case, clip: str | None = None) -> Item:
    if isinstance(reply, Failure):
        answer = "" if case.options.missing_as_wrong and reply is not NOT_ASKED else None
        return Item(**vars(question), answer=answer, error=portable(reply.cause), clip=clip)
    return Item(
        **vars(question),
        answer=reply.text,
        read_as=case.answer_reader(reply.text) if case.answer_reader else None,
        truncated=reply.truncated,
        input_tokens=reply.input_tokens or None,
        decoding=reply.decoding or None,
        clip=clip,
        p_yes=reply.p_yes if question.is_yes_no else None,
        p_options=reply.p_options if question.options else None,
    )


def scored(
    case: Case, items: Mapping[str, Item], runner: Runner, provenance: Mapping[str, Any], notes: Sequence[str] = ()
) -> Result:
    task, dataset, options = case.task, case.dataset, case.options
    if not options.answer_reader and any(map(reasons_from_the_start, {item.answer or "" for item in items.values()})):
        # Without the closing tag, a cut text is all reasoning, whatever its first word.
        cut = [item for item in items.values() if item.truncated and not shows_reasoning(item.answer or "")]
        items = {**items, **{item.id: replace(item, read_as="") for item in cut}}
    if options.missing_as_wrong and (missing := sum(None not in (i.error, i.answer) for i in items.values())):
        notes = [*notes, f"{missing:,} of {len(items):,} questions have no answer, and count as wrong"]
    items, scored_by = task.scored(items, case, runner)
    answered = Slice(ALL, [item for item in items.values() if item.answer is not None]).split(task.slices_of)
    # A slice with a question missing has no score: its denominator must not shrink.
    parts = [
        answered[name]
        for name, questions in task.slices(dataset).items()
        if name in answered and len(answered[name].items) == len(questions)
    ]
    metrics = task.metrics_with(scored_by.get("judge"))
    stated = {
        "format": dataset.format,
        **{name: getattr(options, name) for name in ("answer_reader", "missing_as_wrong")},
    }
    about = {"questions": dataset.fingerprint} | {name: value for name, value in stated.items() if value}
    return Result(
        model=case.model.name,
        training_run=case.model.training_run,
        step=case.model.step,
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
