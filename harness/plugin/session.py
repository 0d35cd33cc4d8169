"""Plan, fill, read: one process's state in a pytest run that uses our fixtures.

Under xdist only workers collect and only the controller has the terminal. So workers leave their plan in
a folder, and the controller leaves the judged runs there before any test starts.
"""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import pytest
from pydantic import BaseModel

from ..base.errors import InputError
from ..base.files import digest
from ..base.text import escaped_lines
from ..base.writing import write_text
from ..configuration import Options
from . import planning as cases
from .configuration import read_options
from .planning import Case, PlannedTest
from .results import Judged

PLAN_FILE = "plan.json"


class Plan(BaseModel):
    tests: list[PlannedTest] = []
    error: str | None = None


class Session:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self.plan = Plan()
        self.shared_folder: Path | None = None
        self._judged: dict[tuple[str, str, str], Judged] = {}

    @cached_property
    def options(self) -> Options:
        return read_options(self._config)

    def parametrize(self, metafunc: pytest.Metafunc) -> None:
        """Bad input is kept for later: raised here, it would be reported once per file and worker."""
        try:
            if not self.plan.error:
                cases.parametrize(metafunc, self.options)
        except InputError as error:
            self.plan.error = str(error)

    def select(self, items: Sequence[pytest.Item]) -> None:
        self.plan.tests = cases.plan(items)

    def share_plan(self, folder: Path) -> None:
        self.shared_folder = folder
        folder.mkdir(mode=0o700, exist_ok=True)
        write_text(folder / PLAN_FILE, self.plan.model_dump_json())

    def adopt_plan(self, folder: Path) -> None:
        self.shared_folder = folder
        self.plan = Plan.model_validate_json((folder / PLAN_FILE).read_bytes())

    def fill(self) -> None:
        from .driver import Driver
        from .reporting import Reporter, check_outputs

        try:
            if self.plan.error:
                raise InputError(self.plan.error)
            if not self.plan.tests or self._config.option.collectonly or self._config.option.setupplan:
                return
            check_outputs(self.options, {test.case.model for test in self.plan.tests})
            driver = Driver(self.options, self.plan.tests)
            reporter = Reporter(self.options, driver.judged, driver.work)
            for judged in driver.judged:
                self._judged[judged.key] = judged
                if self.shared_folder:
                    write_text(self.shared_folder / digest(judged.key), judged.model_dump_json())
        except InputError as error:
            raise pytest.UsageError(escaped_lines(str(error))) from None
        self._config.pluginmanager.register(reporter)

    def judged(self, case: Case) -> Judged:
        if case.run_key not in self._judged:
            assert self.shared_folder is not None
            content = (self.shared_folder / digest(case.run_key)).read_bytes()
            self._judged[case.run_key] = Judged.model_validate_json(content)
        return self._judged[case.run_key]

    def stop_if_blocked(self, item: pytest.Item) -> None:
        """A missing baseline or answer is one failure, not one per test."""
        case = cases.case_of(item)
        if case is None:
            return
        judged = self.judged(case)
        if judged.skipped:
            pytest.skip(escaped_lines(judged.skipped))
        if item.nodeid in judged.blocked[1:]:
            pytest.skip(f"cannot be judged; see {judged.blocked[0]}")
        if item.nodeid in judged.blocked:
            pytest.fail(escaped_lines(str(judged.verdict.problem)), pytrace=False)
