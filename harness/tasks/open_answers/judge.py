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
from ...model.reuse import Rechecked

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

    def __str__(self) -> str:
        return repr(self.answer[:60])


def judge_provenance(judge: External) -> dict[str, str]:
    return {"judge": f"{judge.name}, instructions {INSTRUCTIONS_VERSION}"}


def judge_scores(judge: External, submissions: Iterable[Submission], store: Store) -> dict[Submission, Scores]:
    """All of them, or an error: a mean over those that the judge happened to score would be another metric."""
    keys = {own: "verdict:" + digest(INSTRUCTIONS_VERSION, judge.target, astuple(own)) for own in submissions}
    by_key, run = {key: own for own, key in keys.items()}, partial(run_in_models, "external.judge:run")
    failures: dict[str, str] = {}

    def ask(wanted: Sequence[str], label: str = "Judging") -> Iterator[dict[str, Scores]]:
        tasks = [(judge, by_key[key]) for key in wanted]
        with progress_bar(label, len(tasks)) as advance:
            for (_, own), reply in pool.run(run, tasks, lambda task: [task], judge.serving.requests_at_once):
                if isinstance(reply, Failure | ReplicaDied):
                    cause = reply.cause if isinstance(reply, Failure) else reply
                    failures[keys[own]] = f"{own}: {cause}"
                    if len(failures) >= MAX_FAILURES:
                        return
                else:
                    failures.pop(keys[own], None)
                    yield {keys[own]: reply}
                advance(1)

    def ask_again(stored: list[str]) -> dict[str, Scores]:
        return {key: scores for batch in ask(stored, "Checking the judge") for key, scores in batch.items()}

    identity = digest("judge", judge.target)
    shelf = Rechecked(store, "verdict", f"the judge {judge.name}", identity, by_key, ask_again, _in_words)
    with open_pool("cpu", None) as pool:
        scores, _ = fill(shelf, by_key, ask, lambda _: store.lock(digest(judge.target)))
    if failures:
        lacking = len(failures.keys() | (by_key.keys() - scores.keys()))
        raise InputError(
            f"the judge {judge.name} has no verdict on {lacking:,} of {len(keys):,} answers. "
            f"The answers and its other verdicts are stored.\n{first_few(list(failures.values()))}"
        )
    return {own: scores[key] for own, key in keys.items()}


def _in_words(scores: Scores) -> str:
    return ", ".join(f"{name} {value:g}" for name, value in sorted(scores.items()))
