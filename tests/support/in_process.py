"""As support/suite.py, but in this process, which saves a second of imports each time."""

import io
import json
import sys
from contextlib import chdir, contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path
from unittest import mock

import pytest
from support.suite import Finished

from avconflict.cli import main

UNUSED = [f"-pno:{name}" for name in ("cacheprovider", "hypothesispytest", "faulthandler", "unraisableexception")]


@contextmanager
def _inside(folder):
    """What is imported from the folder is forgotten afterwards."""
    output, before = io.StringIO(), set(sys.modules)
    try:
        with chdir(folder), redirect_stdout(output), redirect_stderr(output), mock.patch("sys.path", list(sys.path)):
            yield output
    finally:
        for name in sys.modules.keys() - before:
            if str(getattr(sys.modules[name], "__dict__", {}).get("__file__")).startswith(str(folder)):
                del sys.modules[name]


def command(folder, *arguments):
    typed = mock.patch("sys.argv", ["avconflict", *map(str, arguments)])
    with _inside(folder) as output, typed, pytest.raises(SystemExit) as ending:
        main()
    return Finished(ending.value.code, output.getvalue())


def run_pytest(folder, *arguments):
    with _inside(folder) as output:
        status = pytest.main([*UNUSED, "--capture=sys", "--tb=line", *map(str, arguments)])
    return Finished(status, output.getvalue())


def suite(folder, *options, name="conflict"):
    results = Path(folder) / "results.json"
    results.unlink(missing_ok=True)
    own = [f"--rootdir={folder}", f"--av-json={results}", f"--av-cache={folder}/cache"]
    finished = run_pytest(folder, "--pyargs", f"avconflict.suites.{name}", *own, *options)
    finished.results = json.loads(results.read_text()) if results.exists() else None
    return finished
