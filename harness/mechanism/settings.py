"""What the mechanism suite measures, and on how much."""

import math
import re
from dataclasses import dataclass

from ..base.errors import InputError

ANALYSES = ("lens", "survival", "heads", "patching", "interventions")
CHEAP_ANALYSES = ("lens", "survival")
DEFAULT_SCREEN = 18
# The paper proposes layers 20 to 24 of 28.
INTERVENTION_SPAN = 20 / 28, 25 / 28


@dataclass(frozen=True)
class ProbeSettings:
    questions: int = 100
    layers: str | None = None
    positions: str = "all"
    screen: int = 0
    """How many heads to ablate exactly, after estimating all from gradients. 0 ablates every head."""
    intervene_layers: str | None = None
    strengths: tuple[float, ...] = (0.5, 1.0)

    def __post_init__(self) -> None:
        if self.questions < 2:
            raise InputError(f"the sample needs at least 2 questions, not {self.questions}")
        if self.positions not in ("all", "text"):
            raise InputError(f"the positions must be all or text, not {self.positions!r}")
        if self.screen < 0:
            raise InputError(f"the screen keeps a number of heads, or 0 for none, not {self.screen}")
        if not self.strengths or not all(0 < strength < math.inf for strength in self.strengths):
            raise InputError("the strengths must be finite numbers above 0")
        for text in filter(None, (self.layers, self.intervene_layers)):
            _parse_layers(text)

    def audited_layers(self, count: int) -> list[int]:
        return _within(self.layers, count) if self.layers else list(range(count // 2, count))

    def intervened_layers(self, count: int) -> list[int]:
        first, end = (round(share * count) for share in INTERVENTION_SPAN)
        return _within(self.intervene_layers, count) if self.intervene_layers else list(range(min(first, end - 1), end))


def _parse_layers(text: str) -> range:
    found = re.fullmatch(r"(\d{1,4})(?:-(\d{1,4}))?", text.strip())
    layers = range(int(found[1]), int(found[2] or found[1]) + 1) if found else range(0)
    if not layers:
        raise InputError(f"layers are given as FIRST-LAST, counting from 0, as in 14-27; not {text!r}")
    return layers


def _within(text: str, count: int) -> list[int]:
    layers = _parse_layers(text)
    if layers[-1] >= count:
        raise InputError(f"layers {text}: the model has {count} layers, numbered 0 to {count - 1}")
    return list(layers)
