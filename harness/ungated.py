"""Models' results with no baseline, as `avconflict eval` gives them."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from os.path import relpath
from pathlib import Path

from .base.errors import InputError, NoResult, NotApplicable
from .base.layout import wrapped
from .base.text import counted, escaped, portable
from .comparison.summary import for_a_terminal
from .configuration import Configuration, Run
from .data.datasets import Dataset
from .evaluation import evaluate
from .model.bases import ON, split_base
from .model.jobs import Work
from .model.runner import Runner
from .model.specs import CHECKPOINTS, checkpoints_left_out
from .report.browser import Clips
from .report.content import Report
from .report.outputs import Outputs
from .results.result import GREEDY, YES_NO, Result
from .results.task import Case, Task, task_named
from .results.verdict import Status, Verdict

CHOSEN_AMONG = (YES_NO, "choice", "qa", "captions")


def evaluate_models(configuration: Configuration, tasks: Sequence[str], outputs: Outputs) -> tuple[Report, Work]:
    """Each model under each decoder and perturbation. With no `tasks`, each data set gets the one that it is for."""
    models, named = configuration.models(()), list(dict.fromkeys(map(task_named, tasks)))
    asked = [pair for task in named for pair in configuration.tasks([task]).items()] or [
        (name, _task_for(configuration.datasets[name])) for name in configuration.tasks([task_named(YES_NO)])
    ]
    cases = [
        configuration.case(Run(spec, dataset, str(task), decoder, perturb))
        for dataset, task in asked
        for spec, model in models.items()
        for decoder in ([GREEDY] if task.is_analysis else configuration.decoders(model))
        for perturb in configuration.perturbations
    ]
    for case in cases:
        case.task.slices(case.dataset)  # It may have no such questions.
    configuration.check_outputs(outputs, models)
    with closing(Runner(configuration.options)) as runner:
        verdicts = list(map(without_baseline, cases, evaluate(cases, runner)))
    if not any(verdict.result for verdict in verdicts):
        raise InputError("\n".join(dict.fromkeys(line for own in verdicts for line in (own.reason, *own.details))))
    return Report(verdicts), runner.work


def hints(configuration: Configuration) -> Iterator[str]:
    """Where a run's folder stands for its final model alone."""
    models = configuration.models(()).values()
    folders = {Path(model.source).parent for model in models}
    for model in models:
        if (count := checkpoints_left_out(model)) and Path(model.source) not in folders:
            base, folder = split_base(model.source)
            spec = ON.join(filter(None, [base, CHECKPOINTS + relpath(folder)]))
            its = counted(count, "checkpoint")
            yield escaped(f"{model.name} is a run's final model. For it and its {its}, give {spec}")


def _task_for(dataset: Dataset) -> Task:
    """The one that asks most of its questions."""
    return max(map(task_named, CHOSEN_AMONG), key=lambda task: len(task.rows(dataset)))


def without_baseline(case: Case, result: Result | NoResult) -> Verdict:
    if isinstance(result, NoResult):
        status: Status = "skipped" if isinstance(result, NotApplicable) else "failed"
        return Verdict.without_comparison(case.key, status, result)
    return Verdict.not_gated(result)


def shown_and_written(
    report: Report, outputs: Outputs, clips: Clips, work: Work | None = None, notes: Iterable[str] = ()
) -> Iterator[str]:
    """Writes the outputs, and yields what a command prints. Only a run has `work`, and it has no gate to sum up."""
    for section in report.sections:
        yield f"== {escaped(section.dataset)}\n\n{section}\n"
    said = [f"{report.title}. {report.tally}"] * (work is None and report.status != "not gated")
    said += [wrapped(str(work), rest="  ")] * bool(work and (work.answered or work.cached))
    said += [*(escaped(f"Wrote {portable(str(path))}") for path in outputs.write(report, clips, work)), *notes]
    yield from said
    if report.answer:
        yield "\n" * bool(said) + for_a_terminal(report.answer)
