"""Importing and scoring make many objects that stay alive, which the cycle collector would walk again and again."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

OBJECTS_PER_COLLECTION = 1_000_000
# Python 3.12 freezes a few hundred objects by itself. A program that freezes its heap has thousands.
MOST_FROZEN_BY_PYTHON = 1000


@contextmanager
def rare_collections() -> Iterator[None]:
    usual = gc.get_threshold()
    gc.set_threshold(OBJECTS_PER_COLLECTION)
    try:
        yield
    finally:
        gc.set_threshold(*usual)


def move_to_oldest_generation() -> None:
    """On the way there, live objects would be walked three times. Not if it would thaw what the user froze."""
    if gc.get_freeze_count() <= MOST_FROZEN_BY_PYTHON:
        gc.freeze()
        gc.unfreeze()
