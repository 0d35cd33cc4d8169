"""Spreads tasks over replicas, and finds the task to blame when one dies."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass
from importlib.metadata import version
from types import TracebackType
from typing import Generic, Self

from avconflict.harness.devices import Placement, place_replicas
from avconflict.harness.errors import InputError
from avconflict.harness.replicas import Replica, ReplicaDied, Result, Task

MAX_DEATHS_IN_A_ROW = 6
LIBRARIES = ("torch", "transformers", "peft", "av")


@dataclass(frozen=True)
class _Attempt(Generic[Task]):
    task: Task
    is_retry: bool = False


class Pool:
    """One replica per placement, started when it is first needed."""

    def __init__(self, placements: Sequence[Placement]) -> None:
        self._placements = placements
        self._replicas: dict[int, Replica] = {}
        self.kind = placements[0].kind
        self.libraries = {name: version(name) for name in LIBRARIES}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        self.close()

    def close(self) -> None:
        while self._replicas:
            self._replicas.popitem()[1].close()

    def run(
        self,
        function: Callable[[Task, Placement], Result],
        tasks: Iterable[Task],
        split: Callable[[Task], Sequence[Task]],
        depth: int = 1,
        replicas: int | None = None,
    ) -> Iterator[tuple[Task, Result | ReplicaDied]]:
        """Yields results as they arrive, keeping `depth` tasks in each replica, or in the first `replicas` only.

        A task whose replica died is `split`, and each part tried once more with a replica to itself.
        """
        waiting = deque(_Attempt(task) for task in tasks)
        running: dict[Future[Result], tuple[int, _Attempt[Task]]] = {}
        deaths_in_a_row = 0
        while waiting or running:
            for slot in list(range(len(self._placements[:replicas]))) * depth:
                in_hand = [attempt for used, attempt in running.values() if used == slot]
                if waiting and _has_room(in_hand, waiting[0], depth):
                    attempt = waiting.popleft()
                    running[self._replica(slot).submit(function, attempt.task)] = slot, attempt
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                _, attempt = running.pop(future)
                try:
                    result = future.result()
                except ReplicaDied as death:
                    if not attempt.is_retry:
                        waiting.extendleft(_Attempt(part, is_retry=True) for part in reversed(split(attempt.task)))
                        continue
                    yield attempt.task, death
                    deaths_in_a_row += 1
                    if deaths_in_a_row >= MAX_DEATHS_IN_A_ROW:  # No single task is to blame.
                        while waiting:
                            yield waiting.popleft().task, death
                else:
                    deaths_in_a_row = 0
                    yield attempt.task, result

    def _replica(self, slot: int) -> Replica:
        if slot in self._replicas and not self._replicas[slot].alive:
            self._replicas.pop(slot).close()
        if slot not in self._replicas:
            self._replicas[slot] = Replica(self._placements[slot])
        return self._replicas[slot]


def open_pool(devices: str | None, cluster: str | None) -> Pool:
    if cluster:
        raise InputError("clusters are not supported")
    return Pool(place_replicas(devices))


def _has_room(in_hand: Sequence[_Attempt[Task]], following: _Attempt[Task], depth: int) -> bool:
    return not in_hand or (len(in_hand) < depth and not any(attempt.is_retry for attempt in (*in_hand, following)))
