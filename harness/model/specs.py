"""Reads `[NAME=]SPEC`, without touching the model itself."""

import re
from dataclasses import dataclass
from pathlib import Path

from ..base.errors import InputError
from ..base.files import user_path
from ..data.columns import bare_file
from ..data.reading import NO, YES
from .checkpoints import BUILT_IN, Checkpoint, external_checkpoint, find_checkpoint
from .external import External, Serving, parse_external

CONTROLS = {"always-yes": YES, "always-no": NO}
PREDICTIONS = "predictions:"
_NAMED = re.compile(r"(?P<name>[^=:/\\]+)=(?P<source>.*)", re.DOTALL)


@dataclass(frozen=True)
class ModelSpec:
    name: str
    """Picks the baseline."""
    source: str
    external: External | None = None
    """Set if it only returns text, so that decoders and probes cannot apply."""

    @property
    def has_fixed_answers(self) -> bool:
        """No model runs, so decoders and input settings cannot apply."""
        return self.source in CONTROLS or self.source.startswith(PREDICTIONS)

    def checkpoint(self) -> Checkpoint:
        return external_checkpoint(self.external) if self.external else find_checkpoint(self.source)


def split_name(text: str, folder: Path) -> tuple[str | None, str]:
    """A path such as `lr=0.1/final` is a path if it exists."""
    named = _NAMED.fullmatch(text)
    name, source = (named["name"], named["source"]) if named and not _exists(bare_file(folder / text)) else (None, text)
    if not source:
        raise InputError(f"{text!r} names no model or file")
    return name, source


def parse_model(text: str, folder: Path = Path(), serving: Serving | None = None) -> ModelSpec:
    """Relative paths start at `folder`."""
    name, source = split_name(text, folder)
    if source in BUILT_IN or source in CONTROLS:
        return ModelSpec(name or source, source)
    if source.startswith(PREDICTIONS):
        path = folder / user_path(source.removeprefix(PREDICTIONS))
        return ModelSpec(name or bare_file(path).stem, f"{PREDICTIONS}{path}")
    if external := parse_external(source, folder, serving or Serving()):
        return ModelSpec(name or external.name, source, external)
    path = folder / user_path(source)
    if _exists(path):
        return ModelSpec(name or path.resolve().name, str(path.absolute()))
    return ModelSpec(name or source.partition("@")[0].rpartition("/")[2], source)


def _exists(path: Path) -> bool:
    try:
        return path.exists()
    except OSError:  # too long to be a path
        return False
