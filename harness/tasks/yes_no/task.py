"""The task behind the conflict and decoding suites."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from ...data.datasets import Dataset
from ...data.questions import Question
from ...data.reading import NO, YES
from ...results.display import Plot, Table
from ...results.items import Item, Slice
from ...results.result import Result
from ...results.task import Grade, Task
from ...results.verdict import Check, Verdict
from ...stats.estimates import Estimate
from . import findings, tables
from .decoder_effects import decoder_effects, dominance_table, effects_table
from .metrics import METRICS, count, score_change

USABLE_PARSE_RATE = 0.1


class YesNo(Task):
    metrics = METRICS
    gated = (
        *("accuracy", "accuracy_gt_yes", "accuracy_gt_no", "balanced_accuracy"),
        *("exact_accuracy", "instruction_following", "yes_rate"),
    )
    explaining = {"d_prime": "skill", "criterion": "bias", "parse_rate": "parsing"}  # noqa: RUF012
    none_found = "no question has the label Yes or No; captions and open questions have suites of their own"

    def rows(self, dataset: Dataset) -> list[Question]:
        return dataset.yes_no_rows()

    def about(self, dataset: Dataset) -> dict[str, Any]:
        size = len(self.rows(dataset))
        return {"yes_no_questions": size, "open_questions": len(dataset.questions) - size}

    def grade(self, item: Item) -> Grade | None:
        return super().grade(item) if item.reading else "unparsed"

    def counts(self, part: Slice) -> dict[str, int]:
        return count(part)

    def changes(self, old: Slice, new: Slice, names: Sequence[str]) -> dict[str, Estimate]:
        return score_change(old, new, names)

    def why_it_cannot_fail(self, result: Result) -> str | None:
        parsed = sum(item.reading is not None for item in result.items.values())
        if parsed <= USABLE_PARSE_RATE * len(result.items):
            return f"only {parsed:,} of {len(result.items):,} answers read as yes or no"
        return None

    def what_happened(self, check: Check) -> str:
        if check.metric == "yes_rate":
            return f"its bias moved toward {YES if check.change > 0 else NO}"
        return super().what_happened(check)

    def explain(self, verdict: Verdict) -> Iterable[str]:
        return findings.bias_against_baseline(verdict)

    def tables(self, results: Sequence[Result]) -> Iterator[Table]:
        yield from (table(results) for table in tables.OF_RESULTS)
        effects = decoder_effects(results)
        yield from (effects_table(effects), dominance_table(effects))

    def change_tables(self, verdicts: Sequence[Verdict]) -> Iterator[Table]:
        yield tables.changes(verdicts)

    def findings(self, results: Sequence[Result]) -> Iterator[str]:
        return findings.findings(results)

    def plots(self, verdicts: Sequence[Verdict]) -> Iterable[Plot]:
        from .plots import plots  # matplotlib is slow to import.

        return plots(verdicts)

    def appendices(self, results: Sequence[Result]) -> Mapping[str, list[Any]]:
        return {"decoder_effects": [effect.stored() for effect in decoder_effects(results)]}
