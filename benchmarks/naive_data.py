"""What a researcher's script does with results and clips, using none of our code.

`python -m naive_data JOB ARGUMENT...` writes what it found to `naive.json`.
"""

import json
import random
import sqlite3
import sys
from collections import Counter, defaultdict
from html import escape
from pathlib import Path

import av
import numpy as np


def interval(clips: dict[str, list[float]]) -> list[float]:
    """The mean of all clips' values, and its bounds."""
    from scipy.stats import bootstrap

    def ratio(hits: np.ndarray, sizes: np.ndarray, axis: int = -1) -> np.ndarray:
        return hits.sum(axis) / sizes.sum(axis)

    totals = np.array([(sum(own), len(own)) for own in clips.values()], dtype=float).T
    found = bootstrap(tuple(totals), ratio, paired=True, n_resamples=4000, batch=200, method="percentile", rng=0)
    return [round(float(ratio(*totals)), 6), *map(float, found.confidence_interval)]


def score(*models: str) -> dict:
    """Per model and slice, accuracy and its change with intervals over clips. We also give 20 other intervals."""
    found = {}
    for model in models:
        old, new = (json.loads(Path(f"{model}-{side}.json").read_text()) for side in ("old", "new"))
        matches = {row["video_id"]: row["label"] for row in new if row["task"] == "AV Matching"}
        rights, moves = (defaultdict(lambda: defaultdict(list)) for _ in range(2))
        for before, row in zip(old, new, strict=True):
            condition = {"Yes": "agreement", "No": "conflict", None: "unlabelled"}[matches.get(row["video_id"])]
            was, now = (own["prediction"].split()[0].strip(",.") == row["label"] for own in (before, row))
            for name in {"all", condition, row["task"], f"{row['task']}/{condition}".removesuffix("/unlabelled")}:
                rights[name][row["video_id"]].append(now)
                moves[name][row["video_id"]].append(now - was)
        found[model] = {name: [*interval(rights[name]), *interval(moves[name])] for name in rights}
    return found


def rank(*models: str) -> dict:
    """Per model, balanced accuracy within tasks and its change from the first, with intervals. We score every slice."""
    found, first = {}, None
    for model in models:
        rows = json.loads(Path(f"{model}.json").read_text())
        sizes = Counter((row["task"], row["label"]) for row in rows)
        shares = {task: 1 / (1 / sizes[task, "Yes"] + 1 / sizes[task, "No"]) for task, _ in sizes}
        weights = np.array([shares[row["task"]] / sizes[row["task"], row["label"]] for row in rows])
        worth = weights / weights.mean() * [row["prediction"] == row["label"] for row in rows]
        first = worth if first is None else first
        scores, moves = defaultdict(list), defaultdict(list)
        for row, before, now in zip(rows, first, worth, strict=True):
            scores[row["video_id"]].append(now)
            moves[row["video_id"]].append(now - before)
        found[model] = [*interval(scores), *interval(moves)]
    return found


def choice(*models: str) -> dict:
    """Per model and slice, accuracy with its interval. We also match rows by content, and rank the models."""
    found = {}
    for model in models:
        rights = defaultdict(lambda: defaultdict(list))
        for row in json.loads(Path(f"{model}.json").read_text()):
            for name in "all", row["Type"], f"duration/{row['video_duration']}", f"category/{row['video_category']}":
                rights[name][row["video_id"]].append(row["prediction"].strip()[:1] == row["Answer"])
        found[model] = {name: interval(own) for name, own in rights.items()}
    return found


def report(*models: str) -> dict:
    from matplotlib.figure import Figure

    found, figure = score(*models), Figure()
    figure.add_subplot().bar(models, [found[model]["all"][0] for model in models])
    figure.savefig("naive.svg")
    rows = [row.values() for model in models for row in json.loads(Path(f"{model}-new.json").read_text())]
    table = "".join("<tr>" + "".join(f"<td>{escape(cell)}" for cell in row) for row in rows)
    Path("naive.html").write_text(f"<pre>{escape(json.dumps(found))}</pre><img src=naive.svg><table>{table}</table>")
    return found


def check() -> dict:
    rows = json.loads(Path("questions.json").read_text())
    damaged = []
    for video in sorted({row["video_id"] for row in rows}):
        try:
            with av.open(f"videos/{video}.mp4") as clip:
                for _ in clip.decode():
                    pass
        except av.FFmpegError:
            damaged.append(video)
    repeats = Counter((row["video_id"], row["text"]) for row in rows)
    return {"damaged": damaged, "repeated": sum(count > 1 for count in repeats.values())}


def swap() -> None:
    """Encodes each picture again under each of its two sounds, as video editing libraries do."""
    rows = json.loads(Path("sources.json").read_text())
    Path("naive").mkdir()
    for row in rows:
        other = random.choice([own for own in rows if own["sound_class"] != row["sound_class"]])
        for sound in (row, other):
            _join(*(own["video_id"] for own in (row, sound)))


def _join(picture: str, sound: str) -> None:
    with (
        av.open(f"videos/{picture}.mp4") as seen,
        av.open(f"videos/{sound}.mp4") as heard,
        av.open(f"naive/{picture}-{sound}.mp4", "w") as output,
    ):
        source = seen.streams.video[0]
        decoder = source.codec_context
        video = output.add_stream("libx264", source.average_rate, width=decoder.width, height=decoder.height)
        audio = output.add_stream("aac", 16_000, layout="mono")
        for stream, frames in [(video, seen.decode(video=0)), (audio, heard.decode(audio=0))]:
            for frame in [*frames, None]:
                output.mux(stream.encode(frame))


def cache() -> int:
    rows = sqlite3.connect("cache/store.sqlite").execute("SELECT * FROM entries")
    return sum(key.startswith("answer:") for key, *_ in rows)


if __name__ == "__main__":
    job = {own.__name__: own for own in (score, rank, choice, report, check, swap, cache)}[sys.argv[1]]
    Path("naive.json").write_text(json.dumps(job(*sys.argv[2:])))
