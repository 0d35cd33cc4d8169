"""Processes that decode for a replica on an accelerator.

PyAV takes and drops the GIL for every packet. In the replica's own threads, that starves the one that feeds the GPU.
"""

from collections.abc import Callable
from functools import cache
from pathlib import Path
from queue import LifoQueue
from typing import Any, TypeVar

import numpy as np

from ..compute.devices import Placement
from ..compute.replicas import Replica, ReplicaDied, scratch_folder
from .container import MediaError

MAX_HELPERS = 16

Returned = TypeVar("Returned")


class Decoding:
    """In this process. A long clip's stretches are decoded on so many `threads`."""

    def __init__(self, threads: int = 1) -> None:
        self.threads = threads

    def __call__(self, function: Callable[..., Returned], source: object, *arguments: object) -> Returned:
        return function(source, *arguments)


in_this_process = Decoding()


@cache
def decoding_for(placement: Placement) -> Decoding:
    threads = min(placement.threads, MAX_HELPERS)
    return Decoding(threads) if placement.kind == "cpu" else Helpers(threads)


class Helpers(Decoding):
    """Each starts when it is first needed, and ends with this process."""

    def __init__(self, count: int) -> None:
        super().__init__(count)
        self.replicas = [Replica(Placement(("cpu",), 1)) for _ in range(count)]
        self._idle: LifoQueue[Replica] = LifoQueue()
        for replica in self.replicas:
            self._idle.put(replica)

    def __call__(self, function: Callable[..., Returned], source: object, *arguments: object) -> Returned:
        helper = self._idle.get()
        try:
            with scratch_folder() as folder:
                file = folder / "decoded.npy"
                result: Returned = helper.submit(_decode, (function, (source, *arguments), file)).result()
                return np.load(file) if file.exists() else result
        except ReplicaDied as death:
            raise MediaError(f"{source}: could not be decoded: {death}") from None
        finally:
            self._idle.put(helper)


def _decode(task: tuple[Callable[..., Any], tuple[object, ...], Path], placement: Placement) -> Any:
    """An array goes by a file, which is read in one call. A pipe would take the GIL again for each small piece."""
    function, arguments, file = task
    result = function(*arguments)
    if not isinstance(result, np.ndarray):
        return result
    np.save(file, result)
    return None
