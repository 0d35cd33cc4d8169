"""`python:MODULE:ATTR`, or an entry point: a user's own object, run inside the replica."""

import os
import sys
import traceback
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from pkgutil import resolve_name
from typing import TypeVar

from avconflict.harness.compute.replicas import time_limit
from avconflict.harness.data.prompting import Prompt
from avconflict.harness.media.clip import Clip
from avconflict.harness.media.perturbations import Inputs
from avconflict.harness.model.external import External
from avconflict.harness.model.jobs import Answer

from .interface import ClipFailed, ModelUnusable, TextModel

Returned = TypeVar("Returned")


class PythonObject:
    def __init__(self, model: External, inputs: Inputs) -> None:
        (target,) = model.target
        self._seconds = model.serving.clip_seconds
        # Always the same thread, since settings such as torch.set_grad_enabled belong to one.
        self._thread = ThreadPoolExecutor(1)
        os.chdir(model.folder)
        sys.path.insert(0, str(model.folder))
        sys.dont_write_bytecode = True  # Python would take old bytecode for a file edited within the same second.
        imported_before = set(sys.modules)
        try:
            self._model: TextModel = self._call(lambda: resolve_name(target)(), model.serving.loading_seconds)
        except ClipFailed as error:
            raise ModelUnusable(f"could not be loaded: {error}") from None
        if not callable(getattr(self._model, "answer", None)):
            raise ModelUnusable(f"calling {target} must give an object with answer(clip, prompts)")
        self.hears = getattr(self._model, "hears", True)
        self.weights = getattr(self._model, "weights", [])
        self.optional = getattr(self._model, "optional", ())
        self.takes_before = getattr(self._model, "takes_before", False)
        own = {target.partition(":")[0], type(self._model).__module__}
        own |= {name for name in set(sys.modules) - imported_before if _is_found_in(model.folder, name)}
        self.code = [path for name in sorted(own) if (path := _source(name))]

    def answer(self, clip: Clip, prompts: list[Prompt]) -> Sequence[str | Answer]:
        return self._call(lambda: self._model.answer(clip, prompts), self._seconds)

    def _call(self, function: Callable[[], Returned], seconds: float) -> Returned:
        try:
            with time_limit(seconds):
                return self._thread.submit(function).result()
        except (Exception, SystemExit) as error:
            frame = traceback.extract_tb(error.__traceback__)[-1]
            is_ours = frame.filename == __file__ or frame.filename.startswith("<") or frame.name == "resolve_name"
            place = "" if is_ours else f" ({frame.filename}, line {frame.lineno})"
            raise ClipFailed(f"{type(error).__name__}: {error}{place}") from None


def _source(module: str) -> Path | None:
    file = getattr(sys.modules.get(module), "__dict__", {}).get("__file__")
    return Path(file).absolute() if file and Path(file).is_file() else None


def _is_found_in(folder: Path, module: str) -> bool:
    """Imported from the folder itself, and not from an environment that is kept inside it."""
    source, top = _source(module), folder / module.partition(".")[0]
    return source is not None and (source == top.with_suffix(".py") or source.is_relative_to(top))
