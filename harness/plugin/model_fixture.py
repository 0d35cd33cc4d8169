"""What a test gets as `av_model`."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytest

from ..base.errors import InputError
from ..base.text import escaped_lines
from ..results.result import Result
from .planning import CaseNames


@dataclass(frozen=True, repr=False)
class ModelFixture:
    """A `setup` may name another `decoder`, `perturb`, `task` or `model`. The rest is as in the test's own case."""

    _names: CaseNames
    _call_driver: Callable[..., Any]

    @property
    def name(self) -> str:
        return self._names.model

    def __repr__(self) -> str:
        return f"<model {self.name}>"

    def ask(self, clip: str | Path, text: str, **setup: str | None) -> str:
        """`clip` is a file, or the id of one of the data set's clips. The text is sent as it is."""
        file = Path(clip).absolute() if isinstance(clip, Path) or Path(clip).is_file() else clip
        return str(self._call("ask", self._names.run.under(**setup), file, text))

    def result(self, **setup: str | None) -> Result:
        """Of the whole data set."""
        verdict = self._call("evaluated", self._names.run.under(**setup))
        if verdict.status == "skipped":
            pytest.skip(verdict.reason)
        return verdict.result

    def _call(self, *arguments: object) -> Any:
        try:
            return self._call_driver(*arguments)
        except InputError as error:
            message = escaped_lines(str(error))
        pytest.fail(message, pytrace=False)
