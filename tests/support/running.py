"""Runs jobs, suites and commands in this process, since each new one would spend seconds on importing torch."""

from concurrent.futures import Future
from contextlib import contextmanager
from unittest.mock import patch

from support.in_process import command, suite

from avconflict.harness.compute import pool, replicas
from avconflict.harness.compute.devices import Placement
from avconflict.harness.data.prompting import Prompt
from avconflict.harness.media.perturbations import Inputs
from avconflict.harness.model.decoders import Decoder
from avconflict.harness.model.jobs import ClipRequests, Job, Outcome, Request
from avconflict.models import runner
from avconflict.models.external.own_code import OwnCode
from avconflict.models.external.runner import RunningModel


def run_job(family, checkpoint, clips, decoder="greedy", question="Rain?", steps=1, top=0, **inputs):
    """One reply per clip."""
    asked = checkpoint, Decoder.parse(decoder), Prompt(question, steps)
    wanted = tuple(
        ClipRequests(clip, Inputs(**inputs), (Request(str(number), *asked),)) for number, clip in enumerate(clips)
    )
    return _replies(family, wanted, top)


def run_prompts(family, clip, prompts, decoder="greedy", top=0, **inputs):
    """One reply per prompt."""
    requests = tuple(Request(str(n), None, Decoder.parse(decoder), prompt) for n, prompt in enumerate(prompts))
    return _replies(family, (ClipRequests(clip, Inputs(**inputs), requests),), top)


def _replies(family, wanted, top):
    outcome = Outcome()
    running = runner.RunningJob(family, Job(wanted, "float32", top), Placement(("cpu",), 1), outcome)
    running.read()
    running.answer()
    return [outcome.replies[request.key] for clip in wanted for request in clip.requests]


class _ReplicaHere:
    def __init__(self, placement):
        self._placement = placement

    def submit(self, function, task):
        future = Future()
        try:
            future.set_result(replicas.unpack(replicas.packed(function, task, self._placement)))
        except Exception as error:
            future.set_exception(error)
        return future


@contextmanager
def replicas_here():
    """Like real ones, they start with no model, and lose theirs when they are stopped."""
    runner._loaded.clear()
    with patch.multiple(pool, Replica=_ReplicaHere, stop_replicas=lambda _: runner._loaded.clear()):
        yield


@contextmanager
def started_here(model):
    """A worker or an endpoint. Unlike a replica, this process goes on, so it must be left as it was found."""
    with patch.object(OwnCode, "watch_this_process"):
        running = RunningModel(model, Inputs(), Placement(("cpu",), 1))
    with running._held:
        try:
            yield running
        finally:
            if process := getattr(running._model, "_process", None):
                process.lost("the test is over")


@replicas_here()
def command_here(folder, *arguments):
    return command(folder, *arguments)


@replicas_here()
def suite_here(folder, *options, name="conflict"):
    return suite(folder, "--capture=no", "--tb=auto", *options, name=name)
