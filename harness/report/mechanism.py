"""The tables of the mechanism suite."""

from collections import Counter
from collections.abc import Iterator, Sequence

from ..base.text import MISSING, escaped, with_unit_interval
from ..data.questions import ALL
from ..mechanism.analysis import BY_TOKEN, BY_WORD, Analysis
from ..mechanism.audit import NONE, NOT_MEASURED, worded
from ..mechanism.causal import CHANGES, TWINS, verdict
from ..mechanism.lens import snap_summary
from ..tasks.yes_no.metrics import UNDEFINED, Estimate
from ..tasks.yes_no.tables import Table, label

HEADS_SHOWN = 12
LAYERS_SHOWN = 6


def mechanism_tables(analyses: Sequence[Analysis]) -> Iterator[Table]:
    """For the analyses of one data set."""
    for kind, together in [("lens", _lens_table), ("survival", _survival_table)]:
        if alike := [analysis for analysis in analyses if analysis.analysis == kind]:
            yield together(alike)
    alone = {"heads": _heads_table, "patching": _patching_table, "interventions": _interventions_table}
    yield from (alone[analysis.analysis](analysis) for analysis in analyses if analysis.analysis in alone)


def _lens_table(lenses: Sequence[Analysis]) -> Table:
    groups = [name for name in lenses[0].metrics if "/" in name]
    rows = [
        [
            label(lens),
            *(snap_summary(lens, form) for form in (BY_WORD, BY_TOKEN)),
            str(len(lens.facts[ALL]["p_yes"])),
            *(_value(lens.metrics.get(name, {}).get(BY_WORD, UNDEFINED), ".1f") for name in groups),
            with_unit_interval(lens.metrics[ALL]["decision_layer"], ".1f"),
        ]
        for lens in lenses
    ]
    title = (
        "Logit lens: the snap layer by word, and by token as in the paper.\n"
        "Then by word for each condition and ground truth, and where Yes against No settles"
    )
    return Table(title, ["Model", "Snap layer", "By token", "Of", *groups, "Decision layer"], rows)


def _survival_table(survivals: Sequence[Analysis]) -> Table:
    rows = []
    for survival in survivals:
        layers = list(survival.metrics.values())
        shown = [layers[0], layers[len(layers) // 2], layers[-1]]
        rows.append([label(survival), *(f"{row['raw'].value:.2f} / {row['corrected'].value:.2f}" for row in shown)])
    title = "AV survival: the cosine of mean audio and video states, raw / corrected (a heuristic)"
    return Table(title, ["Model", "First layer", "Middle layer", "Last layer"], rows)


def _heads_table(audit: Analysis) -> Table:
    def interest(name: str) -> tuple[bool, float]:
        return audit.facts[name]["label"] == NONE, -abs(audit.metrics[name]["logit_delta"].value or 0)

    rows = []
    for name in sorted(audit.metrics, key=interest)[:HEADS_SHOWN]:
        metrics, facts = audit.metrics[name], audit.facts[name]
        sides = " / ".join(_value(metrics[f"logit_delta_gt_{truth}"]) for truth in ("yes", "no"))
        paper = [with_unit_interval(metrics["delta"]), facts["paper_label"].removeprefix("conflict ")]
        calibrated = [
            with_unit_interval(metrics["logit_delta"]),
            sides,
            _value(metrics.get("logit_delta_conflict", UNDEFINED)),
            _value(metrics["null_logit_delta"]),
            f"{facts['q']:.3f}",
        ]
        rows.append([name, *paper, *calibrated, worded(facts["label"])])
    labels = Counter(facts["label"] for facts in audit.facts.values())
    by_paper = sum(facts.get("paper_label", NONE) != NONE for facts in audit.facts.values())
    found = ", ".join(f"{count} {name}" for name, count in sorted(labels.items()) if name not in (NONE, NOT_MEASURED))
    title = (
        f"Heads of {label(audit)}: {len(audit.metrics)} of {len(audit.facts)} measured "
        f"on {len(audit.items)} questions.\nThe paper's rule reports {by_paper}; calibrated, {found or worded(NONE)}"
    )
    return Table(
        title, ["Head", "Δ", "Paper", "Logit Δ", "GT=Yes / GT=No", "Conflict", "Null", "q", "Calibrated"], rows
    )


def _patching_table(patching: Analysis) -> Table:
    count = sum(name.startswith("text ") for name in patching.metrics)
    layers = sorted({round(step * (count - 1) / (LAYERS_SHOWN - 1)) for step in range(LAYERS_SHOWN)})
    rows = [
        [f"{modality} positions", *(_value(patching.metrics[f"{modality} {layer}"]["recovered"]) for layer in layers)]
        for modality in ("video", "audio", "text")
    ]
    heads = [f"{name} {_value(row['recovered'])}" for name, row in patching.metrics.items() if name.startswith("L")]
    title = (
        f"Patching {label(patching)}: the share recovered of the twins' logit gap of "
        f"{with_unit_interval(patching.metrics[TWINS]['logit_gap'])}, on {len(patching.items)} questions.\n"
        f"Heads: {', '.join(heads)}"
    )
    return Table(title, ["Input of layer", *map(str, layers)], rows)


def _interventions_table(trials: Analysis) -> Table:
    rows = []
    for name in sorted(trials.metrics, key=lambda name: list(trials.metrics).index(name.removesuffix(" (random)"))):
        changes = {metric: trials.metrics[name][f"{metric}_change"] for metric in CHANGES}
        rows.append([escaped(name), *map(with_unit_interval, changes.values()), verdict(changes)])
    layers = trials.provenance["probe"]["layers"]
    title = (
        f"Interventions on {label(trials)} in layers {layers}: changes on {len(trials.items)} held-out questions.\n"
        "The criterion rises toward No"
    )
    return Table(title, ["Trial", "Accuracy", "d'", "Criterion", "Verdict"], rows)


def _value(estimate: Estimate, form: str = "+z.2f") -> str:
    return MISSING if estimate.value is None else f"{estimate.value:{form}}"
