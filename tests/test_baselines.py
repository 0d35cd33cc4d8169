"""What keeps a green gate honest: which baselines are stored and used, the exit status, and what reports hold."""

import json
import random
import shutil
from statistics import fmean

import pytest
from calibration import Simulation, five_a_clip
from support.in_process import command, run_pytest, suite
from support.made_up import OTHER, dataset, question_rows, run, write_json, write_predictions
from support.reports import store
from support.suite import DEMO_VIDEOS, SUITE, python

from avconflict import InputError, compare, evaluate, load
from avconflict.harness.base.text import portable
from avconflict.harness.model.jobs import Answer
from avconflict.harness.results.baselines import Baseline
from avconflict.harness.results.verdict import Strictness
from avconflict.harness.tasks.yes_no.metrics import METRICS

ROWS = question_rows(12)
DATA = dataset(ROWS)
PERFECT = run(DATA, lambda question: question.label)
INVERTED = run(DATA, lambda question: OTHER[question.label])
GIVEN = ["--av-data=set.json", "--av-model=model=predictions:answers.json"]
FEW = ["-k", "all and test_accuracy"]
OUTPUTS = {"html": "report.html", "markdown": "summary.md", "json": "out.json"}
WRITING = [f"--av-{option}={name}" for option, name in OUTPUTS.items()]
UNGATED = ["d_prime", "f1", "precision", "criterion", "conflict_gap", "matched_conflict_gap"]


@pytest.fixture
def project(tmp_path):
    """A data set, perfect answers and their baseline."""
    write_json(tmp_path / "set.json", ROWS)
    write_predictions(tmp_path / "answers.json", ROWS)
    store(tmp_path / "baselines", PERFECT)
    return tmp_path


def update(folder, result, **strictness):
    return Baseline(result.key, [folder]).verdict(result, Strictness(**strictness), update=True)


def changed(result, **provenance):
    return result.model_copy(update={"provenance": result.provenance | provenance})


def open_rows(task):
    return [{"video": f"{n}", "task": task, "text": "What?", "label": f"dog{n} barks{n}"} for n in range(40)]


@pytest.mark.parametrize(
    ("kind", "rows", "answer"),
    [
        ("yes-no", ROWS, lambda q: ""),
        ("yes-no", ROWS, lambda q: q.label if q.video == "00000" else "I cannot tell"),
        ("yes-no", ROWS, lambda q: "<think>Yes, I hear"),
        ("qa", open_rows("Sound"), lambda q: f"It must be {q.label}"),
        ("captions", open_rows("Captions"), lambda q: "!!!"),
        ("captions", open_rows("Captions"), lambda q: f"other{q.video}"),
    ],
)
def test_a_baseline_that_can_never_fail_is_stored_only_for_an_exact_gate(tmp_path, kind, rows, answer):
    useless = run(dataset(rows), answer, kind=kind)
    refused = update(tmp_path, useless)
    assert refused.status == "failed" and "nothing could fail" in refused.reason and not list(tmp_path.iterdir())
    assert update(tmp_path, useless, exact=True).status == "stored"
    (stored,) = load(tmp_path)
    assert "no regression" not in str(compare(stored, useless))
    assert compare(stored, run(dataset(rows), lambda q: "Hm", kind=kind), exact=True).regressed


def test_an_update_prints_what_it_accepts(project):
    write_predictions(project / "answers.json", ROWS, lambda row: OTHER[row["label"]])
    done = suite(project, *GIVEN, *FEW, "--av-update", "--av-markdown=summary.md")
    assert done.status == 0 and load(project / "baselines")[0].items == INVERTED.items
    for text in (done.output, (project / "summary.md").read_text()):
        assert "Against the baseline that it replaces: regressed" in text and "100.0% -> 0.0%" in text


@pytest.mark.parametrize(
    ("rows", "limit", "is_replaced"),
    [
        ([row | {"text": f"Other {row['text']}"} for row in ROWS], None, False),
        ([row | {"video_id": f"x{row['video_id']}"} for row in question_rows(50)], None, False),
        ([row | {"video_id": f"x{row['video_id']}"} for row in question_rows(50)], 20, False),
        (question_rows(20)[35:], None, False),
        (question_rows(3), None, False),
        (question_rows(13)[5:], None, True),
        (question_rows(30), None, True),
    ],
)
def test_an_update_refuses_mostly_other_questions(tmp_path, rows, limit, is_replaced):
    path, new = store(tmp_path, PERFECT), run(dataset(rows, limit), lambda question: question.label)
    verdict = update(tmp_path, new)
    assert load(path)[0].items == (new if is_replaced else PERFECT).items
    assert (verdict.status, "it is for other questions" in verdict.reason) == (
        ("stored", False) if is_replaced else ("failed", True)
    )


