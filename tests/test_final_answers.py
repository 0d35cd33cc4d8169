"""Every task scores the final answer: from wrapped texts, in any script, and with room to reach it."""

import json
from dataclasses import replace
from itertools import product

import pytest
from support.in_process import command, suite
from support.made_up import dataset, run, write_json, write_predictions

from avconflict import compare
from avconflict.harness.base.errors import InputError
from avconflict.harness.base.options import Options
from avconflict.harness.compute.fill import Failure
from avconflict.harness.data.own_reader import own_reader
from avconflict.harness.data.prompting import Prompt
from avconflict.harness.data.questions import Question
from avconflict.harness.model.external import Serving
from avconflict.harness.model.jobs import Answer
from avconflict.harness.model.kinds import Setup
from avconflict.harness.model.runner import Ask
from avconflict.harness.model.specs import parse_model
from avconflict.harness.reasoning_room import with_room
from avconflict.harness.results.items import Item
from avconflict.harness.tasks.open_answers.qa import matches


def rows(labels, task="Sound"):
    return [{"video_id": f"a{n}", "task": task, "text": "What is heard?", "label": own} for n, own in enumerate(labels)]


def value(scored, metric="accuracy"):
    return scored.metrics["all"][metric].value


YES_NO = rows(["Yes", "No", "Yes", "No"])
OPEN = rows(["harp", "two", "tuba", "left"])
CAPTIONS = rows(["A kettle whistles on a stove", "Two goats bleat by an old fence", "Rain taps one van"], "Captions")
WRAPPINGS = [
    "Okay, replaying the clip.\n</think>\n\n{}",
    "<think>No rush, I will replay the clip first.</think>\n<answer>{}</answer>",
    "Answer: {}",
    "\\boxed{{{}}}",
    "assistant\n{}",
    "system\nYou are helpful.\nuser\nWhat is heard? Answer yes or no.\nassistant\n{}",
    "{}<|im_end|>",
    "<s> {}</s>",
]


@pytest.mark.parametrize("wrapping", WRAPPINGS)
def test_wrapped_answers_score_as_bare_ones_in_every_task(wrapping):
    for kind, own in (("yes-no", YES_NO), ("qa", OPEN)):
        scored = run(dataset(own), lambda q: wrapping.format("Yes" if q.video == "a3" else q.label), kind=kind)
        assert value(scored) == 0.75
    captions = run(dataset(CAPTIONS), lambda q: wrapping.format(q.label), kind="captions")
    assert (value(captions, "cider"), value(captions, "common_opening")) == pytest.approx((10, 1 / 3), abs=1e-6)


@pytest.mark.parametrize(("yes", "no"), [("是的。", "不是。"), ("A. Yes", "B. No"), ("TRUE", "FALSE")])
def test_other_forms_of_yes_and_no(yes, no):
    assert value(run(dataset(YES_NO), lambda q: no if q.video == "a1" else yes)) == 0.75


@pytest.mark.parametrize(
    "parts",
    [
        (["一只狗", "一个男人", "一辆汽车"], ["在草地上", "在雨中", "在海边"], ["奔跑。", "休息。"]),
        (["いぬが", "ねこが", "カラスが"], ["にわで", "うみで", "へやで"], ["はしる。", "ねむる。"]),
        (["สุนัข", "แมว", "ผู้ชาย"], ["วิ่ง", "นอน", "ร้อง"], ["ในสวน", "บนถนน"]),
    ],
)
def test_captions_without_spaces_score_and_are_gated(parts):
    data = dataset(rows(map("".join, product(*parts)), "Captions"))
    good = run(data, lambda q: q.label + "着", kind="captions")
    bad = run(data, lambda q: "洪昃天宇荒黄", kind="captions")
    assert value(good, "cider") > 5 and value(good, "meteor") > 0.9 and value(bad, "cider") == 0
    assert value(good, "common_opening") == pytest.approx(1 / 3, abs=1e-6)
    assert {"cider", "meteor"} <= {change.metric for change in compare(good, bad).regressions}


@pytest.mark.parametrize(
    ("answer", "label", "expected"), [("钢 琴。", "钢琴", True), ("钢琴家", "钢琴", False), ("ป่า", "ป้า", False)]
)
def test_matching_without_spaces(answer, label, expected):
    assert matches(answer, Question("id", "v", "", "?", label, "unlabelled")) is expected


@pytest.mark.parametrize(("kind", "own", "metric"), [("qa", OPEN, "accuracy"), ("captions", CAPTIONS, "cider")])
def test_scores_stored_by_an_earlier_reader_are_taken_again(kind, own, metric):
    now = run(dataset(own), lambda q: f"<think>Hmm.</think>{q.label}", kind=kind)
    stale = {key: replace(item, scores=dict.fromkeys(item.scores, 0)) for key, item in now.items.items()}
    old = now.model_copy(update={"provenance": {"questions": now.questions}}).with_items(stale)
    for new, change in ((now, 0), (run(dataset(own), lambda q: "zzz", kind=kind), -value(now, metric))):
        assert compare(old, new).check("all", metric).change == pytest.approx(change)


@pytest.mark.parametrize(("kind", "own"), [("yes-no", YES_NO), ("qa", OPEN)])
def test_missing_answers_count_as_wrong_only_on_request(kind, own):
    def reply(question):
        return Answer(question.label) if question.video < "a2" else Failure("crashed")

    strict, lenient = (run(dataset(own), reply, kind=kind, missing_as_wrong=switch) for switch in (False, True))
    with pytest.raises(InputError, match="2 of 4 questions have no answer"):
        strict.refuse_unanswered()
    lenient.refuse_unanswered()
    assert not strict.metrics and "missing_as_wrong" not in strict.provenance
    assert value(lenient) == 0.5 and lenient.provenance["missing_as_wrong"]
    assert lenient.notes == ["2 of 4 questions have no answer, and count as wrong"]


