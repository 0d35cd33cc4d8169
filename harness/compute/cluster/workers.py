"""One Dask worker and its replicas, as the driver sees them."""

import pickle
import threading
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from distributed import Client

from ..devices import Placement
from ..replicas import ReplicaDied, ReplicaLeft, Returned, Sent, unpack
from . import host
from .files import Parcel, refuse_other_files
from .host import Offer

RENEW_SECONDS = 2.0
# A worker or scheduler that takes longer over a small request is given up on.
REPLY_SECONDS = 60.0


def in_background(function: Callable[[], Returned]) -> Future[Returned]:
    """Unlike an executor's threads, this one does not hold up an exit."""
    future: Future[Returned] = Future()

    def run() -> None:
        with suppress(InvalidStateError):  # It was given up on.
            try:
                future.set_result(function())
            except Exception as error:
                future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


class RemoteWorker:
    def __init__(self, client: Client, address: str) -> None:
        self.address = address
        self.offer: Offer | None = None
        self.replicas: list[RemoteReplica] = []
        self.is_ours: bool | None = None
        """False while another run has it, and None until we have asked."""
        self._client = client
        self._dropped = threading.Event()
        self._pending: set[Future[Any]] = set()
        self._lock = threading.Lock()

    @property
    def is_gone(self) -> bool:
        return self._dropped.is_set()

    def survey(self, devices: str | None) -> Offer | str | None:
        """Its offer, or why it cannot be used, or None if it did not reply."""
        try:
            return self._ask(host.survey, devices, seconds=REPLY_SECONDS)
        except ReplicaLeft:
            return None
        except Exception as error:
            return f"it cannot run avconflict: {type(error).__name__}: {error}"

    def hold(self, is_busy: Callable[[], bool]) -> None:
        """Renews our claim until the worker is dropped, and then gives it back."""
        try:
            while not self.is_gone:
                self.is_ours = self._ask(host.claim, self._client.id, is_busy(), seconds=REPLY_SECONDS)
                self._dropped.wait(RENEW_SECONDS)
            self._ask(host.release, self._client.id, seconds=REPLY_SECONDS)
        finally:
            self.drop()

    def drop(self) -> None:
        with self._lock:
            self._dropped.set()
            pending = list(self._pending)
        for future in pending:
            with suppress(InvalidStateError):
                future.set_exception(self._departure())

    def submit(self, index: int, placement: Placement, parcel: Parcel) -> Future[Any]:
        with self._lock:
            future = in_background(partial(self._call, index, placement, parcel))
            self._pending.add(future)
        future.add_done_callback(self._forget)
        return future

    def _forget(self, future: Future[Any]) -> None:
        with self._lock:
            self._pending.discard(future)

    def _call(self, index: int, placement: Placement, parcel: Parcel) -> Any:
        if self.is_gone:
            raise self._departure()
        outcome = self._ask(host.call, self._client.id, index, placement, parcel.content)
        if outcome is None:
            self.is_ours = None
            raise self._departure()
        if isinstance(outcome, ReplicaDied):
            raise ReplicaDied(f"{outcome} (on the worker {self.address})")
        reply, stamps = pickle.loads(outcome)
        refuse_other_files(parcel.paths, stamps, partial(self._ask, host.hash_file), self.address)
        return unpack(reply)

    def _ask(self, function: Callable[..., object], *arguments: object, seconds: float | None = None) -> Any:
        """Only a failure to get through is taken for a departure. What fails in the worker is raised as it is."""
        try:
            replies = self._client.run(
                function, *arguments, workers=[self.address], on_error="return", callback_timeout=seconds
            )
        except Exception as error:
            replies = {self.address: ConnectionError(error)}
        reply = replies[self.address]
        if isinstance(reply, OSError):
            self.drop()
            raise self._departure() from reply
        if isinstance(reply, Exception) and not isinstance(reply, ReplicaDied):
            raise reply
        return reply

    def _departure(self) -> ReplicaLeft:
        return ReplicaLeft(f"its worker was lost each time it was tried, last of all {self.address}")


@dataclass(frozen=True)
class RemoteReplica:
    worker: RemoteWorker
    index: int
    placement: Placement
    gpus: set[str]

    def submit(self, function: Callable[[Sent, Placement], Returned], task: Sent) -> Future[Returned]:
        return self.worker.submit(self.index, self.placement, Parcel((function, task)))
