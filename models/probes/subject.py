"""A model as the probes see it: from a clip and its questions to a Trace."""

from collections import OrderedDict
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

import torch

from avconflict.harness.jobs import Work
from avconflict.harness.media.clip import Clip
from avconflict.harness.replicas import MEDIA_SECONDS, time_limit
from avconflict.harness.settings import Inputs
from avconflict.models.family import Family, Sense
from avconflict.models.hooks import Site
from avconflict.models.probes.readout import Readout
from avconflict.models.probes.trace import Trace
from avconflict.models.tokens import Tokens

# Probes come back to the same clips. This bounds what is kept of them, however many there are.
KEPT_FEATURE_BYTES = 256 * 2**20


class Subject:
    def __init__(self, family: Family) -> None:
        self.family = family
        self.readout = Readout(family)
        self.variant: Path | None = None
        self.inputs = Inputs()
        self.work = Work()
        self._features: OrderedDict[tuple[str, str], Any] = OrderedDict()

    def use(self, variant: Path | None, inputs: Inputs) -> None:
        self.family.use(variant)
        self.variant, self.inputs = variant, inputs

    @torch.no_grad()
    def prefix(self, path: Path) -> Tokens:
        inputs = self.inputs
        with time_limit(MEDIA_SECONDS):
            clip = Clip(path, mute=inputs.mute, blank=inputs.blank, reader=inputs.reader)
            senses = self.family.senses(clip, inputs, self.variant)
        self.work.clips_encoded += any((name, sense.key) not in self._features for name, sense in senses.items())
        return self.family.prefix({name: self._encode(name, sense) for name, sense in senses.items()}, inputs)

    def trace(self, path: Path, prompts: Iterable[str], keep: Iterable[Site]) -> Trace:
        questions = [self.family.question_ids(prompt, self.inputs) for prompt in prompts]
        trace = self.readout.at_the_first_word(
            partial(Trace, self.family, self.prefix(path), keep=list(keep)), questions
        )
        self.work.tokens_prefilled += len(trace.tokens)
        return trace

    def _encode(self, name: str, sense: Sense) -> Any:
        key = name, sense.key
        if key not in self._features:
            with time_limit(MEDIA_SECONDS):
                decoded = sense.read()
            self._features[key] = sense.encode(decoded)
        self._features.move_to_end(key)
        features = self._features[key]
        while sum(map(_bytes, self._features.values())) > KEPT_FEATURE_BYTES:
            self._features.popitem(last=False)
        return features


def _bytes(features: torch.Tensor | Tokens) -> int:
    tensors = [features.embeds, *features.extras.values()] if isinstance(features, Tokens) else [features]
    return sum(tensor.nbytes for tensor in tensors)
