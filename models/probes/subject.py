"""A model as the probes see it, from a clip and its questions to a Trace, and running a probe on it in a replica."""

from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch

from avconflict.harness.base import registry
from avconflict.harness.base.errors import InputError
from avconflict.harness.compute.devices import Placement
from avconflict.harness.compute.features_folder import FeaturesFolder
from avconflict.harness.compute.fill import Failure
from avconflict.harness.mechanism.probes import ProbeJob
from avconflict.harness.media.clip_files import ClipFiles
from avconflict.harness.media.helpers import Decoding, decoding_for, in_this_process
from avconflict.harness.media.perturbations import Inputs
from avconflict.harness.model.jobs import Work

from ..family import Family
from ..hooks import Site
from ..loaded_model import LoadedModel
from ..runner import describe, kept_with_family, loaded_family
from ..threads import model_thread
from ..tokens import Tokens
from .readout import Readout
from .trace import Summary, Trace

# Probes come back to the same clips. This bounds what is kept of them, however many there are.
KEPT_FEATURE_BYTES = 256 * 2**20


class Subject(LoadedModel):
    def __init__(
        self, family: Family, decoding: Decoding = in_this_process, folder: FeaturesFolder | None = None
    ) -> None:
        super().__init__(family, decoding, KEPT_FEATURE_BYTES, folder)
        self.readout = Readout(family)
        self.variant: Path | None = None
        self.inputs, self.work = Inputs(), Work()

    def use(self, variant: Path | None, inputs: Inputs) -> None:
        self.family.use(variant)
        self.variant, self.inputs = variant, inputs

    @torch.no_grad()
    def prefix(self, files: ClipFiles, prompts: Sequence[str] = ()) -> Tokens:
        """For towers that read the question, there must be exactly one."""
        (view,) = self.views(files, self.inputs, [self.variant])
        if self.family.asks_before_sound(view.clip, self.inputs):
            raise InputError("probes need the question after the clip, but this model's makers put it before the sound")
        if self.family.reads_question:
            (question,) = prompts
            view = view.asked(question)
        prefix = self.encode(view)
        self.work.clips_encoded += len(self.encoded_clips)
        self.encoded_clips.clear()
        return prefix

    def trace(
        self, files: ClipFiles, prompts: Iterable[str], keep: Iterable[Site], summary: Summary | None = None
    ) -> Trace:
        prefix = self.prefix(files, prompts := list(prompts))
        questions = self.question_ids(prefix, prompts, self.inputs)
        traced = partial(Trace, self.family, prefix, keep=list(keep), summary=summary)
        trace = self.readout.at_the_first_word(traced, questions)
        self.work.tokens_prefilled += len(trace.tokens)
        return trace


def run(job: ProbeJob, placement: Placement) -> tuple[Any, Work]:
    work = Work()
    family = loaded_family(job.checkpoint.base, job.dtype, placement, work)
    subject = kept_with_family.get(family) or Subject(family, decoding_for(placement), job.features)
    kept_with_family[family] = subject
    return model_thread.submit(_run, subject, job, work).result(), work


@torch.no_grad()
def _run(subject: Subject, job: ProbeJob, work: Work) -> Any | Failure:
    subject.work = work
    subject.use(job.checkpoint.variant, job.inputs)
    try:
        return registry.load("probes", job.probe.name)(subject, job.probe)
    except Exception as error:
        return describe(error)
    finally:
        subject.flush()
