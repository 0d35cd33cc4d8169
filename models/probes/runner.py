"""Runs a probe in a replica."""

from typing import Any

import torch

from avconflict.harness.base import registry
from avconflict.harness.compute.devices import Placement
from avconflict.harness.compute.fill import Failure
from avconflict.harness.mechanism.probes import ProbeJob
from avconflict.harness.media.helpers import decoding_for
from avconflict.harness.model.jobs import Work

from ..runner import describe, kept_with_family, loaded_family, model_thread
from .subject import Subject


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
        return registry.load("probes", job.probe.name)(subject, job.probe)
    except Exception as error:
        return describe(error)
