"""Frozen-tower features, kept on disk so that each distinct picture and sound is encoded once."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from os import environ
from pathlib import Path

import torch
from accelerate import Accelerator
from safetensors.torch import load_file
from torch import Tensor

from avconflict.harness.base.errors import InputError
from avconflict.harness.base.files import digest
from avconflict.harness.base.progress import progress_bar
from avconflict.harness.compute.devices import core_count
from avconflict.harness.media.clip import Clip
from avconflict.harness.media.perturbations import Inputs
from avconflict.harness.model.variants import Fusion
from avconflict.models.family import Sense
from avconflict.models.projector_family import ProjectorFamily
from avconflict.models.tensors import write_tensors

from .examples import Sample, TrainingClip

CLIPS_IN_MEMORY = 16


@dataclass(frozen=True)
class Features:
    files: dict[str, dict[str, Path]]
    """By video id, then by sense."""

    def of(self, clip: TrainingClip, sense: str) -> Tensor:
        return load_file(self.files[clip.video][sense])["features"]

    def of_sample(self, sample: Sample) -> dict[str, Tensor]:
        clips = {"video": sample.picture, "audio": sample.sound}
        return {sense: self.of(clips[sense], sense) for sense in self.files[sample.picture.video]}


def cache_features(
    family: ProjectorFamily, clips: Sequence[TrainingClip], fusion: Fusion, folder: Path, accelerator: Accelerator
) -> Features:
    """`folder` must be particular to the towers. The processes of one machine share the work."""
    files: dict[str, dict[str, Path]] = {}
    problems: list[str] = []

    def read(sense: Sense) -> object:
        try:
            return sense.read()
        except InputError as error:
            problems.append(str(error))
            return None

    with ThreadPoolExecutor(core_count()) as threads, progress_bar("Encoding clips", len(clips)) as advance:
        for start in range(0, len(clips), CLIPS_IN_MEMORY):
            chunk = clips[start : start + CLIPS_IN_MEMORY]
            missing: dict[Path, Sense] = {}
            for clip in chunk:
                senses = family.fused_senses(Clip(clip.path), Inputs(), fusion)
                files[clip.video] = {name: folder / f"{digest(name, senses[name].key)}.safetensors" for name in senses}
                missing |= {
                    path: senses[name]
                    for name, path in files[clip.video].items()
                    if _is_mine(path, accelerator) and not path.exists()
                }
            for (path, sense), decoded in zip(missing.items(), list(threads.map(read, missing.values())), strict=True):
                if not problems:
                    with torch.inference_mode():
                        write_tensors(path, {"features": sense.encode(decoded)})
            advance(len(chunk))
    if problems:
        raise InputError("some clips cannot be used:\n" + "\n".join(f"  {line}" for line in sorted(set(problems))))
    accelerator.wait_for_everyone()
    return Features(files)


def _is_mine(path: Path, accelerator: Accelerator) -> bool:
    local_processes = int(environ.get("LOCAL_WORLD_SIZE", 1))
    return bool(int(path.stem, 16) % local_processes == accelerator.local_process_index)
