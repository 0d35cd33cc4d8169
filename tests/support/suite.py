"""Runs the suite and the commands as a user does, in a process of their own."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from avconflict.harness.data.datasets import DEMO_FILE

DEMO_VIDEOS = DEMO_FILE.parent / "videos"
SUITE = [
    "-m",
    "pytest",
    "--pyargs",
    "avconflict.suites.conflict",
    "-p",
    "no:cacheprovider",
    "-p",
    "no:hypothesispytest",
]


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


def suite(folder, *options, name="conflict", **env):
    """With `folder` as the rootdir, and the store and baselines inside it."""
    results = Path(folder) / "results.json"
    results.unlink(missing_ok=True)
    own = [f"--rootdir={folder}", f"--av-json={results}", f"--av-cache={folder}/cache"]
    finished = python(
        folder, *(word.replace("suites.conflict", f"suites.{name}") for word in SUITE), *own, *options, **env
    )
    finished.results = json.loads(results.read_text()) if results.exists() else None
    return finished
