"""The HTML report, as headless Chromium shows it."""

import shutil
import wave
from xml.etree import ElementTree

import pytest
from support.chromium import chromium, open_tab
from support.made_up import dataset, question_rows, run, write_json
from support.reports import AWKWARD, DEMO_CLIP, SPELLED, regression, report, store, strip_unless_it_hangs

from avconflict.harness.base.files import PACKAGE_FOLDER
from avconflict.harness.data.datasets import load_dataset
from avconflict.harness.media.clip import Clip
from avconflict.harness.report import frames


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def show(browser):
    """Opens a page, which must log nothing and ask for nothing but local files."""
    tabs = []

    def show(path):
        tabs.append(open_tab(browser, path))
        assert [url for url in tabs[-1].requested if not url.startswith("data:")] == [path.as_uri()]
        return tabs[-1]

    yield show
    for tab in tabs:
        assert tab.logged == []
        assert all(url.startswith(("file:", "data:")) for url in tab.requested)
        tab.page.close()


@pytest.fixture(scope="module")
def regressed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("regressed")
    report(folder / "new", folder / "old", videos=regression(folder), html=folder / "out" / "report.html")
    return folder / "out" / "report.html"


def counts(page):
    buttons = page.locator("#show button").all()
    return {button.get_attribute("value"): int(button.locator("small").inner_text()) for button in buttons}


def play(page, search):
    page.click("#show [value=all]")
    page.fill("#search", search)
    page.get_by_role("button", name="Play").first.click()


def wait_until_playing(page, *selectors):
    for selector in selectors:
        page.locator(selector).evaluate(
            """media => new Promise((resolve, reject) => {
                media.addEventListener("timeupdate", () => media.currentTime > 0.1 && resolve());
                setTimeout(() => reject(new Error("it never played")), 30000);
            })"""
        )


def is_heard(page, selector):
    return page.locator(selector).evaluate("m => !m.muted && m.volume > 0 && m.webkitAudioDecodedByteCount > 0")


def test_the_verdict_comes_first_and_the_failing_cells_are_marked(show, regressed):
    page = show(regressed).page
    assert page.locator("main > :first-child h1").inner_text() == "Failed"
    assert page.locator("#verdict li .tag").all_inner_texts() == ["failed", "passed"]
    assert "accuracy on all: 100.0% -> 79.0%" in page.inner_text("#verdict")
    failing = page.locator("tr:has(td.failed) th").all_inner_texts()
    assert "conflict" in failing and "agreement" not in failing


def test_filters_count_what_was_planted(show, regressed):
    page = show(regressed).page
    # `steady` is wrong on the 100 Yes questions, 20 of which are among the 40 that `ckpt` now gets wrong.
    assert counts(page) == {"flipped": 42, "changed": 47, "wrong": 120, "unparsed": 2, "all": 200}
    page.select_option("#run", label="ckpt")
    assert counts(page) == {"flipped": 42, "changed": 47, "wrong": 40, "unparsed": 2, "all": 200}
    page.select_option("#slice", label="conflict")
    assert counts(page) == {"flipped": 40, "changed": 40, "wrong": 40, "unparsed": 0, "all": 100}
    page.fill("#search", "DOG HEARD")
    assert page.inner_text("#count") == "1 to 20 of 20 questions"
    assert set(page.locator(".reply:not(.other) p").all_inner_texts()) == {"Yes → No"}
    page.click("#show [value=unparsed]")
    assert (page.inner_text("#count"), page.locator(".question").count()) == ("No question matches", 0)


def test_paging_reaches_every_question_once(show, regressed):
    page = show(regressed).page
    seen = page.locator(".question").all_inner_texts()
    while page.is_enabled("#next"):
        page.click("#next")
        seen += page.locator(".question").all_inner_texts()
    assert len(seen) == len(set(seen)) == 42
    page.locator("#verdict li", has_text="steady").get_by_role("link").click()
    assert page.inner_text("#count") == "1 to 20 of 100 questions"


def test_a_clip_plays_with_sound_and_stops_with_the_filter(show, regressed):
    page = show(regressed).page
    play(page, "00001")
    wait_until_playing(page, "video")
    assert is_heard(page, "video")
    video = page.query_selector("video")
    page.fill("#search", "00002")
    assert video.evaluate("video => video.paused")


@pytest.mark.parametrize(("clip", "cause"), [("00003", "cannot be read"), ("00005", "not at hand")])
def test_a_damaged_or_missing_clip_says_so_and_offers_no_playback(show, regressed, clip, cause):
    page = show(regressed).page
    page.fill("#search", clip)
    assert cause in page.locator(".clip").first.inner_text() and page.locator(".clip button").count() == 0


def test_a_page_sent_elsewhere_keeps_its_frames(show, regressed, tmp_path):
    tab = show(shutil.copyfile(regressed, tmp_path / "mailed.html"))
    tab.page.fill("#search", "00001")
    assert tab.page.locator(".clip img").first.evaluate("image => image.decode().then(() => image.naturalWidth)") > 300
    assert tab.logged == []
    play(tab.page, "00001")
    tab.page.get_by_text("Cannot play").wait_for()
    assert all("ERR_FILE_NOT_FOUND" in line for line in tab.logged)  # The browser's own word on a file that is gone.
    tab.logged.clear()


def test_the_policy_stops_a_script_that_is_not_ours(show, regressed, tmp_path):
    tampered = tmp_path / "tampered.html"
    tampered.write_text(regressed.read_text().replace("<main>", "<main><script>document.title = 'ran'</script>"))
    tab = show(tampered)
    assert tab.page.title() != "ran" and "Content Security Policy" in tab.logged.pop()


