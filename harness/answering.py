"""Gets answers from models: from the store where it has them, and from replicas where it does not."""

import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass, replace
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from avconflict.harness.checkpoints import Base, Checkpoint
from avconflict.harness.decoders import Decoder
from avconflict.harness.devices import choose_dtype, place_replicas
from avconflict.harness.errors import InputError
from avconflict.harness.files import digest
from avconflict.harness.jobs import ENGINE_VERSION, Answer, ClipRequests, Failure, Job, Request, Work, run_job
from avconflict.harness.media.check import CheckedClip, check_media
from avconflict.harness.pool import Pool
from avconflict.harness.progress import progress_bar
from avconflict.harness.replicas import ReplicaDied
from avconflict.harness.settings import Inputs, Prompt
from avconflict.harness.store import Store

CLIPS_PER_JOB = 8
# A clip's questions share one attention mask, whose size is the square of their length.
QUESTIONS_PER_PREFIX = 256
LIBRARIES = ("torch", "transformers", "peft", "av")


@dataclass(frozen=True)
class Ask:
    checkpoint: Checkpoint
    decoder: Decoder
    clip: Path
    prompt: Prompt


class Answerer:
    def __init__(self, store: Store, inputs: Inputs, devices: str | None, dtype: str | None, top: int = 0) -> None:
        self._store, self._inputs, self._top = store, inputs, top
        self._placements = place_replicas(devices)
        self._kind = self._placements[0].kind
        self._dtype = choose_dtype(dtype, self._kind)
        self.provenance = cache(self._provenance)
        self.work = Work()
        self.digests: dict[Path, str] = {}
        """Of the clips and model files met so far."""
        self.clips: dict[Path, CheckedClip] = {}

    def answer(self, asks: Sequence[Ask]) -> list[Answer | Failure]:
        """One reply per ask. Raises, before any model is loaded, if a clip cannot be used."""
        needs_sound: dict[Path, bool] = defaultdict(bool)
        for ask in asks:
            needs_sound[ask.clip] |= ask.checkpoint.base.hears and not self._inputs.mute
        self.digests |= self._store.file_digests(needs_sound)
        with Pool(self._placements) as pool:
            self.clips |= check_media(needs_sound, self.digests, self._store, pool)
            setup_key = cache(lambda checkpoint, decoder: digest(self.provenance(checkpoint, decoder), self._top))
            keys = [
                "answer:"
                + digest(setup_key(ask.checkpoint, ask.decoder), self.digests[ask.clip], *vars(ask.prompt).values())
                for ask in asks
            ]
            by_base: dict[Base, dict[str, Ask]] = defaultdict(dict)
            for key, ask in zip(keys, asks, strict=True):
                by_base[ask.checkpoint.base][key] = ask
            stored: dict[str, Answer] = {}
            fresh: dict[str, Answer | Failure] = {}
            for wanted in by_base.values():
                stored |= self._stored(wanted)
                missing = {key: ask for key, ask in wanted.items() if key not in stored}
                with self._turn({setup_key(ask.checkpoint, ask.decoder) for ask in missing.values()}):
                    stored |= self._stored(missing)
                    fresh |= self._infer({key: ask for key, ask in missing.items() if key not in stored}, pool)
        self.work.cached += sum(key in stored for key in keys)
        self.work.answered += sum(isinstance(fresh.get(key), Answer) for key in keys)
        return [stored.get(key) or fresh[key] for key in keys]

    def _provenance(self, checkpoint: Checkpoint, decoder: Decoder) -> dict[str, Any]:
        """All that can change an answer, apart from the clip and the prompt."""
        self.digests = self._store.file_digests(checkpoint.files) | self.digests
        return {
            "family": checkpoint.base.family,
            "weights": checkpoint.fingerprint(self.digests),
            "hears": checkpoint.base.hears,
            "decoder": {"name": decoder.name, **decoder.settings},
            **asdict(self._inputs),
            "dtype": self._dtype,
            "device": self._kind,
            "engine": ENGINE_VERSION,
            "libraries": {name: version(name) for name in LIBRARIES},
        }

    def _stored(self, wanted: Mapping[str, Ask]) -> dict[str, Answer]:
        return {key: Answer(**value) for key, value in self._store.get(wanted).items()}

    @contextmanager
    def _turn(self, setups: set[str]) -> Iterator[None]:
        """A second run of the same model waits here and then finds the answers. Other models go ahead."""
        with ExitStack() as held:
            for setup in sorted(setups):
                lock = FileLock(self._store.folder / "locks" / setup[:32])
                try:
                    held.enter_context(lock.acquire(blocking=False))
                except Timeout:
                    print("Waiting for another run of the same model", file=sys.stderr, flush=True)
                    held.enter_context(lock.acquire())
            yield

    def _infer(self, missing: Mapping[str, Ask], pool: Pool) -> dict[str, Answer | Failure]:
        replies: dict[str, Answer | Failure] = {}
        # A second job in hand is decoded while the model runs. On a CPU it would only take the model's cores.
        depth = 1 if self._kind == "cpu" else 2
        with progress_bar("Answering", len(missing)) as advance:
            for job, outcome in pool.run(run_job, self._jobs(missing), _one_clip_each, depth):
                if isinstance(outcome, ReplicaDied):
                    arrived: Mapping[str, Answer | Failure] = {
                        request.key: Failure(f"{clip.path}: {outcome}")
                        for clip in job.clips
                        for request in clip.requests
                    }
                else:
                    self._refuse_changed_files(job)
                    arrived = outcome.replies
                    self._store.put({key: vars(reply) for key, reply in arrived.items() if isinstance(reply, Answer)})
                    self.work += outcome.work
                replies |= arrived
                advance(len(arrived))
        return replies

    def _jobs(self, missing: Mapping[str, Ask]) -> list[Job]:
        """Set by the data alone. Twins fall side by side, so that their picture is encoded once."""
        by_clip: dict[Path, list[Request]] = defaultdict(list)
        for key, ask in missing.items():
            by_clip[ask.clip].append(Request(key, ask.checkpoint, ask.decoder, ask.prompt))
        clips = [
            ClipRequests(path, tuple(by_clip[path][start : start + QUESTIONS_PER_PREFIX]))
            for path in sorted(by_clip, key=lambda path: (self.clips[path].picture, self.digests[path]))
            for start in range(0, len(by_clip[path]), QUESTIONS_PER_PREFIX)
        ]
        return [
            Job(tuple(clips[start : start + CLIPS_PER_JOB]), self._inputs, self._dtype, self._top)
            for start in range(0, len(clips), CLIPS_PER_JOB)
        ]

    def _refuse_changed_files(self, job: Job) -> None:
        """Answers from a file that changed after it was hashed would be stored under the old content's key."""
        checkpoints = {request.checkpoint for clip in job.clips for request in clip.requests}
        paths = {clip.path for clip in job.clips} | {path for checkpoint in checkpoints for path in checkpoint.files}
        now = self._store.file_digests(paths)
        if changed := sorted(path for path in paths if now.get(path) != self.digests.get(path)):
            raise InputError(f"{changed[0]}: changed during the run; the answers made before that are kept")


def _one_clip_each(job: Job) -> list[Job]:
    return [replace(job, clips=(clip,)) for clip in job.clips]
