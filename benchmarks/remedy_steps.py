"""`train lora` and `train dpo` against a plain loop, on the seeded Qwen2.5-Omni.

    python benchmarks/remedy_steps.py [lora|dpo]

Each side has a process of its own, for its peak memory. Ours first runs an epoch, with the encoding of its clips.
"""

import resource
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from unittest.mock import patch

from measure import scratch_clips, timed
from omni_model import write_omni_model
from plain_training import PlainTrainer
from tabulate import tabulate

from avconflict.harness.base.options import Options
from avconflict.models.loading import load_family
from avconflict.training import stages
from avconflict.training.loop import Trainer
from avconflict.training.plan import Stage, make_plan

CLIPS, BATCH, TIMED_STEPS = 6, 2, 2
EPOCH = CLIPS // BATCH
SETTINGS = {"steps": EPOCH + TIMED_STEPS, "batch_size": BATCH, "validation_share": 0, "gradient_checkpointing": False}

Measured = tuple[float, float, float]
"""The first loss, seconds per step of the second epoch, and peak gigabytes."""


def stage_of(method: str, folder: Path, name: str) -> Stage:
    options = Options(cache=folder / name / "cache", dtype="float32")
    data, model = folder / "questions.json", str(folder / "model")
    return Stage(method, data, folder / name / "out", model, settings=SETTINGS, options=options)


def ours(stage: Stage, *, stock_kernels: bool = False) -> Measured:
    steps = []

    class TimedTrainer(Trainer):
        def step(self, step: int) -> float:
            steps.append(timed(partial(super().step, step)))
            return steps[-1][1]

    with patch.multiple(stages, Trainer=TimedTrainer, load_family=partial(load_family, stock_kernels=stock_kernels)):
        stages.train(stage)
    return steps[0][1], sum(seconds for seconds, _ in steps[EPOCH:]) / TIMED_STEPS, peak_gigabytes()


def plain(stage: Stage) -> Measured:
    plan = make_plan(stage)
    trainer = PlainTrainer(Path(stage.model), stage.name, plan.recipe)
    first = trainer.step(plan.schedule.batch(0))
    seconds, _ = timed(lambda: [trainer.step(plan.schedule.batch(EPOCH + step)) for step in range(TIMED_STEPS)])
    return first, seconds / TIMED_STEPS, peak_gigabytes()


def peak_gigabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


if __name__ == "__main__":
    sides = {"plain loop": plain, "ours": ours, "ours, on stock layers": partial(ours, stock_kernels=True)}
    rows = []
    with scratch_clips(CLIPS) as (folder, _):
        write_omni_model(folder / "model")
        for method in sys.argv[1:] or ("lora", "dpo"):
            measured = {}
            for index, (name, side) in enumerate(sides.items()):
                with ProcessPoolExecutor(1, get_context("forkserver")) as process:
                    measured[name] = process.submit(side, stage_of(method, folder, f"{method}-{index}")).result()
            first_loss, slow, _ = measured["plain loop"]
            assert all(abs(loss - first_loss) < 1e-4 for loss, *_ in measured.values()), f"losses differ: {measured}"
            rows += [[method, name, own, f"{slow / own:.1f}x", peak] for name, (_, own, peak) in measured.items()]
    print(tabulate(rows, ["Method", "", "Seconds per step", "Ratio", "Peak GB"], floatfmt=".2f"))