def test_sound_in_its_own_file_plays_and_withheld_sound_does_not(show, tmp_path):
    for name in ("both", "silent"):
        shutil.copy(DEMO_CLIP, tmp_path / f"{name}.mp4")
    with wave.open(str(tmp_path / "sound.wav"), "wb") as file:
        file.setparams((1, 2, 16_000, 0, "NONE", ""))
        file.writeframes(Clip(DEMO_CLIP).sound().tobytes())
    files = {"together": ("both.mp4", "sound.wav"), "seen": ("silent.mp4", None), "heard": (None, "sound.wav")}
    rows = [
        {"sub_category": "task", "video_path": picture, "audio_path": sound, "question": text, "answer": "yes"}
        for text, (picture, sound) in files.items()
    ]
    data = write_json(tmp_path / "cmm.json", rows)
    results = store(tmp_path / "results", run(load_dataset(str(data)), lambda question: "Yes"))
    report(results, data=[data], html=tmp_path / "report.html")
    page = show(tmp_path / "report.html").page
    play(page, "together")
    wait_until_playing(page, "video", "audio")
    assert is_heard(page, "audio") and not is_heard(page, "video")
    play(page, "seen")
    wait_until_playing(page, "video")
    assert not is_heard(page, "video") and page.locator("audio").count() == 0
    play(page, "heard")
    wait_until_playing(page, "audio")
    assert is_heard(page, "audio") and page.locator("video").count() == 0


def test_awkward_text_stays_text(show, tmp_path):
    rows = [row | {"task": AWKWARD, "text": AWKWARD + row["text"]} for row in question_rows(4)]
    rows = [row | {"condition": "conflict"} for row in rows]
    result = run(dataset(rows), lambda question: AWKWARD, name="_$a^$<b>犬\x1b").model_copy(update={"dataset": AWKWARD})
    result.save(tmp_path / "results.json")
    report(tmp_path / "results.json", html=tmp_path / "report.html")
    page = show(tmp_path / "report.html").page
    assert page.title() == "Not gated · avconflict" and page.locator("script").count() == 2
    assert page.locator("h2").first.text_content() == SPELLED
    assert set(page.locator(".answer").all_text_contents()) == {AWKWARD.replace("\x1b", "\\x1b")}
    figures = page.locator("figure img").evaluate_all("images => images.map(image => atob(image.src.split(',')[1]))")
    assert len(figures) == 3
    for figure in figures:
        assert "_$a^$<b>犬\\x1b" in "\n".join(ElementTree.XML(figure.encode("latin-1")).itertext())


def test_captions_and_open_questions_are_shown_in_their_own_terms(show, tmp_path):
    rows = [{"video": "a", "task": "AV Captioning", "text": "Describe it.", "label": "A dog barks in a yard."}]
    rows += [{"video": "a", "task": "count", "text": "How many?", "label": "two"}]
    for side, answers in {"old": ("A dog barks.", "two"), "new": ("A person plays.", "three")}.items():
        for kind, answer in zip(("captions", "qa"), answers, strict=True):
            store(tmp_path / side, run(dataset(rows), lambda question, answer=answer: answer, kind=kind))
    report(tmp_path / "new", tmp_path / "old", html=tmp_path / "report.html")
    page = show(tmp_path / "report.html").page
    assert counts(page) == {"flipped": 1, "changed": 2, "wrong": 1, "unparsed": 0, "all": 2}
    assert page.locator("figure").count() == 0 and "Table 1" not in page.inner_text("main")
    page.select_option("#run", label="model [captions]")
    page.click("#show [value=all]")
    caption = page.inner_text(".question")
    assert "Reference: A dog barks in a yard." in caption and "A dog barks. → A person plays." in caption
    assert "METEOR" in caption and page.locator(".reply .tag").count() == 0


def test_the_packaged_baselines_show_every_figure(show, tmp_path, monkeypatch):
    monkeypatch.setattr(frames, "MAX_CLIPS", 2)
    report(PACKAGE_FOLDER / "baselines", html=tmp_path / "report.html")
    page = show(tmp_path / "report.html").page
    drawn = page.locator("figure img").evaluate_all("images => images.filter(i => i.naturalWidth).map(i => i.alt)")
    names = {"conditions", "yes-against-no", "figure5-decoders", "figure3-lens", "figure4-survival"}
    assert set(drawn) >= names | {"mini-actc/figure2-heads", "mini-actc/head-map", "mini-actc/patching"}
    assert {"choice-accuracy", "choice-letters"} <= set(drawn)
    page.click("#show [value=all]")  # The two clips are the first of the whole list.
    assert page.locator(".question").first.locator("img").count() == 1
    # Both demos have those two.
    assert page.evaluate("new Set(clips.filter(clip => clip.frames).map(clip => clip.name)).size") == 2
    page.select_option("#slice", label="Description")
    assert [page.locator(".question").first.locator(part).count() for part in (".options li", ".true")] == [4, 1]


def test_a_hanging_decoder_costs_only_its_own_frames(tmp_path, monkeypatch):
    paths = [shutil.copyfile(DEMO_CLIP, tmp_path / f"{name}.mp4") for name in ("hangs", "fine")]
    monkeypatch.setattr(frames, "CLIPS_AT_ONCE", 1)
    monkeypatch.setattr(frames, "_strip", strip_unless_it_hangs)
    strips = frames.frame_strips(paths)
    assert list(strips) == paths[1:] and strips[paths[1]].startswith("data:image/jpeg")


def test_frames_end_when_their_time_is_spent(monkeypatch):
    monkeypatch.setattr(frames, "TOTAL_SECONDS", 0)
    assert frames.frame_strips([DEMO_CLIP] * 50) == {}
