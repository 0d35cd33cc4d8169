"""Runs a job in a replica: decode, encode each distinct input once, then answer for every variant."""

import gc
import os
import threading
import traceback
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import cache, partial
from typing import Any, TypeVar

import torch

from avconflict.harness.base.errors import InputError
from avconflict.harness.compute.devices import Placement
from avconflict.harness.compute.fill import Failure
from avconflict.harness.compute.replicas import is_replica
from avconflict.harness.data.prompting import YES_NO_TOKENS
from avconflict.harness.media.helpers import Decoding, decoding_for
from avconflict.harness.media.perturbations import Inputs
from avconflict.harness.model.checkpoints import BaseWeights
from avconflict.harness.model.interventions import read_intervention
from avconflict.harness.model.jobs import ClipRequests, Job, Outcome, Request, Work

from .engine import Query, generate
from .external.interface import ModelUnusable
from .family import Family
from .intervention import intervening
from .loaded_model import LoadedModel, View
from .loading import load_family
from .packing import Part, batched, tokens_in_flight
from .threads import model_thread, readers
from .tokens import Tokens

# Questions on one prefix share one mask, which is why a clip with very many is cut into parts.
SHARED_UP_TO = 32
# A change to the clip shows in its senses' keys, if the model takes that sense in.
UNCHANGED: dict[str, Any] = {"mute": False, "blank": False, "perturb": None}
OUT_OF_MEMORY = (
    "out of memory on this one clip; try fewer frames, dtype bfloat16, "
    "or spreading the model over several GPUs with devices such as 0+1"
)

_loaded: dict[tuple[BaseWeights, str], Family] = {}
kept_with_family: dict[Family, Any] = {}
"""What outlasts a job, and must go when its base does."""
_loading = threading.Lock()


def loaded_family(base: BaseWeights, dtype: str, placement: Placement, work: Work) -> Family:
    """A replica holds one base at a time."""
    with _loading:
        if (base, dtype) not in _loaded:
            _loaded.clear()
            kept_with_family.clear()
            gc.collect()
            torch.cuda.empty_cache()  # Spreading over GPUs goes by their free memory.
            _loaded[base, dtype] = model_thread.submit(load_family, base, dtype, placement.devices).result()
            work.model_loads += 1
            if placement.kind == "cuda":
                # The cores are for decoding, and each reader would start a team of threads for its small tensors.
                model_thread.submit(torch.set_num_threads, 1).result()
        return _loaded[base, dtype]


def run(job: Job, placement: Placement) -> Outcome:
    outcome = Outcome()
    checkpoint = job.clips[0].requests[0].checkpoint
    assert checkpoint is not None
    running = RunningJob(loaded_family(checkpoint.base, job.dtype, placement, outcome.work), job, placement, outcome)
    running.read()
    model_thread.submit(running.answer).result()
    running.flush()
    return outcome


def describe(error: Exception) -> Failure:
    if isinstance(error, ModelUnusable):
        raise InputError(str(error)) from None
    if isinstance(error, torch.AcceleratorError):
        if not is_replica.is_set():
            raise error
        # The device would fail every later call from this process. The pool starts another and tries again.
        traceback.print_exception(error)
        os._exit(1)
    if isinstance(error, torch.OutOfMemoryError | MemoryError):
        return Failure(OUT_OF_MEMORY)
    return Failure(str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}")


_Key = TypeVar("_Key")
_Asked = tuple[View, list[Request]]
_Prompted = tuple[Tokens, list[Query], list[Request]]


