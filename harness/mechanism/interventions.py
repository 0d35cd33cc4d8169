"""Steering along the prior's direction, and damping it: fitted on some clips, and scored on others."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ..base.errors import NotApplicable
from ..base.files import file_name
from ..base.text import listed
from ..data.questions import Question
from ..model.interventions import Kind, SavedIntervention, write_intervention
from ..model.variants import clip_mark
from ..results.display import POINTS, Table
from ..results.items import Item, Slice
from ..results.result import Result
from ..tasks.yes_no.decoder_effects import COMPARED, in_words
from ..tasks.yes_no.metrics import score_change
from . import samples
from .analysis import Analysis, AnalysisTask, drifting, layers_in
from .audit import Readings
from .probes import Probe, decode_array, encode_array

if TYPE_CHECKING:
    from .study import Study

# The paper proposes layers 20 to 24 of 28.
SPAN = 20 / 28, 25 / 28
RANDOM = " (random)"


class Interventions(AnalysisTask):
    metrics = drifting(POINTS, accuracy_change=0.02) | drifting(d_prime_change=0.1, criterion_change=0.1)

    def measure(self, study: "Study") -> Analysis:
        layers, _, scored, arrays = _fitted(study)
        analysis = study.start(self, scored, layers=f"{layers[0]}-{layers[-1]}", strengths=_strengths(study))
        if (artifacts := study.options.artifacts) and study.checkpoint.folders:
            save_interventions(study, artifacts / file_name(analysis.dataset) / analysis.folder)
        names = {name: (*trial, "directions") for name, trial in _trials(study).items()}
        names |= {name + RANDOM: (*trial, "random") for name, trial in _trials(study).items()}
        settings = {"layers": layers, "trials": list(names.values())}
        probes = [Probe("sweep", (clip,), settings, arrays) for clip in study.clips(scored)]
        results = study.probe(probes, "Intervening")
        trials = {name: [r for result in results for r in result["trials"][index]] for index, name in enumerate(names)}
        add_interventions(analysis, scored, [reading for result in results for reading in result["clean"]], trials)
        return analysis

    def tables(self, results: Sequence[Analysis]) -> Iterator[Table]:
        for trials in results:
            rows = []
            for name in sorted(trials.metrics, key=lambda name: list(trials.metrics).index(name.removesuffix(RANDOM))):
                changes = {metric: trials.metrics[name][f"{metric}_change"] for metric in COMPARED}
                cells = [own.unit.interval(trials.metrics[name][key], signed=True) for key, own in self.metrics.items()]
                rows.append([name, *cells, in_words(changes)])
            where = f"in layers {trials.provenance['probe']['layers']}"
            title = (
                f"Interventions on {trials.label} {where}: changes on {len(trials.items)} held-out questions.\n"
                "Accuracy is in points. A random trial goes as far along a random direction"
            )
            headers = ["Trial", "Accuracy", "d'", "Criterion", "Verdict"]
            yield Table(f"interventions on {trials.model_and_setup} {where}", title, headers, rows)

    def remarks_on(self, result: Result) -> Iterator[str]:
        changes = {name: row["accuracy_change"] for name, row in result.metrics.items() if not name.endswith(RANDOM)}
        raised = [name for name, own in changes.items() if (own.low or 0) > 0]
        lowered = [name for name, own in changes.items() if (own.high or 0) < 0]
        said = [f"accuracy rises under {listed(raised)}" if raised else "no trial clearly raises accuracy"]
        controls = {name: row["accuracy_change"] for name, row in result.metrics.items() if name not in changes}
        if raised and (alike := [name for name, own in controls.items() if (own.low or 0) > 0]):
            said.append(f"it also rises under {listed(alike)}, so the prior's direction may not be the cause")
        if lowered:
            worst = POINTS.cell(-min(changes[name].value or 0 for name in lowered), symbol=True)
            said.append(f"it falls under {listed(lowered)}, by up to {worst}")
        yield "; ".join(said)
        yield from result.notes


def add_interventions(
    analysis: Analysis, questions: Sequence[Question], clean: Readings, trials: Mapping[str, Readings]
) -> None:
    def items(readings: Readings) -> Slice:
        pairs = zip(questions, readings, strict=True)
        return Slice("", [Item(**vars(q), answer=reading or "") for q, (_, reading) in pairs])

    before = items(clean)
    analysis.items = {item.id: {"reading": item.reading, "label": item.label} for item in before.items}
    for name, readings in trials.items():
        changes = score_change(before, items(readings), list(COMPARED))
        analysis.metrics[name] = {f"{metric}_change": estimate for metric, estimate in changes.items()}
        analysis.facts[name] = {"verdict": in_words(changes)}


def save_interventions(study: "Study", folder: Path) -> list[Path]:
    """One folder per kind and strength, each of which `--av-model` loads."""
    if not study.checkpoint.folders:
        raise NotApplicable(f"{study.case.model.name} is started by a command, which a saved intervention never runs")
    (layers, fitted_on, _, arrays), digests = _fitted(study), study.runner.digests
    marks = {clip_mark(digests[path]) for clip in study.clips(fitted_on) for path in clip.files.paths}
    shared = {
        "model": study.case.model.source,
        "weights": study.checkpoint.fingerprint(digests),
        "layers": layers,
        "trained_on": sorted(marks),
        **{name: decode_array(arrays[name]).tolist() for name in ("centres", "directions")},
    }
    folders = {folder / name.replace(" ", "_"): trial for name, trial in _trials(study).items()}
    for path, (kind, strength) in folders.items():
        write_intervention(path, SavedIntervention.model_validate(shared | {"kind": kind, "strength": strength}))
    return list(folders)


def _strengths(study: "Study") -> list[float]:
    return sorted(set(map(float, study.options.strengths)))


def _trials(study: "Study") -> dict[str, tuple[Kind, float]]:
    strengths = _strengths(study)
    steering: list[tuple[Kind, float]] = [("steer", s) for s in (*(-s for s in reversed(strengths)), *strengths)]
    damping: list[tuple[Kind, float]] = [("damp", strength) for strength in strengths]
    return {f"{kind} {strength:g}": (kind, strength) for kind, strength in steering + damping}


def _fitted(study: "Study") -> tuple[list[int], list[Question], list[Question], dict[str, str]]:
    """The layers, the questions to fit on and to score, and the directions with their random control."""
    halves, options = samples.split_by_picture(study.case.questions, study.pictures), study.options
    if min(map(len, halves)) < 2:
        raise NotApplicable(f"{study.case.dataset.name} has too few clips to fit on some and score others")
    fitted_on, scored = (samples.balanced_sample(half, max(2, options.questions // 2)) for half in halves)
    first, end = (round(share * study.shape["layers"]) for share in SPAN)
    layers = layers_in(options.intervene_layers) if options.intervene_layers else list(range(min(first, end - 1), end))
    (arrays,) = study.probe([Probe("directions", tuple(study.clips(fitted_on)), {"layers": layers})], "Fitting")
    directions = decode_array(arrays["directions"])
    # One direction for all layers, since the fitted ones also agree and so add up.
    unit = np.random.default_rng(0).normal(size=directions.shape[1])
    random = np.linalg.norm(directions, axis=1, keepdims=True) * unit / np.linalg.norm(unit)
    return layers, fitted_on, scored, arrays | {"random": encode_array(random)}
