"""The frozen towers' features, from the store that evaluation uses too: each picture and sound is encoded once."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import lru_cache
from os import environ
from pathlib import Path
from typing import Any

from accelerate import Accelerator
from accelerate.utils import gather_object

from avconflict.harness.base.errors import InputError, first_few
from avconflict.harness.base.files import digest
from avconflict.harness.base.progress import progress_bar
from avconflict.harness.base.text import counted
from avconflict.harness.compute.devices import core_count
from avconflict.harness.compute.features_folder import FeaturesFolder
from avconflict.harness.data.senses import Sense
from avconflict.harness.media.clip_files import ClipFiles
from avconflict.harness.media.perturbations import Inputs
from avconflict.models.family import SENSES, Family
from avconflict.models.loaded_model import LoadedModel, View
from avconflict.models.threads import brief_threads

from .examples import Sample, TrainingClip

CLIPS_AT_ONCE = 8
VIEWS_KEPT = 4096
BYTES_KEPT = 2**26
NAMES: dict[Sense, str] = {"picture": "video", "sound": "audio"}


class Features:
    def __init__(self, family: Family, variant: Path | None, inputs: Inputs, folder: FeaturesFolder | None) -> None:
        """What the store has no room for is encoded again when it is needed."""
        self.model = LoadedModel(family, kept_bytes=BYTES_KEPT, folder=folder)
        self._variant, self._inputs, self._view = variant, inputs, lru_cache(VIEWS_KEPT)(self._open)

    def of_sample(self, sample: Sample) -> dict[str, Any]:
        """Without the sense that AMD drops: a timed layout then holds the time alone in its places."""
        found = {}
        for sense, name in NAMES.items():
            view = self._view(getattr(sample, sense).files, sense if sample.emptied == sense else None)
            if name in view.senses and SENSES[name] != sample.dropped:
                found[name] = self.model.features(name, view.senses[name])
        return found

    def store(self, clips: Sequence[TrainingClip], emptied: Collection[Sense], accelerator: Accelerator) -> None:
        """Also finds every clip that cannot be used. The processes of one machine share the work."""
        problems: list[str] = []
        shown = len(clips) if accelerator.is_main_process else 0
        with progress_bar("Encoding clips", shown) as advance:
            for start in range(0, len(clips), CLIPS_AT_ONCE):
                chunk = clips[start : start + CLIPS_AT_ONCE]
                views = [self._view(clip.files, sense) for clip in chunk for sense in (None, *emptied)]
                views = [self._unstored(view, accelerator) for view in views]
                self._read_ahead(views)
                for view in views:
                    try:
                        for name, sense in view.senses.items():
                            self.model.features(name, sense)
                    except InputError as error:
                        files = str(view.clip.files)
                        problems.append(str(error) if files in str(error) else f"{files}: {error}")
                self.model.flush()
                advance(len(chunk) if shown else 0)
        self._read_ahead([])
        if problems := sorted(set(gather_object(problems))):
            raise InputError(f"{counted(len(problems), 'clip')} cannot be used:\n{first_few(problems, 20)}")

    def _read_ahead(self, views: Sequence[View]) -> None:
        with brief_threads(core_count()) as threads:
            self.model.read_ahead(views, threads)

    def _open(self, files: ClipFiles, emptied: Sense | None) -> View:
        inputs = replace(self._inputs, mute=emptied == "sound", blank=emptied == "picture")
        return self.model.views(files, inputs, [self._variant])[0]

    def _unstored(self, view: View, accelerator: Accelerator) -> View:
        """With only those of its senses that this process has yet to encode."""
        processes = int(environ.get("LOCAL_WORLD_SIZE", 1))
        senses = {
            name: sense
            for name, sense in view.senses.items()
            if int(digest(sense.key), 16) % processes == accelerator.local_process_index
            and not self.model.is_stored(name, sense)
        }
        return replace(view, senses=senses)
