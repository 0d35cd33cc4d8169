"""The entry point. It loads in every pytest run, so it imports nothing of weight until a fixture is used."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Generator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from ..base.options import REPEATABLE, SWITCHES, VALUES, ini_key

if TYPE_CHECKING:
    from ..mechanism.analysis import Analysis, Drift
    from ..results.result import Run
    from ..results.verdict import Change
    from .planning import Case
    from .results import SliceResult
    from .session import Session

NUMBERS = ("N", "POINTS", "SECONDS")
SESSION = pytest.StashKey["Session"]()
SHARED_FOLDER = pytest.StashKey[Path]()


def _session(config: pytest.Config) -> Session:
    if SESSION not in config.stash:
        from .session import Session

        config.stash[SESSION] = Session(config)
    return config.stash[SESSION]


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("avconflict", "audio-visual benchmarks")
    for name, (metavar, text) in REPEATABLE.items():
        group.addoption(f"--av-{name}", action="append", metavar=metavar, help=f"{text}. Repeatable")
        parser.addini(ini_key(name), f"{text}. One per line", type="linelist")
    for name, (metavar, text) in VALUES.items():
        group.addoption(f"--av-{name}", metavar=metavar, help=text)
        parser.addini(ini_key(name), text, type=str | int | float if metavar in NUMBERS else str, default=None)
    for name, text in SWITCHES.items():
        group.addoption(f"--av-{name}", action="store_true", default=None, help=text)
        parser.addini(ini_key(name), text, type="bool")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "av_gate(*metrics): the metrics that av_change is parametrized over")
    config.addinivalue_line("markers", "av_slices(*patterns): the slices that av_slice and av_change are limited to")
    config.addinivalue_line("markers", "av_decoders: by default every decoder on mini-actc, each compared with greedy")
    config.addinivalue_line("markers", "av_kind(name): run on the data's captions or qa rows, not on its Yes/No ones")
    config.addinivalue_line("markers", "av_probe(name): the analysis that av_analysis and av_drifts give")


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if "av_case" in metafunc.fixturenames:
        _session(metafunc.config).parametrize(metafunc)


@pytest.hookimpl(wrapper=True)
def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> Generator[None]:
    """-k also matches folder names, so `-k conflict` would select all of suites/conflict, not the conflict slices."""
    names = {}
    if SESSION in config.stash:
        ours = [item for item in items if "av_case" in getattr(item, "fixturenames", ())]
        folders = {node for item in ours for node in item.listchain() if isinstance(node, pytest.Directory)}
        names = {node: node.name for node in folders if "conflict" in node.name.lower()}
    for node in names:
        node.name = ""
    try:
        return (yield)
    finally:
        for node, name in names.items():
            node.name = name


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node: Any) -> None:
    # Only a name: the folder is made if a worker has a plan to leave there.
    unused = Path(tempfile.gettempdir()) / f"avconflict-{os.urandom(16).hex()}"
    node.workerinput["avconflict_folder"] = str(node.config.stash.setdefault(SHARED_FOLDER, unused))


@pytest.hookimpl(tryfirst=True)
def pytest_collection_finish(session: pytest.Session) -> None:
    config = session.config
    if SESSION in config.stash:
        _session(config).select(session.items)
        if hasattr(config, "workerinput"):
            _session(config).share_plan(Path(config.workerinput["avconflict_folder"]))


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_node_collection_finished(node: Any) -> None:
    config = node.config
    if SESSION not in config.stash and config.stash[SHARED_FOLDER].exists():
        _session(config).adopt_plan(config.stash[SHARED_FOLDER])
        _session(config).fill()


@pytest.hookimpl(tryfirst=True)
def pytest_runtestloop(session: pytest.Session) -> None:
    config = session.config
    will_run = not session.testsfailed or config.option.continue_on_collection_errors
    if SESSION in config.stash and not hasattr(config, "workerinput") and will_run:
        _session(config).fill()


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_call(item: pytest.Item) -> None:
    if SESSION in item.config.stash:
        _session(item.config).stop_if_blocked(item)


def pytest_unconfigure(config: pytest.Config) -> None:
    if SHARED_FOLDER in config.stash:
        shutil.rmtree(config.stash[SHARED_FOLDER], ignore_errors=True)


@pytest.fixture
def av_case(request: pytest.FixtureRequest) -> Case:
    """The names of this test's model, dataset, decoder, slice and metric."""
    case: Case = request.param
    return case


@pytest.fixture
def av_run(av_case: Case, pytestconfig: pytest.Config) -> Run | None:
    """One model's answers and metrics on one data set with one decoder."""
    return _session(pytestconfig).judged(av_case).run


@pytest.fixture
def av_slice(av_case: Case, pytestconfig: pytest.Config) -> SliceResult:
    """One slice of a run: its items, and each metric with its interval."""
    from .results import slice_result

    run = _session(pytestconfig).judged(av_case).run
    assert run is not None, "av_slice cannot be used together with av_analysis"
    return slice_result(run, str(av_case.slice))


@pytest.fixture
def av_change(av_case: Case, pytestconfig: pytest.Config) -> Change | None:
    """One metric of one slice against its baseline. Choose metrics with the av_gate marker."""
    comparison = _session(pytestconfig).judged(av_case).verdict.comparison
    # Without a comparison, the test is stopped before its body runs.
    return comparison.change(str(av_case.slice), str(av_case.metric)) if comparison else None


@pytest.fixture
def av_analysis(av_case: Case, pytestconfig: pytest.Config) -> Analysis | None:
    """One look inside one model on one data set. Choose which with the av_probe marker."""
    return _session(pytestconfig).judged(av_case).analysis


@pytest.fixture
def av_drifts(av_analysis: Analysis | None, av_case: Case, pytestconfig: pytest.Config) -> list[Drift] | None:
    """The gated values of that analysis that have left their baseline's interval."""
    return _session(pytestconfig).judged(av_case).verdict.drifts
