"""Reports in the terminal, Markdown, LaTeX, CSV and JUnit XML, and the published figures beside them."""

import csv
import html
import io
import os
import re
import shutil
from dataclasses import replace
from xml.etree import ElementTree

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from support.in_process import command, suite
from support.made_up import dataset, question_rows, run, write_json, write_predictions
from support.reports import AWKWARD, regression, report, store
from support.suite import python

from avconflict.harness.base.errors import InputError
from avconflict.harness.base.files import PACKAGE_FOLDER
from avconflict.harness.base.text import escaped
from avconflict.harness.data.datasets import load_dataset
from avconflict.harness.report import markdown
from avconflict.harness.report.content import Ending, Report
from avconflict.harness.report.published import AVHBENCH_QUESTIONS, publications, published_tables
from avconflict.harness.report.table_files import latex, spreadsheet
from avconflict.harness.results.display import Table
from avconflict.harness.results.verdict import Strictness, Verdict
from avconflict.harness.stored import diff
from avconflict.harness.tasks.yes_no.tables import cmm as cmm_table

ROWS = question_rows(40)
PERFECT = run(dataset(ROWS), lambda question: question.label)
GITHUB = MarkdownIt("commonmark").enable(["table", "strikethrough"])
OUTPUTS = ["--av-html=out/report.html", "--av-markdown=out/summary.md", "--av-artifacts=out", "--junitxml=junit.xml"]
TEXTS = st.text("\\`*_[]()<>|&~$#@:!-+=.1 a\n\x1b;\"'{}%^/犬")


def with_provenance(result, **provenance):
    return result.model_copy(update={"provenance": result.provenance | provenance})


def read_csv(path):
    return list(csv.DictReader(io.StringIO(path.read_text()), quoting=csv.QUOTE_NONNUMERIC))


@pytest.fixture(scope="module")
def regressed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("regressed")
    regression(folder)
    printed = report(folder / "new", folder / "old", markdown=folder / "summary.md", artifacts=folder / "out")
    return folder, printed


@pytest.fixture
def project(tmp_path):
    """A data set whose baseline is perfect, and answers that are all Yes."""
    write_json(tmp_path / "set.json", ROWS)
    write_predictions(tmp_path / "answers.json", ROWS, lambda row: "Yes")
    store(tmp_path / "baselines", PERFECT)
    return tmp_path


def gate(project, *options, name="model"):
    return suite(project, "--av-data=set.json", f"--av-model={name}=predictions:answers.json", *options)


def test_every_form_gives_the_same_figures(regressed):
    folder, printed = regressed
    # Of 100 conflict questions, `ckpt` gets 40 wrong.
    cell = re.search(r"^ckpt +98\.0 \[.*?\] +(60\.0 \[(\S+), (\S+)\])", printed, re.MULTILINE)
    assert f">{cell[1]}</td>" in GITHUB.render((folder / "summary.md").read_text())
    assert f"& {cell[1]} &" in (folder / "out/set/tables/agreement-against-conflict.tex").read_text()
    row = read_csv(folder / "out/set/tables/agreement-against-conflict.csv")[0]
    assert [row[f"Conflict{part}"] for part in ("", " low", " high")] == [60, float(cell[2]), float(cell[3])]


def test_csv_holds_numbers_and_whole_names(regressed):
    tables = regressed[0] / "out/set/tables"
    row = read_csv(tables / "table-1.csv")[1]
    assert (row["Model"], row["Scored N"], row["Accuracy"], row["Yes"] + row["No"]) == (
        "ckpt (by first word)",
        200,
        79,
        198,
    )
    assert read_csv(tables / "accuracy-against-the-baseline-in-points.csv")[0]["ckpt"] == -21
    values = {(row["model"], row["slice"], row["metric"]): row["value"] for row in read_csv(tables / "metrics.csv")}
    assert (values["ckpt", "conflict", "accuracy"], values["steady", "all", "precision"]) == (0.6, "")


