"""What getting answers and getting probe results have in common: keys, checked clips, replicas and turns."""

import sys
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, replace
from functools import cache
from pathlib import Path
from typing import Any, Self

from filelock import FileLock, Timeout

from ..base.errors import InputError
from ..base.files import digest
from ..compute.devices import choose_dtype
from ..compute.pool import open_pool
from ..compute.store import Store
from ..data.prompting import Inputs
from ..media.check import CheckedClip, check_media, inspect_media
from ..media.clip_files import MAX_BYTES, ClipFiles
from .checkpoints import BaseWeights, Checkpoint
from .decoders import Decoder
from .descriptions import Description, describe
from .external import External
from .interventions import read_intervention
from .jobs import ENGINE_VERSION, Work

TEXT_ALONE = "there is only sound, which it cannot hear, so it was asked with the text alone"


class Inference:
    """Its replicas start when first needed, and stop when the `with` block ends."""

    def __init__(
        self,
        store: Store,
        inputs: Inputs,
        devices: str | None,
        dtype: str | None,
        top: int = 0,
        cluster: str | None = None,
    ) -> None:
        self._store, self._inputs, self._top = store, inputs, top
        self._pool = open_pool(devices, cluster)
        self._kind = self._pool.kind
        self._dtype = choose_dtype(dtype, self._kind)
        self.provenance = cache(self._provenance)
        self.work = Work()
        self.digests: dict[Path, str] = {}
        """Of the clips and model files met so far."""
        self.clips: dict[ClipFiles, CheckedClip] = {}
        self._descriptions: dict[BaseWeights, Description] = {}
        self._hashed: dict[Checkpoint, set[Path]] = defaultdict(set)
        self._never_stored: set[BaseWeights] = set()
        self._tenant: External | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._pool.close()

    def check_clips(self, uses: Iterable[tuple[Checkpoint, ClipFiles]]) -> None:
        """Raises one error for all that cannot be used."""
        needs_sound: dict[ClipFiles, bool] = defaultdict(bool)
        for checkpoint, clip in uses:
            needs_sound[clip] |= self.hears(checkpoint) and not self._inputs.mute
        self.digests |= self._store.file_digests({path for clip in needs_sound for path in clip.paths}, MAX_BYTES)
        self.clips |= check_media(needs_sound, self.digests, self._store, self._pool)

    def files_of(self, path: Path) -> ClipFiles:
        """A file as a clip: its sound alone, if it has no video track."""
        whole = ClipFiles.of(path)
        self.digests |= self._store.file_digests([path], MAX_BYTES)
        found = inspect_media([whole], self.digests, self._store, self._pool)[whole]
        return ClipFiles(None, path) if isinstance(found, CheckedClip) and found.picture is None else whole

    def clip_key(self, clip: ClipFiles) -> str:
        return self.clips[clip].key(clip.content(self.digests))

    def picture_of(self, clip: ClipFiles) -> str:
        """What a checked clip shares with its twins. One without a picture has none."""
        return self.clips[clip].picture or clip.content(self.digests)

    def oddities(self, checkpoint: Checkpoint, clips: Collection[ClipFiles]) -> list[str]:
        """A run's notes on its checked clips."""
        counts = Counter(note for clip in clips for note in self.clips[clip].notes)
        if not self.hears(checkpoint):
            counts.update(TEXT_ALONE for clip in clips if clip.picture is None)
        return [f"in {counts[note]:,} of {len(clips):,} clips {note}" for note in sorted(counts)]

    def hears(self, checkpoint: Checkpoint) -> bool:
        """For a model that only returns text, this is known once it has been asked something."""
        return self._descriptions.get(checkpoint.base, checkpoint.base).hears

    def _describe(self, base: BaseWeights) -> None:
        if base.external is None or base in self._descriptions:
            return
        self._make_room(base)
        description = self._descriptions[base] = describe(base.external, self._inputs, self._pool)
        self.digests = self._store.file_digests(description.files) | self.digests
        if reason := description.why_not_reusable():
            self._never_stored.add(base)
            print(f"note: the answers of {base.external.name} are not stored: {reason}", file=sys.stderr, flush=True)

    def _make_room(self, base: BaseWeights) -> None:
        """Other people's code gets fresh replicas: only ending a process is sure to free what it holds."""
        if base.external != self._tenant:
            self._pool.close()
        self._tenant = base.external

    def _setup_key(self, checkpoint: Checkpoint, decoder: Decoder) -> str:
        # A command or a URL is no part of the provenance, since it names a machine's paths and hosts.
        external = checkpoint.base.external
        return digest(self.provenance(checkpoint, decoder), external.target if external else self._top)

    def _provenance(self, checkpoint: Checkpoint, decoder: Decoder) -> dict[str, Any]:
        """All that can change an answer, apart from the clip and the prompt."""
        if description := self._descriptions.get(checkpoint.base):
            return description.provenance(self._inputs, self._kind, self.digests) | {"engine": ENGINE_VERSION}
        self._hashed[checkpoint].update(files := checkpoint.files)
        self.digests = self._store.file_digests(files) | self.digests
        if checkpoint.intervention:
            weights = replace(checkpoint, intervention=None).fingerprint(self.digests)
            if read_intervention(checkpoint.intervention).weights != weights:
                raise InputError(f"{checkpoint.intervention}: its model's weights have changed since it was fitted")
        return {
            "family": checkpoint.base.family,
            "weights": checkpoint.fingerprint(self.digests),
            "hears": checkpoint.base.hears,
            "decoder": decoder.provenance,
            **asdict(self._inputs),
            "dtype": self._dtype,
            "device": self._kind,
            "engine": ENGINE_VERSION,
            "libraries": self._pool.libraries,
        }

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
                except OSError as error:
                    raise InputError(f"{lock.lock_file}: cannot be written: {error.strerror}") from None
            yield

    def _watched(self, checkpoint: Checkpoint) -> set[Path]:
        """Its files then and now, since one that is removed or added changes the model too."""
        return self._hashed[checkpoint].union(checkpoint.files)

    def _refuse_changed(self, paths: Iterable[Path]) -> None:
        """Results from a file that changed after it was hashed would be stored under the old content's key."""
        watched = set(paths)
        now = self._store.file_digests(watched)
        if changed := sorted(path for path in watched if now.get(path) != self.digests.get(path)):
            raise InputError(f"{changed[0]}: changed during the run; the answers made before that are kept")
