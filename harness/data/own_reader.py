"""A user's own reader of final answers: a function from a model's text to its final answer, or None."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from pkgutil import resolve_name

from ..base.errors import InputError


@dataclass(frozen=True)
class OwnReader:
    target: str
    """MODULE:FUNCTION"""
    folder: Path

    @cached_property
    def _function(self) -> Callable[[str], object]:
        sys.path.insert(0, str(self.folder))
        try:
            function: Callable[[str], object] = resolve_name(self.target)
        except (Exception, SystemExit) as error:
            raise self._error(f"could not be loaded: {type(error).__name__}: {error}") from None
        if not callable(function):
            raise self._error("expected MODULE:FUNCTION, as in my_reader:read")
        return function

    def check(self) -> None:
        _ = self._function

    def __call__(self, text: str) -> str:
        """Empty where there is no final answer."""
        function = self._function
        try:
            final = function(text)
        except (Exception, SystemExit) as error:
            raise self._error(f"{type(error).__name__}: {error}, on the answer {text[:60]!r}") from None
        if not isinstance(final, str | None):
            raise self._error(f"must return text or None, but gave {type(final).__name__} for {text[:60]!r}")
        return (final or "").strip()

    def _error(self, cause: str) -> InputError:
        return InputError(f"--av-answer-reader {self.target}: {cause}")
