"""Runs a probe in a replica."""

from collections.abc import Callable
from typing import Any

import torch

from avconflict.harness.compute.devices import Placement
from avconflict.harness.mechanism.probes import Probe, ProbeJob
from avconflict.harness.media.helpers import decoding_for
from avconflict.harness.model.jobs import Failure, Work

from ..runner import describe, kept_with_family, loaded_family, model_thread
from . import heads, lens, patching, steering
from .subject import Subject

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


def run(job: ProbeJob, placement: Placement) -> tuple[Any, Work]:
    work = Work()
    family = loaded_family(job.checkpoint.base, job.dtype, placement, work)
    subject = kept_with_family[family] = kept_with_family.get(family) or Subject(family, decoding_for(placement))
    return model_thread.submit(_run, subject, job, work).result(), work


@torch.no_grad()
def _run(subject: Subject, job: ProbeJob, work: Work) -> Any | Failure:
    subject.work = work
    subject.use(job.checkpoint.variant, job.inputs)
    try:
        return PROBES[job.probe.name](subject, job.probe)
    except Exception as error:
        return describe(error)
