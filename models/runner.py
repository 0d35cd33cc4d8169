"""Runs a job in a replica: decode, encode each distinct input once, then answer for every variant."""

import gc
import os
import threading
import traceback
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import torch

from avconflict.harness.checkpoints import Base, Checkpoint
from avconflict.harness.clip_files import ClipFiles
from avconflict.harness.devices import Placement
from avconflict.harness.errors import InputError
from avconflict.harness.files import digest
from avconflict.harness.interventions import read_intervention
from avconflict.harness.jobs import ClipRequests, Failure, Job, Outcome, Request, Work
from avconflict.harness.media.clip import open_clip
from avconflict.harness.media.helpers import decoding_for
from avconflict.harness.settings import YES_NO_TOKENS
from avconflict.models.decoding.formulas import add_noise
from avconflict.models.encoder import Encoder, read, senses_of
from avconflict.models.engine import Query, generate
from avconflict.models.family import Family, Sense
from avconflict.models.intervention import intervening
from avconflict.models.loading import load_family
from avconflict.models.packing import TOKENS_IN_FLIGHT, batched
from avconflict.models.tokens import Modality, Tokens

OUT_OF_MEMORY = (
    "out of memory on this one clip; try fewer frames, dtype bfloat16, "
    "or spreading the model over several GPUs with devices such as 0+1"
)

_loaded: dict[tuple[Base, str], Family] = {}
_loading = threading.Lock()
# Jobs decode side by side, but take turns at the model, always on one thread so that it keeps one team of workers.
model_thread = ThreadPoolExecutor(1)
# Shared by the jobs in hand, so that together they never use more threads than the replica has cores.
_readers = cache(ThreadPoolExecutor)


def loaded_family(base: Base, dtype: str, placement: Placement, work: Work) -> Family:
    """A replica holds one base at a time."""
    with _loading:
        if (base, dtype) not in _loaded:
            _loaded.clear()
            gc.collect()
            torch.cuda.empty_cache()  # Spreading over GPUs goes by their free memory.
            _loaded[base, dtype] = load_family(base, dtype, placement.devices)
            work.model_loads += 1
            if placement.kind == "cuda":
                # The cores are for decoding, and each reader would start a team of threads for its small tensors.
                torch.set_num_threads(1)
        return _loaded[base, dtype]


def run(job: Job, placement: Placement) -> Outcome:
    outcome = Outcome()
    running = RunningJob(loaded_family(job.base, job.dtype, placement, outcome.work), job, placement, outcome)
    running.read()
    model_thread.submit(running.answer).result()
    return outcome


def describe(error: Exception) -> Failure:
    if isinstance(error, torch.AcceleratorError):
        # The device would fail every later call from this process. The pool starts another and tries again.
        traceback.print_exception(error)
        os._exit(1)
    if isinstance(error, torch.OutOfMemoryError | MemoryError):
        return Failure(OUT_OF_MEMORY)
    return Failure(str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}")


@dataclass
class _View:
    """A clip as one variant takes it in, and what that variant is asked."""

    files: ClipFiles
    content: str
    checkpoint: Checkpoint
    senses: dict[str, Sense]
    requests: list[Request]


_Prompted = tuple[Tokens, list[Query], list[Request]]


