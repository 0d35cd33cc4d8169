"""Reads `[NAME=]SPEC`, without touching the model itself."""

import re
from os.path import exists  # Path.exists raises on a long name.
from pathlib import Path

from ..base.errors import InputError
from ..base.options import user_path
from ..data.columns import bare_file
from .checkpoints import BUILT_IN
from .external import Serving, parse_external
from .kinds import CONTROLS, FixedAnswers, LocalModel, Model
from .text_only import TextOnlyModel

PREDICTIONS = "predictions:"
_NAMED = re.compile(r"(?P<name>[^=:/\\]+)=(?P<source>.*)", re.DOTALL)


def split_name(text: str, folder: Path) -> tuple[str | None, str]:
    """A path such as `lr=0.1/final` is a path if it exists."""
    named = _NAMED.fullmatch(text)
    name, source = named.groups() if named and not exists(bare_file(folder / text)) else (None, text)  # noqa: PTH110
    if not source:
        raise InputError(f"{text!r} names no model or file")
    return name, source


def parse_model(text: str, folder: Path = Path(), serving: Serving | None = None) -> Model:
    """Relative paths start at `folder`."""
    name, source = split_name(text, folder)
    if source in CONTROLS:
        return FixedAnswers(name or source, source)
    if source in BUILT_IN:
        return LocalModel(name or source, source)
    if source.startswith(PREDICTIONS):
        path = folder / user_path(source.removeprefix(PREDICTIONS))
        return FixedAnswers(name or bare_file(path).stem, source, path)
    if external := parse_external(source, folder, serving or Serving()):
        return TextOnlyModel(name or external.name, source, external)
    path = folder / user_path(source)
    if exists(path):  # noqa: PTH110
        return LocalModel(name or path.resolve().name, str(path.absolute()))
    return LocalModel(name or source.partition("@")[0].rpartition("/")[2], source)
