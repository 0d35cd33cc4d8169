"""The captions and qa suites, and their judge, as users run them."""

import json
from dataclasses import dataclass, field

import pytest
from support.in_process import command, suite
from support.made_up import question_rows, write_json, write_predictions
from support.running import replicas_here
from support.stand_in_server import serving
from support.suite import DEMO_VIDEOS

from avconflict.harness.base.errors import InputError
from avconflict.harness.base.files import digest
from avconflict.harness.base.options import Options
from avconflict.harness.compute.store import open_store
from avconflict.harness.model.external import parse_judge
from avconflict.harness.tasks.open_answers.judge import Submission, judge_scores
from avconflict.models.external.judge import read_verdict

CAPTIONS = [
    {
        "video_id": f"{clip:05}",
        "task": "AV Captioning",
        "text": "Describe.",
        "label": f"Dog {clip} barks at car {-clip}.",
    }
    for clip in range(24)
]
OPEN = [
    {"video": f"{clip}", "task": task, "question": task, "answer": answer}
    for clip in range(12)
    for task, answer in [("Audio/Counting", "two"), ("Audio/Existential", "yes"), ("Visual/Object", "acoustic_guitar")]
]
SAID = {"two": "2.", "yes": "Yes, there is.", "acoustic_guitar": "It is an acoustic guitar."}
GIVEN = ["--av-data=q.json", "--av-model=m=predictions:said.json"]


@dataclass
class Judge:
    """Gives 5 to an answer that holds the reference's last word, and 1 to any other."""

    babbles_at: str | None = None
    best: int = 5
    url: str = ""
    asked: list = field(default_factory=list)
    keys: set = field(default_factory=set)

    def reply(self, headers, body):
        graded = json.loads(body["messages"][1]["content"])
        self.asked.append(graded)
        self.keys.add(headers["Authorization"])
        right = graded["reference"].split("_")[-1].lower() in graded["answer"].lower()
        text = f"```json\n{json.dumps({'correct': right, 'score': self.best if right else 1})}\n```"
        return 200, {"choices": [{"message": {"content": "Hmm." if graded["answer"] == self.babbles_at else text}}]}


def test_captions_have_a_baseline_of_their_own_and_fail_on_a_prior(tmp_path):
    rows = question_rows(24) + CAPTIONS
    write_json(tmp_path / "q.json", rows)
    write_predictions(tmp_path / "said.json", rows)
    stored = suite(tmp_path, "avconflict.suites.conflict", *GIVEN, "--av-update", name="captions")
    assert stored.status == 0, stored.output
    assert sorted(path.name for path in (tmp_path / "baselines/q/m").iterdir()) == ["captions.json", "greedy.json"]
    assert sorted(len(run["items"]) for run in stored.results["runs"]) == [24, 120]

    write_predictions(tmp_path / "said.json", rows, lambda row: "A person is playing a musical instrument.")
    failed = suite(tmp_path, *GIVEN, "-n", "2", name="captions")
    assert failed.status == 1
    assert '24 of 24 open with "a person is playing"' in failed.output
    assert "common_opening on conflict: 0.0% -> 100.0%" in failed.output
    assert "cider on all: 1,000.0 -> 0.0" in failed.output
    compared = command(tmp_path, "diff", "baselines/q/m/captions.json", "results.json")
    assert compared.status == 1 and "cider on all: 1,000.0 -> 0.0" in compared.output


def test_a_missing_caption_fails_the_run_and_shrinks_nothing(tmp_path):
    write_json(tmp_path / "q.json", CAPTIONS)
    write_predictions(tmp_path / "said.json", CAPTIONS[1:])
    done = suite(tmp_path, *GIVEN, "--av-update", name="captions")
    assert done.status == 1 and "1 of 24 questions have no answer" in done.output
    assert done.results["runs"][0]["metrics"] == {} and not (tmp_path / "baselines").exists()


def test_a_suite_says_so_when_the_file_has_nothing_for_it(tmp_path):
    write_json(tmp_path / "q.json", OPEN)
    done = suite(tmp_path, "--av-data=q.json", "--av-model=always-no", name="captions")
    assert done.status == 4 and "q.json: no row asks for a caption" in done.output


