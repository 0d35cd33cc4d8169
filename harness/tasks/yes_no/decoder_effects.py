"""Compares each decoder with greedy decoding of the same model, question by question."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean

from ...data.questions import YES_NO
from ...results.items import Item
from ...results.result import Run
from .metrics import Estimate, score_change

COMPARED = ("accuracy", "d_prime", "criterion")


@dataclass(frozen=True)
class DecoderEffect:
    """On one slice."""

    model: str
    dataset: str
    decoder: str
    hears: bool
    slice: str
    changes: dict[str, Estimate]
    fixed: int
    broken: int
    gated_share: float
    passes_per_answer: float
    passes_per_token: float
    dominance: dict[str, float]
    """Each modality's mean share of dominance at the first token. Empty where the decoder does not measure it."""


def decoder_effects(runs: Sequence[Run]) -> Iterator[DecoderEffect]:
    runs = [run for run in runs if run.kind == YES_NO]
    greedy = {run.key[:2]: run for run in runs if run.decoder == "greedy"}
    for run in runs:
        plain = greedy.get(run.key[:2])
        if plain and not run.decoder.startswith("greedy"):
            yield from (_effect(run, name, plain.slices[name]) for name in run.slices if name in plain.slices)


def _effect(run: Run, name: str, before: Sequence[Item]) -> DecoderEffect:
    after = [run.items[item.id] for item in before]
    tallies = [item.decoding or {} for item in after]
    steps, gated, passes = (sum(tally[key] for tally in tallies) for key in ("steps", "gated", "passes"))
    moves = [new.is_right - old.is_right for old, new in zip(before, after, strict=True)]
    return DecoderEffect(
        model=run.model,
        dataset=run.dataset,
        decoder=run.decoder,
        hears=run.provenance.get("hears", True),
        slice=name,
        changes=score_change(before, after, COMPARED),
        fixed=moves.count(1),
        broken=moves.count(-1),
        gated_share=round(gated / steps, 4),
        passes_per_answer=round(passes / len(after), 4),
        passes_per_token=round(passes / steps, 4),
        dominance={
            modality: round(fmean(tally["dominance"][modality] for tally in tallies), 4)
            for modality in tallies[0].get("dominance", {})
        },
    )
