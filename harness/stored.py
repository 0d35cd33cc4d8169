"""Reports on stored results, and their differences, with no model and no pytest."""

import traceback
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from .base.allocation import rare_collections
from .base.errors import InputError, first_few
from .base.layout import wrapped
from .base.options import Options
from .base.text import escaped
from .comparison.summary import Summary, for_a_terminal
from .data.datasets import DEMOS, Dataset, load_dataset
from .data.formats.layout import one_file
from .model.specs import split_name
from .report.browser import Clips
from .report.closing import sensitivity
from .report.content import Report
from .report.outputs import Outputs, baseline_files, dataset_files
from .results.baselines import Baseline, compare
from .results.files import result_files, results_in
from .results.result import Result
from .results.verdict import Strictness, Verdict
from .ungated import shown_and_written


@rare_collections()
def diff(old_path: Path, new_path: Path, strictness: Strictness) -> tuple[list[Verdict], list[str]]:
    """The verdict on each pair, and what kept the others from being compared."""
    old, new = results_in([old_path]), results_in([new_path])
    if old_path.is_file() and new_path.is_file() and len(old) == len(new) == 1:
        old = dict(zip(new, old.values(), strict=True))  # Two single runs are meant as a pair, whatever their names.
    verdicts, problems = [], []
    for key, result in new.items():
        try:
            if key not in old:
                raise InputError("no run with this data set, model name and decoder")
            verdicts.append(compare(old[key], result, strictness))
        except InputError as error:
            problems.append(f"{result.title} in {new_path}, against {old_path}: {error}")
    if missing := [result.title for key, result in old.items() if key not in new]:
        advice = "to compare only some, give their file or folder as OLD"
        problems.append(f"{new_path} lacks {len(missing):,} of the runs in {old_path}; {advice}:\n{first_few(missing)}")
    return verdicts, problems


def diff_summary(verdicts: Sequence[Verdict]) -> Iterator[str]:
    """For each data set: a line for each failed check, what changed, and the verdicts."""
    for section in Report(verdicts).sections:
        yield f"== {escaped(section.dataset)}"
        for own in (own for own in section.verdicts if own.result and own.regressed):
            yield wrapped(f"Failed checks of {own.result and own.result.label_with_task}:") + "".join(
                f"\n{wrapped(line, '  ', ' ' * 6)}" for line in own.details
            )
        yield from map(str, section.changes)
        yield "\n".join([*map(wrapped, sensitivity(section.verdicts)), section.closing])


def which_is_better(verdicts: Sequence[Verdict]) -> Iterator[str]:
    """On the questions that the gate compared, where the sides are known to be two models or clearly differ."""
    for old, new in ((own.baseline, own.result) for own in verdicts):
        if not (old and new and new.answers):
            continue
        are_two = len({(own.model, own.provenance.get("weights")) for own in (old, new)}) > 1
        if are_two or new.changed_since(old):
            names = (old.model, new.model) if old.model != new.model else (f"old {old.model}", f"new {new.model}")
            same = {"items": {key: old.items[key] for key in new.items}}
            sides = (dict(old) | same | {"model": names[0]}, dict(new) | {"model": names[1]})
            summary = Summary([Result(**side | {"training_run": None}) for side in sides])
            if are_two or any(own.behind for own in summary.comparisons):
                yield for_a_terminal(summary.answer)


def report_on(paths: Sequence[Path], options: Options) -> Iterator[str]:
    """Writes the outputs, and yields what to print."""
    outputs, videos, folders = Outputs.of(options), options.videos, [options.baselines] if options.baselines else []
    for folder in filter(None, (options.baselines, videos)):
        if not folder.is_dir():
            raise InputError(f"{folder}: no such folder")
    results = list(results_in(paths).values())
    names, datasets = sorted({result.dataset for result in results}), _datasets(results, options.data, videos)
    clips: Clips = {name: dataset.clip_files for name, dataset in datasets.items()}
    if videos:
        clips = {**dict.fromkeys(names, partial(one_file, videos)), **clips}

    def inputs() -> Iterator[Path]:
        yield from (file for path in paths for file in result_files(path))
        yield from baseline_files(folders, names)
        yield from (file for dataset in datasets.values() for file in dataset_files(dataset))
        yield from videos.iterdir() if videos else ()

    def verdict(result: Result) -> Verdict:
        ungated = Verdict.not_gated(result)
        if ungated.is_blocked or not folders:
            return ungated
        return Baseline(result.key, folders).verdict(result, Strictness(options.tolerance, options.exact))

    outputs.check(names, inputs())
    try:
        with rare_collections():
            yield from shown_and_written(Report(list(map(verdict, results))), outputs, clips)
    except (LookupError, TypeError, ValueError, ZeroDivisionError) as error:
        # Results hold free-form parts, so damage there cannot be told from a fault in the code that shows them.
        files, place = ", ".join(map(str, paths)), traceback.extract_tb(error.__traceback__)[-1]
        raise InputError(
            f"{files}: the report stopped at {error!r}, in {place.filename}:{place.lineno}. If the results were "
            "edited, a value is missing or damaged. If not, it is a fault in avconflict or in the task's package"
        ) from error


def _datasets(results: Sequence[Result], data: Sequence[str], videos: Path | None) -> dict[str, Dataset]:
    """By the name that the results give them. They are recognised by their questions, as is the demo."""
    asked = {result.dataset: result.questions for result in results}
    found: dict[str, Dataset] = {}
    for text in [*DEMOS, *data]:
        dataset = load_dataset(split_name(text, Path.cwd())[1], videos=videos)
        names = [name for name, questions in asked.items() if questions == dataset.fingerprint]
        if not names and text in data:
            raise InputError(f"{dataset.path}: none of these results are for its questions")
        found |= dict.fromkeys(names, dataset)
    return found
