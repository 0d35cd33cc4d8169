"""From what the selected mechanism tests need, to analyses and their files."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby

from ..base.errors import InputError
from ..base.files import file_name
from ..compute.store import cache_folder, open_store
from ..configuration import Options
from ..data.datasets import Dataset
from ..model.jobs import Work
from ..model.specs import ModelSpec
from ..results.baselines import stored_baseline
from .analysis import FULLER_BASELINE, Analysis
from .prober import ProbeFailed, Prober
from .study import NotApplicable, Study


@dataclass(frozen=True)
class AnalysisNeed:
    model: ModelSpec
    dataset: Dataset
    analysis: str

    @property
    def key(self) -> tuple[str, str, str]:
        return self.dataset.name, self.model.name, self.analysis


Outcome = Analysis | NotApplicable | ProbeFailed


def analyse(needs: Sequence[AnalysisNeed], options: Options) -> tuple[list[Outcome], Work]:
    """One outcome per need. Those of one model and data set must be neighbours."""
    outcomes: list[Outcome] = []
    with (
        open_store(cache_folder(options.cache)) as store,
        Prober(store, options.inputs, options.devices, options.dtype, cluster=options.cluster) as prober,
    ):
        for _, group in groupby(needs, lambda need: need.key[:2]):
            outcomes += _analyse_one_model(list(group), prober, options)
    return outcomes, prober.work


def _analyse_one_model(needs: Sequence[AnalysisNeed], prober: Prober, options: Options) -> Iterator[Outcome]:
    study = None
    for need in needs:
        try:
            study = study or Study(prober, need.model, need.dataset, options.probing, options.prompting)
            yield _run(study, need, options)
        except (NotApplicable, ProbeFailed) as error:
            yield error


def _run(study: Study, need: AnalysisNeed, options: Options) -> Analysis:
    old = _baseline(need, options)
    if need.analysis == "interventions" and options.artifacts:
        study.save_interventions(options.artifacts / file_name(need.dataset.name) / file_name(need.model.name))
    # The gate must see these even if the screen now passes them over.
    heads = partial(study.heads, also=old.calibrated_heads if old and not options.update else ())
    analyses: dict[str, Callable[[], Analysis]] = {
        "heads": heads,
        "lens": study.lens,
        "survival": study.survival,
        "patching": study.patching,
    }
    new = analyses.get(need.analysis, study.interventions)()
    is_same_data = old and old.provenance.get("questions") == new.provenance["questions"]
    if options.update and old and is_same_data and len(new.items) < len(old.items):
        new.provenance[FULLER_BASELINE] = len(old.items)
    return new


def _baseline(need: AnalysisNeed, options: Options) -> Analysis | None:
    try:
        _, old = stored_baseline(need.key, options.baselines)
    except InputError:
        return None  # The gate reports it.
    return old if isinstance(old, Analysis) else None
