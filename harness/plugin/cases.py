"""The parameters of a test, and the plan that the selected ones add up to."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

import pytest

from avconflict.harness.errors import InputError
from avconflict.harness.mechanism.settings import ANALYSES, CHEAP_ANALYSES
from avconflict.harness.options import Options
from avconflict.harness.paired import GATED
from avconflict.harness.questions import ALL, by_slice


@dataclass(frozen=True)
class Case:
    dataset: str
    model: str
    decoder: str
    slice: str | None = None
    metric: str | None = None
    analysis: str | None = None

    @property
    def run_key(self) -> tuple[str, str, str]:
        return self.dataset, self.model, self.analysis or self.decoder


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
        yield from (
            Case(dataset.name, model.name, "", analysis=names[0])
            for model in options.models_for(costly=names[0] not in CHEAP_ANALYSES)
        )


def _cases(metafunc: pytest.Metafunc, options: Options) -> Iterator[Case]:
    is_gate = "av_change" in metafunc.fixturenames
    metrics = _marker_arguments(metafunc, "av_gate") or ["accuracy"]
    if unknown := set(metrics) - GATED.keys():
        raise InputError(f"{metafunc.definition.nodeid}: cannot gate {min(unknown)!r}; choose from {', '.join(GATED)}")
    comparing = metafunc.definition.get_closest_marker("av_decoders") is not None
    chosen = _marker_arguments(metafunc, "av_slices")
    known = {name for dataset in options.datasets for name in by_slice(dataset.questions)} if chosen else set()
    for pattern in chosen:
        if not any(fnmatchcase(name, pattern) for name in known):
            raise InputError(f"{metafunc.definition.nodeid}: no slice matches {pattern!r} among {sorted(known)}")
    for dataset in options.datasets:
        labels = {
            name: {question.label for question in questions}
            for name, questions in dataset.slices.items()
            if not chosen or any(fnmatchcase(name, pattern) for pattern in chosen)
        }
        for model in options.models_for(costly=comparing):
            for decoder in options.decoders_for(model, comparing=comparing):
                run = dataset.name, model.name, str(decoder)
                if is_gate:
                    yield from (
                        Case(*run, name, m) for name in labels for m in metrics if GATED[m].labels <= labels[name]
                    )
                elif "av_slice" in metafunc.fixturenames:
                    yield from (Case(*run, name) for name in labels)
                else:
                    yield Case(*run)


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