def test_an_awkward_answer_stays_text_in_the_terminal_and_markdown(tmp_path):
    answer = "```\n<b>|\x1b[2J"
    store(tmp_path / "old", PERFECT)
    results = store(tmp_path / "new", run(dataset(ROWS), lambda question: answer))
    printed = report(results, tmp_path / "old", markdown=tmp_path / "summary.md")
    page = GITHUB.render((tmp_path / "summary.md").read_text())
    assert "```\\n&lt;b&gt;|\\x1b[2J" in page and "<b>" not in page and "\x1b" not in printed + page
    assert page.count("<table>") == 6


@given(TEXTS)
@example(AWKWARD)
@example("1. a")
@example("- a")
@example("[a]: b")
@example("&amp; [a](b) <http://a.b>")
def test_markdown_renders_any_text_as_itself(text):
    text += "x"
    table = Table("", f"T {text}".replace("\n", " "), [text, "B"], [[text, text]])
    page = GITHUB.render("\n\n".join([*markdown._table(table), f"- {markdown._text(text)}"]))
    assert set(re.findall(r"<(\w+)", page)) == {"h3", "table", "thead", "tbody", "tr", "th", "td", "ul", "li"}
    cells = re.findall(r"<(?:td|li)\b[^>]*>(.*?)</", page)
    assert list(map(html.unescape, cells)) == [escaped(text).strip()] * 3


@given(TEXTS)
@example(AWKWARD)
@example(" @SUM(1)")
def test_csv_never_holds_a_formula(text):
    text += "x"
    written = spreadsheet(Table("", "", [text, text], [[text, text], ["b", "-1.5"]]))
    rows = list(csv.reader(io.StringIO(written), quoting=csv.QUOTE_NONNUMERIC))
    assert len(rows) == 3
    for cell in [*rows[0], *rows[1]]:
        assert cell in (escaped(text), f"'{escaped(text)}") and cell.lstrip()[0] not in "=+-@"


def test_latex_spells_out_its_special_characters():
    written = latex(Table("", "5% Δ", ["A", "B"], [["[a]", r"\x{$&#_^~|<>}"], ["=1+1\x1b", "1 ± 2"]]))
    assert r"\caption{5\% $\Delta$.}" in written
    special = r"\textbackslash{}x\{\$\&\#\_\textasciicircum{}\textasciitilde{}\textbar{}\textless{}\textgreater{}\}"
    assert rf"{{}}[a] & {special} \\" in written
    assert r"=1+1\textbackslash{}x1b & 1 $\pm$ 2 \\" in written


@pytest.mark.parametrize(
    ("verdicts", "session", "title"),
    [
        (["not gated"], None, "Not gated"),
        (["stored"], Ending(0), "Baselines stored"),
        (["stored", "failed"], None, "Failed"),
        (["passed"], Ending(0), "Passed"),
        (["passed"], Ending(1, ["test_own.py::test_floor"]), "Failed"),
        (["passed"], Ending(2), "Failed"),
        (["failed"], None, "Failed"),
        (["failed"], Ending(0), "Passed"),
    ],
)
def test_the_title_follows_the_verdicts_and_pytest(verdicts, session, title):
    runs = [PERFECT.model_copy(update={"model": str(index)}) for index in range(len(verdicts))]
    judged = [Verdict(own.key, status, "why", own) for own, status in zip(runs, verdicts, strict=True)]
    written = markdown.markdown(Report(judged, session))
    assert written.startswith(f"# avconflict: {title}\n")
    assert all(test in written for test in (session.failed_tests if session else ()))


def test_an_unanswered_run_fails_even_with_no_baselines(tmp_path):
    key, item = next(iter(PERFECT.items.items()))
    items = PERFECT.items | {key: replace(item, answer=None, error="it crashed")}
    results = store(tmp_path, PERFECT.model_copy(update={"metrics": {}, "counts": {}}).with_items(items))
    report(results, markdown=tmp_path / "summary.md", html=tmp_path / "report.html")
    assert re.match(r"(?s)# avconflict: Failed.*it crashed", (tmp_path / "summary.md").read_text())
    assert "<h1>Failed</h1>" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize("workers", [[], ["-n", "2"]])
