"""The parameters of a test, and the plan that the selected ones add up to."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import cast, get_args

import pytest

from ..base.errors import InputError
from ..configuration import Options
from ..data.questions import ALL, QA, YES_NO, Kind, by_slice, of_kind, run_name
from ..mechanism.settings import ANALYSES, CHEAP_ANALYSES
from ..stats.paired import GATED
from ..tasks.open_answers.metrics import metrics_of


@dataclass(frozen=True)
class Case:
    dataset: str
    model: str
    decoder: str
    slice: str | None = None
    metric: str | None = None
    analysis: str | None = None
    kind: Kind = YES_NO

    @property
    def run_key(self) -> tuple[str, str, str]:
        return self.dataset, self.model, self.analysis or run_name(self.kind, self.decoder)


@dataclass(frozen=True)
class PlannedTest:
    nodeid: str
    case: Case
    slice: str
    """What it needs answered."""
    needs_baseline: bool
    needs_greedy: bool


def parametrize(metafunc: pytest.Metafunc, options: Options) -> None:
    is_probe = "av_analysis" in metafunc.fixturenames
    cases = list(_probe_cases(metafunc, options) if is_probe else _cases(metafunc, options))
    name_metric = len({case.metric for case in cases}) > 1
    ids = [
        "-".join(
            filter(None, [case.model, case.dataset, case.decoder, case.slice, case.metric if name_metric else None])
        )
        for case in cases
    ]
    # -k cannot match a space.
    metafunc.parametrize("av_case", cases, ids=[text.replace(" ", "_") for text in ids], indirect=True)


def _probe_cases(metafunc: pytest.Metafunc, options: Options) -> Iterator[Case]:
    names = _marker_arguments(metafunc, "av_probe")
    if len(names) != 1 or names[0] not in ANALYSES:
        raise InputError(f"{metafunc.definition.nodeid}: mark it av_probe with one of {', '.join(ANALYSES)}")
    for dataset in options.datasets:
        dataset.require(YES_NO)
        yield from (
            Case(dataset.name, model.name, "", analysis=names[0])
            for model in options.models_for(costly=names[0] not in CHEAP_ANALYSES)
        )


def _cases(metafunc: pytest.Metafunc, options: Options) -> Iterator[Case]:
    kind = _kind(metafunc)
    for dataset in options.datasets:
        dataset.require(kind)
    metrics = _gated(metafunc, kind, options) if "av_change" in metafunc.fixturenames else None
    comparing = metafunc.definition.get_closest_marker("av_decoders") is not None
    patterns = _slice_patterns(metafunc, kind, options)
    covered: set[str | None] = set()
    for dataset in options.datasets:
        labels = {
            name: {question.label for question in questions}
            for name, questions in dataset.slices_of(kind).items()
            if any(fnmatchcase(name, pattern) for pattern in patterns or ["*"])
        }
        cells: list[tuple[str | None, str | None]] = [(None, None)]
        if metrics is not None:
            cells = [(name, m) for name in labels for m in metrics if kind != YES_NO or GATED[m].labels <= labels[name]]
        elif "av_slice" in metafunc.fixturenames:
            cells = [(name, None) for name in labels]
        covered.update(name for name, _ in cells)
        for model in options.models_for(costly=comparing or kind == QA):
            for decoder in options.decoders_for(model, comparing=comparing):
                yield from (Case(dataset.name, model.name, str(decoder), *cell, kind=kind) for cell in cells)
    # Without a judge, a gate on its metrics alone has no cases by design.
    for pattern in patterns if metrics != [] else ():
        if not any(name is None or fnmatchcase(name, pattern) for name in covered):
            raise InputError(
                f"{metafunc.definition.nodeid}: nothing would be tested for {pattern!r}: no slice that matches has "
                "questions with the labels that the test needs; if --av-limit is set, raise it"
            )


def _kind(metafunc: pytest.Metafunc) -> Kind:
    names = _marker_arguments(metafunc, "av_kind") or [YES_NO]
    if len(names) != 1 or names[0] not in get_args(Kind):
        raise InputError(f"{metafunc.definition.nodeid}: mark it av_kind with one of {', '.join(get_args(Kind))}")
    return cast(Kind, names[0])


def _gated(metafunc: pytest.Metafunc, kind: Kind, options: Options) -> list[str]:
    """The marked metrics, less a judge's if there is no judge."""
    known = list(GATED) if kind == YES_NO else metrics_of(kind, judged=True)
    marked = _marker_arguments(metafunc, "av_gate") or known[:1]
    if unknown := set(marked) - set(known):
        raise InputError(f"{metafunc.definition.nodeid}: cannot gate {min(unknown)!r}; choose from {', '.join(known)}")
    return [name for name in marked if kind == YES_NO or name in metrics_of(kind, judged=bool(options.judge))]


def _slice_patterns(metafunc: pytest.Metafunc, kind: Kind, options: Options) -> Sequence[str]:
    patterns = _marker_arguments(metafunc, "av_slices")
    for pattern in patterns:
        known = {name for dataset in options.datasets for name in by_slice(of_kind(dataset.questions, kind), kind)}
        if not any(fnmatchcase(name, pattern) for name in known):
            raise InputError(f"{metafunc.definition.nodeid}: no slice matches {pattern!r} among {sorted(known)}")
    return patterns


def _marker_arguments(metafunc: pytest.Metafunc, name: str) -> Sequence[str]:
    marker = metafunc.definition.get_closest_marker(name)
    return marker.args if marker else ()


def case_of(item: pytest.Item) -> Case | None:
    case = item.callspec.params.get("av_case") if hasattr(item, "callspec") else None
    return case if isinstance(case, Case) else None


def plan(items: Sequence[pytest.Item]) -> list[PlannedTest]:
    tests = []
    for item in items:
        if (case := case_of(item)) and not item.get_closest_marker("skip"):
            fixtures = set(getattr(item, "fixturenames", ()))
            needed = ALL if "av_run" in fixtures else case.slice or ALL
            is_gate, comparing = (
                bool(fixtures & {"av_change", "av_drifts"}),
                bool(item.get_closest_marker("av_decoders")),
            )
            tests.append(PlannedTest(item.nodeid, case, needed, is_gate, comparing))
    return tests