def test_reasoning_that_a_template_opened_and_the_limit_cut_has_no_answer():
    def reply(question):
        return Answer("Hmm.</think>Yes") if question.label == "Yes" else Answer("No rush", truncated=True)

    assert value(run(dataset(YES_NO), reply), "parse_rate") == 0.5


@pytest.mark.parametrize(
    ("target", "cause"),
    [
        ("absent:read", "could not be loaded"),
        ("json", "expected"),
        ("json:loads", "JSON"),
        ("builtins:len", "gave int"),
    ],
)
def test_a_bad_reader_is_named(tmp_path, monkeypatch, target, cause):
    monkeypatch.syspath_prepend(tmp_path)  # So that the path is put back afterwards.
    with pytest.raises(InputError, match=f"{target}: .*{cause}"):
        own_reader(Options(answer_reader=target))("Yes")


def test_a_users_reader_is_run_once_and_its_readings_are_stored(tmp_path):
    (tmp_path / "mine.py").write_text("def read(text):\n    return text.partition('=')[2] or None\n")
    write_json(tmp_path / "q.json", YES_NO)
    write_predictions(tmp_path / "p.json", YES_NO[:3], lambda row: "No" if row["label"] == "No" else "No doubt=Yes")
    given = "--av-data=q.json", "--av-model=predictions:p.json", "--av-answer-reader=mine:read", "--av-missing-as-wrong"
    stored = suite(tmp_path, *given, "--av-update", "--av-exact")
    assert stored.status == 0 and "1 of 4 questions have no answer, and count as wrong" in stored.output
    assert "1 of 3 answers are not read as yes or no" in stored.output and "results.json\n" in stored.output
    (scored,) = stored.results["runs"]
    assert scored["metrics"]["all"]["accuracy"]["value"] == 0.5 and scored["provenance"]["answer_reader"] == "mine:read"
    assert sorted(json.dumps(item.get("read_as")) for item in scored["items"].values()) == [
        '""',
        '"Yes"',
        '"Yes"',
        "null",
    ]
    (tmp_path / "mine.py").unlink()
    assert command(tmp_path, "diff", "baselines", "results.json").status == 0


def asked(tmp_path, source, whole, label="Yes", room=True):
    """Twenty questions to a model whose tokens are words: its texts, and how many were asked again."""
    model, again = parse_model(source, tmp_path, Serving()), []

    def reply(ask):
        words, limit = whole.split(" "), ask.prompt.max_new_tokens
        return Answer(" ".join(words[:limit]), truncated=len(words) > limit and not source.startswith("python"))

    def answer(asks):
        again.extend(asks)
        return [reply(ask) if room else Failure("too long") for ask in asks]

    def read(ask, own):
        return Item("id", "v", "", "?", label, "unlabelled", getattr(own, "text", None))

    asks = [Ask(model, Setup(), tmp_path, Prompt(str(number), 8)) for number in range(20)]
    replies, _ = with_room({ask: reply(ask) for ask in asks}, answer, read)
    return {getattr(own, "text", None) for own in replies.values()}, len(again)


SOURCES = ["openai:m@http://localhost/v1", "python:mine:Model"]
MUSING = "so let me play the clip once more and listen"


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("label", ["Yes", "harp"])
@pytest.mark.parametrize("opening", ["<think>", "Okay,", "No rush,"])
def test_a_model_that_reasons_gets_room(tmp_path, source, label, opening):
    whole = f"{opening} {MUSING}</think> {label}"
    assert asked(tmp_path, source, whole, label) == ({whole}, 20)


@pytest.mark.parametrize("source", SOURCES)
def test_other_models_keep_their_short_answers(tmp_path, source):
    assert asked(tmp_path, source, "Yes") == ({"Yes"}, 0)
    for opening, room in product(("Yes,", "Well,"), (True, False)):
        short = f"{opening} so let me play the clip once"
        assert asked(tmp_path, source, f"{opening} {MUSING}", room=room) == ({short}, 8)


def test_a_local_model_is_tried_if_its_template_opens_reasoning(tmp_path):
    write_json(tmp_path / "config.json", {"model_type": "gemma4"})
    (tmp_path / "model.safetensors").write_bytes(b"\x02\0\0\0\0\0\0\0{}")
    for ending, again in (("assistant\n", 0), ("assistant\n<think>\n", 20)):
        (tmp_path / "chat_template.jinja").write_text(ending)
        assert asked(tmp_path, str(tmp_path), f"No rush, {MUSING}</think> Yes")[1] == again


def test_reasoning_that_cannot_get_room_is_a_failure_and_no_wrong_answer(tmp_path):
    assert asked(tmp_path, SOURCES[0], f"<think> {MUSING}", room=False) == ({None}, 20)


def test_a_python_model_gets_room_unless_the_user_set_the_limit(tmp_path):
    (tmp_path / "mine.py").write_text(
        "class Model:\n    def answer(self, clip, prompts):\n"
        f"        return ['No rush, {MUSING}</think>Yes'[: 4 * own.max_new_tokens] for own in prompts]\n"
    )
    for limit, yes_rate in (([], 1), (["--av-max-new-tokens=8"], 0)):
        (scored,) = suite(tmp_path, "--av-model=python:mine:Model", "--av-limit=1", *limit).results["runs"]
        assert scored["metrics"]["all"]["yes_rate"]["value"] == yes_rate
