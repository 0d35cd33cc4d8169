"""The tables of decoders against greedy."""

from collections.abc import Sequence

from ..base.text import escaped, percent, with_interval, with_unit_interval
from ..data.questions import ALL, CONDITIONS
from ..mechanism.causal import verdict
from ..tasks.yes_no.decoder_effects import DecoderEffect
from ..tasks.yes_no.tables import Table


def effects_table(effects: Sequence[DecoderEffect]) -> Table:
    rows = [
        [
            effect_name(effect),
            with_interval(effect.changes["accuracy"], signed=True),
            f"{effect.fixed:,} / {effect.broken:,}",
            with_unit_interval(effect.changes["d_prime"]),
            with_unit_interval(effect.changes["criterion"]),
            verdict(effect.changes),
            percent(effect.gated_share),
            f"{effect.passes_per_answer:.1f}",
        ]
        for effect in widest(effects)
    ]
    headers = ["Decoder", "Accuracy", "Fixed / broken", "d'", "Criterion", "Verdict", "Gated", "Passes"]
    return Table("Changes from greedy (Gated is a share of steps; Passes are per answer)", headers, rows)


def dominance_table(effects: Sequence[DecoderEffect]) -> Table:
    """It is measured before any contrast, so one decoder per model tells it all."""
    measured = {(e.model, e.slice): e.dominance for e in effects if e.dominance and e.slice in (ALL, *CONDITIONS)}
    modalities = ["language", "video", "audio"]
    rows = [
        [escaped(f"{model}, {name}"), *(percent(own.get(m)) for m in modalities)]
        for (model, name), own in measured.items()
    ]
    return Table("Dominance at the first token: shares of attention per token", ["Model and slice", *modalities], rows)


def widest(effects: Sequence[DecoderEffect]) -> list[DecoderEffect]:
    """Each run's first slice, which is `all` unless the run was narrowed."""
    return list({(effect.model, effect.decoder): effect for effect in reversed(effects)}.values())[::-1]


def effect_name(effect: DecoderEffect) -> str:
    marks = effect.decoder + ("" if effect.hears else ", cannot hear")
    return escaped(f"{effect.model} ({marks})" + ("" if effect.slice == ALL else f", {effect.slice}"))
