"""Answers jobs with the user's own object, in the user's process, which may never have imported torch."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from avconflict.harness.base.errors import InputError
from avconflict.harness.data.prompting import Prompt
from avconflict.harness.media.clip import Clip
from avconflict.harness.model.external import PYTHON, External
from avconflict.harness.model.in_memory import Live
from avconflict.harness.model.jobs import Job, Outcome

from .answering import Answering
from .interface import ClipFailed
from .runner import description_of


@contextmanager
def adopted(model: Any, processor: Any) -> Iterator[Live]:
    if processor is not None:
        raise InputError(f"{type(model).__name__} has answer(clip, prompts), so it takes no processor")
    guarded = _Guarded(model)
    description = description_of(External(PYTHON, type(model).__name__, (), Path.cwd()), guarded, 0)
    answering = Answering(guarded, description)

    def run(job: Job) -> Outcome:
        return Outcome({key: reply for wanted in job.clips for key, reply in answering.answer(wanted).items()})

    with ExitStack() as undo:
        if "torch" in sys.modules:
            from ..borrowing import borrowed_process, evaluating, every_module

            undo.enter_context(borrowed_process())
            undo.enter_context(evaluating(every_module()))
        yield Live(PYTHON, description.hears, run, description=description)


class _Guarded:
    """An exception fails one clip. It names no `weights`, since files say nothing of a model in memory."""

    def __init__(self, model: Any) -> None:
        self._model, self.hears, self.optional = model, getattr(model, "hears", True), getattr(model, "optional", ())
        self.takes_before = getattr(model, "takes_before", False)

    def answer(self, clip: Clip, prompts: list[Prompt]) -> Any:
        try:
            return self._model.answer(clip, prompts)
        except Exception as error:
            raise ClipFailed(f"{type(error).__name__}: {error}") from error
