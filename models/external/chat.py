"""The client of an OpenAI-compatible server, for models and judges alike."""

import os
from typing import Any

import numpy as np
import openai
from pydantic import AliasPath, BaseModel, Field, ValidationError

from avconflict.harness.model.confidence import answer_position, answer_words, note_confidence, spellings
from avconflict.harness.model.external import External
from avconflict.harness.model.jobs import Answer

from .interface import ClipFailed, ModelUnusable

RETRIES = 5
CONNECT_SECONDS = 10
MAX_ERROR_LENGTH = 500


class Refused(ClipFailed):
    """The server understood the request and will not serve it."""


class _Message(BaseModel):
    content: str | None = None


class _Candidate(BaseModel):
    token: str
    logprob: float


class _Token(_Candidate):
    top_logprobs: list[_Candidate] = []


class Completion(BaseModel):
    """What we read of a reply. The client itself lets any shape through."""

    message: _Message = Field(validation_alias=AliasPath("choices", 0, "message"))
    finish_reason: str | None = Field(None, validation_alias=AliasPath("choices", 0, "finish_reason"))
    prompt_tokens: int | None = Field(None, validation_alias=AliasPath("usage", "prompt_tokens"))
    tokens: list[_Token] | None = Field(None, validation_alias=AliasPath("choices", 0, "logprobs", "content"))

    def answer(self, options: int = 0) -> Answer:
        """A word that is not among those listed counts as impossible."""
        answer = Answer(self.message.content or "", truncated=self.is_cut_off)
        if self.tokens:
            texts = [own.token for own in self.tokens]
            listed = self.tokens[answer_position(lambda length: "".join(texts[:length]), texts, options)].top_logprobs
            found = [[c.logprob for c in listed if c.token.strip() in spellings(w)] for w in answer_words(options)]
            note_confidence(answer, [float(np.logaddexp.reduce(own)) for own in found], options)
        return answer

    @property
    def is_cut_off(self) -> bool:
        return self.finish_reason == "length"


class Chat:
    def __init__(self, model: External, key_variable: str) -> None:
        self._served, self.url = model.target
        self._key_variable, self._key = key_variable, os.environ.get(key_variable, "").strip()
        if not (self._key.isascii() and self._key.isprintable()):
            raise ModelUnusable(f"{key_variable} holds characters that a key cannot have")
        # The client would send these, which are meant for OpenAI, to any server. This process serves one model.
        for variable in [name for name in os.environ if name.startswith("OPENAI_")]:
            del os.environ[variable]
        seconds = model.serving.clip_seconds
        self._client = openai.OpenAI(
            base_url=self.url,
            api_key=self._key or "EMPTY",
            max_retries=RETRIES,
            timeout=openai.Timeout(seconds, connect=min(seconds, CONNECT_SECONDS)),
        )

    def complete(self, messages: list[Any], settings: dict[str, Any]) -> Completion:
        try:
            reply = self._client.chat.completions.with_raw_response.create(
                model=self._served, messages=messages, extra_body=settings
            )
        except openai.AuthenticationError:
            raise ModelUnusable(f"{self.url} did not accept the key; it is read from {self._key_variable}") from None
        except openai.BadRequestError as error:
            raise Refused(self._explain(error)) from None
        except openai.APIError as error:
            raise ClipFailed(self._explain(error)) from None
        try:
            return Completion.model_validate_json(reply.content)
        except ValidationError:
            raise ClipFailed(f"{self.url} did not reply with a chat completion: {self.quote(reply.text)!r}") from None

    def quote(self, text: str) -> str:
        """A server may repeat the request, key and all."""
        return (text.replace(self._key, "[key]") if self._key else text).strip()[:MAX_ERROR_LENGTH]

    def _explain(self, error: openai.APIError) -> str:
        text = f"{error} {error.__cause__ or ''}" if isinstance(error, openai.APIConnectionError) else str(error)
        return f"{self.url}: {self.quote(text)}"