@pytest.mark.parametrize(
    ("file", "text"),
    [("pytest.ini", "[pytest]\nav_update = true\n"), ("pyproject.toml", "[tool.pytest]\nav_update = true\n")],
)
def test_an_ini_file_cannot_turn_the_gate_off(project, file, text):
    (project / file).write_text(text)
    write_predictions(project / "answers.json", ROWS, lambda row: "Yes")
    assert suite(project, *GIVEN, *FEW, "-c", file, "-o", "av_update=true").status == 1
    assert load(project / "baselines")[0].items == PERFECT.items


LISTENER = """
class Model:
    def answer(self, clip, prompts):
        return ["Yes" if clip.sound().argmax() % 2 else "No"] * len(prompts)
"""


def test_other_clips_and_a_muted_baseline_are_named_as_the_cause(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "listener.py").write_text(LISTENER)
    rows, clips = question_rows(6), sorted(DEMO_VIDEOS.iterdir())
    for folder, own in (("videos", clips[:6]), ("moved", clips[:6]), ("wrong", clips[:2] + clips[20:24])):
        (tmp_path / folder).mkdir()
        for number, clip in enumerate(own):
            shutil.copy(clip, tmp_path / folder / f"{number:05}.mp4")

    def result(**options):
        return evaluate("python:listener:Model", write_json(tmp_path / "set.json", rows), **options)

    usual, muted = result(), result(mute=True)
    (stored,) = load(store(tmp_path / "baselines", usual))
    assert compare(stored, result(videos=tmp_path / "moved"), exact=True).status == "passed"
    with pytest.raises(InputError, match=r"4 of 6 clips are not the baseline's files, such as 00002.*--av-videos"):
        compare(stored, result(videos=tmp_path / "wrong"))
    assert compare(stored, muted, exact=True).regressed
    with pytest.raises(InputError, match=r"the baseline's clips were changed \(muted\)"):
        compare(muted, usual)


@pytest.mark.parametrize("handicap", [{"mute": True}, {"blank": True}])
def test_a_whole_run_does_not_pass_against_a_handicapped_baseline(project, handicap):
    store(project / "baselines", changed(PERFECT, **handicap))
    done = suite(project, *GIVEN, *FEW)
    assert done.status == 1 and "the baseline's clips were changed" in done.output
    assert command(project, "diff", "baselines", "results.json").status == 2


@pytest.mark.parametrize("options", [["--assert=plain"], ["--setup-only"], ["--setup-only", "-n1"]])
def test_the_exit_status_follows_the_verdict(project, options):
    assert "-n1" in options or suite(project, *GIVEN, *FEW, *options).status == 0
    write_predictions(project / "answers.json", ROWS, lambda row: "Yes")
    assert suite(project, *GIVEN, *FEW, *options, "--av-markdown=summary.md").status == 1
    assert (project / "summary.md").read_text().startswith("# avconflict: Failed")


def test_the_exit_status_follows_the_verdict_without_assertions(project):
    write_predictions(project / "answers.json", ROWS, lambda row: "Yes")
    done = python(project, "-O", *SUITE, *GIVEN, *FEW, f"--rootdir={project}", "--assert=plain")
    assert done.status == 1 and "FAILED model: regressed" in done.output


def test_diff_is_not_green_when_new_lacks_runs(project):
    store(project / "baselines", PERFECT.model_copy(update={"model": "second"}))
    (project / "empty").mkdir()
    for new in (store(project / "new", PERFECT), "new"):
        done = command(project, "diff", "baselines", new)
        assert done.status == 2 and "lacks 1 of the runs" in done.output and "second on set" in done.output
    assert command(project, "diff", "baselines", "empty").status == 2
    assert command(project, "diff", "baselines/set/model", "new").status == 0


