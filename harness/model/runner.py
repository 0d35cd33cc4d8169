"""Gets answers from models: from the store where it has them, and from replicas where it does not."""

import threading
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any, Protocol, Self

from ..base.errors import InputError
from ..base.files import digest
from ..base.options import Options
from ..base.progress import progress_bar
from ..compute.cache import open_features
from ..compute.devices import choose_dtype
from ..compute.features_folder import FeaturesFolder
from ..compute.fill import Failure, fill
from ..compute.pool import Pool, open_pool
from ..compute.replicas import ReplicaDied
from ..compute.store import Store, cache_folder, open_store
from ..data.datasets import Dataset
from ..data.prompting import OPEN_TOKENS, Prompt
from ..media.check import CheckedClip, check_media, inspect_media
from ..media.clip_files import MAX_BYTES, ClipFiles
from ..media.perturbations import Cut, Inputs
from .jobs import VARIANTS_AT_ONCE, Answer, ClipRequests, Job, Reply, Request, Work
from .kinds import Model, Setup

# A clip's questions share one attention mask, whose size is the square of their length.
QUESTIONS_PER_PREFIX = 256
TEXT_ALONE = "there is only sound, which it cannot hear, so it was asked with the text alone"
NOT_ASKED = Failure("not asked, since -x stopped the run at a regression")


@dataclass(frozen=True)
class Ask:
    model: Model
    setup: Setup
    clip: ClipFiles
    prompt: Prompt
    needs_p_yes: bool = field(default=False, compare=False)


class Watching(Protocol):
    turns: dict[Ask, str]
    """Jobs for the same variants start in the order of their first turn. That changes no job and no answer."""

    def see(self, replies: Mapping[Ask, Reply]) -> None:
        """Each further batch, the stored ones first."""

    @property
    def has_enough(self) -> bool: ...


class _ByKey:
    """A watch in the store's terms."""

    def __init__(self, watch: Watching, keys: Sequence[str], asks: Sequence[Ask]) -> None:
        self.watch, self._askers = watch, defaultdict(list)
        for key, ask in zip(keys, asks, strict=True):
            self._askers[key].append(ask)

    def see(self, values: Mapping[str, Any]) -> None:
        self.watch.see({ask: _reply(values[key]) for key in values for ask in self._askers[key]})

    def turn_of(self, job: Job) -> str:
        """What is not followed goes last."""
        asks = (ask for clip in job.clips for request in clip.requests for ask in self._askers[request.key])
        return min(self.watch.turns.get(ask, "~") for ask in asks)


