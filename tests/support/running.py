"""Runs a job in this process, by the path that a replica takes."""

from avconflict.harness.compute.devices import Placement
from avconflict.harness.data.prompting import Prompt
from avconflict.harness.media.perturbations import Inputs
from avconflict.harness.model.decoders import Decoder
from avconflict.harness.model.jobs import ClipRequests, Job, Outcome, Request
from avconflict.models.runner import RunningJob


def run_job(family, checkpoint, clips, decoder="greedy", question="Rain?", steps=1, top=0, **inputs):
    """One reply per clip."""
    asked = checkpoint, Decoder.parse(decoder), Prompt(question, steps)
    wanted = tuple(ClipRequests(clip, (Request(str(number), *asked),)) for number, clip in enumerate(clips))
    outcome = Outcome()
    running = RunningJob(family, Job(wanted, Inputs(**inputs), "float32", top), Placement(("cpu",), 1), outcome)
    running.read()
    running.answer()
    return [outcome.replies[str(number)] for number in range(len(clips))]