class RunningJob:
    def __init__(self, family: Family, job: Job, placement: Placement, outcome: Outcome) -> None:
        self._family, self._job, self._placement, self._outcome = family, job, placement, outcome
        self._decoding = decoding_for(placement)
        self._views: list[_View] = []
        decoded: dict[tuple[str, str], Future[Any]] = {}
        self._decoded = decoded
        # It must not refer to the job, or the job's tensors would outlive it until the next collection.
        self._encoder = Encoder(lambda name, sense: decoded[name, sense.key].result())

    def read(self) -> None:
        threads = _readers(self._placement.threads)
        self._views = [view for views in threads.map(self._open, self._job.clips) for view in views]
        senses = {(name, sense.key): sense for view in self._views for name, sense in view.senses.items()}
        self._decoded |= {(name, key): threads.submit(read, name, sense) for (name, key), sense in senses.items()}
        wait(self._decoded.values())

    @torch.inference_mode()
    def answer(self) -> None:
        for checkpoint in dict.fromkeys(view.checkpoint for view in self._views):
            self._family.use(checkpoint.variant)
            intervention = read_intervention(checkpoint.intervention).load() if checkpoint.intervention else None
            with intervening(self._family, intervention):
                views = [view for view in self._views if view.checkpoint == checkpoint]
                for batch in batched(self._prompt(views), _length, self._family.device, TOKENS_IN_FLIGHT):
                    self._generate(batch)
        self._outcome.work.clips_encoded += len({view.files for view in self._views})

    def _open(self, wanted: ClipRequests) -> list[_View]:
        inputs = self._job.inputs
        by_variant = defaultdict(list)
        for request in wanted.requests:
            by_variant[request.checkpoint].append(request)
        try:
            clip = open_clip(wanted.files, inputs, self._decoding)
            content = digest([track and track.fingerprint for track in (clip.info.video, clip.info.audio)])
            senses = partial(senses_of, self._family, clip, inputs)
            return [
                _View(wanted.files, content, checkpoint, senses(checkpoint.variant), requests)
                for checkpoint, requests in by_variant.items()
            ]
        except Exception as error:
            self._fail(wanted.requests, error)
            return []

    def _prompt(self, views: Sequence[_View]) -> Iterator[_Prompted]:
        family, inputs = self._family, self._job.inputs
        for view in views:
            try:
                prefix = family.prefix(self._encoder.features(view.senses), inputs)
                noised = cache(partial(self._noised, view))
                queries = [self._query(request, prefix.senses, noised) for request in view.requests]
                needed = prefix.next_position + max(len(query.ids) for query in queries)
                if needed > (limit := family.stack.config.max_position_embeddings):
                    raise InputError(f"the clip and question take {needed:,} positions, but the model has {limit:,}")
            except Exception as error:
                self._fail(view.requests, error)
            else:
                yield prefix, queries, view.requests

    def _query(
        self, request: Request, given: frozenset[Modality], noised: Callable[[str, frozenset[Modality], int], Tokens]
    ) -> Query:
        def worded(template: str) -> list[int]:
            return self._family.question_ids(template.format(request.prompt.text), self._job.inputs, given=given)

        limit = request.prompt.max_new_tokens
        guesses = self._family.yes_and_no if 1 < limit <= YES_NO_TOKENS else ()
        return Query(worded("{}"), limit, request.decoder, worded, partial(noised, request.prompt.text), guesses)

    def _noised(self, view: _View, question: str, modalities: frozenset[Modality], seed: int) -> Tokens:
        """The noise depends on the clip's content, the question, the branch and the seed, and on nothing else."""
        drawn_for = digest(view.content, question, sorted(modalities), seed)
        noise = partial(add_noise, random=torch.Generator().manual_seed(int(drawn_for[:15], 16)))
        features = {}
        for name, sense in view.senses.items():
            distorted = self._family.distorted(name, self._decoded[name, sense.key].result(), modalities, noise)
            features[name] = self._encoder.encode(name, sense) if distorted is None else sense.encode(distorted)
        return self._family.prefix(features, self._job.inputs)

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


def _halves(batch: Sequence[_Prompted]) -> list[Sequence[_Prompted]]:
    if len(batch) > 1:
        return [batch[: len(batch) // 2], batch[len(batch) // 2 :]]
    ((prefix, queries, requests),) = batch
    middle = len(queries) // 2
    return [[(prefix, queries[part], requests[part])] for part in (slice(middle), slice(middle, None))]


def _length(prompted: _Prompted) -> int:
    prefix, queries, _ = prompted
    return len(prefix) + sum(map(len, {tuple(query.ids) for query in queries}))
