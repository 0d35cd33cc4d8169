"""The several figures that papers call "overall" on AVHBench and CMM."""

from collections.abc import Sequence
from statistics import fmean

from ...data.questions import ALL, AVHBENCH_QUESTIONS, MATCHING_TASK, SIGHT_TASK, SOUND_TASK
from ...results.display import NO_VALUE, PERCENT, Cell, Table
from ...results.items import Item
from ...results.result import Result

OVER_RELIANCE = "overrely"
"""How the names of CMM's three sub-categories of over-reliance begin."""


def avhbench(results: Sequence[Result]) -> Table:
    rows: list[list[Cell | str]] = []
    for result in (own for own in results if own.questions == AVHBENCH_QUESTIONS and ALL in own.metrics):
        items = list(result.items.values())
        tasks = [[item for item in items if item.task == task] for task in (SOUND_TASK, SIGHT_TASK, MATCHING_TASK)]
        distinct = {(item.video, item.text, item.label): item for item in items if item.task != MATCHING_TASK}
        rows.append([result.label, _mean(items), _mean(*tasks), _mean(list(distinct.values()))])
    headers = ["Model", "Per question", "Mean of tasks", "Without AV Matching and repeats"]
    note = "WeMM-Video reports the first, GRACE the second and MAD the third."
    return Table("avhbench overall", "AVHBench overall, as papers count it", headers, rows, note)


def cmm(results: Sequence[Result]) -> Table:
    rows: list[list[Cell | str]] = []
    for result in (own for own in results if own.format == "cmm" and ALL in own.metrics):
        items = list(result.items.values())
        rows.append([result.label, _mean(items), _mean([own for own in items if own.task.startswith(OVER_RELIANCE)])])
    headers = ["Model", "Per question", "Over-reliance only"]
    return Table("cmm overall", "CMM overall, as papers count it", headers, rows, "MAD reports the second.")


def _mean(*parts: Sequence[Item]) -> Cell:
    """Of the parts' accuracies."""
    if not all(parts):
        return NO_VALUE
    return PERCENT.cell(fmean(fmean(item.is_right for item in part) for part in parts), symbol=True)
