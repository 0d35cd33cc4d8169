"""Asks a model that only returns text about one clip, and checks what it returns."""

from contextlib import suppress
from typing import Annotated, Literal, cast

from pydantic import BaseModel, Field, InstanceOf, ValidationError

from avconflict.harness.base.errors import InputError
from avconflict.harness.compute.fill import Failure
from avconflict.harness.data.prompting import Prompt
from avconflict.harness.media.clip import ChangedFiles, Clip, open_clip
from avconflict.harness.model.descriptions import Description
from avconflict.harness.model.external import PYTHON
from avconflict.harness.model.jobs import Answer, ClipRequests

from .interface import ClipFailed, ModelUnusable, Patience, TextModel


class Answering:
    def __init__(self, model: TextModel, description: Description) -> None:
        self._model, self.description = model, description
        self._name, self._patience = description.model.name, Patience()

    def answer(self, wanted: ClipRequests) -> dict[str, Answer | Failure]:
        keys = [request.key for request in wanted.requests]
        try:
            answers = self._answer(wanted)
        except ModelUnusable as error:
            raise InputError(f"{self._name}: {error}") from None
        except (ClipFailed, InputError, OSError) as error:
            if reason := self._patience.failed(wanted.files, error):
                raise InputError(f"{self._name}: {reason}") from None
            return dict.fromkeys(keys, Failure(str(error)))
        self._patience.answered()
        return dict(zip(keys, answers, strict=True))

    def _answer(self, wanted: ClipRequests) -> list[Answer]:
        clip = open_clip(wanted.files, wanted.inputs)
        if clip.is_changed and self.description.model.kind == PYTHON:
            clip = cast(Clip, ChangedFiles(clip))
        prompts = [request.prompt for request in wanted.requests]
        answers = self._model.answer(clip, [p if self.description.takes_before else p.joined() for p in prompts])
        with suppress(ValidationError):
            if isinstance(answers, list | tuple) and len(answers) == len(prompts):
                return list(map(_read, answers, prompts))
        objects = "objects with `text` and a `p_yes` from 0 to 1, or a list of such as `p_options`"
        raise ClipFailed(f"expected a list of {len(prompts)} strings, or of {objects}, but got {answers!r:.200}")


_Probability = Annotated[float, Field(ge=0, le=1)]


class _Reply(BaseModel, extra="forbid"):
    text: InstanceOf[str]
    p_yes: _Probability | None = None
    p_options: list[_Probability] | None = None
    input_tokens: dict[Literal["audio", "video", "text"], int] = {}


def _read(answer: object, prompt: Prompt) -> Answer:
    if isinstance(answer, Answer):
        return answer
    reply = _Reply.model_validate(answer if isinstance(answer, dict) else {"text": answer})
    # JSON can carry half a surrogate pair, which no file can hold.
    text = reply.text.encode(errors="replace").decode().strip()
    read = Answer(text, input_tokens={str(name): n for name, n in reply.input_tokens.items()}, p_yes=reply.p_yes)
    if chances := reply.p_options:
        if len(chances) != prompt.options or not any(chances):
            raise ClipFailed(f"`p_options` must hold {prompt.options} probabilities, not all 0, but is {chances}")
        read.p_options = [chance / sum(chances) for chance in chances]
    return read
