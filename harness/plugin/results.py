"""What the driver works out and the tests read."""

from dataclasses import dataclass

from pydantic import BaseModel

from ..mechanism.analysis import Analysis
from ..results.baselines import Verdict
from ..results.items import Item
from ..results.result import Run
from ..tasks.yes_no.metrics import Estimate


class Judged(BaseModel):
    """A run or an analysis, with its verdict."""

    key: tuple[str, str, str]
    run: Run | None = None
    analysis: Analysis | None = None
    verdict: Verdict = Verdict()
    skipped: str | None = None
    """Why it does not apply."""
    blocked: list[str] = []
    """The tests that the verdict's problem stands in the way of. The first fails with it, and the rest are skipped."""


@dataclass(frozen=True, repr=False)
class SliceResult:
    """A slice's items and counts, with each metric as an attribute."""

    name: str
    items: list[Item]
    counts: dict[str, int]
    metrics: dict[str, Estimate]

    def __getattr__(self, metric: str) -> Estimate:
        metrics: dict[str, Estimate] = self.__dict__.get("metrics", {})
        if metric not in metrics:
            raise AttributeError(f"this slice has no metric {metric!r}; it has {', '.join(metrics)}")
        return metrics[metric]

    def __repr__(self) -> str:
        return f"<slice {self.name!r}, n = {len(self.items)}>"


def slice_result(run: Run, name: str) -> SliceResult:
    return SliceResult(name, run.slices.get(name, []), run.counts.get(name, {}), run.metrics.get(name, {}))
