"""Runs a probe in a replica."""

from collections.abc import Callable
from typing import Any

import torch

from avconflict.harness.checkpoints import Base
from avconflict.harness.devices import Placement
from avconflict.harness.jobs import Failure, Work
from avconflict.harness.mechanism.probes import Probe, ProbeJob
from avconflict.models.probes import heads, lens, patching, steering
from avconflict.models.probes.subject import Subject
from avconflict.models.runner import describe, loaded_family, model_thread

PROBES: dict[str, Callable[[Subject, Probe], Any]] = {
    "shape": heads.shape,
    "lens": lens.run,
    "means": heads.means,
    "screen": heads.screen,
    "ablations": heads.ablations,
    "patching": patching.run,
    "directions": steering.fit,
    "sweep": steering.sweep,
}
_subjects: dict[Base, Subject] = {}


def run(job: ProbeJob, placement: Placement) -> tuple[Any, Work]:
    work, base = Work(), job.checkpoint.base
    if base not in _subjects:
        _subjects.clear()
        _subjects[base] = Subject(loaded_family(base, job.dtype, placement, work))
    subject = _subjects[base]
    subject.work = work
    return model_thread.submit(_run, subject, job).result(), work


@torch.no_grad()
def _run(subject: Subject, job: ProbeJob) -> Any | Failure:
    subject.use(job.checkpoint.variant, job.inputs)
    try:
        return PROBES[job.probe.name](subject, job.probe)
    except Exception as error:
        return describe(error)
