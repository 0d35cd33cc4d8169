"""Times each suite and command as a whole process, beside a naive script that must find the same.

python benchmarks/run.py                  every job, small and large
python benchmarks/run.py conflict diff    only these
python benchmarks/run.py --gpu            the 7B models, on as much as AVHBench and Daily-Omni hold
"""

import tempfile
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

import avhbench_shape
import daily_omni_shape
import data_jobs
import model_jobs
import typer
from processes import Contest, Measured

from avconflict.harness.compute.devices import cuda_count

JOBS = {
    "conflict": (model_jobs.conflict, 6, 60),
    "videollama2": (model_jobs.videollama2, 2, 20),
    "daily-omni": (model_jobs.daily_omni, 1, 2),
    "captions": (model_jobs.captions, 6, 60),
    "qa": (model_jobs.qa, 2, 20),
    "senses": (model_jobs.senses, 48, 48),
    "decoding": (model_jobs.decoding, 1, 5),
    "mechanism": (model_jobs.mechanism, 2, 16),
    "ask": (model_jobs.ask, 1, 20),
    "train": (model_jobs.train, 1, 10),
    "predictions": (data_jobs.predictions, 1, 10),
    "warm-store": (data_jobs.warm_store, 1, 10),
    "ranking": (data_jobs.ranking, 5, 50),
    "choice": (data_jobs.choice, 1, 10),
    "diff": (data_jobs.diff, 1, 10),
    "report": (data_jobs.report, 1, 10),
    "cache": (data_jobs.cache, 1, 10),
    "data-check": (data_jobs.data_check, 4, 40),
    "data-swap": (data_jobs.data_swap, 4, 20),
    "help": (data_jobs.help_text, 1, 1),
    "other-tests": (data_jobs.other_tests, 1, 1),
}
GPU_JOBS = {
    "avhbench": (partial(model_jobs.avhbench, device="cuda:0"), 20, avhbench_shape.CLIPS),
    "daily-omni": (partial(model_jobs.daily_omni, device="cuda:0", shape="full"), 8, daily_omni_shape.CLIPS),
}


def row(name: str, contest: Contest) -> str:
    def cost(measured: Measured) -> str:
        return f"{measured.seconds:,.{2 if measured.seconds < 1 else 1}f} s, {measured.peak_bytes / 1e9:.2f} GB"

    ratio = contest.naive.seconds / contest.ours.seconds
    return f"| `{name}` | {contest.size} | {cost(contest.ours)} | {cost(contest.naive)} | {ratio:.1f}x |"


def main(
    names: Annotated[list[str] | None, typer.Argument(help=", ".join(JOBS | GPU_JOBS))] = None,
    size: Literal["small", "large", "both"] = "both",
    gpu: bool = False,
) -> None:
    jobs = GPU_JOBS if gpu else JOBS
    if unknown := set(names or ()) - jobs.keys():
        raise SystemExit(f"No job {min(unknown)!r}. Choose from {', '.join(jobs)}")
    if gpu and not cuda_count():
        raise SystemExit("--gpu needs a CUDA device")
    print("| Job | Input | Ours | Naive | Ratio |\n| --- | --- | --- | --- | --- |")
    for name in names or jobs:
        job, small, large = jobs[name]
        for amount in dict.fromkeys({"small": [small], "large": [large], "both": [small, large]}[size]):
            with tempfile.TemporaryDirectory() as folder:
                print(row(name, job(Path(folder), amount)), flush=True)


if __name__ == "__main__":
    typer.run(main)
