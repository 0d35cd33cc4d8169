"""A language model's scores of answers: from the store where it has them, and from its endpoint where it does not."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import astuple, dataclass
from functools import partial

from ...base.errors import InputError, first_few
from ...base.files import digest
from ...base.progress import progress_bar
from ...compute.fill import Failure, fill
from ...compute.pool import open_pool
from ...compute.replicas import ReplicaDied
from ...compute.store import Store
from ...model.door import run_in_models
from ...model.external import External

# Part of every score's key. Raise it with any change to the judge's instructions.
INSTRUCTIONS_VERSION = 1
MAX_FAILURES = 20

Scores = dict[str, float]


@dataclass(frozen=True)
class Submission:
    kind: str
    question: str
    reference: str
    answer: str


def judge_provenance(judge: External) -> dict[str, str]:
    return {"judge": f"{judge.name}, instructions {INSTRUCTIONS_VERSION}"}


def judge_scores(judge: External, submissions: Iterable[Submission], store: Store) -> dict[Submission, Scores]:
    """All of them, or an error: a mean over those that the judge happened to score would be another metric."""
    keys = {own: "verdict:" + digest(INSTRUCTIONS_VERSION, judge.target, astuple(own)) for own in submissions}
    by_key, failures = {key: own for own, key in keys.items()}, []

    def ask(missing: Sequence[str]) -> Iterator[dict[str, Scores]]:
        tasks, run = [(judge, by_key[key]) for key in missing], partial(run_in_models, "external.judge:run")
        with open_pool("cpu", None) as pool, progress_bar("Judging", len(tasks)) as advance:
            for (_, own), reply in pool.run(run, tasks, lambda task: [task], judge.serving.requests_at_once):
                if isinstance(reply, Failure | ReplicaDied):
                    failures.append(f"{own.answer[:60]!r}: {reply.cause if isinstance(reply, Failure) else reply}")
                    if len(failures) >= MAX_FAILURES:
                        return
                else:
                    yield {keys[own]: reply}
                advance(1)

    scores, _ = fill(store, by_key, ask, lambda _: store.lock(digest(judge.target)))
    if failures:
        raise InputError(
            f"the judge {judge.name} has no verdict on {len(keys) - len(scores):,} of {len(keys):,} answers. "
            f"The answers and its other verdicts are stored.\n{first_few(failures)}"
        )
    return {own: scores[key] for own, key in keys.items()}