class Runner:
    """Each piece of work is a `with` block, one at a time. Replicas start when needed, and last until `close`."""

    def __init__(self, options: Options, top: int = 0) -> None:
        self.options, self.top, self.work = options, top, Work()
        self.digests: dict[Path, str] = {}
        """Of the clips and model files met so far."""
        self.clips: dict[ClipFiles, CheckedClip] = {}
        self.provenance = cache(lambda model, setup: model.provenance(self, setup))
        self.setup_key = cache(lambda model, setup: model.key(self, setup))
        self._tenant: Hashable = None
        self._turn, self._open = threading.Lock(), ExitStack()

    def __enter__(self) -> Self:
        self._open.enter_context(self._turn)
        return self

    def __exit__(self, *error: Any) -> None:
        vars(self).pop("store", None)
        self._open.pop_all().__exit__(*error)

    def close(self) -> None:
        if "pool" in vars(self):
            self.pool.close()

    @cached_property
    def store(self) -> Store:
        return self._open.enter_context(open_store(cache_folder(self.options.cache)))

    @cached_property
    def features(self) -> FeaturesFolder | None:
        return open_features(self.options.cache)

    @cached_property
    def pool(self) -> Pool:
        return open_pool(self.options.devices, self.options.cluster)

    @cached_property
    def dtype(self) -> str:
        return choose_dtype(self.options.dtype, self.pool.dtype)

    def pool_for(self, tenant: Hashable) -> Pool:
        """Other people's code gets fresh replicas: only ending a process is sure to free what it holds."""
        if tenant != self._tenant:
            self.pool.close()
        self._tenant = tenant
        return self.pool

    def prepare(self, asks: Sequence[Ask]) -> None:
        """Raises, before any local model is loaded, if a model or a clip cannot be used."""
        by_model = defaultdict(list)
        for ask in asks:
            by_model[ask.model].append(ask)
        for model, own in reversed(by_model.items()):  # So that the one left running is the first to be asked.
            model.start(self, own)
            if needy := [ask.setup.decoder for ask in own if not model.hears and ask.setup.decoder.needs_hearing]:
                raise InputError(f"{model.name} cannot hear, which the decoder {needy[0]} needs")
        self.check_clips((ask.clip, ask.model.hears and not ask.setup.inputs.mute) for ask in asks)
        self.refuse_misfits({model: {(ask.clip, ask.setup.inputs) for ask in own} for model, own in by_model.items()})

    def refuse_misfits(self, uses: Mapping[Model, Collection[tuple[ClipFiles, Inputs]]]) -> None:
        if misfits := sorted({line for model, own in uses.items() for line in model.misfits(self, own)}):
            raise InputError("\n  ".join(["Some clips will not fit:", *misfits]))

    def check_clips(self, uses: Iterable[tuple[ClipFiles, bool]]) -> None:
        """Each with whether its sound is needed. Raises one error for all that cannot be used."""
        needs_sound: dict[ClipFiles, bool] = defaultdict(bool)
        for clip, is_heard in uses:
            needs_sound[clip] |= is_heard
        if needs_sound:
            self._hash(needs_sound)
            self.clips |= check_media(needs_sound, self.digests, self.store, self.pool)

    def inspect(self, clips: Collection[ClipFiles]) -> Mapping[ClipFiles, CheckedClip | str]:
        self._hash(clips)
        return inspect_media(clips, self.digests, self.store, self.pool)

    def _hash(self, clips: Iterable[ClipFiles]) -> None:
        self.digests |= self.store.file_digests({path for clip in clips for path in clip.paths}, MAX_BYTES)

    def files_of(self, path: Path) -> ClipFiles:
        """A file as a clip: its sound alone, if it has no video track."""
        (found,) = self.inspect([ClipFiles.of(path)]).values()
        return ClipFiles(None if isinstance(found, CheckedClip) and found.picture is None else path, path)

    def under(self, setup: Setup, clips: Mapping[str, ClipFiles], dataset: Dataset | None) -> Mapping[str, ClipFiles]:
        """The files that stand for each clip."""
        if not setup.perturbation or not setup.perturbation.changes("rearranged"):
            return clips
        self.check_clips((clip, False) for clip in clips.values())
        given = setup.perturbation.rearranged(clips, dataset, self.inspect)
        # Apart from its picture, a file with no sound track is no clip.
        trackless = {clip.sound for clip in clips.values() if not self.clips[clip].sound}
        return {
            video: replace(files, sound=None) if not files.whole and files.sound in trackless else files
            for video, files in given.items()
        }

    def clip_key(self, clip: ClipFiles) -> str:
        return self.clips[clip].key(clip.content(self.digests))

    def picture_of(self, clip: ClipFiles) -> str:
        """What a checked clip shares with its twins. One without a picture has none."""
        return self.clips[clip].picture or clip.content(self.digests)

    def seconds_of(self, clip: ClipRequests) -> float:
        return self.clips[clip.files].first(Cut.of(clip.inputs)).seconds

    def notes(self, model: Model, clips: Collection[ClipFiles]) -> list[str]:
        counts = Counter(note for clip in clips for note in self.clips[clip].notes)
        counts.update(TEXT_ALONE for clip in clips if clip.sound and not clip.picture and not model.hears)
        cut = Cut.of(self.options)
        for checked in (self.clips[clip] for clip in clips):
            if checked.seconds > cut.picture:
                counts[f"only the first {cut.picture:g} s are given"] += 1
            if model.hears and min(checked.sound_seconds, cut.picture) > cut.sound:
                counts[f"only the first {cut.sound:g} s of sound are given"] += 1
        oddities = [f"in {counts[note]:,} of {len(clips):,} clips {note}" for note in sorted(counts)]
        return model.notes(self, clips) + oddities

    def lock(self, model: Model, setup: Setup) -> Path:
        """A second run of the same model waits for it, and then finds the answers. Other models go ahead."""
        return self.store.lock(self.setup_key(model, setup))

    def refuse_changed(self, models: Iterable[Model], clips: Iterable[ClipFiles]) -> None:
        """Results from a file that changed after it was hashed would be stored under the old content's key."""
        watched = {path for model in models for path in model.files()}.union(*(clip.paths for clip in clips))
        now = self.store.file_digests(watched)
        if changed := sorted(path for path in watched if now.get(path) != self.digests.get(path)):
            raise InputError(f"{changed[0]}: changed during the run; the answers made before that are kept")

    def ask(self, model: Model, setup: Setup, clip: ClipFiles, texts: Sequence[str]) -> list[Answer]:
        """About one clip, with the texts sent as they are."""
        asks = [Ask(model, setup, clip, Prompt(text, self.options.max_new_tokens or OPEN_TOKENS)) for text in texts]
        self.prepare(asks)
        answers = []
        for text, reply in zip(texts, self.answer(asks), strict=True):
            if isinstance(reply, Failure):
                raise InputError(f"no answer to {text!r}: {reply.cause}")
            answers.append(reply)
        return answers

    def answer(self, asks: Sequence[Ask], watch: Watching | None = None) -> list[Reply]:
        """One reply to each of these prepared asks. Once a watch has enough, the rest are NOT_ASKED."""
        keys = [
            "answer:" + digest(self.setup_key(a.model, a.setup), self.clip_key(a.clip), *a.prompt.stated().values())
            for a in asks
        ]
        together: dict[Hashable, dict[str, Ask]] = defaultdict(dict)
        for key, ask in zip(keys, asks, strict=True):
            together[ask.model.loads][key] = ask
        replies: list[Reply] = []
        found: dict[str, Any] = {}
        inferred: set[str] = set()
        for wanted in together.values():
            shelf, locks = next(iter(wanted.values())).model.shelf(self, wanted), partial(self._lock_of, wanted)
            if watch:
                keyed = _ByKey(watch, keys, asks)
                values, computed = fill(shelf, wanted, partial(self.infer, wanted, keyed=keyed), locks, keyed.see)
            else:
                values, computed = fill(shelf, wanted, partial(self.infer, wanted), locks)
            found |= values
            inferred |= computed
        for key in keys:
            replies.append(_reply(found.get(key, NOT_ASKED)))
            if isinstance(replies[-1], Answer):
                self.work.answered += key in inferred
                self.work.cached += key not in inferred
        return replies

    def answer_again(self, asks: Sequence[Ask]) -> list[Reply]:
        """For questions that were counted when they were first asked."""
        before, replies = replace(self.work), self.answer(asks)
        self.work.answered, self.work.cached = before.answered, before.cached
        self.work.asked_again += len(asks)
        return replies

    def _lock_of(self, asks: Mapping[str, Ask], key: str) -> Path:
        return self.lock(asks[key].model, asks[key].setup)

    def infer(
        self, asks: Mapping[str, Ask], keys: Sequence[str], label: str = "Answering", keyed: _ByKey | None = None
    ) -> Iterator[dict[str, Any]]:
        """Each job's replies as it ends, in the form in which they are stored."""
        if keyed and keyed.watch.has_enough:
            return
        model, jobs = next(iter(asks.values())).model, []
        for group in _by_variants({key: asks[key] for key in keys}):
            own_jobs = self._jobs(model, group)
            jobs += sorted(own_jobs, key=keyed.turn_of) if keyed else own_jobs
        with progress_bar(label, len(keys)) as advance:
            for job, outcome in model.run(self, jobs):
                asked = {request.key: clip.files for clip in job.clips for request in clip.requests}
                if isinstance(outcome, ReplicaDied):
                    yield {key: Failure(f"{files}: {outcome}") for key, files in asked.items()}
                else:
                    self.refuse_changed({asks[key].model for key in asked}, set(asked.values()))
                    self.work += outcome.work
                    yield {key: vars(own) if isinstance(own, Answer) else own for key, own in outcome.replies.items()}
                advance(len(asked))
                if keyed and keyed.watch.has_enough:
                    self.pool.wind_down()

    def _jobs(self, model: Model, asks: Mapping[str, Ask]) -> list[Job]:
        by_clip: dict[tuple[ClipFiles, Inputs], list[Request]] = defaultdict(list)
        for key, ask in asks.items():
            by_clip[ask.clip, ask.setup.inputs].append(
                Request(key, ask.model.checkpoint, ask.setup.decoder, ask.prompt)
            )
        # Set by the data alone. All that shows one picture falls side by side, so that it is encoded once.
        order = sorted(by_clip, key=lambda own: (self.picture_of(own[0]), repr(own[1]), own[0].content(self.digests)))
        clips = [
            ClipRequests(*own, tuple(by_clip[own][start : start + QUESTIONS_PER_PREFIX]))
            for own in order
            for start in range(0, len(by_clip[own]), QUESTIONS_PER_PREFIX)
        ]
        return [Job(tuple(share), self.dtype, self.top, self.features) for share in model.shares(self, clips)]


def _by_variants(asks: Mapping[str, Ask]) -> list[dict[str, Ask]]:
    """A few variants go through all the clips before the next few do, so that each is loaded once."""
    places: dict[Path, int] = {}
    groups: dict[int, dict[str, Ask]] = defaultdict(dict)
    for key, ask in asks.items():
        variant = ask.model.checkpoint.variant if ask.model.checkpoint else None
        place = places.setdefault(variant, len(places)) if variant else 0
        groups[place // VARIANTS_AT_ONCE][key] = ask
    return list(groups.values())


def _reply(stored: Any) -> Reply:
    return stored if isinstance(stored, Failure) else Answer(**stored)
