"""What the engine needs to know about a kind of model."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import takewhile
from operator import eq
from pathlib import Path
from typing import Any, cast

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from avconflict.harness.base.errors import InputError
from avconflict.harness.compute.store import stamp
from avconflict.harness.data.reading import NO, YES
from avconflict.harness.media.clip import Clip
from avconflict.harness.media.perturbations import Inputs
from avconflict.harness.model.confidence import answer_words, spellings

from .adapters import Adapters
from .attention import IMPLEMENTATION, Attending, Blocks
from .hooks import attending_by, only_at
from .tokens import BOTH_SENSES, Modality, Tokens, join
from .towers import LoadedTower, Tower
from .transfer import to_device

SENSES = {"video": Modality.VIDEO, "audio": Modality.AUDIO}
Features = Tensor | dict[str, Tensor]


@dataclass(frozen=True)
class Sense:
    """One input of the frozen towers. Senses with equal keys are read and encoded once."""

    key: str
    """Covers the content, every setting and any adapter that changes the features, alike in every process."""
    read: Callable[[], Any]
    """Decodes and preprocesses on the CPU. Runs in other threads, while the model works."""
    encode: Callable[..., Any]
    """Runs the tower on what was read. It gives `Features`, if they are to be stored."""
    is_current: Callable[[], bool] = lambda: True
    """Whether its files are still as they were when the key was made."""


class Family(ABC):
    """A loaded base model. A module in `families/` makes one with `load(base, dtype, devices)`."""

    reads_question = False
    """Its towers read the question too, as `encode(decoded, question=)`, so that each has a prefix of its own."""
    answer_lead = ""
    """What the chat template writes between the prompt and an answer's first word."""

    def __init__(self, model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, end_tokens: Sequence[int]) -> None:
        self.model = model
        """The module that adapters' tensor names are relative to."""
        self.tokenizer = tokenizer
        self.end_tokens = tuple(end_tokens)
        """Any of these stops an answer. Training teaches the first."""
        self.adapters = Adapters(model)
        self.emptied: dict[str, tuple[tuple[str, str], Any]] = {}
        """By sense, the key and features of the latest black picture or silence, which clip after clip shares."""
        self.loaded_towers: dict[str, LoadedTower] = {}
        """Set by `load_family`."""
        self.first_stamp = cache(stamp)
        """Of an adapter's file, which is read only once."""
        self.token_text: Callable[[int], str] = cache(lambda token: str(tokenizer.decode([token])))
        self.answer_ids = cache(self._answer_ids)

    @abstractmethod
    def senses(self, clip: Clip, inputs: Inputs, variant: Path | None) -> dict[str, Sense]:
        """What `variant` needs of the clip, by name. Empty if the model takes in nothing that is given."""

    @abstractmethod
    def prefix(self, features: Mapping[str, Any], inputs: Inputs) -> Tokens:
        """All that comes before the question, from the encoded senses, for the variant in use.

        They may come from different clips. It runs no tower, and gradients reach whatever it uses that is trained.
        With no senses, nothing marks a place to cut the prompt, and the prefix is its first token.
        """

    @abstractmethod
    def question_ids(self, question: str, inputs: Inputs, *, given: frozenset[Modality] = BOTH_SENSES) -> list[int]:
        """All that follows a prefix with the `given` senses, up to where the answer begins."""

    @abstractmethod
    def distorted(
        self, sense: str, decoded: Any, modalities: Collection[Modality], change: Callable[[Tensor], Tensor]
    ) -> Any | None:
        """What that sense read, with those modalities' pixels or spectrograms changed. None if it has neither."""

    def towers(self) -> dict[str, Tower]:
        """By sense, what makes its features. Without it, they are not kept on disk."""
        return {}

    def conversation_ids(self, turns: Sequence[str], inputs: Inputs, given: frozenset[Modality]) -> list[int]:
        """As `question_ids`, where questions and answers take turns before the last question."""
        if len(turns) > 1:
            raise InputError(f"{type(self).__name__} has no `conversation_ids`, so it can be asked only one turn")
        return self.question_ids(turns[0], inputs, given=given)

    def reply_ids(self, answer: str) -> list[int]:
        """As it follows the prompt, without the end token."""
        return list(self.tokenizer.encode(self.answer_lead + answer, add_special_tokens=False))

    def opening_ids(self, before: str, inputs: Inputs, given: frozenset[Modality]) -> list[int]:
        """The prompt as far as the media, with `before` just ahead of them. Their tags may follow, unexpanded."""
        raise InputError(f"{type(self).__name__} has no `opening_ids`, so it cannot take text before the clip")

    def asks_before_sound(self, clip: Clip, inputs: Inputs) -> bool:
        """Whether the whole question goes where `prefaced` puts text."""
        return False

    def prefaced(self, prefix: Tokens, before: str, inputs: Inputs) -> Tokens:
        """With text put ahead of the media, whose tokens stay as they are but for their positions."""
        old, new = (self.opening_ids(text, inputs, prefix.senses) for text in ("", before))
        # Tokens may merge with the text on either side, so all that differs is replaced.
        tail = _shared(old[::-1], new[::-1])
        start, old_end, end = _shared(old[: len(old) - tail], new[: len(new) - tail]), len(old) - tail, len(new) - tail
        text, rest = self.text(new[start:end], range(start, end)), prefix[old_end:]
        text.positions = text.positions + prefix.positions[..., :1]
        rest.positions = rest.positions + (end - old_end)
        return replace(join([prefix[:start], text, rest]), before=range(start, end))

    def use(self, variant: Path | None) -> None:
        """Switches to a variant, or with None to the base model."""
        self.adapters.use(variant)

    @cached_property
    def yes_and_no(self) -> list[int]:
        """The first token of each, as an answer begins."""
        return [self.reply_ids(word)[0] for word in (YES, NO)]

    def _answer_ids(self, options: int = 0) -> list[list[int]]:
        """Of Yes and of No, or of each letter: every spelling that is one token, or else the plain one's first."""

        def ids_of(word: str) -> set[int]:
            forms = [space + form for form in spellings(word) for space in ("", " ")]
            encoded = [self.tokenizer.encode(form, add_special_tokens=False) for form in forms]
            return {ids[0] for ids in encoded if len(ids) == 1} or {encoded[0][0]}

        found = list(map(ids_of, answer_words(options)))
        return [sorted(token for token in ids if sum(token in own for own in found) == 1) for ids in found]

    def answer_logits(self, logits: Tensor, options: int = 0) -> Tensor:
        """[..., answers], each over its spellings."""
        return torch.stack([logits[..., ids].logsumexp(-1) for ids in self.answer_ids(options)], dim=-1)

    def gap(self, logits: Tensor) -> Tensor:
        """The logit of Yes minus that of No."""
        yes, no = self.answer_logits(logits).unbind(-1)
        return yes - no

    @property
    def stack(self) -> PreTrainedModel:
        """The language model without its head."""
        return self.model.get_decoder()

    @property
    def layers(self) -> nn.ModuleList:
        return cast(nn.ModuleList, self.stack.layers)

    @property
    def device(self) -> torch.device:
        """Where the language model takes its input."""
        return next(self.stack.get_input_embeddings().parameters()).device

    @property
    def head(self) -> nn.Module:
        return self.model.get_output_embeddings()

    def text(self, ids: Sequence[int], positions: Sequence[int]) -> Tokens:
        embeds = self.stack.get_input_embeddings()(to_device(torch.tensor(ids, dtype=torch.long), self.device))
        return Tokens(embeds, torch.tensor(positions, dtype=torch.long), torch.full((len(ids),), Modality.TEXT))

    def stack_inputs(self, tokens: Tokens) -> dict[str, Any]:
        """The language model's arguments for a packed row."""
        return {
            "inputs_embeds": tokens.embeds[None],
            "position_ids": to_device(tokens.positions.unsqueeze(-2), self.device),
        }

    def blocks(self, prefix: Tokens) -> Blocks | None:
        """Where attention within the prefix runs both ways."""
        return None

    def hidden_states(self, tokens: Tokens, clips: Sequence[Attending], rows: list[int] | None = None) -> Tensor:
        """[length, width] after the final norm, or only those rows, which spares the others the last layer's MLP."""
        last_mlp = only_at(self.layers[-1].get_submodule("mlp"), rows) if rows else nullcontext()
        with self.packed_attention(), last_mlp:
            states: Tensor = self.stack(**self.stack_inputs(tokens), use_cache=False, clips=clips).last_hidden_state
        return states[0, rows] if rows else states[0]

    def logits(self, hidden_states: Tensor) -> Tensor:
        logits: Tensor = self.head(hidden_states)
        return logits.float()

    def packed_attention(self) -> AbstractContextManager[None]:
        return attending_by(IMPLEMENTATION, self.stack.config)


def _shared(first: list[int], second: list[int]) -> int:
    """How many ids both start with."""
    return sum(takewhile(bool, map(eq, first, second)))
