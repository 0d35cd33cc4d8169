"""Lays clips and their questions out as one row."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

from avconflict.harness.data.prompting import OPEN_TOKENS, YES_NO_TOKENS, Prompt
from avconflict.harness.model.intake import cached_values

from .attention import ClipAttention
from .family import Family
from .segments import PREFIX
from .tokens import Tokens, join

# Enough rows to keep matrix products at full speed; more would only cost memory.
TOKENS_PER_BATCH = {"cpu": 4608, "mps": 4096, "cuda": 20480}
# Of the clips whose answers advance together, and whose keys and values are therefore all held.
TOKENS_IN_FLIGHT = {"cpu": 10240, "mps": 10240, "cuda": 20480}
BYTES_FOR_LONG_ANSWERS = {"cpu": 2**30, "mps": 2**30, "cuda": 2**32}

Part = TypeVar("Part")


def tokens_in_flight(family: Family, prompts: Iterable[Prompt]) -> int:
    """A step costs little more for many clips than for one, so long answers hold as many as a budget allows."""
    kind, values = family.device.type, cached_values(family.stack.config.to_dict())
    is_long = any(prompt.max_new_tokens > (OPEN_TOKENS if prompt.options else YES_NO_TOKENS) for prompt in prompts)
    allowed = BYTES_FOR_LONG_ANSWERS[kind] // (values * family.stack.dtype.itemsize) if is_long and values else 0
    return max(TOKENS_IN_FLIGHT[kind], allowed)


def batched(parts: Iterable[Part], length: Callable[[Part], int], limit: int) -> Iterator[list[Part]]:
    """As many neighbours as fit, and always at least one."""
    batch: list[Part] = []
    total = 0
    for part in parts:
        if batch and total + length(part) > limit:
            yield batch
            batch, total = [], 0
        batch.append(part)
        total += length(part)
    if batch:
        yield batch


@dataclass
class Packed:
    tokens: Tokens
    clips: list[ClipAttention]
    ends: list[int]
    """For each question in turn, the index just past its last token."""


def pack(
    family: Family,
    clips: Sequence[tuple[Tokens, Sequence[Sequence[int]]]],
    *,
    cache: bool,
    parents: Sequence[Sequence[int]] | None = None,
) -> Packed:
    """Each clip is a prefix and its questions' token ids. A question continues the prefix, or what `parents` names."""
    stretches, attentions, ends, length = [], [], [], 0
    for index, (prefix, questions) in enumerate(clips):
        tree = parents[index] if parents else [PREFIX] * len(questions)
        lengths, positions, follows = [len(question) for question in questions], list[int](), [prefix.next_position]
        for parent, count in zip(tree, lengths, strict=True):
            follows.append(follows[parent] + count)
            positions += range(follows[parent], follows[-1])
        stretches += [prefix, family.text([token for question in questions for token in question], positions)]
        attentions.append(ClipAttention(len(prefix), lengths, cache=cache, blocks=family.blocks(prefix), parents=tree))
        length += len(prefix)
        for question in questions:
            length += len(question)
            ends.append(length)
    return Packed(join(stretches), attentions, ends)
