"""As support/suite.py, but in this process, which saves a second of imports each time."""

import io
import sys
from contextlib import chdir, contextmanager, redirect_stderr, redirect_stdout
from unittest import mock

import pytest
from support.suite import Finished, suite_by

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
    return suite_by(run_pytest, folder, options, name)
