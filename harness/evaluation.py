"""From what the selected tests need, to scored runs."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from .compute.store import cache_folder, open_store
from .configuration import Options
from .data.datasets import Dataset
from .data.prompting import Marking
from .data.questions import ALL, QA, YES_NO, Kind, Question, of_kind
from .data.reading import reasons_from_the_start, shows_reasoning
from .media.clip_files import ClipFiles
from .model.checkpoints import Checkpoint
from .model.decoders import Decoder
from .model.interventions import read_intervention
from .model.jobs import Answer, Failure, Work
from .model.predictions import match_predictions
from .model.runner import Answerer, Ask
from .model.specs import CONTROLS, PREDICTIONS, ModelSpec
from .model.variants import clip_mark, read_record
from .results.items import Item
from .results.result import Run
from .room import with_room
from .tasks.open_answers.metrics import metrics_of, score_open
from .tasks.open_answers.scoring import with_scores, with_verdicts
from .tasks.yes_no.metrics import count, score, score_gaps

Replies = Mapping[str, Answer | Failure]
DEFAULT_MARKING = Marking()


@dataclass(frozen=True)
class Need:
    model: ModelSpec
    dataset: Dataset
    decoder: Decoder
    slices: frozenset[str]
    kind: Kind = YES_NO

    @cached_property
    def questions(self) -> list[Question]:
        every = self.dataset.slices_of(self.kind)
        wanted = {question.id: question for name in self.slices for question in every[name]}
        return [wanted[key] for key in sorted(wanted)]


def evaluate(needs: Sequence[Need], options: Options) -> tuple[list[Run], Work]:
    if options.marking.answer_reader:
        options.marking.answer_reader.check()
    # Fixed answers first: a mistake in a predictions file should not wait for a model.
    runs = {index: _read_off(need, options) for index, need in enumerate(needs) if need.model.has_fixed_answers}
    inferred = {index: need for index, need in enumerate(needs) if index not in runs}
    work = Work()
    if inferred:
        inferred_runs, work = _infer(list(inferred.values()), options)
        runs |= zip(inferred, inferred_runs, strict=True)
    return [_with_verdicts(runs[index], need, options) for index, need in enumerate(needs)], work


def _read_off(need: Need, options: Options) -> Run:
    source = need.model.source
    if source in CONTROLS:
        replies: Replies = {question.id: Answer(CONTROLS[source]) for question in need.questions}
        return build_run(need, replies, {"family": source}, marking=options.marking)
    replies = match_predictions(Path(source.removeprefix(PREDICTIONS)), need.dataset, options.prompting)
    return build_run(need, replies, {"family": "predictions"}, marking=options.marking)


def _infer(needs: Sequence[Need], options: Options) -> tuple[list[Run], Work]:
    with open_store(cache_folder(options.cache)) as store:
        answerer = Answerer(store, options.inputs, options.devices, options.dtype, cluster=options.cluster)
        checkpoints = {model.source: model.checkpoint() for model in dict.fromkeys(need.model for need in needs)}
        asks = [_asks(need, checkpoints[need.model.source], options) for need in needs]
        pairs = [(by_id[own.id], own) for need, by_id in zip(needs, asks, strict=True) for own in need.questions]
        questions, every = dict(pairs), [ask for ask, _ in pairs]
        replies = dict(zip(every, answerer.answer(every), strict=True))
        remarks: dict[Ask, str] = {}
        if options.prompting.max_new_tokens is None:
            replies, remarks = with_room(
                replies,
                answerer.answer,
                lambda ask, reply: _item(questions[ask], reply, options.marking),
                options.inputs.system_prompt,
            )
        runs = []
        for need, by_id in zip(needs, asks, strict=True):
            checkpoint = checkpoints[need.model.source]
            provenance = answerer.provenance(checkpoint, need.decoder)
            provenance = provenance | need.dataset.prompting(options.prompting).provenance(brief=need.kind == QA)
            notes = _clip_notes(checkpoint, {ask.files for ask in by_id.values()}, answerer)
            remarked = Counter(remarks[ask] for ask in by_id.values() if ask in remarks)
            notes += [f"{number:,} of {len(by_id):,} answers {remark}" for remark, number in remarked.items()]
            own = {key: replies[ask] for key, ask in by_id.items()}
            runs.append(build_run(need, own, provenance, notes, options.marking))
    return runs, answerer.work


def _asks(need: Need, checkpoint: Checkpoint, options: Options) -> dict[str, Ask]:
    prompting = need.dataset.prompting(options.prompting)
    return {
        question.id: Ask(
            checkpoint,
            need.decoder,
            need.dataset.clip_files(question.video),
            prompting.prompt(question.text, yes_no=question.is_yes_no, brief=need.kind == QA),
        )
        for question in need.questions
    }


def _clip_notes(checkpoint: Checkpoint, clips: set[ClipFiles], answerer: Answerer) -> list[str]:
    record = read_record(checkpoint.variant or checkpoint.base.folder()) if checkpoint.base.folders else None
    trained_on = set(record.trained_on if record else ())
    trained_on.update(read_intervention(checkpoint.intervention).trained_on if checkpoint.intervention else ())
    seen = sum(any(clip_mark(answerer.digests[path]) in trained_on for path in clip.paths) for clip in clips)
    notes = [f"it was trained on {seen:,} of these {len(clips):,} clips, which flatters its scores"] if seen else []
    return notes + answerer.oddities(checkpoint, clips)


def _with_verdicts(run: Run, need: Need, options: Options) -> Run:
    if not options.judge or need.kind == YES_NO:
        return run
    with open_store(cache_folder(options.cache)) as store:
        items, judged_by = with_verdicts(run.items, need.kind, options.judge, store)
    return _scored(need, items, run.provenance | judged_by, run.notes)


def build_run(
    need: Need,
    replies: Replies,
    provenance: dict[str, Any],
    notes: Sequence[str] = (),
    marking: Marking = DEFAULT_MARKING,
) -> Run:
    dataset = need.dataset
    items = {question.id: _item(question, replies[question.id], marking) for question in need.questions}
    if not marking.answer_reader and any(reasons_from_the_start(item.answer or "") for item in items.values()):
        # Without the closing tag, a cut text is all reasoning, whatever its first word.
        cut = [item for item in items.values() if item.truncated and not shows_reasoning(item.answer or "")]
        items |= {item.id: replace(item, read_as="") for item in cut}
    if marking.missing_as_wrong and (missing := sum(item.error is not None for item in items.values())):
        notes = [*notes, f"{missing:,} of {len(items):,} questions have no answer, and count as wrong"]
    size = len(of_kind(dataset.questions, need.kind))
    about: dict[str, Any] = {"questions": dataset.fingerprint} | ({"format": dataset.format} if dataset.format else {})
    if need.kind == YES_NO:
        about |= {"yes_no_questions": size, "open_questions": len(dataset.questions) - size}
    else:
        items, scored_by = with_scores(items, dataset, need.kind)
        about |= {"rows": size} | scored_by
    return _scored(need, items, about | provenance | marking.provenance(), notes)


def _scored(need: Need, items: dict[str, Item], provenance: dict[str, Any], notes: Sequence[str]) -> Run:
    answered = {key for key, item in items.items() if item.answer is not None}
    # A slice with a question missing has no score: its denominator must not shrink.
    slices = {
        name: [items[question.id] for question in questions]
        for name, questions in need.dataset.slices_of(need.kind).items()
        if all(question.id in answered for question in questions)
    }
    if need.kind == YES_NO:
        metrics = {name: score(members) for name, members in slices.items()}
        counts = {name: count(members) for name, members in slices.items()}
        if ALL in slices:
            metrics[ALL] |= score_gaps(slices[ALL])
    else:
        names = metrics_of(need.kind, judged="judge" in provenance)
        metrics = {name: score_open(members, names) for name, members in slices.items()}
        counts = {name: {"n": len(own), "clips": len({item.video for item in own})} for name, own in slices.items()}
    return Run(
        model=need.model.name,
        dataset=need.dataset.name,
        decoder=str(need.decoder),
        kind=need.kind,
        provenance=provenance,
        notes=list(notes),
        counts=counts,
        metrics=metrics,
        items=items,
    )


def _item(question: Question, reply: Answer | Failure, marking: Marking) -> Item:
    if isinstance(reply, Failure):
        return Item(**vars(question), answer="" if marking.missing_as_wrong else None, error=reply.cause)
    return Item(
        **vars(question),
        answer=reply.text,
        read_as=marking.answer_reader(reply.text) if marking.answer_reader else None,
        truncated=reply.truncated,
        input_tokens=reply.input_tokens or None,
        decoding=reply.decoding or None,
    )
