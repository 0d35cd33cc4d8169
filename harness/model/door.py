"""The one way from the harness into models/, which imports torch. The driver passes only with a model in memory."""

from functools import cache
from pkgutil import resolve_name
from typing import Any

from ..compute.devices import Placement


@cache
def in_models(target: str) -> Any:
    return resolve_name(f"avconflict.models.{target}")


def run_in_models(target: str, task: object, placement: Placement) -> Any:
    """With its target bound, a function for a pool."""
    return in_models(target)(task, placement)
