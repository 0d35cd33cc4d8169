"""Decoder names and their settings, as in `greedy:repetition_penalty=1.05`."""

import math
from dataclasses import dataclass

from avconflict.harness.errors import InputError

DEFAULTS = {"greedy": {"repetition_penalty": 1.0}}


@dataclass(frozen=True)
class Decoder:
    name: str = "greedy"
    changes: tuple[tuple[str, float], ...] = ()
    """The settings that differ from the defaults, sorted, so that one decoder has one spelling."""

    @property
    def settings(self) -> dict[str, float]:
        return DEFAULTS[self.name] | dict(self.changes)

    def __str__(self) -> str:
        changes = ",".join(f"{key}={value}" for key, value in self.changes)
        return f"{self.name}:{changes}" if changes else self.name


def parse_decoder(text: str) -> Decoder:
    name, _, pairs = text.partition(":")
    if name not in DEFAULTS:
        raise InputError(f"unknown decoder {name!r}; choose from {', '.join(DEFAULTS)}")
    defaults = DEFAULTS[name]
    settings = {}
    for pair in filter(None, pairs.split(",")):
        key, _, value = (part.strip() for part in pair.partition("="))
        if key not in defaults:
            raise InputError(f"decoder {name} has no setting {key!r}; it has {', '.join(defaults)}")
        try:
            settings[key] = float(value)
        except ValueError:
            raise InputError(f"decoder {name}: {key} must be a number, not {value!r}") from None
        if not 0 < settings[key] < math.inf:
            raise InputError(f"decoder {name}: {key} must be a finite number above 0, not {value}")
    return Decoder(name, tuple(sorted(pair for pair in settings.items() if pair[1] != defaults[pair[0]])))