class RunningJob:
    def __init__(
        self, family: Family, job: Job, placement: Placement, outcome: Outcome, decoding: Decoding | None = None
    ) -> None:
        self._family, self._job, self._placement, self._outcome = family, job, placement, outcome
        self._model = LoadedModel(family, decoding or decoding_for(placement), folder=job.features)
        self._asked: list[_Asked] = []

    def read(self) -> None:
        with readers(self._placement) as threads:
            self._asked = [asked for clip in threads.map(self._open, self._job.clips) for asked in clip]
            noised = [view for view, requests in self._asked if any(own.decoder.adds_noise for own in requests)]
            self._model.read_ahead((view for view, _ in self._asked), threads, noised)

    def answer(self, mode: Callable[[], AbstractContextManager[Any]] = torch.inference_mode) -> None:
        for checkpoint, asked in _by(lambda asked: asked[1][0].checkpoint, self._asked).items():
            variant, fitted = (checkpoint.variant, checkpoint.intervention) if checkpoint else (None, None)
            self._family.use(variant)  # Weights made in inference mode would fail a probe's backward pass.
            intervention = read_intervention(fitted).load() if fitted else None
            limit = tokens_in_flight(self._family, (request.prompt for _, requests in asked for request in requests))
            with mode(), intervening(self._family, intervention):
                for batch in batched(self._prompt(asked), _length, limit):
                    self._generate(batch)
        self._outcome.work.clips_encoded += len(self._model.encoded_clips)

    def flush(self) -> None:
        """Waits for its features to be stored, which the model need not do."""
        self._model.flush()

    def _open(self, wanted: ClipRequests) -> list[_Asked]:
        requests = _by(lambda request: request.checkpoint, wanted.requests)
        try:
            views = self._model.views(wanted.files, wanted.inputs, [one.variant if one else None for one in requests])
        except Exception as error:
            self._fail(wanted.requests, error)
            return []
        asked = list(zip(views, requests.values(), strict=True))
        if not self._family.reads_question:
            return asked
        return [(view.asked(text), own) for view, every in asked for text, own in _by(_text, every).items()]

    def _prompt(self, asked: Sequence[_Asked]) -> Iterator[_Prompted]:
        """One prefix for each text before the clip, made when its turn comes.

        Neighbours that are the same to the model, as muted twins are, share one prefix and so their passes.
        """
        latest: dict[object, Tokens] = {}
        for view, all_requests in asked:
            bare = cache(partial(self._model.encode, view))
            laid_out = all_requests if view.senses else [replace(r, prompt=r.prompt.joined()) for r in all_requests]
            if self._family.asks_before_sound(view.clip, view.inputs):
                laid_out = [
                    replace(r, prompt=replace(r.prompt, before=r.prompt.joined().text, text="")) for r in laid_out
                ]
            for (before, _), requests in _by(partial(_sharing, view), laid_out).items():
                try:
                    key = (replace(view.inputs, **UNCHANGED), before, *(sense.key for sense in view.senses.values()))
                    if key not in latest or len(requests) > SHARED_UP_TO:
                        latest = {key: self._family.prefaced(bare(), before, view.inputs) if before else bare()}
                    prefix, noised = latest[key], cache(partial(self._model.noised, view))
                    ids = self._model.question_ids(prefix, [request.prompt.text for request in requests], view.inputs)
                    queries = list(map(partial(self._query, bare, prefix, view.inputs, noised), requests, ids))
                except Exception as error:
                    self._fail(requests, error)
                else:
                    yield prefix, queries, requests

    def _query(
        self,
        bare: Callable[[], Tokens],
        prefix: Tokens,
        inputs: Inputs,
        noised: Callable[..., Tokens],
        request: Request,
        ids: list[int],
    ) -> Query:
        def reworded(template: str) -> list[int]:
            return self._family.question_ids(template.format(prompt.joined().text), inputs, given=prefix.senses)

        prompt, limit = request.prompt, request.prompt.max_new_tokens
        guesses = self._family.yes_and_no if 1 < limit <= YES_NO_TOKENS and not prompt.options else ()
        noise = partial(noised, prompt.text, before=prompt.before)
        return Query(
            ids, limit, request.decoder, reworded, noise, guesses, prompt.options, bare if prompt.before else None
        )

    def _generate(self, batch: Sequence[_Prompted]) -> None:
        """Halves a batch that fails, for lack of memory or otherwise, until the question to blame stands alone."""
        requests = [request for _, _, clip_requests in batch for request in clip_requests]
        try:
            replies = generate(self._family, [(prefix, queries) for prefix, queries, _ in batch], self._job.top)
        except Exception as error:
            if len(requests) == 1:
                self._fail(requests, error)
                return
        else:
            self._outcome.replies |= {request.key: reply for request, reply in zip(requests, replies, strict=True)}
            self._outcome.work.tokens_prefilled += sum(map(_length, batch))
            return
        # Outside the handler, whose traceback would keep the failed attempt's tensors alive.
        for half in _halves(batch):
            self._generate(half)

    def _fail(self, requests: Sequence[Request], error: Exception) -> None:
        self._outcome.replies |= {request.key: describe(error) for request in requests}


def _by(key: Callable[[Part], _Key], parts: Sequence[Part]) -> dict[_Key, list[Part]]:
    groups = defaultdict(list)
    for part in parts:
        groups[key(part)].append(part)
    return groups


def _text(request: Request) -> str:
    return request.prompt.text


def _sharing(view: View, request: Request) -> tuple[str, str | None]:
    """Questions with the same go into one batch. One that gets noise of its own counts as a clip of its own."""
    return request.prompt.before, request.prompt.text if view.senses and request.decoder.adds_noise else None


def _halves(batch: Sequence[_Prompted]) -> list[Sequence[_Prompted]]:
    if len(batch) > 1:
        return [batch[: len(batch) // 2], batch[len(batch) // 2 :]]
    ((prefix, queries, requests),) = batch
    middle = len(queries) // 2
    return [[(prefix, queries[part], requests[part])] for part in (slice(middle), slice(middle, None))]


def _length(prompted: _Prompted) -> int:
    prefix, queries, _ = prompted
    return len(prefix) + sum(map(len, {tuple(query.ids) for query in queries}))
