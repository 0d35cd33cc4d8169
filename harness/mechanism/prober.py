"""Gets probe results as Answerer gets answers: from the store, or else from replicas."""

from collections.abc import Sequence
from functools import cache
from typing import Any

from ..base.errors import InputError, first_few
from ..base.files import digest
from ..base.progress import progress_bar
from ..compute.replicas import ReplicaDied
from ..model.checkpoints import Checkpoint
from ..model.decoders import Decoder
from ..model.jobs import Failure
from ..model.kinds import Inference
from .probes import PROBE_VERSION, Probe, ProbeJob, run_probe


class ProbeFailed(InputError):
    """Some results are missing. The others are stored."""


class Prober(Inference):
    def probe(self, checkpoint: Checkpoint, probes: Sequence[Probe], label: str) -> list[Any]:
        """One result per probe. Their clips must have been checked."""
        setup = self._setup_key(checkpoint, Decoder())
        given = cache(lambda arrays: digest(arrays))
        keys = [
            "probe:"
            + digest(PROBE_VERSION, setup, probe.name, probe.settings, given(tuple(probe.given.items())), clips)
            for probe in probes
            for clips in [[(self.clip_key(clip.files), clip.prompts) for clip in probe.clips]]
        ]
        results = self._store.get(keys)
        with self._turn({setup} if set(keys) - results.keys() else set()):
            results |= self._store.get(set(keys) - results.keys())
            self.work.cached += sum(key in results for key in keys)
            missing = {key: probe for key, probe in zip(keys, probes, strict=True) if key not in results}
            jobs = [ProbeJob(key, checkpoint, probe, self._inputs, self._dtype) for key, probe in missing.items()]
            results |= self._run(jobs, label)
        return [results[key] for key in keys]

    def _run(self, jobs: Sequence[ProbeJob], label: str) -> dict[str, Any]:
        results, problems = {}, []
        with progress_bar(label, len(jobs)) as advance:
            for job, outcome in self._pool.run(run_probe, jobs, split=lambda job: [job]):
                clips = [clip.files for clip in job.probe.clips]
                if isinstance(outcome, ReplicaDied) or isinstance(outcome[0], Failure):
                    cause = outcome if isinstance(outcome, ReplicaDied) else outcome[0].cause
                    problems.append(f"{clips[0]}: {cause}" if len(clips) == 1 else str(cause))
                else:
                    results[job.key], work = outcome
                    self._refuse_changed(self._watched(job.checkpoint).union(*(clip.paths for clip in clips)))
                    self._store.put({job.key: results[job.key]})
                    self.work += work
                    self.work.answered += 1
                advance(1)
        if problems:
            raise ProbeFailed(f"{label}: {len(problems):,} of {len(jobs):,} probes failed:\n{first_few(problems)}")
        return results
