"""What the speed benchmarks share: questions, the engine as a replica runs it, and a table of ratios from one run."""

import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

from avhbench_shape import avhbench_like_rows
from tabulate import tabulate
from videollama2_model import write_model

from avconflict.harness.compute.devices import Placement, core_count
from avconflict.harness.data.prompting import Prompt, Prompting
from avconflict.harness.media.clip_files import ClipFiles
from avconflict.harness.media.perturbations import Inputs
from avconflict.harness.model.checkpoints import Checkpoint, find_checkpoint
from avconflict.harness.model.decoders import Decoder
from avconflict.harness.model.jobs import Answer, ClipRequests, Job, Outcome, Request
from avconflict.harness.model.kinds import CLIPS_PER_JOB
from avconflict.models.family import Family
from avconflict.models.loading import load_family
from avconflict.models.runner import RunningJob
from avconflict.training.scenes.dataset import write_dataset

# Neither the demo's nor the training clips'.
SCENE_SEED = 3

Asked = Sequence[tuple[Path, Prompt]]
Result = TypeVar("Result")


@contextmanager
def scratch_clips(count: int) -> Iterator[tuple[Path, list[Path]]]:
    """A scratch folder, and in it clips that share no picture or sound."""
    with tempfile.TemporaryDirectory() as name:
        write_dataset(Path(name), scenes_per_class=-(-count // 6), seed=SCENE_SEED, conflicts=False)
        yield Path(name), sorted(Path(name, "videos").iterdir())[:count]


def avhbench_spread(clips: Sequence[Path]) -> Asked:
    rows = avhbench_like_rows(len(clips))
    return [(clips[int(row["video_id"])], Prompting().prompt(row["text"], yes_no=True)) for row in rows]


def benchmark_model(folder: Path) -> Checkpoint:
    write_model(folder / "videollama2")
    return find_checkpoint(str(folder / "videollama2"))


def both_kernels(checkpoint: Checkpoint) -> tuple[Family, Family]:
    """On torch's stock linear layers, as other tools run it, and as we load it."""
    stock, ours = (load_family(checkpoint.base, "float32", ["cpu"], stock_kernels=stock) for stock in (True, False))
    return stock, ours


def engine(
    family: Family, checkpoints: Sequence[Checkpoint], asked: Asked, decoders: Sequence[str] = ("greedy",)
) -> list[Answer]:
    """From clip files to answers, by checkpoint, then decoder, then question."""
    requests = defaultdict(list)
    for checkpoint in checkpoints:
        for decoder in map(Decoder.parse, decoders):
            for path, prompt in asked:
                requests[path].append(Request(f"{sum(map(len, requests.values())):09}", checkpoint, decoder, prompt))
    clips, outcome = (
        [ClipRequests(ClipFiles.of(path), Inputs(), tuple(own)) for path, own in requests.items()],
        Outcome(),
    )
    for start in range(0, len(clips), CLIPS_PER_JOB):
        job = Job(tuple(clips[start : start + CLIPS_PER_JOB]), "float32")
        running = RunningJob(family, job, Placement(("cpu",), core_count()), outcome)
        running.read()
        running.answer()
    answers = [reply for _, reply in sorted(outcome.replies.items()) if isinstance(reply, Answer)]
    assert len(answers) == len(outcome.replies), outcome.replies
    return answers


def tokens(answers: Sequence[Answer]) -> list[list[int]]:
    return [answer.tokens for answer in answers]


def timed(work: Callable[[], Result]) -> tuple[float, Result]:
    start = time.perf_counter()
    result = work()
    return time.perf_counter() - start, result


def race(title: str, references: Mapping[str, Callable[[], object]], ours: Mapping[str, Callable[[], object]]) -> None:
    """Times each way of doing one job, and fails unless all give the same result."""
    measured = {name: timed(work) for name, work in {**references, **ours}.items()}
    results = [result for _, result in measured.values()]
    assert all(result == results[0] for result in results), f"{title}: the results differ: {measured}"
    rows = [
        [name, f"{seconds:.1f}", *(f"{measured[reference][0] / seconds:.2f}x" for reference in references)]
        for name, (seconds, _) in measured.items()
    ]
    print(f"\n{title}\n{tabulate(rows, ['', 'Seconds', *(f'Against {name}' for name in references)])}", flush=True)
