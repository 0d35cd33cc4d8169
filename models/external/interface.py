"""The one method that every such model has."""

from collections.abc import Sequence
from typing import Protocol

from avconflict.harness.data.prompting import Prompt
from avconflict.harness.media.clip import Clip
from avconflict.harness.model.jobs import Answer


class TextModel(Protocol):
    """It may also have `hears` (True if absent), `weights`: the files and folders that its answers depend on,
    `optional`: which of "video" and "audio" it can be asked without, and `takes_before` if it reads `prompt.before`.
    """

    def answer(self, clip: Clip, prompts: list[Prompt]) -> Sequence[str | Answer]:
        """One answer per prompt, in order. An exception fails this clip alone."""


class ClipFailed(Exception):
    """The model gave no answer for this clip. The message says why."""


class ModelUnusable(Exception):
    """No other clip would fare better, so the run stops."""
