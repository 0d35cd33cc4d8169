"""The generation loop: each clip is prefilled once, and all questions of all clips and decoders advance together."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from avconflict.harness.compute.fill import Failure
from avconflict.harness.model.confidence import answer_position, note_confidence
from avconflict.harness.model.jobs import Answer

from .decoding.passes import Pass, Passes
from .decoding.step import Choice, Query, Step
from .family import Family
from .tokens import Tokens

__all__ = ["NOT_FINITE", "Query", "generate"]

NOT_FINITE = Failure("the logits are not finite: the weights are damaged, or overflow this dtype")


@dataclass
class _Stream:
    """One answer in the making."""

    query: Query
    answer: Answer
    clean: Pass
    """The one that gives its next token."""
    failure: Failure | None = None
    answer_logits: list[list[float]] = field(default_factory=list)
    """At each step, those of Yes and No, or of the letters."""


def generate(family: Family, clips: Sequence[tuple[Tokens, Sequence[Query]]], top: int = 0) -> list[Answer | Failure]:
    """One reply per query, in order."""
    streams = [_start(prefix, query) for prefix, queries in clips for query in queries]
    watch = any(stream.query.decoder.watches_attention for stream in streams)
    passes = Passes(family, watch=watch)
    memory: dict[Any, Any] = {}
    # A watched pass must be the latest one on its prefix when it is read.
    guessed = [] if watch else [s.clean.followed_by(token) for s in streams for token in s.query.guesses]
    ready = passes.run([*(stream.clean for stream in streams), *guessed])
    running = streams
    while running:
        logits = ready | passes.run(stream.clean for stream in running if stream.clean not in ready)
        running = _still_finite(running, [[logits[stream.clean]] for stream in running])
        choices = [
            _choice(
                Step(family, passes, stream.query, stream.answer, stream.clean, logits[stream.clean], memory, top > 0)
            )
            for stream in running
        ]
        logits_of, logits = logits, passes.run(branch for choice in choices for branch in choice.branches)
        branches = [[logits[branch] for branch in choice.branches] for choice in choices]
        scores = [choice.combine(*own) for choice, own in zip(choices, branches, strict=True)]
        _still_finite(running, branches)
        tokens = (
            _best_tokens(family, running, scores, [logits_of[stream.clean] for stream in running]) if scores else []
        )
        for stream, own, row in zip(running, branches, scores, strict=True):
            _record(stream.answer, row, len(own), top)
        running = [stream for stream, token in zip(running, tokens, strict=True) if _extend(family, stream, token)]
    return [stream.failure or stream.answer for stream in streams]


def _start(prefix: Tokens, query: Query) -> _Stream:
    counts = prefix.counts()
    counts["text"] += len(query.ids)
    tally = {"steps": 0, "gated": 0, "passes": 0} if query.decoder.is_tallied else {}
    return _Stream(query, Answer("", input_tokens=counts, decoding=tally), Pass(prefix, tuple(query.ids)))


def _best_tokens(
    family: Family, streams: Sequence[_Stream], scores: Sequence[Tensor], clean: Sequence[Tensor]
) -> list[int]:
    """Also notes the answers' logits, in the same copy from the device. Where a decoder allows none, the clean ones."""
    rows, kinds = torch.stack(list(scores)), sorted({stream.query.options for stream in streams})
    noted = [family.answer_logits(rows, options) for options in kinds]
    if any(stream.query.decoder.is_tallied for stream in streams):
        plain = torch.stack(list(clean))
        noted = [
            own.where(own.amax(-1, keepdim=True).isfinite(), family.answer_logits(plain, options))
            for own, options in zip(noted, kinds, strict=True)
        ]
    copied = torch.cat([rows.argmax(-1, keepdim=True).float(), *noted], dim=-1).cpu()
    tokens, *by_kind = (part.tolist() for part in copied.split([1, *(own.shape[-1] for own in noted)], dim=-1))
    for row, stream in enumerate(streams):
        stream.answer_logits.append(by_kind[kinds.index(stream.query.options)][row])
    return [int(token) for (token,) in tokens]


def _choice(step: Step) -> Choice:
    chosen = step.query.decoder.choose(step)
    return chosen if isinstance(chosen, Choice) else Choice(lambda: chosen)


def _still_finite(streams: Sequence[_Stream], logits: Sequence[Sequence[Tensor]]) -> list[_Stream]:
    """Fails the streams that have a pass whose logits are not finite, and returns the others."""
    owners = [stream for stream, rows in zip(streams, logits, strict=True) for _ in rows]
    totals = torch.stack([row.sum() for rows in logits for row in rows]).tolist() if owners else []
    for stream, total in zip(owners, totals, strict=True):
        if not math.isfinite(total):
            stream.failure = NOT_FINITE
    return [stream for stream in streams if not stream.failure]


def _record(answer: Answer, scores: Tensor, branches: int, top: int) -> None:
    if answer.decoding:
        answer.decoding["steps"] += 1
        answer.decoding["passes"] += 1 + branches
    if top:
        values, ids = scores.topk(min(top, len(scores)))
        answer.top.append([pair for pair in zip(ids.tolist(), values.tolist(), strict=True) if pair[1] > -math.inf])


def _extend(family: Family, stream: _Stream, token: int) -> bool:
    """Whether the answer goes on."""
    answer = stream.answer
    answer.tokens.append(token)
    ended = token in family.end_tokens
    if not ended and len(answer.tokens) < stream.query.max_new_tokens:
        stream.clean = stream.clean.followed_by(token)
        return not stream.failure
    answer.truncated = not ended

    def text_up_to(length: int) -> str:
        return str(family.tokenizer.decode(answer.tokens[:length], skip_special_tokens=True))

    length = len(answer.tokens) - ended
    answer.text = text_up_to(length)
    options = stream.query.options
    if all(family.answer_ids(options)):
        place = answer_position(text_up_to, list(map(family.token_text, answer.tokens[:length])), options)
        note_confidence(answer, stream.answer_logits[place], options)
    return False
