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
from avconflict.harness.descriptions import Description, describe
from avconflict.harness.devices import choose_dtype, place_replicas
from avconflict.harness.errors import InputError
from avconflict.harness.external import ENDPOINT, External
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
        self._descriptions: dict[Base, Description] = {}
        self._never_stored: set[Base] = set()
        self._tenant: External | None = None

    def answer(self, asks: Sequence[Ask]) -> list[Answer | Failure]:
        """One reply per ask. Raises, before any model is loaded, if a clip cannot be used."""
        with Pool(self._placements) as pool:
            # Backwards, so that the model left running is the first to be asked.
            for base in reversed(dict.fromkeys(ask.checkpoint.base for ask in asks)):
                self._describe(base, pool)
            needs_sound: dict[Path, bool] = defaultdict(bool)
            for ask in asks:
                needs_sound[ask.clip] |= self.hears(ask.checkpoint) and not self._inputs.mute
            self.digests |= self._store.file_digests(needs_sound)
            self.clips |= check_media(needs_sound, self.digests, self._store, pool)
            setup_key = cache(self._setup_key)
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
            for base, wanted in by_base.items():
                if base in self._never_stored:
                    fresh |= self._infer(wanted, pool)
                    continue
                stored |= self._stored(wanted)
                missing = {key: ask for key, ask in wanted.items() if key not in stored}
                with self._turn({setup_key(ask.checkpoint, ask.decoder) for ask in missing.values()}):
                    stored |= self._stored(missing)
                    fresh |= self._infer({key: ask for key, ask in missing.items() if key not in stored}, pool)
        self.work.cached += sum(key in stored for key in keys)
        self.work.answered += sum(isinstance(fresh.get(key), Answer) for key in keys)
        return [stored.get(key) or fresh[key] for key in keys]

    def hears(self, checkpoint: Checkpoint) -> bool:
        """For a model that only returns text, this is known once it has been asked something."""
        return self._descriptions.get(checkpoint.base, checkpoint.base).hears

    def _describe(self, base: Base, pool: Pool) -> None:
        if base.external is None or base in self._descriptions:
            return
        self._make_room(base, pool)
        description = self._descriptions[base] = describe(base.external, self._inputs, pool)
        self.digests = self._store.file_digests(description.files) | self.digests
        if reason := description.why_not_reusable():
            self._never_stored.add(base)
            print(f"note: the answers of {base.external.name} are not stored: {reason}", file=sys.stderr, flush=True)

    def _make_room(self, base: Base, pool: Pool) -> None:
        """Other people's code gets fresh replicas: only ending a process is sure to free what it holds."""
        if base.external != self._tenant:
            pool.close()
        self._tenant = base.external

    def _setup_key(self, checkpoint: Checkpoint, decoder: Decoder) -> str:
        # A command or a URL is no part of the provenance, since it names a machine's paths and hosts.
        external = checkpoint.base.external
        return digest(self.provenance(checkpoint, decoder), external.target if external else self._top)

    def _provenance(self, checkpoint: Checkpoint, decoder: Decoder) -> dict[str, Any]:
        """All that can change an answer, apart from the clip and the prompt."""
        if description := self._descriptions.get(checkpoint.base):
            return description.provenance(self._inputs, self._kind, self.digests) | {"engine": ENGINE_VERSION}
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
        if not missing:
            return replies
        base = next(iter(missing.values())).checkpoint.base
        self._make_room(base, pool)
        with progress_bar("Answering", len(missing)) as advance:
            for job, outcome in pool.run(run_job, self._jobs(missing, base), _one_clip_each, *self._spread(base)):
                if isinstance(outcome, ReplicaDied):
                    arrived: Mapping[str, Answer | Failure] = {
                        request.key: Failure(f"{clip.path}: {outcome}")
                        for clip in job.clips
                        for request in clip.requests
                    }
                else:
                    arrived = outcome.replies
                    if base not in self._never_stored:
                        self._keep(job, arrived)
                    self.work += outcome.work
                replies |= arrived
                advance(len(arrived))
        return replies

    def _spread(self, base: Base) -> tuple[int, int | None]:
        """How many jobs a replica has in hand, and how many replicas are used, if not all."""
        if base.external and base.external.kind == ENDPOINT:
            return base.external.serving.requests_at_once, 1
        # A second job in hand is decoded while the model runs. On a CPU it would only take the model's cores.
        return 1 if base.external or self._kind == "cpu" else 2, None

    def _keep(self, job: Job, replies: Mapping[str, Answer | Failure]) -> None:
        self._refuse_changed_files(job)
        self._store.put({key: vars(reply) for key, reply in replies.items() if isinstance(reply, Answer)})

    def _jobs(self, missing: Mapping[str, Ask], base: Base) -> list[Job]:
        """Set by the data alone. Twins fall side by side, so that their picture is encoded once."""
        by_clip: dict[Path, list[Request]] = defaultdict(list)
        for key, ask in missing.items():
            by_clip[ask.clip].append(Request(key, ask.checkpoint, ask.decoder, ask.prompt))
        clips = [
            ClipRequests(path, tuple(by_clip[path][start : start + QUESTIONS_PER_PREFIX]))
            for path in sorted(by_clip, key=lambda path: (self.clips[path].picture, self.digests[path]))
            for start in range(0, len(by_clip[path]), QUESTIONS_PER_PREFIX)
        ]
        size = 1 if base.external else CLIPS_PER_JOB
        return [
            Job(tuple(clips[start : start + size]), self._inputs, self._dtype, self._top, self._descriptions.get(base))
            for start in range(0, len(clips), size)
        ]

    def _refuse_changed_files(self, job: Job) -> None:
        """Answers from a file that changed after it was hashed would be stored under the old content's key."""
        checkpoints = {request.checkpoint for clip in job.clips for request in clip.requests}
        paths = {clip.path for clip in job.clips} | {path for checkpoint in checkpoints for path in checkpoint.files}
        paths.update(job.expected.files if job.expected else ())
        now = self._store.file_digests(paths)
        if changed := sorted(path for path in paths if now.get(path) != self.digests.get(path)):
            raise InputError(f"{changed[0]}: changed during the run; the answers made before that are kept")


def _one_clip_each(job: Job) -> list[Job]:
    return [replace(job, clips=(clip,)) for clip in job.clips]
