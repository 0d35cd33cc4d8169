"""The decoders' settings. How ours choose a token is in models/decoding."""

from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, model_validator

from ..base.named import Named
from .door import in_models

Strength = Annotated[float, Field(ge=0, le=1000)]
Share = Annotated[float, Field(ge=0, le=1)]
Entropy = Annotated[float, Field(ge=0)]
Seed = Annotated[float, Field(ge=0, le=2**32, multiple_of=1)]


class Decoder(Named):
    """The driver imports its module, so that must leave torch to `choose`."""

    group = "decoders"
    watches_attention: ClassVar[bool] = False
    """It reads `step.passes.attention`, which must be known before the first pass."""
    is_tallied: ClassVar[bool] = True
    """Its answers count their steps, gated steps and passes."""
    adds_noise: ClassVar[bool] = False
    """It uses `query.noised`, so that each question holds prefixes of its own."""
    chooser: ClassVar[str]

    def choose(self, step: Any) -> Any:
        """The logits to take the best token of, or a Choice, which makes them from further passes."""
        return in_models(self.chooser)(step)

    @property
    def needs_hearing(self) -> bool:
        return False


class Greedy(Decoder):
    chooser = "decoding.greedy:choose"
    is_tallied = False
    repetition_penalty: Annotated[float, Field(ge=0.01, le=100)] = 1.0


class Vcd(Decoder):
    chooser = "decoding.vcd:choose"
    adds_noise = True
    alpha: Strength = 1.0
    beta: Share = 0.1
    seed: Seed = 0.0


class _TwoSenses(Decoder):
    """`alpha` sets the strength of both."""

    @model_validator(mode="before")
    @classmethod
    def _spread_alpha(cls, given: dict[str, Any]) -> dict[str, Any]:
        both = dict.fromkeys(("alpha_v", "alpha_a"), given["alpha"]) if "alpha" in given else {}
        return both | {key: value for key, value in given.items() if key != "alpha"}

    @classmethod
    def setting_names(cls) -> list[str]:
        return ["alpha", *super().setting_names()]

    def changed_settings(self) -> dict[str, Any]:
        changed = super().changed_settings()
        if "alpha_v" in changed and changed["alpha_v"] == changed.get("alpha_a"):
            del changed["alpha_a"]
            return {"alpha": changed.pop("alpha_v")} | changed
        return changed


class VcdStar(_TwoSenses):
    chooser = "decoding.vcd:choose_star"
    adds_noise = True
    alpha_v: Strength = 1.0
    alpha_a: Strength = 1.0
    beta: Share = 0.1
    tau: Entropy = 0.6
    seed: Seed = 0.0


class Avcd(_TwoSenses):
    chooser = "decoding.avcd:choose"
    watches_attention = True
    alpha_v: Strength = 2.5
    alpha_a: Strength = 2.5
    beta: Share = 0.1
    tau: Entropy = 0.6
    share: Share = 0.5
    dominant: Literal["adaptive", "language", "video", "audio"] = "adaptive"
    form: Literal["eq10", "eq11", "eq2-video", "eq2-audio", "eq2-both"] = "eq10"

    @model_validator(mode="after")
    def _check_form(self) -> Self:
        if self.form.startswith("eq2") and self.dominant != "adaptive":
            raise ValueError(f"form={self.form} says what is masked, so `dominant` cannot apply")
        return self

    @property
    def needs_hearing(self) -> bool:
        return self.dominant == "audio" or self.form in ("eq11", "eq2-audio", "eq2-both")


class Mad(Decoder):
    chooser = "decoding.mad:choose"
    gamma: Strength = 2.5

    @property
    def needs_hearing(self) -> bool:
        return True


PLAIN = Greedy(name="greedy")
