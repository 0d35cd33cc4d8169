"""What `import avconflict` gives: evaluate, compare, rank and load, their types, and what outsiders build on."""

from collections.abc import Iterable, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from . import evaluation
from .base.allocation import rare_collections
from .base.errors import InputError
from .base.options import read_options, user_path
from .comparison.summary import Summary
from .configuration import single_case
from .data.formats.layout import Layout
from .data.prompting import Prompt
from .mechanism.analysis import AnalysisTask
from .mechanism.probes import Probe
from .media.perturbations import Perturbation
from .model.decoders import Decoder
from .model.in_memory import borrowed
from .model.runner import Runner
from .results import baselines
from .results.display import COUNT, NUMBER, PERCENT, Cell, Plot, Table, Unit
from .results.files import results_in
from .results.items import Item
from .results.metric import Metric
from .results.result import YES_NO, Result
from .results.task import Task
from .results.verdict import Check, Strictness, Verdict
from .stats.estimates import Estimate

__all__ = [
    "COUNT",
    "NUMBER",
    "PERCENT",
    "AnalysisTask",
    "Cell",
    "Check",
    "Decoder",
    "Estimate",
    "InputError",
    "Item",
    "Layout",
    "Metric",
    "Perturbation",
    "Plot",
    "Probe",
    "Prompt",
    "Result",
    "Table",
    "Task",
    "Unit",
    "Verdict",
    "compare",
    "evaluate",
    "load",
    "rank",
]


def evaluate(
    model: object,
    data: str | Path | None = None,
    *,
    task: str = YES_NO,
    processor: object = None,
    name: str | None = None,
    **options: Any,
) -> Result:
    """One model's result on one question file, or on the task's built-in demo.

    `model` is a spec, as for --av-model, or an object in memory: one with `answer(clip, prompts)`, or a transformers or
    peft model with its `processor`. `options` are the suites' own, as in `limit=200` or `perturb="mute"`.
    """
    with ExitStack() as held:
        if isinstance(model, str | Path):
            if processor is not None:
                raise InputError(f"{model} is loaded with its own processor; processor= is for a model in memory")
            held.enter_context(rare_collections())  # Not with a model in memory, which may leave tensors in cycles.
            case = single_case(model, data, task, options)
        else:
            case = single_case(held.enter_context(borrowed(model, processor)), data, task, options)
        case.model.name = name or case.model.name
        (result,) = evaluation.evaluate([case], held.enter_context(closing(Runner(case.options))))
    if isinstance(result, Exception):
        raise result
    result.refuse_unanswered()
    return result


def compare(
    old: Result,
    new: Result,
    *,
    metrics: str | Sequence[str] = (),
    tolerance: float = 1,
    exact: bool = False,
    looks: int = 1,
) -> Verdict:
    """The gate's verdict on `new`, with `old` as its baseline. `metrics` replace those that the task gates.

    If this is one of so many `looks` at a model in training, false alarms stay as rare over them all as over one.
    """
    if type(looks) is not int or looks < 1:
        raise InputError(f"looks must be a whole number, at least 1, not {looks!r}")
    for result in (old, new):
        if not isinstance(result, Result):
            raise InputError(f"expected a Result, as from evaluate() or load(path)[0], not a {type(result).__name__}")
    metrics = [metrics] if isinstance(metrics, str) else metrics
    if unknown := set(metrics) - (known := new.task.metrics_with(new.judge)).keys():
        raise InputError(f"cannot gate {min(unknown)!r}; choose from {', '.join(known)}")
    options = read_options({"tolerance": tolerance, "exact": exact})
    selected = {(name, metric) for name in new.metrics for metric in metrics} or None
    return baselines.compare(old, new, Strictness(options.tolerance, options.exact, selected, looks))


def rank(results: Iterable[Result]) -> dict[str, Any]:
    """Which of these models is better, and why: an entry of a results file's `comparisons`."""
    results = list(results)
    names = {own.model for own in results if isinstance(own, Result)}
    if len(names) < max(len(results), 2):
        raise InputError("rank takes the Results of two or more models, each with a name of its own")
    summary = Summary(results)
    if summary.left_out:
        raise InputError("\n".join(summary.left_out))
    return summary.stored[0]


def load(path: str | Path) -> list[Result]:
    """The results in a baseline, a results file, or a folder of them."""
    return list(results_in([user_path(str(path))]).values())
