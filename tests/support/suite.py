"""Runs the suite and the commands as a user does, in a process of their own."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from avconflict.harness.data.datasets import DEMO_FILE

DEMO_VIDEOS = DEMO_FILE.parent / "videos"
PYTEST = ["-m", "pytest", "-pno:cacheprovider", "-pno:hypothesispytest"]
SUITE = [*PYTEST, "--pyargs", "avconflict.suites.conflict"]


@dataclass
class Finished:
    status: int
    output: str
    results: dict | None = None

    def answers(self, run=0):
        return {key: item["answer"] for key, item in self.results["runs"][run]["items"].items()}


def python(folder, *arguments, **env):
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, env=os.environ | env, timeout=600)
    return Finished(done.returncode, done.stdout + done.stderr)


def command(folder, *arguments, **env):
    return python(folder, "-m", "avconflict", *arguments, **env)


def suite_by(run_pytest, folder, options, name):
    """With `folder` as the rootdir, and the store and baselines inside it."""
    results = Path(folder) / "results.json"
    results.unlink(missing_ok=True)
    own = [f"--rootdir={folder}", f"--av-json={results}", f"--av-cache={folder}/cache"]
    finished = run_pytest(folder, "--pyargs", f"avconflict.suites.{name}", *own, *options)
    finished.results = json.loads(results.read_text()) if results.exists() else None
    return finished


def suite(folder, *options, name="conflict", **env):
    return suite_by(lambda folder, *arguments: python(folder, *PYTEST, *arguments, **env), folder, options, name)
