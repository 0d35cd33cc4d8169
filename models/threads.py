"""Which threads run the model, and which decode.

Each thread that uses torch keeps a team of OpenMP workers for as long as it lives. While there are more workers than
cores, libgomp lets them sleep between operations, and waking them takes longer than a small operation does.
"""

from collections.abc import Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache

from avconflict.harness.compute.devices import Placement

model_thread = ThreadPoolExecutor(1)
"""Jobs decode side by side, but take turns here, so that there is only one team."""
_shared = cache(ThreadPoolExecutor)


def readers(placement: Placement) -> AbstractContextManager[Executor]:
    """Beside an accelerator the jobs in hand share them, and so the replica's cores."""
    return brief_threads(placement.threads) if placement.kind == "cpu" else nullcontext(_shared(placement.threads))


@contextmanager
def brief_threads(count: int) -> Iterator[Executor]:
    """They end with the block, and their teams with them."""
    threads = ThreadPoolExecutor(count)
    try:
        yield threads
    finally:
        threads.shutdown(wait=False, cancel_futures=True)  # Ctrl-C must not wait for a decoder.