def test_open_questions_are_matched_and_judged_by_type(tmp_path, monkeypatch):
    write_json(tmp_path / "q.json", OPEN)
    write_predictions(tmp_path / "said.json", OPEN, lambda row: SAID[row["answer"]])
    keys = {"AVCONFLICT_API_KEY": "for-the-model", "AVCONFLICT_JUDGE_API_KEY": "for-the-judge"}
    for name, key in keys.items():
        monkeypatch.setenv(name, key)
    with serving(Judge(babbles_at="2.")) as judge:
        judged = [*GIVEN, f"--av-judge=openai:fair@{judge.url}"]
        stopped = suite(tmp_path, *judged, "--av-update", name="qa")
        assert stopped.status == 4 and "no verdict on 1 of 3 answers" in stopped.output
        judge.babbles_at, judge.asked = None, []
        done = suite(tmp_path, *judged, "--av-update", "--av-concurrency=2", name="qa")
        assert [graded["answer"] for graded in judge.asked[2:]] == ["2."]  # after the two stored ones, as a check
    assert done.status == 0, done.output
    assert judge.keys == {"Bearer for-the-judge"}
    assert "model-labelled" in done.output and "12 answers hold the reference among other words" in done.output
    metrics = done.results["runs"][0]["metrics"]
    assert {name: [own["value"] for own in metrics[name].values()] for name in ("Audio", "Visual/Object")} == {
        "Audio": [1, 0.5, 3],
        "Visual/Object": [0, 1, 5],
    }
    assert not any(b"for-the-" in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())

    assert "the baseline had the judge fair" in suite(tmp_path, *GIVEN, name="qa").output
    unjudged = suite(tmp_path, *GIVEN, "--av-update", name="qa")
    assert unjudged.status == 1 and "it holds a judge's verdicts" in unjudged.output


def test_another_judge_behind_the_same_name_does_not_get_the_stored_verdicts(tmp_path, capsys):
    answers = [Submission("qa", "What?", "dog", f"dog {number}") for number in range(20)]

    def scores():
        server.asked.clear()
        return {own["judge_score"] for own in judge_scores(judge, answers, store).values()}, len(server.asked)

    with serving(Judge()) as server, open_store(tmp_path) as store, replicas_here():
        judge = parse_judge(Options(judge=f"openai:fair@{server.url}"))
        as_in_version_1 = ["verdict:" + digest(1, judge.target, ("qa", "What?", "dog", own.answer)) for own in answers]
        store.put({key: {"judge_score": 5.0, "judge_accuracy": 1} for key in as_in_version_1})
        assert scores() == ({5}, 3) and not capsys.readouterr().err
        server.best = 4
        assert scores() == ({4}, 3 + 20)
        assert "the stored verdicts of the judge fair are retired: asked again about 'dog" in capsys.readouterr().err
        assert scores() == ({4}, 3)

        server.babbles_at = answers[0].answer
        with pytest.raises(InputError, match="no verdict on 1 of 1 answers"):
            judge_scores(judge, answers[:1], store)
        server.babbles_at = None
        assert scores() == ({4}, 3)


def test_a_model_is_told_to_be_brief_only_where_its_answer_is_matched(tmp_path):
    clip = min(DEMO_VIDEOS.iterdir()).name
    rows = [("", "Dog?", "yes"), ("", "How many?", "two"), ("Captions", "Describe.", "A dog barks.")]
    write_json(tmp_path / "q.json", [{"video": clip, "task": t, "question": q, "answer": a} for t, q, a in rows])
    (tmp_path / "echo.py").write_text(
        "class Echo:\n    def answer(self, clip, prompts):\n"
        "        return [f'{p.text} {p.max_new_tokens}' for p in prompts]\n"
    )
    options = [
        "--av-data=q.json",
        f"--av-videos={DEMO_VIDEOS}",
        "--av-model=python:echo:Echo",
        "--av-update",
        "--av-exact",
    ]
    done = suite(tmp_path, "avconflict.suites.captions", *options, name="qa")
    assert done.status == 0, done.output
    assert {*done.answers(0).values(), *done.answers(1).values()} == {
        "Dog? Answer yes or no. 8",
        "How many? Answer the question using a single word or phrase. 64",
        "Describe. 64",
    }


@pytest.mark.parametrize(
    ("reply", "score"),
    [
        ('I think {so}. {"correct": "yes", "score": 4}', 4),
        ('{"correct": false, "score": 0}', 0),
        ('{"correct": true, "score": 9}', None),
        ('{"correct": true, "score": NaN}', None),
        ('{"score": 3}', None),
        ("5", None),
    ],
)
def test_only_a_whole_verdict_is_read(reply, score):
    assert getattr(read_verdict(reply), "score", None) == score
