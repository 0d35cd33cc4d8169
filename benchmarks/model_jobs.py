"""The jobs that run a model. Each takes an empty folder and a size, and starts from an empty store."""

import json
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from random import Random
from types import SimpleNamespace

import daily_omni_shape
import numpy as np
from avhbench_shape import avhbench_like_rows
from processes import Contest, Measured, command, python, suite
from seeded_clips import write_seeded_clips

from avconflict.harness.base.text import counted
from avconflict.harness.data.choice_prompts import PLAIN, filled
from avconflict.harness.data.prompting import OPEN_TOKENS, Prompting

MINI = "mini-actc"
# Neither the demo's nor the training clips'.
SCENE_SEED = 4
OPEN_QUESTIONS = ("What makes the sound?", "What can be seen?", "What colour is the background?")


def write_scenes(folder: Path, count: int) -> list[dict]:
    """Clips that share no picture, in `videos/`. Returns their rows."""
    from avconflict.training.scenes.dataset import write_dataset

    write_dataset(folder, scenes_per_class=-(-count // 6), seed=SCENE_SEED, conflicts=False)
    kept = sorted(path.stem for path in (folder / "videos").iterdir())[:count]
    return [row for row in read(folder / "questions.json") if row["video_id"] in kept]


def read(path: Path):
    return json.loads(path.read_text())


def write(path: Path, content: object) -> None:
    path.write_text(json.dumps(content))


def conflict(folder: Path, clips: int) -> Contest:
    videos = sorted({row["video_id"] for row in write_scenes(folder, clips)})
    rows = [row | {"video_id": videos[int(row["video_id"])]} for row in avhbench_like_rows(clips, seed=1)]
    return _answer_both_ways(folder, "conflict", rows, MINI)


def captions(folder: Path, clips: int) -> Contest:
    rows = [row for row in write_scenes(folder, clips) if row["task"] == "AV Captioning"]
    return _answer_both_ways(folder, "captions", rows, MINI)


def qa(folder: Path, clips: int) -> Contest:
    videos = {row["video_id"] for row in write_scenes(folder, clips)}
    rows = [{"video_id": video, "text": text, "label": "dog"} for video in videos for text in OPEN_QUESTIONS]
    return _answer_both_ways(folder, "qa", rows, MINI)


def senses(folder: Path, clips: int) -> Contest:
    """Against our own conflict suite, run once as it is and once under each perturbation."""
    from avconflict.harness.tasks.senses.metrics import PERTURBATIONS

    def run(name: str, store: str, *options: str) -> tuple[Measured, list[dict]]:
        chosen = f"--av-model={MINI}", f"--av-limit={clips}", f"--av-cache={store}", "--av-update", "--av-exact"
        measured = suite(folder, name, *chosen, *options)
        return measured, list(read(folder / "results.json")["runs"][0]["items"].values())

    ours, items = run("senses", "audit")
    together = [
        [item["reading"] or "" for item in items],
        *([i["under"][name] for i in items] for name in PERTURBATIONS),
    ]
    runs = [
        run("conflict", "plain"),
        *(run("conflict", name, f"--av-perturb={own}") for name, own in PERTURBATIONS.items()),
    ]
    apart = Measured(sum(own.seconds for own, _ in runs), max(own.peak_bytes for own, _ in runs), "")
    readings = [[item["reading"] or "" for item in own] for _, own in runs]
    return Contest(f"{len(items):,} questions on {clips} clips, 11 ways", ours, apart, together, readings)


def videollama2(folder: Path, clips: int) -> Contest:
    return _answer_both_ways(folder, "conflict", _seeded(folder, clips), "./model", loop="authors")


def decoding(folder: Path, clips: int) -> Contest:
    options = ["--av-decoder=avcd:alpha=0.5,beta=0.2"]
    return _answer_both_ways(folder, "decoding", _seeded(folder, clips), "./model", options, loop="avcd")


def daily_omni(folder: Path, clips: int, device: str = "cpu", shape: str = "narrow") -> Contest:
    """With the question after the clip. A real model writes a letter and stops, so the seeded one gets two tokens."""
    seconds, rows = daily_omni_shape.daily_omni_like(clips)
    write_seeded_clips(folder / "videos", seconds, daily_omni_shape.SIZE)
    write(folder / "questions.json", rows)
    head = ["--two-letters"] * (device != "cpu")
    python(folder, "-m", "omni_model", "model", f"--shape={shape}", f"--device={device}", *head)
    ours, items = _ours(folder, "choice", "./model", [f"--av-devices={device}", "--av-max-new-tokens=2"])

    def naive(sample: list[dict]) -> tuple[Measured, dict]:
        asked = [(f"videos/{own['video']}.mp4", filled(PLAIN, SimpleNamespace(**own)).text, 2) for own in sample]
        write(folder / "asked.json", asked)
        return python(folder, "-m", "naive_omni", "model", f"--device={device}"), read(folder / "naive.json")

    return _beside_a_sample(ours, items, naive, 30, device)


def avhbench(folder: Path, clips: int, device: str) -> Contest:
    """VideoLLaMA2 at full size."""
    write(folder / "questions.json", _seeded(folder, clips, "--full", f"--device={device}"))
    ours, items = _ours(folder, "conflict", "./model", [f"--av-devices={device}"])
    loop = "answer", "./model", "--loop=authors", f"--device={device}"
    return _beside_a_sample(ours, items, lambda sample: _naive(folder, "conflict", sample, *loop), 150, device)


def _beside_a_sample(
    ours: Measured, items: list[dict], loop: Callable[[list[dict]], tuple[Measured, dict]], most: int, device: str
) -> Contest:
    """The loop takes at most so many of the questions, and its time is scaled up."""
    sample = Random(0).sample(items, min(most, len(items)))
    naive, found = loop(sample)
    naive = replace(naive, seconds=naive.seconds + found["seconds_each"] * (len(items) - len(sample)))
    answers = [item["answer"] for item in sample]
    differing = sum(mine != theirs for mine, theirs in zip(answers, found["answers"], strict=True))
    size = _size(items) + f"; {differing} of {len(sample)} sampled answers differ" * bool(differing)
    # A GPU's half precision flips near-ties, and seeded weights put every answer near one.
    allowed = 0 if device == "cpu" else 0.1 * len(sample)
    return Contest(size, ours, naive, answers, found["answers"], lambda *_: differing <= allowed)


def mechanism(folder: Path, questions: int) -> Contest:
    """The exact audit of two layers. We also run a random ablation of each head, which the naive side does not."""
    write(folder / "questions.json", write_scenes(folder, questions))
    options = "-k", "heads", f"--av-questions={questions}", "--av-layers=22-23", "--av-screen=0"
    ours = suite(folder, "mechanism", "--av-data=questions.json", f"--av-model={MINI}", "--av-update", *options)
    (audit,) = read(folder / "results.json")["analyses"]
    from avconflict.harness.data.datasets import load_dataset

    items = [vars(own) for own in load_dataset(str(folder / "questions.json")).questions if own.id in audit["items"]]
    naive, pushes = _naive(folder, "conflict", items, "audit", MINI, 22, 23)
    signs = np.array([1 if item["label"] == "Yes" else -1 for item in items])
    theirs = [float(np.mean(signs * own)) for own in pushes.values()]
    mine = [audit["metrics"][head]["logit_delta"]["value"] for head in pushes]
    return Contest(f"{len(pushes)} heads, {len(items)} questions", ours, naive, mine, theirs, _close)


def ask(folder: Path, questions: int) -> Contest:
    write_scenes(folder, 1)
    clip = min((folder / "videos").iterdir())
    texts = [f"{row['text']} Answer yes or no." for row in avhbench_like_rows(60, seed=2)]
    texts = list(dict.fromkeys(texts))[:questions]
    ours = command(folder, "ask", MINI, clip, *texts, "--cache=cache", "--json")
    write(folder / "asked.json", [(str(clip), text, OPEN_TOKENS) for text in texts])
    naive = python(folder, "-m", "naive_models", "answer", MINI)
    answers = [row["answer"] for row in json.loads(ours.output.splitlines()[-1])]
    return Contest(
        f"{counted(len(texts), 'question')} on 1 clip", ours, naive, answers, read(folder / "naive.json")["answers"]
    )


def train(folder: Path, steps: int) -> Contest:
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    write(folder / "questions.json", write_scenes(folder, 12))
    options = "--data=questions.json", "--out=ours", f"--steps={steps}", "--align-steps=0", "--cache=cache"
    ours, naive = command(folder, "train", "actc", *options), python(folder, "-m", "naive_models", "train", steps)
    mine, theirs = (
        [event.value for event in EventAccumulator(str(folder / side / "logs")).Reload().Scalars("loss")]
        for side in ("ours", "naive")
    )
    return Contest(f"{counted(steps, 'step')} of 4 clips, from 12", ours, naive, mine, theirs, _close)


def _close(ours: object, naive: object) -> bool:
    return np.allclose(ours, naive, rtol=0, atol=1e-3)


def _seeded(folder: Path, clips: int, *options: str) -> list[dict]:
    write_seeded_clips(folder / "videos", [10] * clips)
    python(folder, "-m", "videollama2_model", "model", *options)
    return avhbench_like_rows(clips, seed=1)


def _answer_both_ways(
    folder: Path, name: str, rows: list[dict], model: str, options: Sequence[str] = (), loop: str = "generate"
) -> Contest:
    write(folder / "questions.json", rows)
    ours, items = _ours(folder, name, model, options)
    naive, found = _naive(folder, name, items, "answer", model, f"--loop={loop}")
    return Contest(_size(items), ours, naive, [item["answer"] for item in items], found["answers"])


def _size(items: list[dict]) -> str:
    return f"{counted(len(items), 'question')} on {counted(len({item['video'] for item in items}), 'clip')}"


def _ours(folder: Path, name: str, model: str, options: Sequence[str]) -> tuple[Measured, list[dict]]:
    store = "--av-update", "--av-exact"  # A seeded model's answers may never read as yes or no.
    measured = suite(folder, name, "--av-data=questions.json", f"--av-model={model}", *store, *options)
    return measured, list(read(folder / "results.json")["runs"][-1]["items"].values())


def _naive(folder: Path, name: str, items: list[dict], *arguments: object) -> tuple[Measured, dict]:
    suffix = Prompting.qa_suffix * (name == "qa")
    prompts = [Prompting().prompt(i["text"], yes_no=i["label"] in ("Yes", "No"), suffix=suffix) for i in items]
    asked = [(f"videos/{i['video']}.mp4", own.text, own.max_new_tokens) for i, own in zip(items, prompts, strict=True)]
    write(folder / "asked.json", asked)
    return python(folder, "-m", "naive_models", *arguments), read(folder / "naive.json")
