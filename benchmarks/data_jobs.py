"""The jobs that load no model. Sizes are in multiples of AVHBench, or in clips."""

import json
import re
import time
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from random import Random

import av
import daily_omni_shape
from avhbench_shape import CLIPS, THINGS, avhbench_like_rows
from model_jobs import read, write, write_scenes
from processes import Contest, Measured, command, python, suite
from seeded_clips import write_seeded_clips

from avconflict.harness.compute.store import SETTLED_SECONDS
from avconflict.harness.model.checkpoints import BUILT_IN

REPEATS = 15
DATA = "--av-data=questions.json"


def predictions(folder: Path, times: int) -> Contest:
    size = _write_predictions(folder, times)
    suite(folder, "conflict", DATA, *_models("old"), "--av-update")
    ours = suite(folder, "conflict", DATA, *_models("new"), status=1)
    return Contest(size, ours, _naive(folder, "score"), _our_accuracies(folder), _naive_accuracies(folder))


def warm_store(folder: Path, times: int) -> Contest:
    size = _fill_store(folder, times)
    ours = suite(folder, "conflict", DATA)
    assert read(folder / "results.json")["work"]["answered"] == 0
    return Contest(size, ours, _naive(folder, "score"), _our_accuracies(folder), _naive_accuracies(folder))


def ranking(folder: Path, count: int) -> Contest:
    names = _write_checkpoints(folder, count)
    ours, naive = _evaluated(folder, names), python(folder, "-m", "naive_data", "rank", *names)
    (found,) = read(folder / "results.json")["comparisons"]
    mine = found["best"], {own["model"]: own["score"]["value"] for own in found["models"]}
    scores = {name: own[0] for name, own in read(folder / "naive.json").items()}
    size = f"{len(read(folder / 'questions.json')):,} questions, {count} checkpoints"
    return Contest(size, ours, naive, mine, (max(scores, key=scores.__getitem__), scores))


def choice(folder: Path, times: float) -> Contest:
    size = _write_choices(folder, times)
    ours, naive = _evaluated(folder, BUILT_IN), _naive(folder, "choice")
    return Contest(size, ours, naive, _our_accuracies(folder), _naive_accuracies(folder))


def diff(folder: Path, times: float) -> Contest:
    size = _gated(folder, times)
    ours, naive = command(folder, "diff", "baselines", "results.json", status=1), _naive(folder, "score")
    changes = re.findall(r"Failed checks of (\S+):\n  accuracy on all: .*, (\S+) points", ours.output)
    theirs = {model: f"{100 * slices['all'][3]:+.1f}" for model, slices in read(folder / "naive.json").items()}
    return Contest(size, ours, naive, changes, [(model, theirs[model]) for model, _ in changes])


def report(folder: Path, times: int) -> Contest:
    size = _gated(folder, times)
    ours = command(folder, "report", "results.json", "--baselines=baselines", "--html=report.html")
    naive, page = _naive(folder, "report"), (folder / "report.html").read_text()
    theirs = [f"{100 * slices['all']:.1f}" for slices in _naive_accuracies(folder).values()]
    return Contest(size, ours, naive, [shown for shown in theirs if f">{shown}" in page], theirs)


def cache(folder: Path, times: int) -> Contest:
    size = _fill_store(folder, times)
    ours, naive = command(folder, "cache", "--cache=cache"), python(folder, "-m", "naive_data", "cache")
    (count,) = re.findall(r"^answers +(\S+)", ours.output, re.MULTILINE)
    return Contest(size, ours, naive, count, f"{read(folder / 'naive.json'):,}")


def data_check(folder: Path, clips: int) -> Contest:
    write_seeded_clips(folder / "videos", [10] * clips)
    (folder / "videos" / "00001.mp4").write_bytes(b"damaged")
    rows = avhbench_like_rows(clips)
    write(folder / "questions.json", rows + rows[:2])
    ours = command(folder, "data", "check", "questions.json", "--json", status=1)
    naive, (found,) = (
        python(folder, "-m", "naive_data", "check"),
        json.loads(ours.output[ours.output.index("{") :])["files"],
    )
    mine = {
        "damaged": sorted(set(re.findall(r"(\d+)\.mp4", str(found["media"]["problems"])))),
        "repeated": len(found["repeats"]),
    }
    return Contest(f"{clips} clips of 10 s", ours, naive, mine, read(folder / "naive.json"))


def data_swap(folder: Path, clips: int) -> Contest:
    def lengths(videos: Path) -> Counter[int]:
        return Counter(av.open(path).streams.video[0].frames for path in videos.iterdir())

    write_seeded_clips(folder / "videos", [10] * clips, unrelated=True)
    classes = [["dog", "car", "rain", "bell"][number % 4] for number in range(clips)]
    rows = [{"video_id": f"{n:05}", "picture_class": own, "sound_class": own} for n, own in enumerate(classes)]
    write(folder / "sources.json", rows)
    ours, naive = (
        command(folder, "data", "swap", "sources.json", "--out=ours"),
        python(folder, "-m", "naive_data", "swap"),
    )
    return Contest(f"{clips} clips of 10 s", ours, naive, lengths(folder / "ours/videos"), lengths(folder / "naive"))


def help_text(folder: Path, _: int) -> Contest:
    ours, naive = _medians(folder, ["-m", "avconflict", "--help"], ["-m", "json.tool", "--help"])
    return Contest("beside `json.tool --help`", ours, naive, ours.output[:5].lower(), naive.output[:5])


