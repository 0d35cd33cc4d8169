"""Names to import strings, from entry points. Ours are in pyproject.toml, as an outside package's are in its own."""

from collections import defaultdict
from functools import cache
from importlib.metadata import EntryPoint, distributions
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal

from .errors import InputError
from .files import digest, hash_file

PACKAGE = "avconflict"
Group = Literal["tasks", "formats", "perturbations", "decoders", "probes", "families", "models"]


@cache
def _entries() -> dict[str, dict[str, dict[str, EntryPoint]]]:
    """By group, name and import string, since an editable install is listed twice."""
    found: dict[str, dict[str, dict[str, EntryPoint]]] = defaultdict(lambda: defaultdict(dict))
    for entry in (entry for package in distributions() for entry in package.entry_points):
        if entry.group.startswith(f"{PACKAGE}."):
            found[entry.group.removeprefix(f"{PACKAGE}.")][entry.name].setdefault(entry.value, entry)
    return found


def names(group: Group) -> list[str]:
    return sorted(_entries()[group])


def entry_point(group: Group, name: str) -> EntryPoint:
    if name not in _entries()[group]:
        raise InputError(f"unknown {noun(group)} {name!r}; choose from {', '.join(names(group))}")
    entry, *others = _entries()[group][name].values()
    if others:
        raise InputError(f"the {noun(group)} {name!r} is registered twice: as {entry.value} and as {others[0].value}")
    return entry


def load(group: Group, name: str) -> Any:
    entry = entry_point(group, name)
    try:
        return entry.load()
    except (ImportError, AttributeError, SyntaxError) as error:
        raise InputError(f"the {noun(group)} {name!r} cannot be imported from {entry.value}: {error}") from None


@cache
def origin(group: Group, name: str) -> dict[str, str]:
    """For keys: an outside package's version, and its source, which an editable install changes under one version."""
    entry = entry_point(group, name)
    assert entry.dist is not None
    if entry.dist.name == PACKAGE or not (spec := find_spec(entry.module.partition(".")[0])):
        return {}
    folders = spec.submodule_search_locations
    files = [path for folder in folders for path in Path(folder).rglob("*.py")] if folders else [Path(str(spec.origin))]
    return {"package": f"{entry.dist.name} {entry.dist.version} {digest(*map(hash_file, sorted(files)))[:12]}"}


def noun(group: Group) -> str:
    return group.replace("ies", "y").removesuffix("s")
