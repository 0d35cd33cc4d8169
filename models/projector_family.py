"""Families made of two frozen towers, two projectors and a language model. The paper's stages train these."""

import copy
from abc import abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cache, lru_cache, partial
from itertools import cycle
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from avconflict.harness.media.clip import Clip
from avconflict.harness.media.perturbations import Inputs
from avconflict.harness.model.jobs import VARIANTS_AT_ONCE
from avconflict.harness.model.variants import CONNECTOR_FILE, Fusion, read_record

from .family import SENSES, Family, Sense
from .fusion import Connector
from .tensors import load_weights
from .tokens import BOTH_SENSES, Modality, Tokens

MEDIA_TAG = "<video>"


class ProjectorFamily(Family):
    system_prompt: str | None = None
    """Used when the user sets none. None leaves it to the chat template."""

    def __init__(
        self,
        model: PreTrainedModel,
        tokenizer: PreTrainedTokenizerBase,
        end_tokens: Sequence[int],
        connector: Connector,
    ) -> None:
        super().__init__(model, tokenizer, end_tokens)
        self.connector = connector
        self._connectors: dict[Path | None, Connector] = {None: connector}
        """The base's, and those in training."""
        self._connector_from_disk = lru_cache(VARIANTS_AT_ONCE)(self._load_connector)
        self._fusion = cache(_fusion_of)
        self._prompt_ids = lru_cache(maxsize=4096)(self._tokenize_prompt)

    @abstractmethod
    def fused_senses(self, clip: Clip, inputs: Inputs, fusion: Fusion) -> dict[str, Sense]:
        """`video` and `audio`, if given and taken in. For a timed fusion both cover the picture's seconds."""

    @abstractmethod
    def actc_totals(self, inputs: Inputs) -> dict[Modality, int]:
        """How many tokens of each modality ACTC gives."""

    def senses(self, clip: Clip, inputs: Inputs, variant: Path | None) -> dict[str, Sense]:
        connector = self._connectors.get(variant)
        return self.fused_senses(clip, inputs, connector.fusion if connector else self._fusion(variant))

    def distorted(
        self, sense: str, decoded: Any, modalities: Collection[Modality], change: Callable[[Tensor], Tensor]
    ) -> Any | None:
        if SENSES[sense] not in modalities:
            return None
        return change(decoded) if isinstance(decoded, Tensor) else list(map(change, decoded))

    def use(self, variant: Path | None) -> None:
        super().use(variant)
        self.connector = self._connectors.get(variant) or self._connector_from_disk(variant)

    def _load_connector(self, variant: Path) -> Connector:
        connector = self._connectors[None]
        if (record := read_record(variant)) and record.fusion:
            connector = self.copy_connector(connector, self._fusion(variant)).requires_grad_(False)
            load_weights(connector, variant / CONNECTOR_FILE)
        return connector

    def add_connector(self, variant: Path, connector: Connector) -> None:
        """For a variant in training, which is in use from now on."""
        self._connectors[variant] = self.connector = connector

    def copy_connector(self, source: Connector, fusion: Fusion) -> Connector:
        width = self.stack.config.hidden_size
        return Connector(copy.deepcopy(source.video), copy.deepcopy(source.audio), fusion, width).eval()

    def prefix(self, features: Mapping[str, Any], inputs: Inputs) -> Tokens:
        opening, _ = self._prompt_ids(("",), inputs.system_prompt, bool(features))
        text = self.text(opening, range(len(opening))).embeds
        streams = {modality: features[name] for name, modality in SENSES.items() if name in features}
        media = self.connector(streams, self.actc_totals(inputs)) if streams else []
        stretches = [(Modality.TEXT, text), *media]
        embeds = torch.cat([embeds.to(text) for _, embeds in stretches])
        modality = torch.tensor([modality for modality, embeds in stretches for _ in range(len(embeds))])
        return Tokens(embeds, torch.arange(len(embeds)), modality)

    def question_ids(self, question: str, inputs: Inputs, *, given: frozenset[Modality] = BOTH_SENSES) -> list[int]:
        return self.conversation_ids([question], inputs, given)

    def conversation_ids(self, turns: Sequence[str], inputs: Inputs, given: frozenset[Modality]) -> list[int]:
        return self._prompt_ids(tuple(turns), inputs.system_prompt, bool(given))[1]

    def opening_ids(self, before: str, inputs: Inputs, given: frozenset[Modality]) -> list[int]:
        return self._prompt_ids(("",), inputs.system_prompt, True, before)[0]

    def _tokenize_prompt(
        self, turns: tuple[str, ...], system_prompt: str | None, has_media: bool, before: str = ""
    ) -> tuple[list[int], list[int]]:
        """The ids on either side of the media, which follows `before` in the first turn."""
        system = self.system_prompt if system_prompt is None else system_prompt
        messages = [] if system is None else [{"role": "system", "content": system}]
        for role, turn in zip(cycle(["user", "assistant"]), [f"{before}{MEDIA_TAG}\n{turns[0]}", *turns[1:]]):
            messages.append({"role": role, "content": turn})
        prompt = str(self.tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=True))
        # The user's own text may hold the tag too: ours is the first after the system prompt and `before`.
        pieces = prompt.split(MEDIA_TAG)
        ours = (system or "").count(MEDIA_TAG) + before.count(MEDIA_TAG) + 1
        opening, after = MEDIA_TAG.join(pieces[:ours]), MEDIA_TAG.join(pieces[ours:])
        encode = partial(self.tokenizer.encode, add_special_tokens=False)
        if has_media:
            return encode(opening), encode(after)
        whole = encode(opening + after)
        return whole[:1], whole[1:]


def _fusion_of(variant: Path | None) -> Fusion:
    record = read_record(variant) if variant else None
    return (record and record.fusion) or Fusion()
