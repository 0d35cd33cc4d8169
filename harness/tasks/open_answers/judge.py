"""Gets a judge's verdicts: from the store where it has them, and from its endpoint where it does not."""

from collections.abc import Iterable
from dataclasses import astuple, dataclass
from pkgutil import resolve_name

from ...base.errors import InputError, first_few
from ...base.files import digest
from ...base.progress import progress_bar
from ...compute.devices import Placement
from ...compute.pool import open_pool
from ...compute.replicas import ReplicaDied
from ...compute.store import Store
from ...data.questions import Kind
from ...model.external import External
from ...model.jobs import Failure

# Part of every verdict's key. Raise it with any change to the judge's instructions.
INSTRUCTIONS_VERSION = 1
MAX_FAILURES = 20

Scores = dict[str, float]


@dataclass(frozen=True)
class Submission:
    kind: Kind
    question: str
    reference: str
    answer: str


def judge_provenance(judge: External) -> dict[str, str]:
    return {"judge": f"{judge.name}, instructions {INSTRUCTIONS_VERSION}"}


def get_verdicts(judge: External, submissions: Iterable[Submission], store: Store) -> dict[Submission, Scores]:
    """All of them, or an error: a mean over those that the judge happened to score would be another metric."""
    keys = {own: "verdict:" + digest(INSTRUCTIONS_VERSION, judge.target, astuple(own)) for own in submissions}
    verdicts = store.get(keys.values())
    tasks = [(judge, own) for own, key in keys.items() if key not in verdicts]
    failures = []
    with open_pool("cpu", None) as pool, progress_bar("Judging", len(tasks)) as advance:
        for (_, own), reply in pool.run(_judge_in_replica, tasks, lambda task: [task], judge.serving.requests_at_once):
            if isinstance(reply, Failure | ReplicaDied):
                failures.append(f"{own.answer[:60]!r}: {reply.cause if isinstance(reply, Failure) else reply}")
                if len(failures) >= MAX_FAILURES:
                    break
            else:
                verdicts[keys[own]] = reply
                store.put({keys[own]: reply})
            advance(1)
    if failures:
        raise InputError(
            f"the judge {judge.name} has no verdict on {len(keys) - len(verdicts):,} of {len(keys):,} answers. "
            f"The answers and its other verdicts are stored.\n{first_few(failures)}"
        )
    return {own: verdicts[key] for own, key in keys.items()}


def _judge_in_replica(task: tuple[External, Submission], placement: Placement) -> Scores | Failure:
    reply: Scores | Failure = resolve_name("avconflict.models.external.judge:verdict")(*task)
    return reply