def other_tests(folder: Path, _: int) -> Contest:
    (folder / "test_other.py").write_text("def test_other():\n    assert 1 + 1 == 2\n")
    ours, naive = _medians(folder, ["-m", "pytest", "-q"], ["-m", "pytest", "-q", "-p", "no:avconflict"])
    passed = (re.findall(r"\d+ passed", own.output) for own in (ours, naive))
    return Contest("beside pytest without the plugin", ours, naive, *passed)


def _medians(folder: Path, *commands: list[str]) -> list[Measured]:
    rounds = [[python(folder, *words) for words in commands] for _ in range(REPEATS)]
    return [sorted(own, key=lambda run: run.seconds)[REPEATS // 2] for own in zip(*rounds, strict=True)]


def _write_predictions(folder: Path, times: float, *, changed: float = 0.1) -> str:
    """Four models that are right 80% of the time. Some of each one's new answers are a coin's."""
    rows, random = avhbench_like_rows(round(CLIPS * times), seed=1), Random(0)
    write(folder / "questions.json", rows)
    for model in BUILT_IN:
        old = [row["label"] if random.random() < 0.6 else random.choice(["Yes", "No"]) for row in rows]
        new = [random.choice(["Yes", "No"]) if random.random() < changed else answer for answer in old]
        for side, said in [("old", old), ("new", new)]:
            write(folder / f"{model}-{side}.json", [r | {"prediction": a} for r, a in zip(rows, said, strict=True)])
    return f"{len(rows):,} questions, 4 models"


def _write_checkpoints(folder: Path, count: int) -> list[str]:
    """Each answers a tenth of the questions anew, and is then right more often than the last was."""
    rows, random = avhbench_like_rows(seed=1), Random(0)
    write(folder / "questions.json", rows)
    said, names = [random.choice(["Yes", "No"]) for _ in rows], [f"step-{step}" for step in range(count)]
    for step, name in enumerate(names):
        for place in random.sample(range(len(rows)), len(rows) // 10):
            said[place] = rows[place]["label"] if random.random() < step / count else random.choice(["Yes", "No"])
        write(folder / f"{name}.json", [row | {"prediction": own} for row, own in zip(rows, said, strict=True)])
    return names


def _write_choices(folder: Path, times: float) -> str:
    """With Daily-Omni's columns and numbers of clips, questions and slices. No two questions have the same words."""
    random, clips = Random(0), round(daily_omni_shape.CLIPS * times)

    def phrase(length: int) -> str:
        return " ".join(random.choices(THINGS, k=length))

    rows = [
        {
            "video_id": f"clip{number % clips}",
            "Question": f"At moment {number}, what follows the {phrase(8)}?",
            "Choice": [f"{letter}. The {phrase(5)}" for letter in "ABCD"],
            "Answer": random.choice("ABCD"),
            "Type": f"Type {random.randrange(6)}",
            "video_duration": f"{30 + 30 * (number % clips % 2)}s",
            "video_category": f"Category {number % clips % 11}",
        }
        for number in range(round(daily_omni_shape.QUESTIONS * times))
    ]
    write(folder / "questions.json", rows)
    for model in BUILT_IN:
        said = [row["Answer"] if random.random() < 0.4 else random.choice("ABCD") for row in rows]
        write(folder / f"{model}.json", [row | {"prediction": own} for row, own in zip(rows, said, strict=True)])
    return f"{len(rows):,} questions, 4 models"


def _evaluated(folder: Path, names: Iterable[str]) -> Measured:
    models = [f"{name}=predictions:{name}.json" for name in names]
    return command(folder, "eval", *models, "--data=questions.json", "--cache=cache", "--json=results.json")


def _gated(folder: Path, times: float) -> str:
    size = _write_predictions(folder, times)
    suite(folder, "conflict", DATA, *_models("old"), "--av-update")
    suite(folder, "conflict", DATA, *_models("new"), status=1)
    return size


def _fill_store(folder: Path, times: int) -> str:
    """Every clip is one small clip, with an ignored box at its end that makes its content its own."""
    write_scenes(folder / "seed", 1)
    content, size = min((folder / "seed/videos").iterdir()).read_bytes(), _write_predictions(folder, times, changed=0)
    (folder / "videos").mkdir()
    for video in {row["video_id"] for row in read(folder / "questions.json")}:
        (folder / "videos" / f"{video}.mp4").write_bytes(content + b"\0\0\0\x10free" + video.rjust(8).encode())
    time.sleep(SETTLED_SECONDS)
    suite(folder, "conflict", DATA, "-p", "made_up_answers", "--av-update")
    return size


def _models(side: str) -> list[str]:
    return [f"--av-model={model}=predictions:{model}-{side}.json" for model in BUILT_IN]


def _naive(folder: Path, job: str) -> Measured:
    return python(folder, "-m", "naive_data", job, *BUILT_IN)


def _our_accuracies(folder: Path) -> dict:
    runs = read(folder / "results.json")["runs"]
    return {run["model"]: {name: own["accuracy"]["value"] for name, own in run["metrics"].items()} for run in runs}


def _naive_accuracies(folder: Path) -> dict:
    found = read(folder / "naive.json")
    return {model: {name: own[0] for name, own in slices.items()} for model, slices in found.items()}
