"""Files as each released format version wrote them. Add a folder for a new version; never change an old one."""

import shutil
from pathlib import Path

import pytest

from avconflict.harness.compute.store import open_store
from avconflict.harness.model.interventions import read_intervention
from avconflict.harness.model.jobs import Answer
from avconflict.harness.model.variants import read_record
from avconflict.harness.results.baselines import compare
from avconflict.harness.results.files import read_results
from avconflict.harness.results.verdict import Strictness

VERSION_1 = Path(__file__).parent / "data" / "stored" / "1"


@pytest.mark.parametrize(
    ("name", "sizes"),
    [
        ("greedy.json", [10]),
        ("captions.json", [2]),
        ("qa.json", [10]),
        ("lens.json", [8]),
        ("results.json", [10, 8, 4]),
    ],
)
def test_baselines_and_results_open_whole_and_can_be_gated_against(name, sizes):
    results = read_results(VERSION_1 / name)
    assert [len(result.items) for result in results] == sizes
    for result in results:
        assert result.metrics and not compare(result, result, Strictness(exact=True)).regressed


def test_the_store_opens_whole(tmp_path):
    shutil.copy(VERSION_1 / "store.sqlite", tmp_path)
    with open_store(tmp_path) as store:
        keys = [key for (key,) in store._database.execute("SELECT key FROM entries WHERE key LIKE 'answer:%'")]
        answers = [Answer(**value) for value in store.get(keys).values()]
    assert len(answers) == 10 and {answer.text for answer in answers} == {"Yes", "No"}


def test_a_training_record_and_an_intervention_open():
    record = read_record(VERSION_1)
    assert (record.stage, record.base, record.fusion.form, len(record.trained_on)) == ("amd", "mini", "paired", 240)
    intervention = read_intervention(VERSION_1).load()
    assert (intervention.kind, intervention.layers, intervention.directions.shape) == ("damp", [24], (1, 576))