@pytest.fixture(scope="module")
def passed(tmp_path_factory):
    """The outputs of a run that passed."""
    folder = tmp_path_factory.mktemp("passed")
    write_json(folder / "set.json", ROWS)
    write_predictions(folder / "answers.json", ROWS)
    store(folder / "baselines", PERFECT)
    assert suite(folder, *GIVEN, *FEW, *WRITING).status == 0
    assert all("Passed" in (folder / OUTPUTS[form]).read_text() for form in ("html", "markdown"))
    return folder


def says_passed(path):
    return path.exists() and any(mark in path.read_text() for mark in ("avconflict: Passed", "<h1>Passed", '"work": '))


@pytest.mark.parametrize(
    "bad",
    [
        ["--av-data=absent.json"],
        ["--av-data=absent.json", "-n2"],
        ["--av-tolerance=some"],
        ["--av-model=other=predictions:set.json"],
        ["--av-artifacts=set.json"],
        ["-k", "nothing_is_called_this"],
        ["-k", "all and"],
        ["absent.py"],
    ],
    ids=" ".join,
)
def test_bad_input_leaves_no_earlier_verdict(passed, tmp_path, bad):
    folder = shutil.copytree(passed, tmp_path / "project")
    assert suite(folder, *GIVEN, *WRITING, *bad).status in (4, 5)
    assert not [name for name in OUTPUTS.values() if says_passed(folder / name)]


@pytest.mark.parametrize("bad", [["absent.json"], ["out.json", "--baselines=absent"], ["out.json", "--tolerance=-1"]])
def test_a_report_that_stops_leaves_no_earlier_verdict(passed, tmp_path, bad):
    folder = shutil.copytree(passed, tmp_path / "project")
    assert command(folder, "report", *bad, "--html=report.html", "--markdown=summary.md").status == 2
    assert [name for name in OUTPUTS.values() if says_passed(folder / name)] == ["out.json"]


def test_a_file_that_is_no_earlier_output_is_never_deleted(passed, tmp_path):
    folder = shutil.copytree(passed, tmp_path / "project")
    (folder / "notes.md").write_text("# avconflict: my notes\n")
    (folder / "notes.html").write_text("<!doctype html><title>About avconflict</title>")
    before = {path: path.read_bytes() for path in folder.glob("*.*")}
    assert command(folder, "report", "out.json", "--markdown=out.json").status == 2
    named = ["--av-markdown=notes.md", "--av-html=notes.html", "--av-json=answers.json"]
    assert suite(folder, *GIVEN, *named, "--av-data=absent.json").status == 4
    assert {path: path.read_bytes() for path in before} == before


@pytest.mark.parametrize("spec", ["mini-actc=always-yes", "predictions:mini-actc.json"])
def test_a_packaged_baseline_is_only_for_the_built_in_model(tmp_path, spec):
    rows = json.loads((DEMO_VIDEOS.parent / "questions.json").read_text())
    write_predictions(tmp_path / "mini-actc.json", rows)
    done = suite(tmp_path, f"--av-model={spec}", *FEW)
    assert done.status == 1 and "no baseline at baselines/demo/mini-actc/greedy.json" in done.output


def test_k_takes_slices_as_whole_words(project):
    def slices(expression):
        listed = suite(project, *GIVEN, "--collect-only", "-q", "-k", expression).output.splitlines()
        return {line.partition("greedy-")[2][:-1] for line in listed if "::test_accuracy[" in line}

    every = slices("")
    assert slices("all") == slices("ALL") == slices("(all)and accuracy") == {"all"}
    assert slices("not all") == every - {"all"}
    assert slices("all or conflict") == {"all"} | {name for name in every if name.endswith("conflict")}
    assert slices("hallucination") == {name for name in every if "Hallucination" in name} != set()


@pytest.mark.parametrize("fault", ["regression", "no baseline", "no answer", "update", "bad input"])
def test_no_report_holds_an_absolute_path(tmp_path, fault):
    (inputs := tmp_path / "secret place" / "my files" / "in").mkdir(parents=True)
    (work := tmp_path / "work").mkdir()
    write_json(inputs / "set.json", ROWS)
    write_predictions(inputs / "answers.json", ROWS[fault == "no answer" :], lambda row: "Yes")
    store(inputs, PERFECT.model_copy(update={"model": "other" if fault == "no baseline" else "model"}))
    given = [f"--av-data={inputs}/set.json", f"--av-model=model=predictions:{inputs}/answers.json"]
    given += {"update": ["--av-update"], "bad input": [f"--av-data={inputs}/absent.json"]}.get(fault, [])
    given += ["--av-artifacts=out"] * (fault == "regression")
    suite(work, *given, *FEW, *WRITING, f"--av-baselines={inputs}", "--junitxml=junit.xml", "--tb=auto")
    assert (work / "summary.md").exists() and (work / "junit.xml").exists()
    for path in filter(lambda path: path.is_file(), work.rglob("*")):
        text = path.read_text(errors="replace")
        for secret in (str(tmp_path), "secret place", str(DEMO_VIDEOS.parents[2])):
            assert secret not in text, (path.name, text[text.index(secret) - 100 :][:300])


