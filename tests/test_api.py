"""evaluate, compare and load, and the model fixture, on a stand-in whose right answers are known."""

import json
import re
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

import avconflict
from avconflict import InputError

ROOT = Path(__file__).parents[1]
STAND_INS = """
import json
from avconflict.harness.data.datasets import DEMO_FILE

LABELS = {(row["video_id"], row["text"]): row["label"] for row in json.loads(DEMO_FILE.read_text())}

class Knowing:
    def answer(self, clip, prompts):
        texts = [prompt.text.removesuffix(" Answer yes or no.") for prompt in prompts]
        hears = not clip.mute
        return [LABELS[clip.path.stem, text] if hears else "No" for text in texts]

class Agreeing:
    def answer(self, clip, prompts):
        return ["Yes"] * len(prompts)
"""


@pytest.fixture(scope="module")
def stand_ins():
    exec(STAND_INS, found := {})
    return found


@pytest.fixture(scope="module")
def knowing(stand_ins):
    return avconflict.evaluate(stand_ins["Knowing"](), limit=12)


@pytest.fixture(scope="module")
def agreeing(stand_ins):
    return avconflict.evaluate(stand_ins["Agreeing"](), limit=12, name="<yes>")


def share_of_no(result):
    return sum(item.label == "No" for item in result.items.values()) / len(result.items)


def test_a_result_gives_its_numbers_in_every_form(knowing, agreeing):
    frame, wrong = agreeing.to_pandas(), share_of_no(agreeing)
    assert " ".join(frame) == "id video task condition text label answer reading is_right p_yes"
    assert frame.video.nunique() == 12 and frame.is_right.mean() == pytest.approx(1 - wrong)
    assert knowing.flat()["conflict/accuracy"] == 1
    gap = knowing.minus(agreeing)
    assert gap.value == pytest.approx(wrong) and 0 < gap.low < gap.value < gap.high
    assert knowing.minus(agreeing, "yes_rate").value == pytest.approx(-wrong)
    assert str(agreeing).startswith("<yes> on demo") and f"{100 * (1 - wrong):.1f}" in str(agreeing)
    assert "<table" in agreeing._repr_html_() and "<yes>" not in agreeing._repr_html_()


def test_a_saved_result_is_a_baseline(knowing, agreeing, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    knowing.save("runs/old.json")
    (old,) = avconflict.load("runs/old.json")
    assert old.items == knowing.items and avconflict.load("runs")[0].flat() == knowing.flat()
    verdict = avconflict.compare(old, agreeing)
    assert verdict.regressed and str(verdict).startswith("FAILED")
    assert not avconflict.compare(agreeing, old).regressed
    assert not avconflict.compare(old, agreeing, metrics="accuracy_gt_yes").regressed


def test_an_object_is_asked_afresh_and_leaves_no_process(stand_ins, tmp_path):
    model, before = stand_ins["Agreeing"](), psutil.Process().children(recursive=True)
    assert avconflict.evaluate(model, limit=1, cache=str(tmp_path)).flat()["all/yes_rate"] == 1
    model.answer = lambda clip, prompts: ["No"] * len(prompts)
    assert avconflict.evaluate(model, limit=1, cache=str(tmp_path)).flat()["all/yes_rate"] == 0
    assert set(psutil.Process().children(recursive=True)) <= set(before)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"limt": 3}, "unknown option 'limt'"),
        ({"limit": 0}, "limit must be greater"),
        ({"task": "yesno"}, "unknown task 'yesno'"),
        ({"decoder": "avcd"}, "only returns text"),
        ({"perturb": "mute:x=1"}, "has no setting 'x'"),
        ({"perturb": ["mute", "blank"]}, "perturb"),
        ({"data": "nowhere.json"}, "nowhere.json"),
        ({"processor": object()}, "takes no processor"),
        ({"dtype": "float16"}, "dtype= cannot apply"),
        ({"task": "lens"}, "nothing to look inside"),
    ],
)
def test_bad_arguments_get_one_clear_error(stand_ins, options, cause):
    with pytest.raises(InputError, match=cause):
        avconflict.evaluate(stand_ins["Agreeing"](), **options)


def test_the_import_is_light_and_an_object_needs_no_torch():
    program = f"""import sys, avconflict
assert not {{"numpy", "pydantic", "pytest"}} & sys.modules.keys()
{STAND_INS}
assert avconflict.evaluate(Knowing(), limit=1).flat()["all/accuracy"] == 1
assert "torch" not in sys.modules"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_the_documented_comparisons_pass_and_can_fail(tmp_path):
    """The third needs logits, and runs in test_outsider.py."""
    tests = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "own-tests.md").read_text(), re.DOTALL)[1]
    (tmp_path / "test_mine.py").write_text(tests.replace('"mini"', '"always-yes"'))
    (tmp_path / "stand_ins.py").write_text(STAND_INS)
    models = ["--av-model=good=python:stand_ins:Knowing", "--av-model=always-yes"]
    command = [sys.executable, "-m", "pytest", "-v", "-k", "not avcd", "--av-limit=30", "--av-json=out.json", *models]
    output = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    outcomes = re.findall(r"::test_(\w+?)_\w+\[(.*)-demo-greedy\] (\w+)", output)
    expected = [("good", "PASSED"), ("always-yes", "FAILED")]
    assert outcomes == [(test, *outcome) for test in ("muting", "beats") for outcome in expected], output
    runs = json.loads((tmp_path / "out.json").read_text())["runs"]
    assert {run.get("perturb") for run in runs if run["model"] == "good"} == {None, "mute"}
