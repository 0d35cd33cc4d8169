"""Functions for replicas to run, which must be importable there."""

import os
import subprocess
import time

import psutil

from avconflict.harness.compute.replicas import scratch_folder, time_limit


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


def read(path, placement):
    return path.read_text()


def variable(name, placement):
    return os.environ.get(name)


def unpicklable(_, placement):
    return lambda: None


def crash_with_a_child(file, placement):
    """The child is a fork, as a data loader's are, so it starts with all our descriptors."""
    if not (child := os.fork()):
        time.sleep(600)
    with file.open("a") as pids:
        print(child, file=pids)
    os._exit(3)


def place_when_released(release, placement):
    while not os.path.exists(release):  # noqa: PTH110 (a Path would be compared between the machines)
        time.sleep(0.01)
    return os.getpid()


def die_with_a_detached_helper(task, placement):
    file, how = task
    helper = subprocess.Popen(["sleep", "60"], start_new_session=True)
    with file.open("a") as pids:
        print(helper.pid, file=pids)
    double([how], placement)


def crash_with_scratch(file, placement):
    """First a fork, as a data loader's worker is, and then the replica itself."""
    if os.fork():
        os.wait()
    with scratch_folder() as folder:
        with file.open("a") as folders:
            print(folder, file=folders)
        os._exit(3)


def memory_after_products(row_counts, placement):
    import torch

    from avconflict.models.kernels.linear import linear

    weight, sizes = torch.ones(224, 224), []
    for rows in row_counts:
        linear(weight.new_ones(rows, 224), weight)
        sizes.append(psutil.Process().memory_info().rss)
    return sizes
