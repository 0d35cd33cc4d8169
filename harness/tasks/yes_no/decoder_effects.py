"""Compares each decoder with greedy decoding of the same model, question by question."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from statistics import fmean
from typing import Any

from ...base.text import escaped
from ...comparison.effects import Effect, effect_of
from ...data.questions import ALL, CONDITIONS
from ...results.display import PERCENT, Table, Unit
from ...results.items import Slice
from ...results.result import GREEDY, Key, Result
from ...stats.estimates import Estimate
from .metrics import METRICS

COMPARED = {"accuracy": "accuracy", "d_prime": "d'", "criterion": "criterion"}


@dataclass(frozen=True)
class DecoderEffect(Effect):
    """On one slice."""

    model: str
    dataset: str
    decoder: str
    hears: bool
    slice: str
    gated_share: float
    passes_per_answer: float | None
    """None for greedy with a penalty, whose answers count no passes: it takes one a token."""
    passes_per_token: float
    dominance: dict[str, float]
    """Each modality's mean share of dominance at the first token. Empty where the decoder does not measure it."""
    keys: tuple[Key, Key]
    """Of its run, and of greedy's."""

    def stored(self) -> dict[str, Any]:
        return {name: value for name, value in asdict(self).items() if name != "keys"}

    @property
    def label(self) -> str:
        marks = self.decoder + ("" if self.hears else ", cannot hear")
        return escaped(f"{self.model} ({marks})" + ("" if self.slice == ALL else f", {self.slice}"))


def decoder_effects(results: Sequence[Result], metrics: Sequence[str] = tuple(COMPARED)) -> list[DecoderEffect]:
    """For one data set. Stored results may come from different samples, which cannot be compared."""
    greedy = {(result.model, result.perturb): result for result in results if result.decoder == GREEDY}
    return [
        _effect(result, plain.key, part, metrics)
        for result in results
        if result.decoder != GREEDY and (plain := greedy.get((result.model, result.perturb)))
        for parts in [[plain.slices[name] for name in result.slices if name in plain.slices]]
        if all(item.id in result.items for part in parts for item in part.items)
        for part in parts
    ]


def _effect(result: Result, greedy: Key, plain: Slice, metrics: Sequence[str]) -> DecoderEffect:
    after = result.matching(plain)
    tallies = [item.decoding or {} for item in after.items]
    steps, gated, passes = (sum(tally.get(key, 0) for tally in tallies) for key in ("steps", "gated", "passes"))
    return DecoderEffect(
        **vars(effect_of(result.task, plain, after, metrics)),
        model=result.model,
        dataset=result.dataset,
        decoder="+".join(filter(None, [result.decoder, result.perturb])),
        hears=result.hears,
        slice=plain.name,
        keys=(result.key, greedy),
        gated_share=round(gated / (steps or 1), 4),
        passes_per_answer=round(passes / len(tallies), 4) if steps else None,
        passes_per_token=round(passes / steps, 4) if steps else 1.0,
        dominance={
            modality: round(fmean(tally["dominance"].get(modality, 0) for tally in tallies if "dominance" in tally), 4)
            for modality in tallies[0].get("dominance", {})
        },
    )


def widest(effects: Sequence[DecoderEffect]) -> list[DecoderEffect]:
    """Each run's first slice, which is `all` unless the run was narrowed."""
    return list({(effect.model, effect.decoder): effect for effect in reversed(effects)}.values())[::-1]


def in_words(changes: Mapping[str, Estimate]) -> str:
    """Names every measure, since one whose interval holds zero may still have moved far."""
    names = defaultdict(list)
    for metric, name in COMPARED.items():
        low, high = changes[metric].low, changes[metric].high
        way = "unknown" if low is None or high is None else "fell" if high < 0 else "rose" if low > 0 else "unclear"
        names[way].append(name)
    if len(names["unclear"]) == len(COMPARED):
        return "no clear change"
    forms = {"fell": "{} fell", "rose": "{} rose", "unclear": "no clear change in {}", "unknown": "{} not measurable"}
    listed = {way: " and ".join(own).replace(" and", ",", max(0, len(own) - 2)) for way, own in names.items() if own}
    return "; ".join(form.format(listed[way]) for way, form in forms.items() if way in listed)


def effects_table(effects: Sequence[DecoderEffect]) -> Table:
    rows = []
    for effect in widest(effects):
        accuracy, *others = (METRICS[m].unit.interval(effect.changes[m], signed=True) for m in COMPARED)
        cost = PERCENT.cell(effect.gated_share, symbol=True), Unit(decimals=1).cell(effect.passes_per_answer)
        flips = effect.flips(*effect.keys, effect.slice)
        rows.append([effect.label, accuracy, flips, *others, in_words(effect.changes), *cost])
    headers = ["Decoder", "Accuracy", "Fixed / broken", "d'", "Criterion", "Verdict", "Gated", "Passes"]
    title = "Changes from greedy (Gated is a share of steps; Passes are per answer)"
    return Table("changes from greedy", title, headers, rows)


def dominance_table(effects: Sequence[DecoderEffect]) -> Table:
    """It is measured before any contrast, so one decoder per model tells it all."""
    measured = {(e.model, e.slice): e.dominance for e in effects if e.dominance and e.slice in (ALL, *CONDITIONS)}
    modalities, topic = ["language", "video", "audio"], "Dominance at the first token"
    modalities += ["mixed"] * any("mixed" in own for own in measured.values())
    rows = [
        [f"{model}, {name}", *(PERCENT.cell(own.get(m), symbol=True) for m in modalities)]
        for (model, name), own in measured.items()
    ]
    return Table(topic, f"{topic}: shares of attention per token", ["Model and slice", *modalities], rows)
