"""Decoder names and their settings, as in `avcd:alpha=0.5,beta=0.2`."""

import itertools
import math
from dataclasses import dataclass
from functools import cached_property

from ..base.errors import InputError

Value = float | str
DEFAULTS: dict[str, dict[str, Value]] = {
    "greedy": {"repetition_penalty": 1.0},
    "avcd": {
        "alpha_v": 2.5,
        "alpha_a": 2.5,
        "beta": 0.1,
        "tau": 0.6,
        "share": 0.5,
        "dominant": "adaptive",
        "form": "eq10",
    },
    "vcd": {"alpha": 1.0, "beta": 0.1, "seed": 0.0},
    "vcd-star": {"alpha_v": 1.0, "alpha_a": 1.0, "beta": 0.1, "tau": 0.6, "seed": 0.0},
    "mad": {"gamma": 2.5},
}
CHOICES = {
    "dominant": ("adaptive", "language", "video", "audio"),
    "form": ("eq10", "eq11", "eq2-video", "eq2-audio", "eq2-both"),
}
RANGES = {"beta": (0, 1), "share": (0, 1), "tau": (0, math.inf), "repetition_penalty": (0.01, 100), "seed": (0, 2**32)}
STRENGTH_RANGE = 0, 1000
MAX_SWEEP = 200


@dataclass(frozen=True)
class Decoder:
    name: str = "greedy"
    changes: tuple[tuple[str, Value], ...] = ()
    """The settings that differ from the defaults, sorted, so that one decoder has one spelling."""

    @cached_property
    def settings(self) -> dict[str, Value]:
        return DEFAULTS[self.name] | dict(self.changes)

    @property
    def provenance(self) -> dict[str, Value]:
        """JSON has no infinity."""
        return {"name": self.name} | {
            key: "inf" if value == math.inf else value for key, value in self.settings.items()
        }

    @cached_property
    def needs_hearing(self) -> bool:
        audio_only = {"audio", "eq11", "eq2-audio", "eq2-both"}
        return self.name == "mad" or not audio_only.isdisjoint(self.settings.values())

    def __str__(self) -> str:
        shown = dict(self.changes)
        if "alpha_v" in shown and shown["alpha_v"] == shown.get("alpha_a"):
            shown = {"alpha": shown.pop("alpha_v")} | {key: value for key, value in shown.items() if key != "alpha_a"}
        changes = ",".join(f"{key}={str(value).removesuffix('.0')}" for key, value in shown.items())
        return f"{self.name}:{changes}" if changes else self.name


def parse_sweep(text: str) -> list[Decoder]:
    """Every combination of the values between slashes, as in `avcd:alpha=0.5/1/2.5,tau=0/0.6`."""
    name, _, pairs = text.partition(":")
    if name not in DEFAULTS:
        raise InputError(f"unknown decoder {name!r}; choose from {', '.join(DEFAULTS)}")
    known = ["alpha"] * ("alpha_v" in DEFAULTS[name]) + list(DEFAULTS[name])
    options = {}
    for pair in filter(None, pairs.split(",")):
        key, _, values = (part.strip() for part in pair.partition("="))
        if key not in known or key in options:
            cause = f"sets {key} twice" if key in options else f"has no setting {key!r}; it has {', '.join(known)}"
            raise InputError(f"decoder {name} {cause}")
        options[key] = [_value(name, key, value.strip()) for value in values.split("/")]
    if math.prod(map(len, options.values())) > MAX_SWEEP:
        raise InputError(f"decoder {name}: a sweep may have at most {MAX_SWEEP} combinations")
    return [_decoder(name, dict(zip(options, values, strict=True))) for values in itertools.product(*options.values())]


def parse_decoder(text: str) -> Decoder:
    decoder, *others = parse_sweep(text)
    if others:
        raise InputError(f"{text}: give one value per setting here; sweeps run in the suites")
    return decoder


def _decoder(name: str, settings: dict[str, Value]) -> Decoder:
    defaults = DEFAULTS[name]
    if "alpha" in settings and "alpha" not in defaults:
        settings = dict.fromkeys(("alpha_v", "alpha_a"), settings.pop("alpha")) | settings
    if str(settings.get("form")).startswith("eq2") and settings.get("dominant", "adaptive") != "adaptive":
        raise InputError(f"decoder {name}: form={settings['form']} says what is masked, so `dominant` cannot apply")
    return Decoder(name, tuple(sorted((key, value) for key, value in settings.items() if value != defaults[key])))


def _value(name: str, key: str, text: str) -> Value:
    if key in CHOICES:
        if text not in CHOICES[key]:
            raise InputError(f"decoder {name}: {key} must be one of {', '.join(CHOICES[key])}, not {text!r}")
        return text
    low, high = RANGES.get(key, STRENGTH_RANGE)
    try:
        value = float(int(text) if key == "seed" else text)
    except (ValueError, OverflowError):
        value = math.nan
    if not low <= value <= high:
        raise InputError(f"decoder {name}: {key} must be a number from {low} to {high}, not {text!r}")
    return value
