"""Which of a file's clips and questions a run uses, and what it says of the rest."""

import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from itertools import filterfalse
from pathlib import Path

from avconflict.harness.base.errors import InputError, first_few
from avconflict.harness.base.options import Options
from avconflict.harness.base.text import counted
from avconflict.harness.compute.devices import Placement, core_count
from avconflict.harness.compute.pool import Pool
from avconflict.harness.compute.store import cache_folder, open_store
from avconflict.harness.media.check import CheckedClip, check_media
from avconflict.harness.media.clip_files import MAX_BYTES, ClipFiles
from avconflict.harness.media.perturbations import Inputs
from avconflict.harness.model.checkpoints import Checkpoint
from avconflict.harness.model.intake import Capacity

from .examples import Exchange, TrainingClip
from .validation import split_off_validation


@dataclass
class Selection:
    clips: list[TrainingClip]
    data: Path
    remarks: list[str] = field(default_factory=list)

    def drop_questions(self, is_unusable: Callable[[Exchange], bool], reason: str) -> None:
        kept = [replace(clip, exchanges=tuple(filterfalse(is_unusable, clip.exchanges))) for clip in self.clips]
        before, after = (sum(len(clip.exchanges) for clip in own) for own in (self.clips, kept))
        self._account_for(before, after, "question", reason)
        self.clips = [clip for clip in kept if clip.exchanges]

    def check(self, start: Checkpoint, options: Options) -> dict[Path, str]:
        """Notes each clip's length and its tracks' fingerprints. Returns the digests of their files and the model's."""
        hears = start.base.hears
        with open_store(cache_folder(options.cache)) as store, Pool([Placement(("cpu",), core_count())]) as pool:
            paths = (path for clip in self.clips for path in clip.files.paths)
            digests = store.file_digests(start.files) | store.file_digests(paths, MAX_BYTES)
            checked = check_media({clip.files: hears for clip in self.clips}, digests, store, pool)
        _refuse_misfits(checked, start, Inputs.of(options))

        def described(clip: TrainingClip) -> TrainingClip:
            own = checked[clip.files]
            tracks = filter(None, (own.picture, own.sound if hears else None))
            return replace(clip, origins=clip.origins.union(tracks), seconds=own.seconds)

        self.clips = list(map(described, self.clips))
        return digests

    def drop_test_clips(self) -> None:
        """After `check`, which finds the tracks that clips share."""
        tested = {origin for clip in self.clips if clip.is_for_testing for origin in (clip.video, *clip.origins)}
        kept = [clip for clip in self.clips if tested.isdisjoint((clip.video, *clip.origins))]
        reason = "each is outside the `train` split, or shares a picture or sound with one that is"
        self._account_for(len(self.clips), len(kept), "clip", reason)
        self.clips = kept

    def split(self, share: float, seed: int) -> tuple[list[TrainingClip], list[TrainingClip]]:
        """Those to train on, and those to hold out."""
        training, held_out = split_off_validation(self.clips, share, seed)
        if len(held_out) < share * len(self.clips):
            outcome = (
                "No further clip is held out" if held_out else "No clip is held out, so no checkpoint is marked best"
            )
            self.remarks.append(f"{outcome}: too few would be left that share no picture or sound with it")
        reason = "each shares a picture or sound with a held-out one"
        self._account_for(len(self.clips), len(training) + len(held_out), "clip", reason)
        return training, held_out

    def _account_for(self, before: int, after: int, noun: str, reason: str) -> None:
        if not after:
            raise InputError(f"{self.data}: none of its {noun}s can be trained on: {reason}")
        if lost := before - after:
            self.remarks.append(
                f"{lost:,} of {counted(before, noun)} {'is' if lost == 1 else 'are'} left out: {reason}"
            )


def _refuse_misfits(checked: Mapping[ClipFiles, CheckedClip], start: Checkpoint, inputs: Inputs) -> None:
    """By length alone: Capacity's estimate of memory is for answering."""
    capacity = Capacity(start.base, "float32", lambda: sys.maxsize)
    if causes := [f"{files}: {cause}" for files, clip in checked.items() for cause in capacity.misfits(clip, inputs)]:
        raise InputError(f"the model cannot take in every clip:\n{first_few(causes)}")
