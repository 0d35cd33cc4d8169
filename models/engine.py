"""Greedy generation: each clip is prefilled once, and all questions of all clips advance together."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from avconflict.harness.decoders import Decoder
from avconflict.harness.jobs import Answer, Failure
from avconflict.models.family import Family
from avconflict.models.packing import pack
from avconflict.models.tokens import Tokens

NOT_FINITE = Failure("the logits are not finite: the weights are damaged, or overflow this dtype")


@dataclass(frozen=True)
class Query:
    ids: list[int]
    max_new_tokens: int
    decoder: Decoder = field(default_factory=Decoder)


@dataclass
class _Stream:
    """One answer in the making."""

    query: Query
    clip: int
    question: int
    start: int
    answer: Answer
    failure: Failure | None = None


def penalize_repeats(logits: Tensor, seen: Sequence[int], penalty: float) -> None:
    repeated = logits[seen]
    logits[seen] = torch.where(repeated < 0, repeated * penalty, repeated / penalty)


def generate(family: Family, clips: Sequence[tuple[Tokens, Sequence[Query]]], top: int = 0) -> list[Answer | Failure]:
    """One reply per query, in order."""
    packed = pack(family, [(prefix, [query.ids for query in queries]) for prefix, queries in clips], cache=True)
    streams = [
        _Stream(query, clip, question, prefix.next_position + len(query.ids), _blank_answer(prefix, query))
        for clip, (prefix, queries) in enumerate(clips)
        for question, query in enumerate(queries)
    ]
    states = family.hidden_states(packed.tokens, packed.clips, [end - 1 for end in packed.ends])
    running = streams
    while running := _choose_tokens(family, running, family.logits(states), top):
        steps: dict[int, dict[int, int]] = defaultdict(dict)
        for stream in running:
            steps[stream.clip][stream.question] = 1
        for clip, step in steps.items():
            packed.clips[clip].advance(step)
        ids = [stream.answer.tokens[-1] for stream in running]
        positions = [stream.start + len(stream.answer.tokens) - 1 for stream in running]
        states = family.hidden_states(family.text(ids, positions), [packed.clips[clip] for clip in steps])
    return [stream.failure or stream.answer for stream in streams]


def _blank_answer(prefix: Tokens, query: Query) -> Answer:
    counts = prefix.counts()
    return Answer("", input_tokens=counts | {"text": counts["text"] + len(query.ids)})


def _choose_tokens(family: Family, streams: list[_Stream], logits: Tensor, top: int) -> list[_Stream]:
    """Extends each answer by its best token, and returns those that go on."""
    for stream, row in zip(streams, logits, strict=True):
        penalty = stream.query.decoder.settings["repetition_penalty"]
        if penalty != 1 and stream.answer.tokens:
            penalize_repeats(row, stream.answer.tokens, penalty)
    if top:
        values, ids = logits.topk(min(top, logits.shape[-1]))
        for stream, best_ids, best_values in zip(streams, ids.tolist(), values.tolist(), strict=True):
            stream.answer.top.append(list(zip(best_ids, best_values, strict=True)))

    running = []
    for stream, token, finite in zip(
        streams, logits.argmax(-1).tolist(), logits.sum(-1).isfinite().tolist(), strict=True
    ):
        answer = stream.answer
        answer.tokens.append(token)
        ended = token in family.end_tokens
        if not finite:
            stream.failure = NOT_FINITE
        elif ended or len(answer.tokens) == stream.query.max_new_tokens:
            answer.truncated = not ended
            words = answer.tokens[:-1] if ended else answer.tokens
            answer.text = str(family.tokenizer.decode(words, skip_special_tokens=True))
        else:
            running.append(stream)
    return running
