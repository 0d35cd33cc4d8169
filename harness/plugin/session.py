"""Plan, fill, read: one process's state in a pytest run that uses our fixtures.

Under xdist only workers collect and only the controller has the terminal. So workers leave their plan in
a folder, and the controller fills it before any test starts, and then takes their calls.
"""

import atexit
import gc
from collections.abc import Iterable, Sequence
from functools import cache, cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest
from pydantic import BaseModel

from ..base.allocation import move_to_oldest_generation, rare_collections
from ..base.errors import InputError
from ..base.options import DECLARED, Options, read_options
from ..base.text import escaped_lines
from ..base.writing import write_text
from ..configuration import Configuration, Run
from ..results.result import Result
from ..results.verdict import Verdict
from . import channel, planning

if TYPE_CHECKING:
    from .driver import Driver


class Plan(BaseModel):
    needs: list[planning.Need] = []
    specs: set[str] = set()
    """Of the selected tests' models."""
    asks_later: bool = False
    error: str | None = None


class Session:
    def __init__(self, config: pytest.Config, meeting: tuple[str, str] | None) -> None:
        self._config, self._plan = config, Plan()
        self._meeting = meeting and (Path(meeting[0]), meeting[1])
        self._driver: Driver | None = None
        self._read = cache(self.call)
        atexit.register(gc.freeze)  # Or Python walks every result several times more before it exits.

    @cached_property
    def configuration(self) -> Configuration:
        return Configuration(self._options(DECLARED))

    def _options(self, names: Iterable[str]) -> Options:
        """A flag wins over its ini key. Paths in an ini file start at that file."""
        config, given, folders = self._config, {}, {}
        for name in names:
            given[name], folders[name] = config.getoption(f"av_{name}"), config.invocation_params.dir
            if given[name] is None and name != "update":
                folders[name] = config.inipath.parent if config.inipath else folders[name]
                try:
                    given[name] = config.getini(f"av_{name}")
                except pytest.UsageError as error:
                    raise InputError(f"av_{name}: {error}") from None
        return read_options(given, "--av-", folders)

    @rare_collections()
    def parametrize(self, metafunc: pytest.Metafunc) -> None:
        """Bad input is kept for later: raised here, it would be reported once per file and worker."""
        try:
            if not self._plan.error:
                planning.parametrize(metafunc, self.configuration)
        except InputError as error:
            self._plan.error = str(error)

    def select(self, items: Sequence[pytest.Item]) -> None:
        plan = self._plan
        try:
            plan.needs = [need for item in items for need in planning.needs_of(item)]
        except InputError as error:
            plan.error = plan.error or str(error)
        plan.specs = {names.run.spec for item in items if (names := planning.names_of(item))}
        plan.asks_later = any("av_model" in getattr(item, "fixturenames", ()) for item in items)
        if self._meeting:
            self._meeting[0].mkdir(mode=0o700, exist_ok=True)
            write_text(self._meeting[0] / "plan.json", plan.model_dump_json())

    @rare_collections()
    def fill(self, *, will_run: bool = True) -> None:
        from ..report.outputs import Outputs
        from .driver import Driver
        from .reporting import Reporter

        config, outputs = self._config, Outputs()
        plan = Plan.model_validate_json((self._meeting[0] / "plan.json").read_bytes()) if self._meeting else self._plan
        try:
            if is_real := not (config.option.collectonly or config.option.setupplan):
                outputs = Outputs.of(self._options(["json", "html", "markdown", "artifacts"]))
                outputs.withdraw()
            if plan.error and will_run:
                raise InputError(plan.error)
            if not (plan.specs and is_real and will_run):
                return
            self._driver = Driver(self.configuration, config.rootpath)
            self._driver.check_outputs(outputs, plan.specs)
            self._driver.fill(plan.needs)
        except InputError as error:
            outputs.report_error(error)
            raise pytest.UsageError(escaped_lines(str(error))) from None
        if not plan.asks_later:
            self._driver.runner.close()
        if self._meeting:
            channel.serve(self._driver, *self._meeting)
        config.pluginmanager.register(Reporter(self._driver, outputs))
        move_to_oldest_generation()

    def close(self) -> None:
        if self._driver:
            self._driver.runner.close()

    def call(self, method: str, *arguments: object) -> Any:
        if self._driver:
            return getattr(self._driver, method)(*arguments)
        assert self._meeting
        return channel.call(*self._meeting, method, *arguments)

    def result(self, run: Run) -> Result | None:
        return self._read("result", run)

    def verdict(self, run: Run) -> Verdict:
        return self._read("verdict", run)

    def stop_if_blocked(self, item: pytest.Item) -> None:
        """A missing baseline or answer is one failure, not one per test."""
        names = planning.names_of(item)
        blocked: list[str] = self._read("blocked", names.run) if names else []
        if names and item.nodeid in blocked:
            verdict = self.verdict(names.run)
            if verdict.status == "skipped":
                pytest.skip(verdict.reason)
            if item.nodeid != blocked[0]:
                pytest.skip(f"cannot be judged; see {blocked[0]}")
            pytest.fail("\n".join([verdict.reason, *verdict.details]), pytrace=False)