def test_a_failing_pytest_run_writes_every_output(project, workers):
    finished = gate(project, *OUTPUTS, "-k", "test_accuracy and not given", *workers)
    failed = re.search(r"(\d+) failed", finished.output.splitlines()[-1])[1]
    assert finished.status == 1 and f"Failed tests: {failed}." in (project / "out/summary.md").read_text()
    assert "<h1>Failed</h1>" in (project / "out/report.html").read_text()
    assert (project / "out/set/tables/table-1.tex").exists() and (project / "out/set/conditions.png").exists()
    found = ElementTree.parse(project / "junit.xml").findall("testsuite/properties/property")
    properties = {own.get("name"): own.get("value") for own in found}
    assert properties["set/model/greedy/conflict/accuracy"] == "0.4" and len(properties) == len(found)


def test_a_missing_baseline_fails_and_an_update_stores(project):
    rows = [row | {"task": "</a>|$x^$%\\\x1b[2J"} for row in ROWS]
    write_json(project / "set.json", rows)
    write_predictions(project / "answers.json", rows)
    missing = gate(project, "--av-markdown=summary.md", "--junitxml=junit.xml", name="new")
    assert missing.status == 1 and "\x1b" not in missing.output
    assert re.match(r"(?s)# avconflict: Failed.*no baseline", (project / "summary.md").read_text())
    names = [own.get("name") for own in ElementTree.parse(project / "junit.xml").iter("property")]
    assert r"set/new/greedy/</a>|$x^$%\\x1b[2J/accuracy" in names
    assert gate(project, "--av-markdown=summary.md", "--av-update", name="new").status == 0
    assert (project / "summary.md").read_text().startswith("# avconflict: Baselines stored")


@pytest.mark.parametrize("option", ["--av-html=answers.json", "--av-markdown=baselines/set/model/greedy.json"])
def test_pytest_refuses_to_overwrite_an_input_before_any_work(project, option):
    before = (project / option.partition("=")[2]).read_bytes()
    finished = gate(project, option, "--av-update")
    assert (finished.status, finished.results) == (4, None) and "is an input" in finished.output
    assert (project / option.partition("=")[2]).read_bytes() == before


@pytest.mark.parametrize(
    ("outputs", "cause"),
    [
        ({"html": "results.json"}, "is an input"),
        ({"html": "videos/../set.json"}, "is an input"),
        ({"markdown": "videos/00001.mp4"}, "is an input"),
        ({"markdown": "baselines/set/model/greedy.json"}, "is an input"),
        ({"html": "both", "markdown": "both"}, "share one file"),
        ({"html": "videos"}, "cannot be written"),
        ({"html": "pipe"}, "cannot be written"),
        ({"markdown": "summary.md", "artifacts": "set.json"}, "cannot be written"),
    ],
)
def test_bad_outputs_are_refused_with_nothing_written(project, outputs, cause):
    shutil.copy(project / "baselines/set/model/greedy.json", project / "results.json")
    (project / "videos").mkdir()
    (project / "videos/00001.mp4").write_text("a clip")
    os.mkfifo(project / "pipe")

    def files():
        return {path: path.read_bytes() for path in project.rglob("*") if path.is_file()}

    before, paths = files(), {name: project / path for name, path in outputs.items()}
    with pytest.raises(InputError, match=cause):
        report(project / "results.json", project / "baselines", [project / "set.json"], **paths)
    assert files() == before


def test_bad_inputs_are_named(project):
    other = write_json(project / "other.json", ROWS[:5])
    with pytest.raises(InputError, match=r"other\.json: none of these results"):
        report(project / "baselines", data=[other])
    with pytest.raises(InputError, match="absent: no such folder"):
        report(project / "baselines", project / "absent")
    damaged = store(project / "damaged", PERFECT.model_copy(update={"counts": {}}))
    with pytest.raises(InputError, match=r"greedy\.json: the report stopped at KeyError.* missing or damaged"):
        report(damaged)


