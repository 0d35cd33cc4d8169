"""The checkpoints that a run keeps, named as transformers' Trainer names them, and the link to the best."""

import shutil
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

from avconflict.harness.model.training_runs import checkpoints_in
from avconflict.harness.model.variants import TrainingRecord, read_record

from .validation import merit

BEST = "best"

Validations = dict[int, dict[str, float]]
"""By step."""


class Keeper:
    def __init__(self, out: Path, save: Callable[[TrainingRecord, Path], None]) -> None:
        self._out, self._save = out, save
        self._best: Validations = {}

    def keep(self, step: int, record: TrainingRecord) -> None:
        """A checkpoint appears whole or not at all."""
        folder = checkpoint_folder(self._out, step)
        if not folder.exists():
            shutil.rmtree(staged := folder.with_name(f"tmp-{folder.name}"), ignore_errors=True)
            self._save(record, staged)
            staged.rename(folder)
        if record.validation:
            self._mark_best({step: record.validation})

    def _mark_best(self, latest: Validations) -> None:
        # The disk is read only at the first save, which may follow a resume, or if the best was deleted.
        is_known = any(checkpoint_folder(self._out, step).exists() for step in self._best)
        rivals = latest | (self._best if is_known else validations(self._out))
        best, link = best_step(rivals), self._out / BEST
        self._best = {best: rivals[best]}
        with suppress(OSError):  # Some disks have no links. The summary names the checkpoint itself.
            link.unlink(missing_ok=True)
            link.symlink_to(checkpoint_folder(self._out, best).name, target_is_directory=True)


def checkpoint_folder(out: Path, step: int) -> Path:
    return out / f"checkpoint-{step}"


def validations(out: Path) -> Validations:
    """Of the checkpoints that are still there."""
    records = {saved.step: read_record(saved.folder) for saved in checkpoints_in(out)}
    return {step: record.validation for step, record in records.items() if step and record and record.validation}


def best_step(scored: Mapping[int, Mapping[str, float]]) -> int:
    """Of equals, the earliest."""
    return max(sorted(scored), key=lambda step: merit(scored[step]))
