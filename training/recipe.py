"""Training settings: the family's own recipe, then the user's TOML file, then options."""

import tomllib
from collections.abc import Mapping
from itertools import chain
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from avconflict.harness.base.errors import InputError
from avconflict.harness.base.files import read_json_object, read_text, validate
from avconflict.harness.base.options import user_path
from avconflict.harness.model.variants import ADAPTER_CONFIG_FILE, Fusion

RECIPES = Path(__file__).parent / "recipes"
REMEDIES = ("lora", "dpo")
"""They keep a model's own token layout, which the paper's stages do not."""
DEFAULTS = {
    (False, False): ["paper"],
    (False, True): ["mini"],
    (True, False): ["remedy"],
    (True, True): ["remedy", "mini", "mini-remedy"],
}
"""The recipes that are laid over each other, by whether it is a remedy and whether the model is `mini`."""

Share = Annotated[float, Field(ge=0, le=1)]


class Recipe(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    steps: PositiveInt | None = None
    """Optimizer steps. If unset, enough for `epochs`."""
    epochs: PositiveFloat = 1
    batch_size: PositiveInt
    """Clips per step, each with all its questions, over all processes."""
    micro_batch_size: PositiveInt
    """Clips per forward pass. Gradients accumulate up to the batch."""
    learning_rate: PositiveFloat
    projector_learning_rate: NonNegativeFloat
    lora_rank: PositiveInt
    lora_alpha: PositiveInt
    lora_targets: Annotated[list[str], Field(min_length=1)] = ["q_proj", "k_proj", "v_proj", "o_proj"]
    align_steps: NonNegativeInt = 0
    """Steps that first fit a base model's projectors to the class words, if those are known."""
    swap_rate: Share = 0
    mute_rate: Share = 0
    blank_rate: Share = 0
    dpo_beta: PositiveFloat = 0.1
    dpo_likelihood_weight: NonNegativeFloat = 1
    """How much of `lora`'s loss is added. DPO alone is content to make both answers unlikely, and then says neither."""
    tati_form: Literal["paired", "full"] = "paired"
    time_steps: PositiveInt = 16
    p_mask: Share = 0.15
    validation_share: Annotated[float, Field(ge=0, lt=1)] = 0
    gradient_checkpointing: bool = False
    save_every: PositiveInt = 50
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0

    @model_validator(mode="after")
    def _one_sense_at_most(self) -> Self:
        if self.mute_rate + self.blank_rate > 1:
            raise ValueError("a sample is never both silent and black, so mute_rate and blank_rate add up to at most 1")
        return self

    def fusion(self, stage: str) -> Fusion:
        return Fusion(form=self.tati_form, steps=self.time_steps) if stage in ("tati", "amd") else Fusion()


def load_recipe(
    stage: str,
    family: str,
    source: str | None,
    options: Mapping[str, Any],
    adapter: Path | None = None,
    impossible: Mapping[str, str] | None = None,
) -> Recipe:
    """`source` is a file, or the name of a recipe that ships. Options that are None are not set.

    Training that goes on from an `adapter` has that adapter's shape. `impossible` says why a setting must be 0.
    """
    inherited, impossible = _shape_of(adapter) if adapter else {}, impossible or {}
    defaults = DEFAULTS[stage in REMEDIES, family == "mini"]
    settings = {name: value for shipped in defaults for name, value in _read(shipped).items()}
    settings |= inherited | dict.fromkeys(impossible, 0)
    for layer in (_read(source) if source else {}, {key: value for key, value in options.items() if value is not None}):
        if "epochs" in layer:
            settings.pop("steps", None)
        settings |= layer
    recipe = validate(Recipe, settings, source or "training settings")
    for name, cause in impossible.items():
        if getattr(recipe, name):
            raise InputError(f"{name} must be 0: {cause}")
    for name, value in inherited.items():
        if (asked := getattr(recipe, name)) != value and not (isinstance(asked, list) and sorted(asked) == value):
            raise InputError(f"{adapter}: its adapter is trained further, so {name} must stay {value}, not {asked}")
    return recipe


def _shape_of(adapter: Path) -> dict[str, Any]:
    config = read_json_object(adapter / ADAPTER_CONFIG_FILE)
    targets = config.get("target_modules")
    listed = sorted(targets) if isinstance(targets, list) else [targets] if targets else config.get("target_parameters")
    return {"lora_rank": config.get("r"), "lora_alpha": config.get("lora_alpha"), "lora_targets": listed}


def _read(source: str) -> dict[str, Any]:
    path = RECIPES / f"{source}.toml" if source in chain(*DEFAULTS.values()) else user_path(source)
    try:
        return tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path}: not valid TOML: {error}") from None
    except (RecursionError, ValueError):
        raise InputError(f"{path}: the TOML is nested too deeply, or holds too long a number") from None
