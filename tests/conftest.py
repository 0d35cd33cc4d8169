import gc
import os
import sys
from functools import cache
from pathlib import Path

import pytest

from avconflict.harness.base.allocation import rare_collections
from avconflict.harness.compute.replicas import HUGE_PAGES, KEEP_FREED_MEMORY

# These start first, so that no worker is left alone with one at the end.
SLOWEST = (
    "process_faults",
    "cluster",
    "avcd_oracle",
    "report_questions",
    "training",
    "runs_with_a_model",
    "calibration",
)
SLOWEST += ("videollama2", "remedies", "mechanism_suite", "trainer_callback", "early_stopping", "outsider")


def pytest_addoption(parser):
    parser.addoption("--gpus", action="store_true", help="leave the GPUs visible, for test_accelerators.py")


def pytest_configure(config):
    # Given no path, pytest loads this file too, so a user's `--pyargs` run in a clone must get none of what follows.
    if config.option.pyargs:
        return
    from hypothesis import settings

    settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
    settings.load_profile("seeded")

    os.environ["HF_HUB_OFFLINE"] = "1"
    os.environ["no_proxy"] = "127.0.0.1"  # Where the stand-in servers are.
    os.environ["COLUMNS"] = "120"  # Tables are laid out for the terminal.
    # The models are tiny and the tests run side by side, where threads that spin for work only slow one another.
    os.environ |= {"OMP_NUM_THREADS": "1", "OMP_WAIT_POLICY": "PASSIVE"}
    os.environ |= KEEP_FREED_MEMORY | HUGE_PAGES  # xdist's workers run models, as replicas do.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # Or each of hundreds of processes compiles our source anew.
    # The other tests compare with exact values from a CPU, and the product would choose a GPU.
    if not config.getoption("gpus", False):
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    config.option.loadscopereorder = False  # xdist would start with the files that have the most tests.


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    with rare_collections():
        return (yield)


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    places = {f"test_{name}": place for place, name in enumerate(SLOWEST)}
    items.sort(key=lambda item: places.get(item.path.stem, len(places)))


@pytest.fixture(scope="session", autouse=True)
def usual_allocator_for_children():
    """glibc read these as this process started. Their padding would count against a child's memory limit."""
    for name in KEEP_FREED_MEMORY:
        os.environ.pop(name, None)


@pytest.fixture(scope="module", autouse=True)
def frozen_heap():
    """Or each full collection, as at every load of a model, walks all that was imported and cached so far."""
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="module", autouse=True)
def own_accelerator():
    """accelerate keeps one precision for the life of a process."""
    yield
    if state := sys.modules.get("accelerate.state"):
        state.AcceleratorState._reset_state(reset_partial_state=True)


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """The hub's too, or a test could pass only where a model has been downloaded."""
    cache_home, downloads = (str(tmp_path_factory.mktemp(name)) for name in ("cache", "downloads"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("huggingface_hub.constants.HF_HUB_CACHE", downloads)
        patch.setenv("HF_HUB_CACHE", downloads)
        patch.setenv("XDG_CACHE_HOME", cache_home)
        yield


@pytest.fixture(scope="session")
def public_data():
    """Other people's data, which we may not ship."""
    if "AVCONFLICT_TEST_DATA" not in os.environ:
        pytest.skip("set AVCONFLICT_TEST_DATA to a folder that holds avhbench/ and predictions/")
    return Path(os.environ["AVCONFLICT_TEST_DATA"]).resolve()


@pytest.fixture(scope="session")
def tiny_mini(tmp_path_factory):
    from support.tiny_mini import write_tiny_mini

    return write_tiny_mini(tmp_path_factory.mktemp("models") / "tiny")


@pytest.fixture(scope="session")
def folders(tmp_path_factory):
    """Of the seeded transformers models, by name. Leave them unchanged."""
    from support.families import MODELS

    return cache(lambda name: MODELS[name][0](tmp_path_factory.mktemp(name)))


@pytest.fixture(scope="module")
def families(folders):
    from support.families import load

    return cache(lambda name: load(folders(name)))


@pytest.fixture(scope="session")
def uneven_clip(tmp_path_factory):
    """Not square, and sampled at a rate that gives Qwen3-Omni fractional positions."""
    from support.families import write_clip

    return write_clip(tmp_path_factory.mktemp("clips") / "uneven.mov", frames=19, rate=7, sound_seconds=2.3)