@pytest.mark.parametrize(
    ("message", "shared"),
    [
        ("/home/ann/my data/sets/q.json: no rows", ".../sets/q.json: no rows"),
        ("predictions:/home/ann/runs/p.csv, and Audio/Counting", "predictions:.../runs/p.csv, and Audio/Counting"),
        ("[/a/b/c/d] against `/e/f/g`", "[.../c/d] against `.../f/g`"),
        ("/a/b/c against /e/f/g", ".../b/c against .../f/g"),
        ("http://host:80/v1/chat/completions, yes/no", "http://host:80/v1/chat/completions, yes/no"),
    ],
)
@pytest.mark.parametrize("folder", [".", "/"])
def test_a_path_in_a_message_keeps_its_last_two_parts(message, shared, folder, monkeypatch):
    monkeypatch.chdir(folder)
    assert portable(message) == shared


def noisy(seed, worse=lambda question: 0):
    def answer(question):
        draw = random.Random(f"{question.id}{seed}")
        said = question.label if draw.random() < 0.9 - worse(question) else OTHER[question.label]
        return Answer(said, p_yes=draw.uniform(0.8, 1) if said == "Yes" else draw.uniform(0, 0.2))

    return answer


def test_every_metric_is_gated_on_its_stored_values_and_can_fail():
    data = dataset(question_rows(120))
    old = run(data, noisy(0))
    harms = [lambda q: 0.8 * (q.condition == "conflict"), lambda q: 0.6 * (q.label == "No")]
    worse = [run(data, noisy(1, harm)) for harm in harms]
    verdicts = [compare(old, new, metrics=list(METRICS)) for new in worse]
    for new, verdict in zip(worse, verdicts, strict=True):
        assert {check.metric for check in verdict.checks} == METRICS.keys()
        for check in verdict.checks:
            stored = [side.metrics[check.slice][check.metric].value for side in (old, new)]
            assert [check.old, check.new] == pytest.approx(stored, abs=1e-6), check
            assert check.change == pytest.approx(check.new - check.old) and check.low <= check.change <= check.high
    failing = {check.metric for verdict in verdicts for check in verdict.regressions}
    assert METRICS.keys() - failing == {"instruction_following", "parse_rate"}
    assert not compare(worse[0], old, metrics=[name for name in UNGATED if name != "criterion"]).regressed


@pytest.mark.parametrize("metric", ["d_prime", "conflict_gap"])
def test_a_metric_that_no_slice_has_does_not_pass(metric):
    one_label = run(dataset([row for row in ROWS if row["text"] == "Dog heard?"]), lambda question: "Yes")
    with pytest.raises(InputError, match="nothing would be gated"):
        compare(one_label, one_label, metrics=metric)


def test_the_marker_gates_any_metric(project):
    (project / "test_mine.py").write_text(
        f"import pytest\n@pytest.mark.av_slices('all')\n@pytest.mark.av_gate(*{UNGATED})\n"
        "def test(av_change):\n    assert not av_change.regressed\n"
    )
    rows = question_rows(40)
    write_json(project / "set.json", rows)
    store(project / "baselines", run(dataset(rows), lambda question: question.label))
    for answer, ending in [
        (lambda r: r["label"], "6 passed"),
        (lambda r: "Yes" if int(r["video_id"]) % 2 else r["label"], "6 failed"),
    ]:
        write_predictions(project / "answers.json", rows, answer)
        assert ending in run_pytest(project, "test_mine.py", *GIVEN).output


@pytest.mark.parametrize("clips", [6, 40])
def test_false_alarms_stay_rare_on_the_further_metrics(clips):
    simulation = Simulation(five_a_clip(clips), metrics=UNGATED)
    assert fmean(simulation.false_alarm(together) for together in (0, 1) for _ in range(20)) <= 0.05
