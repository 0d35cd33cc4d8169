"""Works out what a built-in name, a hub id or a folder holds, without torch."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from ..base import registry
from ..base.errors import InputError
from ..base.files import PACKAGE_FOLDER, HoldsFiles, digest, read_json_object, validate
from ..base.options import user_path
from .hub import is_folder, locate, model_files
from .interventions import INTERVENTION_FILE, read_intervention
from .unread_weights import (
    TOWERS_FILE,
    VIDEOLLAMA2_COPIES,
    refuse_unread,
    refuse_unread_in_adapter,
    refuse_unread_in_model,
)
from .variants import ADAPTER_CONFIG_FILE, CONNECTOR_FILE, RECORD_FILE, read_record

MODELS_FOLDER = PACKAGE_FOLDER / "models"
BUILT_IN = ("mini", "mini-actc", "mini-tati", "mini-amd")
TRAINED_TOWERS = "trained towers"


@dataclass(frozen=True)
class BaseWeights:
    """What a replica loads once, however many variants run on it."""

    source: str
    """As the user or the variant names it."""
    family: str
    hears: bool = True
    folders: tuple[tuple[str, Path], ...] = ()
    """Its own folder, under "", those of the parts that its config names, and any with TRAINED_TOWERS."""

    def folder(self, part: str = "") -> Path:
        return dict(self.folders)[part]


@dataclass(frozen=True)
class Checkpoint(HoldsFiles):
    base: BaseWeights
    variant: Path | None = None
    """A training output folder or a peft adapter."""
    intervention: Path | None = None

    @property
    def folders(self) -> list[Path]:
        return [*(folder for _, folder in self.base.folders), *filter(None, (self.variant, self.intervention))]

    @property
    def files(self) -> list[Path]:
        """Every file that can change an answer."""
        return [path for folder in self.folders for path in model_files(folder)]

    @property
    def tower_files(self) -> list[Path]:
        """Those of `files` that can change what the frozen towers give."""
        return [path for path in Checkpoint(self.base).files if path.name not in (CONNECTOR_FILE, RECORD_FILE)]

    def fingerprint(self, digests: Mapping[Path, str]) -> str:
        """The same wherever the files are kept."""
        if unreadable := [path for path in self.files if path not in digests]:
            raise InputError(f"{unreadable[0]}: cannot be read")
        return digest([(path.name, digests[path]) for path in self.files])[:16]


def find_checkpoint(source: str) -> Checkpoint:
    folder = _folder(source)
    if not (folder / INTERVENTION_FILE).exists():
        return _trained(source, folder)
    model = read_intervention(folder).model
    refuse_unread(folder)
    try:
        return replace(_trained(model, _folder(model)), intervention=folder)
    except InputError as error:
        raise InputError(f"{folder / INTERVENTION_FILE}: its model cannot be used: {error}") from None


def _trained(source: str, folder: Path) -> Checkpoint:
    if not (folder / ADAPTER_CONFIG_FILE).exists():
        return Checkpoint(_base(source, folder))
    record = read_record(folder)
    base = record.base if record else read_json_object(folder / ADAPTER_CONFIG_FILE).get("base_model_name_or_path")
    if not isinstance(base, str) or not base:
        raise InputError(f"{folder / ADAPTER_CONFIG_FILE}: `base_model_name_or_path` does not name the base model")
    try:
        loaded = _base(base, _folder(base))
    except InputError as error:
        named_in = folder / (RECORD_FILE if record else ADAPTER_CONFIG_FILE)
        raise InputError(f"{named_in}: its base model cannot be used: {error}") from None
    known = [CONNECTOR_FILE] if record else []
    # Variants share their base's towers, so one with other towers needs another base. ms-swift trains whole models.
    if (folder / TOWERS_FILE).exists() and len(loaded.folders) == 1:
        loaded = replace(loaded, folders=(*loaded.folders, (TRAINED_TOWERS, folder)))
        known.append(TOWERS_FILE)
    refuse_unread_in_adapter(folder, known)
    return Checkpoint(loaded, folder)


def _folder(source: str) -> Path:
    return (MODELS_FOLDER / "weights" / source).resolve() if source in BUILT_IN else locate(source)


def _base(source: str, folder: Path) -> BaseWeights:
    config_file = folder / "config.json"
    if not config_file.exists():
        raise InputError(f"{folder}: not a model or a finished training run: no config.json or {ADAPTER_CONFIG_FILE}")
    config = read_json_object(config_file)
    family = config.get("model_type")
    if family not in (families := registry.names("families")):
        raise InputError(f"{config_file}: unknown architecture {family!r}; supported: {', '.join(families)}")
    layout = validate(_Layout, config, config_file)
    parts = [(part, locate(name, relative_to=folder)) for part, name in layout.other_models.items()]
    if not registry.origin("families", family):  # Only an outside family knows which files it reads.
        also_read = {"mini": [CONNECTOR_FILE], "videollama2_qwen2": VIDEOLLAMA2_COPIES}
        refuse_unread_in_model(folder, also_read.get(family, ()))
    for _, part_folder in parts:
        refuse_unread_in_model(part_folder)
    is_local = source not in BUILT_IN and is_folder(user_path(source))
    return BaseWeights(str(folder) if is_local else source, family, layout.hears, (("", folder), *parts))


class _Layout(BaseModel):
    """What we read of a config.json."""

    parts: dict[str, str] = {}
    mm_vision_tower: str | None = None
    mm_audio_tower: Any = None
    audio_config: Any = None
    thinker_config: "_Layout | None" = None

    @property
    def other_models(self) -> dict[str, str]:
        """Those that the checkpoint is loaded together with."""
        return {"vision": self.mm_vision_tower} if self.mm_vision_tower else self.parts

    @property
    def hears(self) -> bool:
        own = self.thinker_config or self
        return bool(own.audio_config or own.mm_audio_tower or "audio" in own.other_models)
