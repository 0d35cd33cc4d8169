"""All that a user chose for a run of the suites, checked and parsed."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from .base.errors import InputError
from .data.datasets import Dataset
from .data.prompting import Inputs, Marking, Prompting, Strictness
from .mechanism.settings import ProbeSettings
from .model.decoders import DEFAULTS, Decoder
from .model.external import External, Serving, refuse_ignored_settings
from .model.specs import PREDICTIONS, ModelSpec

ONE_MODEL = "mini-actc"


@dataclass(frozen=True)
class Options:
    models: Sequence[ModelSpec]
    datasets: Sequence[Dataset]
    decoders: Sequence[Decoder]
    inputs: Inputs
    prompting: Prompting
    marking: Marking
    strictness: Strictness
    baselines: Sequence[Path]
    """Searched in order. Updates go to the first."""
    update: bool
    json: Path | None
    html: Path | None
    markdown: Path | None
    cache: Path | None
    devices: str | None
    cluster: str | None
    dtype: str | None
    serving: Serving
    judge: External | None
    probing: ProbeSettings
    artifacts: Path | None
    models_are_default: bool
    decoders_are_default: bool

    def __post_init__(self) -> None:
        _refuse_shared_names("models", [model.name for model in self.models])
        _refuse_shared_names("data sets", [dataset.name for dataset in self.datasets])
        for model in self.models:
            if model.source.startswith(PREDICTIONS) and self.inputs != Inputs():
                raise InputError(f"{model.name}: its answers are already made, so input settings cannot change them")
        if all(model.has_fixed_answers for model in self.models) and list(self.decoders) != [Decoder()]:
            raise InputError(f"{self.models[0].name}: its answers are already made, so a decoder cannot change them")
        externals = [model.external for model in self.models]
        # A judge takes the timeout and the concurrency too.
        serving = replace(self.serving, timeout=None, concurrency=None) if self.judge else self.serving
        refuse_ignored_settings(externals, serving, self.inputs, self.decoders, self.dtype)

    def decoders_for(self, model: ModelSpec, *, comparing: bool) -> Sequence[Decoder]:
        """Tests that compare decoders take all of them by default."""
        if comparing and (model.has_fixed_answers or model.external):
            raise InputError(f"{model.name} only returns text, and a decoder needs a local model's logits")
        if comparing and self.decoders_are_default:
            return [Decoder(name) for name in DEFAULTS]
        return [Decoder()] if model.has_fixed_answers else self.decoders

    def models_for(self, *, costly: bool) -> Sequence[ModelSpec]:
        """By default, costly tests run on one built-in model."""
        return [model for model in self.models if not (costly and self.models_are_default) or model.name == ONE_MODEL]


def _refuse_shared_names(what: str, names: Sequence[str]) -> None:
    # Without regard to case, since names become file names.
    folded = [name.casefold() for name in names]
    for name in names:
        if folded.count(name.casefold()) > 1:
            raise InputError(f"two {what} are both called {name!r}; name each with NAME=...")
