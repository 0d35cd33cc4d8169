"""Reports from stored results, with no model and no pytest."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

from .base.errors import InputError
from .base.text import escaped
from .data.datasets import DEMO, Dataset, load_dataset
from .data.formats.layout import one_file
from .data.prompting import Strictness
from .diff import result_files, results_in
from .media.clip_files import ClipFiles
from .model.specs import split_name
from .plugin.results import Judged
from .report.browser import Sources
from .report.content import Report, sections
from .report.outputs import Outputs, baseline_files, dataset_files
from .report.summary import section_summary
from .results.baselines import Verdict, judge
from .results.files import Result
from .results.result import Run


def report_on(
    paths: Sequence[Path],
    outputs: Outputs,
    baselines: Path | None,
    strictness: Strictness,
    data: Sequence[str],
    videos: Path | None,
) -> Iterator[str]:
    """Writes the outputs, and yields what to print."""
    for folder in filter(None, (baselines, videos)):
        if not folder.is_dir():
            raise InputError(f"{folder}: no such folder")
    results = list(results_in(paths).values())
    names, folders = sorted({result.dataset for result in results}), [baselines] if baselines else []
    datasets = _datasets(results, data, videos)
    clips: dict[str, Callable[[str], ClipFiles]] = {name: own.clip_files for name, own in datasets.items()}
    if videos:
        clips = dict.fromkeys(names, partial(one_file, videos)) | clips

    def inputs() -> Iterator[Path]:
        yield from (file for path in paths for file in result_files(path))
        yield from baseline_files(folders, names)
        yield from (file for dataset in datasets.values() for file in dataset_files(dataset))
        yield from videos.iterdir() if videos else ()

    outputs.check(names, inputs())
    try:
        report = Report(sections([_judged(result, folders, strictness) for result in results]))
        for section in report.sections:
            yield f"== {escaped(section.dataset)}\n\n{section_summary(section)}\n"
        yield f"{report.title}. {report.tally}"
        yield from (escaped(f"Wrote {path}") for path in outputs.write(report, Sources(folders, clips)))
    except (LookupError, TypeError, ValueError, ZeroDivisionError) as error:
        files = ", ".join(map(str, paths))
        raise InputError(f"{files}: a value that the report needs is missing or damaged: {error!r}") from None


def _judged(result: Result, baselines: Sequence[Path], strictness: Strictness) -> Judged:
    is_gated = baselines or (isinstance(result, Run) and result.unanswered)
    verdict = judge(result, baselines, strictness, update=False) if is_gated else Verdict()
    if isinstance(result, Run):
        return Judged(key=result.key, run=result, verdict=verdict)
    return Judged(key=result.key, analysis=result, verdict=verdict)


def _datasets(results: Sequence[Result], data: Sequence[str], videos: Path | None) -> dict[str, Dataset]:
    """By the name that the results give them. They are recognised by their questions, as is the demo."""
    asked = {result.dataset: result.provenance.get("questions") for result in results}
    found: dict[str, Dataset] = {}
    for text in [DEMO, *data]:
        dataset = load_dataset(split_name(text, Path.cwd())[1], videos=videos)
        names = [name for name, questions in asked.items() if questions == dataset.fingerprint]
        if not names and text in data:
            raise InputError(f"{dataset.path}: none of these results are for its questions")
        found |= dict.fromkeys(names, dataset)
    return found
