"""A real Dask scheduler and its workers, each a process that knows no address but 127.0.0.1."""

import json
import os
import subprocess
import sys
from contextlib import suppress

import psutil
from distributed import Client
from support.live_run import kill, processes_in, python_path, replicas_in, wait_until

# Without a host, Dask picks one by the route to a public DNS server. Its HTTP server runs even with no dashboard.
LOOPBACK = ["--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0"]


class DaskCluster:
    def __init__(self, folder):
        self._folder = folder
        self.workers = {}
        self._processes = {}
        self.scheduler = self._start("scheduler", "dask_scheduler", "--port=0", "--scheduler-file=scheduler.json")
        self.address = wait_until(self._address)
        self.client = Client(self.address, set_as_default=False)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.client.close()
        for name in self._processes:
            self.kill(name)

    def _address(self):
        with suppress(OSError, ValueError):
            return json.loads((self.folder("scheduler") / "scheduler.json").read_text())["address"]

    def folder(self, name):
        return self._folder / name

    def _start(self, name, module, *options, **env):
        folder = self.folder(name)
        folder.mkdir(exist_ok=True)
        with (folder / "log").open("w") as log:
            self._processes[name] = subprocess.Popen(
                [sys.executable, "-m", f"distributed.cli.{module}", *LOOPBACK, *options],
                cwd=folder,
                env=os.environ | {"PYTHONPATH": python_path(), "TMPDIR": str(folder)} | env,
                stdout=log,
                stderr=log,
            )
        return self._processes[name]

    def add_worker(self, name, nanny=False, **env):
        options = [self.address, f"--name={name}", "--nthreads=1", "--nanny" if nanny else "--no-nanny"]
        self._start(name, "dask_worker", *options, **env)
        self.workers[name] = wait_until(lambda: self.present().get(name))

    def present(self):
        return {worker["name"]: address for address, worker in self.client.scheduler_info()["workers"].items()}

    def kill(self, name):
        """Only Dask's own processes, so that replicas have to go by themselves."""
        process = self._processes[name]
        if process.poll() is None:
            family = [psutil.Process(process.pid), *psutil.Process(process.pid).children()]
            kill([member for member in family if "avconflict" not in " ".join(member.cmdline()[1:])])
            process.wait()
        wait_until(lambda: not processes_in(self.folder(name)), 30)

    def remove_worker(self, name):
        self.kill(name)
        wait_until(lambda: name not in self.present())
        del self.workers[name]

    def replicas(self):
        return [replica for name in self.workers for replica in replicas_in(self.folder(name))]
