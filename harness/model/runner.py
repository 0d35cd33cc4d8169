"""Gets answers from models: from the store where it has them, and from replicas where it does not."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import groupby
from pathlib import Path

from ..base.errors import InputError
from ..base.files import digest
from ..base.progress import progress_bar
from ..compute.replicas import ReplicaDied
from ..data.prompting import Prompt
from ..media.clip_files import ClipFiles
from .checkpoints import BaseWeights, Checkpoint
from .decoders import Decoder
from .external import ENDPOINT
from .jobs import Answer, ClipRequests, Failure, Job, Request, run_job
from .kinds import Inference
from .reuse import Reuse

CLIPS_PER_JOB = 8
# A clip decodes on one thread, and may take longer than a GPU needs for a whole job.
JOBS_DECODED_AHEAD = 2
# A job's clips are all in memory at once, and its answers are stored together.
TWINS_PER_JOB = 32
# A clip's questions share one attention mask, whose size is the square of their length.
QUESTIONS_PER_PREFIX = 256


@dataclass(frozen=True)
class Ask:
    checkpoint: Checkpoint
    decoder: Decoder
    clip: Path | ClipFiles
    prompt: Prompt

    @property
    def files(self) -> ClipFiles:
        return ClipFiles.of(self.clip)


class Answerer(Inference):
    def answer(self, asks: Sequence[Ask]) -> list[Answer | Failure]:
        """One reply per ask. Raises, before any model is loaded, if a clip cannot be used."""
        for ask in asks:
            if ask.decoder.needs_hearing and not ask.checkpoint.base.hears:
                raise InputError(f"{ask.checkpoint.base.source} cannot hear, which the decoder {ask.decoder} needs")
        with self:
            # Backwards, so that the model left running is the first to be asked.
            for base in reversed(dict.fromkeys(ask.checkpoint.base for ask in asks)):
                self._describe(base)
                if description := self._descriptions.get(base):
                    description.refuse_lacking(ask.files for ask in asks if ask.checkpoint.base == base)
            self.check_clips((ask.checkpoint, ask.files) for ask in asks)
            setup_key = cache(self._setup_key)
            setups = [setup_key(ask.checkpoint, ask.decoder) for ask in asks]
            keys = [
                "answer:" + digest(setup, self.clip_key(ask.files), ask.prompt.text, ask.prompt.max_new_tokens)
                for setup, ask in zip(setups, asks, strict=True)
            ]
            by_base: dict[BaseWeights, dict[str, Ask]] = defaultdict(dict)
            for key, ask in zip(keys, asks, strict=True):
                by_base[ask.checkpoint.base][key] = ask
            stored: dict[str, Answer | Failure] = {}
            fresh: dict[str, Answer | Failure] = {}
            for base, wanted in by_base.items():
                if base in self._never_stored:
                    fresh |= self._infer(wanted)
                    continue
                reuse = Reuse(self._store, self._descriptions[base], self.digests) if base.external else None
                found = reuse.stored(wanted) if reuse else self._stored(wanted)
                missing = {key: ask for key, ask in wanted.items() if key not in found}
                with self._turn({setup_key(ask.checkpoint, ask.decoder) for ask in missing.values()}):
                    stored |= self._confirmed(wanted, reuse) if reuse else found | self._stored(missing)
                    fresh |= self._infer({key: ask for key, ask in wanted.items() if key not in stored}, reuse)
        self.work.cached += sum(isinstance(stored.get(key), Answer) for key in keys)
        self.work.answered += sum(isinstance(fresh.get(key), Answer) for key in keys)
        return [stored.get(key) or fresh[key] for key in keys]

    def _stored(self, wanted: Mapping[str, Ask]) -> dict[str, Answer]:
        return {key: Answer(**value) for key, value in self._store.get(wanted).items()}

    def _confirmed(self, wanted: Mapping[str, Ask], reuse: Reuse) -> dict[str, Answer | Failure]:
        clips = {key: ask.files for key, ask in wanted.items()}
        return reuse.confirmed(clips, lambda keys: self._infer({key: wanted[key] for key in keys}, reuse, again=True))

    def _infer(
        self, missing: Mapping[str, Ask], reuse: Reuse | None = None, *, again: bool = False
    ) -> dict[str, Answer | Failure]:
        """What is asked `again` is not kept, and loads the model in no further replica."""
        replies: dict[str, Answer | Failure] = {}
        if not missing:
            return replies
        base = next(iter(missing.values())).checkpoint.base
        self._make_room(base)
        depth, replicas = self._spread(base)
        jobs = self._jobs(missing, base)
        with progress_bar("Checking stored answers" if again else "Answering", len(missing)) as advance:
            for job, outcome in self._pool.run(run_job, jobs, _one_clip_each, depth, 1 if again else replicas):
                if isinstance(outcome, ReplicaDied):
                    arrived: Mapping[str, Answer | Failure] = {
                        request.key: Failure(f"{clip.files}: {outcome}")
                        for clip in job.clips
                        for request in clip.requests
                    }
                else:
                    arrived = outcome.replies
                    if reuse:
                        reuse.saw_run(outcome.code)
                    if base not in self._never_stored and not again:
                        self._keep(job, arrived, reuse)
                    self.work += outcome.work
                replies |= arrived
                advance(len(arrived))
        return replies

    def _spread(self, base: BaseWeights) -> tuple[int, int | None]:
        """How many jobs a replica has in hand, and how many replicas are used, if not all."""
        if base.external and base.external.kind == ENDPOINT:
            return base.external.serving.requests_at_once, 1
        # On a CPU, decoding ahead would only take the model's cores.
        return 1 if base.external or self._kind == "cpu" else 1 + JOBS_DECODED_AHEAD, None

    def _keep(self, job: Job, replies: Mapping[str, Answer | Failure], reuse: Reuse | None) -> None:
        checkpoints = {request.checkpoint for clip in job.clips for request in clip.requests}
        model_files = job.expected.files if job.expected else set().union(*map(self._watched, checkpoints))
        self._refuse_changed([*model_files, *(path for clip in job.clips for path in clip.files.paths)])
        answers = {key: reply for key, reply in replies.items() if isinstance(reply, Answer)}
        if reuse:
            reuse.keep(answers)
        else:
            self._store.put({key: vars(answer) for key, answer in answers.items()})

    def _jobs(self, missing: Mapping[str, Ask], base: BaseWeights) -> list[Job]:
        """Set by the data alone. Twins fall side by side, so that their picture is encoded once."""
        by_clip: dict[ClipFiles, list[Request]] = defaultdict(list)
        for key, ask in missing.items():
            by_clip[ask.files].append(Request(key, ask.checkpoint, ask.decoder, ask.prompt))
        clips = [
            ClipRequests(files, tuple(by_clip[files][start : start + QUESTIONS_PER_PREFIX]))
            for files in sorted(by_clip, key=lambda files: (self.picture_of(files), files.content(self.digests)))
            for start in range(0, len(by_clip[files]), QUESTIONS_PER_PREFIX)
        ]
        twins = (list(group) for _, group in groupby(clips, lambda clip: self.picture_of(clip.files)))
        shares = [[clip] for clip in clips] if base.external else keep_together(twins)
        return [
            Job(tuple(share), self._inputs, self._dtype, self._top, self._descriptions.get(base)) for share in shares
        ]


def keep_together(groups: Iterable[Sequence[ClipRequests]]) -> list[list[ClipRequests]]:
    """Each job's clips: as many whole groups as fit, or one larger group. Only one past TWINS_PER_JOB is cut."""
    shares: list[list[ClipRequests]] = []
    for group in groups:
        for start in range(0, len(group), TWINS_PER_JOB):
            part = group[start : start + TWINS_PER_JOB]
            if not shares or len(shares[-1]) + len(part) > CLIPS_PER_JOB:
                shares.append([])
            shares[-1] += part
    return shares


def _one_clip_each(job: Job) -> list[Job]:
    return [replace(job, clips=(clip,)) for clip in job.clips]
