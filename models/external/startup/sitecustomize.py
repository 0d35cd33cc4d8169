"""Logs the code that a Python process runs, apart from installed packages.

A worker's own Python imports this as it starts, so it needs nothing but the standard library of Python 3.8.
"""
# Importing pathlib would slow the start of every process.
# ruff: noqa: PTH100, PTH113, PTH116, PTH120, PTH123

import os
import sys
import time
from importlib.machinery import PathFinder
from importlib.util import module_from_spec

LOG_VARIABLE = "AVCONFLICT_CODE_LOG"
# Installed packages, and where libraries keep the code that they generate or copy.
NOT_OWN = ("/site-packages/", "/dist-packages/", "/.cache/", "/torchinductor_", "/transformers_modules/")


def log_code(log: str) -> None:
    started, standard_library = time.time(), os.path.dirname(os.__file__) + os.sep

    def on_event(event: str, arguments: "tuple[object, ...]") -> None:
        # Any way of running a source file ends in `exec`. Only an extension module's `import` names a file.
        if event != "exec" and event != "import":
            return
        file = getattr(arguments[0], "co_filename", None) if event == "exec" else arguments[1]
        if not isinstance(file, str) or file.startswith(standard_library) or any(part in file for part in NOT_OWN):
            return
        # A file that is newer than the process is one that it generated.
        if os.path.isfile(file) and os.stat(file).st_ctime <= started and os.path.isfile(log):
            with open(log, "ab") as paths:
                paths.write(os.fsencode(os.path.abspath(file)) + b"\0")

    sys.addaudithook(on_event)


if __name__ == "sitecustomize":
    if hasattr(sys, "addaudithook") and os.access(os.environ.get(LOG_VARIABLE, ""), os.W_OK):
        log_code(os.environ[LOG_VARIABLE])
    # The environment may have a module of this name too.
    sys.path[:] = [entry for entry in sys.path if entry != os.path.dirname(__file__)]
    hidden = PathFinder.find_spec(__name__)
    if hidden and hidden.loader:
        sys.modules[__name__] = module_from_spec(hidden)
        hidden.loader.exec_module(sys.modules[__name__])