def test_a_fault_in_rendering_is_located_and_not_called_damage(tmp_path, monkeypatch):
    monkeypatch.setattr("avconflict.harness.stored.shown_and_written", lambda *_: len(None))
    with pytest.raises(InputError, match=r"TypeError.* in .*test_reports\.py:\d+\..* a fault in avconflict") as raised:
        report(store(tmp_path, PERFECT))
    assert isinstance(raised.value.__cause__, TypeError)


def test_the_command_needs_no_torch(project):
    arguments = ["report", "baselines", "--html", "report.html", "--markdown", "summary.md"]
    finished = python(project, "-X", "importtime", "-m", "avconflict", *arguments)
    imported = set(re.findall(r"\| +(\w+)$", finished.output, re.MULTILINE))
    assert finished.status == 0 and "matplotlib" in imported and "torch" not in imported
    assert "<h1>Not gated</h1>" in (project / "report.html").read_text()
    refused = command(project, "report", "set.json")
    assert refused.status == 2 and "set.json" in refused.output and "Traceback" not in refused.output


def test_cmm_gets_its_two_figures_by_task():
    deaf = run(dataset(ROWS), lambda question: "Yes" if "heard" in question.text else question.label)
    rows = {row[0]: [cell.text for cell in row[1:]] for row in cmm_table([with_provenance(deaf, format="cmm")]).rows}
    assert rows["model, all"] == ["100.0", "60.0"] and len(rows) == 4
    assert rows["model, Video-driven Audio Hallucination"] == ["100.0", "0.0"]
    assert not cmm_table([deaf]).rows


def test_published_figures_stand_beside_a_run_in_every_form_and_never_gate(tmp_path):
    always_no = with_provenance(run(dataset(ROWS), lambda question: "No"), questions=AVHBENCH_QUESTIONS)
    results = store(tmp_path / "results", always_no)
    outputs = {"html": tmp_path / "report.html", "markdown": tmp_path / "summary.md", "artifacts": tmp_path}
    printed = report(results, tmp_path / "results", **outputs)
    assert "Passed" in printed and re.search(r"model \(this run\) +200 +50\.0 .* 0 +200\n", printed)
    stem = tmp_path / "set/tables/published-in-sudheer-et-al-2026-table-1"
    files = [outputs["html"], outputs["markdown"], stem.with_suffix(".tex"), stem.with_suffix(".csv")]
    for text in [printed, *(path.read_text() for path in files)]:
        assert re.search(r"(?s)InternVideo2 \(published\).{1,120}?52\.3", text)


def test_a_data_set_is_recognised_by_its_content():
    assert not list(published_tables([PERFECT.model_copy(update={"dataset": "avhbench"})]))
    asked = run(dataset([{"video": "a", "text": "How many?", "label": "two"}]), lambda question: "two", kind="qa")
    for name, base in {
        "music-avqa": "81.30 ± 0.09",
        "msvd-qa": "74.43 ± 0.31",
        "activitynet-qa": "47.19 ± 0.55",
    }.items():
        (table,) = published_tables([with_provenance(asked, format=name)])
        assert table.rows[0][0] == "model (this run, by match)" and table.rows[0][1].text == "100.0"
        assert list(map(str, table.rows[1])) == ["VideoLLaMA2, Base (published)", base]


def test_the_fingerprint_is_that_of_avhbench(public_data):
    assert load_dataset(str(public_data / "avhbench" / "QA.json")).fingerprint == AVHBENCH_QUESTIONS


def test_the_quoted_table_1_adds_up():
    for _, scored, _, _, _, yes, no in publications()[0].tables[0].rows:
        assert int(scored.replace(",", "")) == int(yes.replace(",", "")) + int(no.replace(",", ""))
    assert all(len(row) == len(t.columns) + 1 for own in publications() for t in own.tables for row in t.rows)


def test_diff_passes_over_published_figures_but_not_over_a_namesake(tmp_path):
    shutil.copytree(PACKAGE_FOLDER / "baselines" / "published", tmp_path / "published")
    store(tmp_path, PERFECT.model_copy(update={"dataset": "published", "model": "published"}))
    (verdict,), problems = diff(tmp_path, tmp_path, Strictness())
    assert verdict.result.dataset == "published" and "0 of 200 answers changed" in verdict.reason and not problems
