"""One model on one data set: runs the probes that each analysis needs. The suite and notebooks both use this."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from ..base.errors import InputError
from ..base.files import digest
from ..compute.store import cache_folder, open_store
from ..data.datasets import DEMO, Dataset, load_dataset
from ..data.prompting import Inputs, Prompting
from ..data.questions import ALL, YES_NO, Question
from ..model.decoders import Decoder
from ..model.interventions import Kind, SavedIntervention, write_intervention
from ..model.specs import ModelSpec, parse_model
from ..model.variants import clip_mark
from . import samples
from .analysis import Analysis
from .audit import Head, HeadEffect, Sample, add_heads, parse_head, screen_scores
from .causal import add_interventions, add_patching
from .lens import add_lens, add_survival
from .prober import Prober
from .probes import Probe, ProbedClip, decode_array, encode_array
from .settings import DEFAULT_SCREEN, ProbeSettings

PATCHED_HEADS = 8
# Patching runs about twice per layer for each pair, so it takes one pair for this many questions of the sample.
QUESTIONS_PER_PAIR = 12


class NotApplicable(InputError):
    """This model or data set lacks what the analysis needs."""


class Study:
    def __init__(
        self, prober: Prober, model: ModelSpec, dataset: Dataset, settings: ProbeSettings, prompting: Prompting
    ) -> None:
        if model.has_fixed_answers or model.external:
            raise NotApplicable(f"{model.name} only returns text, so there is nothing to look inside")
        self._prober, self._model, self._dataset = prober, model, dataset
        self._settings, self._prompting = settings, dataset.prompting(prompting)
        self._checkpoint = model.checkpoint()
        if self._checkpoint.intervention:
            raise NotApplicable(f"{model.name} is an intervention; probe the model that it goes on")
        self._questions = dataset.slices[ALL]
        clips = {video: dataset.clip_files(video) for video in samples.by_clip(self._questions)}
        prober.check_clips((self._checkpoint, clip) for clip in clips.values())
        found = {video: prober.picture_of(clip) for video, clip in clips.items()}
        self._pictures = found | {video: found[twin] for video, twin in dataset.twins.items() if twin in found}

    def lens(self) -> Analysis:
        analysis = self._blank("lens", self._sample)
        add_lens(analysis, self.lens_by_question())
        return analysis

    def lens_by_question(self) -> dict[Question, dict[str, Any]]:
        """Per layer: `p_yes`, `p_no`, `p_answer`, `gap`, `top` and `top_text`."""
        lenses = [lens for result in self._lens_results for lens in result["questions"]]
        return dict(zip(self._sample, lenses, strict=True))

    def survival(self) -> Analysis:
        if not self._checkpoint.base.hears:
            raise NotApplicable(f"{self._model.name} cannot hear, so it has no audio tokens")
        results = dict(zip(samples.by_clip(self._sample), self._lens_results, strict=True))
        curves = {video: result["survival"] for video, result in results.items() if result["survival"]}
        if not curves:
            raise NotApplicable(f"no clip in the sample of {self._dataset.name} has both picture and sound")
        analysis = self._blank("survival", self._sample)
        if lacking := len(results) - len(curves):
            analysis.notes.append(f"{lacking} of {len(results)} clips lack picture or sound, and are left out")
        add_survival(analysis, curves)
        return analysis

    def heads(self, also: Iterable[str] = ()) -> Analysis:
        """`also` names heads to measure even if the screen leaves them out."""
        sample = Sample(self._sample)
        layers = self._settings.audited_layers(self._shape["layers"])
        heads = [(layer, head) for layer in layers for head in range(self._shape["heads"])]
        scope = {"layers": layers, "text_only": self._settings.positions == "text"}
        clips = self._clips(sample.questions)
        (means,) = self._probe([Probe("means", tuple(clips), scope)], "Head means")

        scores: dict[Head, float] = {}
        chosen = heads
        if 0 < self._settings.screen < len(heads):
            pushes = np.concatenate(self._probe([Probe("screen", (c,), scope, means) for c in clips], "Screening"))
            scores = dict(zip(heads, screen_scores(sample, pushes).ravel().tolist(), strict=True))
            chosen = sorted(sorted(heads, key=lambda head: -scores[head])[: self._settings.screen])
        effects = self._ablate(sample, chosen, scope["text_only"], means)
        if extra := sorted({*map(parse_head, also)} & {*heads} - {*chosen}):
            effects |= self._ablate(sample, extra, scope["text_only"], means)

        span = f"{layers[0]}-{layers[-1]}"
        analysis = self._blank("heads", sample.questions, layers=span, positions=self._settings.positions)
        add_heads(analysis, effects, heads, scores)
        return analysis

    def patching(self) -> Analysis:
        twins = samples.twin_questions(self._questions, self._pictures)
        twins = twins[: max(2, self._settings.questions // QUESTIONS_PER_PAIR)]
        if not twins:
            raise NotApplicable(f"{self._dataset.name} has no conflicting clip with an agreeing twin")
        audit = self.heads().metrics
        heads = sorted(
            map(parse_head, sorted(audit, key=lambda h: -abs(audit[h]["logit_delta"].value or 0))[:PATCHED_HEADS])
        )
        probes = [
            Probe(
                "patching", (*self._clips(questions), ProbedClip(self._dataset.clip_files(twin), ())), {"heads": heads}
            )
            for twin, questions in twins
        ]
        results = self._probe(probes, "Patching")
        pairs = [(questions, result) for (_, questions), result in zip(twins, results, strict=True) if result]
        if not pairs:
            raise NotApplicable(
                "the twins' tokens do not line up, since their sounds differ in length or one lacks a sense"
            )
        analysis = self._blank("patching", [question for questions, _ in pairs for question in questions])
        if len(pairs) < len(twins):
            analysis.notes.append(f"{len(twins) - len(pairs)} of {len(twins)} pairs differ in length, and are left out")
        add_patching(analysis, pairs)
        return analysis

    def interventions(self) -> Analysis:
        layers, _, scored, arrays = self._fitted
        names = {name: (kind, strength, "directions") for name, (kind, strength) in self._trials.items()}
        names |= {f"{name} (random)": (kind, strength, "random") for name, (kind, strength) in self._trials.items()}
        settings = {"layers": layers, "trials": list(names.values())}
        results = self._probe(
            [Probe("sweep", (clip,), settings, arrays) for clip in self._clips(scored)], "Intervening"
        )
        trials = {name: [r for result in results for r in result["trials"][index]] for index, name in enumerate(names)}
        span, strengths = f"{layers[0]}-{layers[-1]}", list(self._settings.strengths)
        analysis = self._blank("interventions", scored, layers=span, strengths=strengths)
        add_interventions(analysis, scored, [reading for result in results for reading in result["clean"]], trials)
        return analysis

    def save_interventions(self, folder: Path | str) -> list[Path]:
        """One folder per kind and strength, each of which `--av-model` loads."""
        layers, fitted_on, _, arrays = self._fitted
        paths = {path for clip in self._clips(fitted_on) for path in clip.files.paths}
        marks = sorted({clip_mark(self._prober.digests[path]) for path in paths})
        fitted = {name: decode_array(arrays[name]).tolist() for name in ("centres", "directions")}
        weights = self._checkpoint.fingerprint(self._prober.digests)
        folders = [Path(folder) / name.replace(" ", "_") for name in self._trials]
        for path, (kind, strength) in zip(folders, self._trials.values(), strict=True):
            saved = SavedIntervention(
                model=self._model.source,
                weights=weights,
                kind=kind,
                strength=strength,
                layers=layers,
                trained_on=marks,
                **fitted,
            )
            write_intervention(path, saved)
        return folders

    @cached_property
    def _sample(self) -> list[Question]:
        return samples.balanced_sample(self._questions, self._settings.questions)

    @cached_property
    def _shape(self) -> Mapping[str, int]:
        (shape,) = self._probe([Probe("shape")], "Loading")
        self._settings.intervened_layers(shape["layers"])  # A bad range should not wait for the end of an audit.
        return dict(shape)

    @cached_property
    def _lens_results(self) -> list[dict[str, Any]]:
        return self._probe([Probe("lens", (clip,)) for clip in self._clips(self._sample)], "Lens")

    @cached_property
    def _trials(self) -> dict[str, tuple[Kind, float]]:
        strengths = sorted(self._settings.strengths)
        steering: list[tuple[Kind, float]] = [("steer", s) for s in (*(-s for s in reversed(strengths)), *strengths)]
        damping: list[tuple[Kind, float]] = [("damp", strength) for strength in strengths]
        return {f"{kind} {strength:g}": (kind, strength) for kind, strength in steering + damping}

    @cached_property
    def _fitted(self) -> tuple[list[int], list[Question], list[Question], dict[str, str]]:
        """The layers, the questions to fit on and to score, and the directions with their random control."""
        halves = samples.split_by_picture(self._questions, self._pictures)
        if min(map(len, halves)) < 2:
            raise NotApplicable(f"{self._dataset.name} has too few clips to fit on some and score others")
        fitted_on, scored = (samples.balanced_sample(half, max(2, self._settings.questions // 2)) for half in halves)
        layers = self._settings.intervened_layers(self._shape["layers"])
        (arrays,) = self._probe([Probe("directions", tuple(self._clips(fitted_on)), {"layers": layers})], "Fitting")
        directions = decode_array(arrays["directions"])
        # One direction for all layers, since the fitted ones also agree and so add up.
        unit = np.random.default_rng(0).normal(size=directions.shape[1])
        random = np.linalg.norm(directions, axis=1, keepdims=True) * unit / np.linalg.norm(unit)
        return layers, fitted_on, scored, arrays | {"random": encode_array(random)}

    def _ablate(self, sample: Sample, heads: Sequence[Head], text_only: object, means: Any) -> dict[Head, HeadEffect]:
        probes = [
            Probe(
                "ablations",
                (clip,),
                {"heads": heads, "text_only": text_only, "seed": int(digest(video)[:12], 16)},
                means,
            )
            for video, clip in zip(samples.by_clip(sample.questions), self._clips(sample.questions), strict=True)
        ]
        label = f"Ablating {len(heads)} heads" + (
            "" if self._settings.screen else f" (--av-screen {DEFAULT_SCREEN} is faster)"
        )
        results = self._probe(probes, label)
        clean = [reading for result in results for reading in result["clean"]]
        return {
            head: HeadEffect(
                sample,
                clean,
                *([r for result in results for r in result[kind][index]] for kind in ("ablated", "random")),
            )
            for index, head in enumerate(heads)
        }

    def _clips(self, questions: Sequence[Question]) -> list[ProbedClip]:
        return [
            ProbedClip(
                self._dataset.clip_files(video), tuple(self._prompting.prompt(q.text, yes_no=True).text for q in own)
            )
            for video, own in samples.by_clip(questions).items()
        ]

    def _probe(self, probes: Sequence[Probe], label: str) -> list[Any]:
        return self._prober.probe(self._checkpoint, probes, f"{label}, {self._model.name}")

    def _blank(self, name: str, questions: Sequence[Question], **settings: object) -> Analysis:
        provenance = {
            "questions": self._dataset.fingerprint,
            "limit": self._dataset.limit,
            "sample": digest([question.id for question in questions])[:16],
            "probe": settings,
            **self._prober.provenance(self._checkpoint, Decoder()),
            **self._prompting.provenance(),
        }
        return Analysis(model=self._model.name, dataset=self._dataset.name, analysis=name, provenance=provenance)


@contextmanager
def open_study(
    model: str,
    data: str = DEMO,
    *,
    videos: Path | None = None,
    limit: int | None = None,
    inputs: Inputs | None = None,
    cache: Path | None = None,
    devices: str | None = None,
    dtype: str | None = None,
    **settings: Any,
) -> Iterator[Study]:
    """For notebooks. `settings` are those of ProbeSettings. The model stays loaded until the block ends."""
    dataset = load_dataset(str(data), videos=videos, limit=limit)
    dataset.require(YES_NO)
    with open_store(cache_folder(cache)) as store, Prober(store, inputs or Inputs(), devices, dtype) as prober:
        yield Study(prober, parse_model(str(model)), dataset, ProbeSettings(**settings), Prompting())
