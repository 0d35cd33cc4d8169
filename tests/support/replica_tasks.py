"""Functions for replicas to run, which must be importable there."""

import os
import time

from avconflict.harness.replicas import time_limit


def double(numbers, placement):
    if "crash" in numbers:
        os._exit(3)
    if "hang" in numbers:
        with time_limit(0.1):
            time.sleep(60)
    return [2 * number for number in numbers]


def where(_, placement):
    time.sleep(0.05)
    return os.getpid(), os.environ["OMP_NUM_THREADS"]
