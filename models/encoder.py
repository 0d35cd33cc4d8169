"""From a clip's senses to their features, with each distinct input encoded once."""

import math
from collections import OrderedDict
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from torch import Tensor

from avconflict.harness.media.clip import Clip
from avconflict.harness.replicas import MEDIA_SECONDS, time_limit
from avconflict.harness.settings import Inputs
from avconflict.models.family import Family, Sense
from avconflict.models.tokens import Tokens


def senses_of(family: Family, clip: Clip, inputs: Inputs, variant: Path | None) -> dict[str, Sense]:
    with time_limit(MEDIA_SECONDS):  # A muted sound is decoded for its length.
        return family.senses(clip, inputs, variant)


def read(name: str, sense: Sense) -> Any:
    with time_limit(MEDIA_SECONDS):
        return sense.read()


class Encoder:
    def __init__(self, decoded: Callable[[str, Sense], Any] = read, kept_bytes: float = math.inf) -> None:
        """Past `kept_bytes`, the features that were used longest ago are dropped."""
        self._decoded, self._kept_bytes = decoded, kept_bytes
        self._features: OrderedDict[tuple[str, str], Any] = OrderedDict()

    def knows(self, senses: Mapping[str, Sense]) -> bool:
        return all((name, sense.key) in self._features for name, sense in senses.items())

    def features(self, senses: Mapping[str, Sense]) -> dict[str, Any]:
        return {name: self.encode(name, sense) for name, sense in senses.items()}

    def encode(self, name: str, sense: Sense) -> Any:
        key = name, sense.key
        if key not in self._features:
            self._features[key] = sense.encode(self._decoded(name, sense))
        self._features.move_to_end(key)
        features = self._features[key]
        while sum(map(_bytes, self._features.values())) > self._kept_bytes:
            self._features.popitem(last=False)
        return features


def _bytes(features: Tensor | Tokens) -> int:
    tensors = [features.embeds, *features.extras.values()] if isinstance(features, Tokens) else [features]
    return sum(tensor.nbytes for tensor in tensors)
