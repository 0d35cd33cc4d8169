"""From the report's verdict to its questions and their clips, in headless Chromium and Firefox."""

import shutil
import wave
from dataclasses import replace

import pytest
from support.made_up import dataset, question_rows, run, write_json
from support.pages import browser as browser
from support.pages import listing, page_of, top_of
from support.pages import tab as tab
from support.reports import DEMO_CLIP, regression, store

from avconflict.harness.data.datasets import load_dataset
from avconflict.harness.data.questions import SOUND_TASK
from avconflict.harness.media.clip import Clip

ENTER = "\n"


@pytest.fixture(scope="module")
def regressed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("regressed")
    return page_of(folder, folder / "new", folder / "old", videos=regression(folder))


TEXTS = [
    "Is the dog making sound?",
    "Is a train heard?",
    "Is RAIN heard, or a hot-dog seen?",
    "视频里有狗在叫吗",
    "视频里有猫吗",
    "มีเสียงสุนัขไหม",
    "Ist die Straße laut? 🔊",
]


@pytest.fixture(scope="module")
def varied(tmp_path_factory):
    """Three tasks on one data set, and `biased`, which now says Yes to everything on another."""
    folder = tmp_path_factory.mktemp("varied")
    rows = [{"video": "a", "task": "AV Captioning", "text": "Describe it.", "label": "A cow lows in a yard."}]
    rows += [{"video": "a", "task": "count", "text": "How many?", "label": "two", "condition": "conflict"}]
    rows += [{"video": "b", "task": "hear", "text": text, "label": "Yes"} for text in TEXTS]
    for side, answers in {"old": ("A cow lows.", "two"), "new": ("A person plays.", "three")}.items():
        for kind, answer in zip(("captions", "qa", "yes-no"), (*answers, "Yes"), strict=True):
            result = run(dataset(rows), lambda question, own=answer: "Yes" if question.is_yes_no else own, kind=kind)
            if kind == "yes-no":
                result = result.with_items({key: replace(item, p_yes=0.874) for key, item in result.items.items()})
            store(folder / side, result)
    for side, answer in {"old": "No", "new": "Yes"}.items():
        result = run(dataset(question_rows(20)), lambda question, own=answer: own, name="biased")
        store(folder / side, result.model_copy(update={"dataset": "other"}))
    return page_of(folder, folder / "new", folder / "old")


def counts(tab):
    return dict(tab.each("#show button", "own => [own.value, Number(own.lastChild.textContent.replace(',', ''))]"))


def state(tab):
    """What the controls say, and what the list holds."""
    boxes = tab.each("#filters select, #search", "box => box.selectedOptions?.[0].text ?? box.value")
    return [*boxes, tab.one("#show [aria-pressed=true]", "own => own.value"), tab.text("#count"), tab.text("#list")]


def test_the_verdict_leads_with_the_cause_and_folds_what_passed(tab, regressed):
    tab.open(regressed)
    assert tab.text("main > :first-child h1") == "Failed"
    assert tab.each("#verdict .reason", "node => node.checkVisibility()") == [True, False]
    assert f"{SOUND_TASK}/conflict" in tab.text(".reason") and tab.texts(".folded summary") == ["1 passed: steady"]
    failing = tab.texts("tr:has(td.failed) th")
    assert "conflict" in failing and "agreement" not in failing


def test_flipped_is_one_count_in_the_verdict_its_link_and_the_button(tab, regressed):
    tab.open(regressed)
    assert tab.texts(".cause a") == ["40 flipped"] and "40 flipped" in tab.text("#verdict .indented")
    tab.click(".cause a")
    assert state(tab)[:6] == [
        "ckpt",
        "The baseline",
        f"{SOUND_TASK}/conflict",
        "",
        "flipped",
        "1 to 20 of 40 questions",
    ]
    assert counts(tab)["flipped"] == 40 and 0 < top_of(tab, "#list") < 300


def test_a_bias_links_to_the_answers_that_moved(tab, varied):
    tab.open(varied)
    links = tab.texts(".cause a")
    assert links[:3] == ["100 moved", "50 flipped", "50 fixed"]
    for place, link in enumerate(links[:3], 1):
        tab.click(f".cause a:nth-child({place})")
        assert tab.text("#count") == f"1 to 20 of {link.split()[0]} questions"


def test_filters_count_what_was_planted(tab, regressed):
    tab.open(regressed)
    # `steady` is wrong on the 100 Yes questions, 20 of which are among the 40 that `ckpt` now gets wrong.
    assert counts(tab) == {"flipped": 42, "fixed": 0, "changed": 47, "wrong": 120, "unparsed": 2, "all": 200}
    tab.choose("#run", "ckpt")
    assert counts(tab) == {"flipped": 42, "fixed": 0, "changed": 47, "wrong": 40, "unparsed": 2, "all": 200}
    tab.choose("#slice", "conflict")
    assert counts(tab) == {"flipped": 40, "fixed": 0, "changed": 40, "wrong": 40, "unparsed": 0, "all": 100}
    tab.fill("#search", "HEARD DOG")
    assert tab.text("#count") == "1 to 20 of 20 questions"
    assert set(tab.texts(".reply:not(.other) p")) == {"Yes → No"}
    tab.click("#show [value=unparsed]")
    assert (tab.text("#count"), tab.texts(".question")) == ("No question matches", [])


def test_fixed_and_flipped_against_another_model(tab, regressed):
    tab.open(regressed)
    tab.choose("#run", "ckpt")
    tab.choose("#against", "steady")
    # `ckpt` misses 21 of the 100 Yes questions, and 21 of the 100 No questions, which `steady` gets right.
    assert (counts(tab)["fixed"], counts(tab)["flipped"]) == (79, 21)
    tab.click("#show [value=fixed]")
    assert set(tab.texts(".reply:not(.other) del")) == {"No"} and set(tab.texts(".question .about b")) == {"Yes"}


def test_the_address_holds_filters_and_page_through_reload_sharing_and_back(tab, regressed):
    tab.open(regressed)
    steps = [
        lambda: tab.choose("#run", "ckpt"),
        lambda: tab.choose("#against", "steady"),
        lambda: tab.click("#show [value=all]"),
        lambda: tab.choose("#slice", "conflict"),
        lambda: tab.fill("#search", "dog"),
        lambda: tab.click("#above .next"),
        lambda: tab.click("nav a[href^='#verdict']"),
    ]
    seen = [state(tab)]
    for step in steps:
        step()
        seen.append(state(tab))
    assert seen[-1][:6] == ["ckpt", "steady", "conflict", "dog", "all", "21 to 40 of 40 questions"]
    address = tab.js("() => location.hash")
    tab.reload()
    assert state(tab) == seen[-1]
    for earlier in reversed(seen[:-1]):
        tab.back()
        assert state(tab) == earlier
    tab.open(regressed, address)
    assert state(tab) == seen[-1]


def test_one_question_has_an_address(tab, regressed):
    tab.open(regressed, listing(page=2))
    question = tab.texts(".question h3, .question footer")[:2]
    tab.open(regressed, tab.one(".question .about a", "link => link.hash"))
    assert tab.texts(".question h3, .question footer") == question and 0 < top_of(tab, ".question") < 300
    tab.click("#notice a")
    assert tab.text("#count") == "1 to 20 of 42 questions"


def test_an_address_that_names_nothing_here_says_so_as_text(tab, regressed):
    markup = "<img src=x onerror=alert(1)>%zz"
    tab.open(regressed)
    for name in ("run", "against", "slice", "show", "question"):
        for value in (markup, "__proto__"):
            tab.js("hash => { location.hash = hash; }", listing(**{name: value}))
            tab.wait_for(f"document.getElementById('notice').innerText.includes('no “{value}”')")
            assert tab.texts("#list > *, #notice img") == []
    for page, first in {"99": 41, "-1": 1, "x": 1, "%": 1}.items():
        tab.open(regressed, f"#questions?page={page}")
        assert tab.text("#count").startswith(f"{first} to ")


def test_paging_by_keyboard_keeps_the_focus_and_reaches_every_question_once(tab, regressed):
    tab.open(regressed)
    seen = tab.texts(".question")
    tab.one("#below .next", "button => button.focus()")
    for _ in range(2):
        tab.type(ENTER)
        seen += tab.texts(".question")
        assert tab.texts("#above :focus") == ["Next"] and 0 < top_of(tab, ":focus") < 300
    tab.type(ENTER)
    assert len(seen) == len(set(seen)) == 42 and tab.text("#count") == "41 to 42 of 42 questions"
    tab.one("#show [value=wrong]", "button => button.focus()")
    tab.type(ENTER)
    assert tab.each("#show :focus", "own => [own.value, own.ariaPressed]") == [["wrong", "true"]]


def test_a_new_filter_starts_at_the_top_of_the_list(tab, regressed):
    tab.open(regressed, listing(show="all", page=2))
    changes = [lambda: tab.click("#show [value=wrong]"), lambda: tab.choose("#run", "ckpt")]
    for change in [*changes, lambda: tab.fill("#search", "heard")]:
        tab.js("() => scrollBy(0, 1500)")
        change()
        assert tab.one("#filters", "bar => bar.getBoundingClientRect().bottom") < top_of(tab, ".question") < 300
        assert tab.text("#count").startswith("1 to ")


def test_search_takes_whole_words_in_any_order_and_script(tab, varied):
    found = {"sound dog": [0], "rain": [2], "dog": [0, 2], "\uff44og? is": [0, 2], "do": [], "(.*": [], "-": [2]}
    found |= {"狗": [3], "叫 狗": [3], "猫视频": [4], "视频 b": [3, 4], "สุนัข": [5], "STRAßE": [6], "🔊": [6]}
    tab.open(varied, listing(run="set/model/greedy", show="all"))
    for search, places in found.items():
        tab.one("#search", f"box => {{ box.value = {search!r}; box.dispatchEvent(new Event('input')); }}")
        assert set(tab.texts(".question h3")) == {TEXTS[place] for place in places}, search


def test_a_question_of_two_suites_is_listed_once_with_its_probability(tab, varied):
    tab.open(varied, listing(show="all", search="train"))
    assert len(tab.texts(".question")) == 1
    replies = dict(tab.each(".reply", "row => [row.firstChild.innerText, row.children[1].innerText]"))
    assert replies == {"model": "Yes P(Yes) 87%", "model [qa]": "Yes"}


def test_captions_and_open_questions_are_shown_in_their_own_terms(tab, varied):
    tab.open(varied, listing(run="set/model/qa"))
    tab.choose("#slice", "count/conflict")
    assert tab.texts(".reply p") == ["two → three"] and tab.texts(".reply .tag") == ["flipped", "wrong"]
    tab.open(varied, listing(run="set/model/captions"))
    caption = tab.text(".question")
    assert "Reference: A cow lows in a yard." in caption and "A cow lows. → A person plays." in caption
    assert "METEOR" in caption and tab.texts(".reply .tag") == []


def play(tab, search):
    if not tab.js("() => new Audio().canPlayType('video/mp4; codecs=avc1.42E01E')"):
        pytest.skip("the browser lacks H.264, which Firefox takes from libavcodec")
    tab.click("#show [value=all]")
    tab.fill("#search", search)
    tab.click(".clip button")


def wait_until_playing(tab, *selectors):
    for selector in selectors:
        tab.wait_for(f"document.querySelector('{selector}').currentTime > 0.1")


def is_heard(tab, selector):
    has_sound = "m.webkitAudioDecodedByteCount ?? m.mozHasAudio ?? m.currentTime"  # Firefox says it only of a video.
    return tab.one(selector, f"m => !m.muted && m.volume > 0 && ({has_sound}) > 0")


def test_a_clip_plays_with_sound_and_stops_with_the_filter(tab, regressed):
    tab.open(regressed)
    play(tab, "00001")
    wait_until_playing(tab, "video")
    assert is_heard(tab, "video")
    tab.one("video", "video => { window.played = video; }")
    tab.fill("#search", "00002")
    assert tab.js("() => window.played.paused")


def test_a_damaged_or_missing_clip_says_so_and_offers_no_playback(tab, regressed):
    tab.open(regressed)
    for clip, cause in {"00003": "cannot be read", "00005": "not at hand"}.items():
        tab.fill("#search", clip)
        assert cause in tab.text(".clip") and tab.texts(".clip button") == []


def test_a_page_sent_elsewhere_keeps_its_frames(tab, regressed, tmp_path):
    tab.open(shutil.copyfile(regressed, tmp_path / "mailed.html"), listing(search="00001"))
    assert tab.one(".clip img", "image => image.decode().then(() => image.naturalWidth)") > 300
    assert tab.logged == [] and not any(url.endswith(".mp4") for url in tab.requested)
    tab.click(".clip button")
    tab.wait_for("document.querySelector('.clip').innerText.includes('Cannot play')")
    assert all("ERR_FILE_NOT_FOUND" in line for line in tab.logged)  # The browser's own word on a file that is gone.
    tab.logged.clear()


@pytest.fixture(scope="module")
def separate_tracks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tracks")
    for name in ("both", "silent"):
        shutil.copy(DEMO_CLIP, folder / f"{name}.mp4")
    with wave.open(str(folder / "sound.wav"), "wb") as file:
        file.setparams((1, 2, 16_000, 0, "NONE", ""))
        file.writeframes(Clip(DEMO_CLIP).sound().tobytes())
    files = {"together": ("both.mp4", "sound.wav"), "seen": ("silent.mp4", None), "heard": (None, "sound.wav")}
    rows = [
        {"sub_category": "task", "video_path": picture, "audio_path": sound, "question": text, "answer": "yes"}
        for text, (picture, sound) in files.items()
    ]
    data = write_json(folder / "cmm.json", rows)
    return page_of(folder, store(folder / "results", run(load_dataset(str(data)), lambda question: "Yes")), data=[data])


def test_sound_in_its_own_file_plays_and_withheld_sound_does_not(tab, separate_tracks):
    tab.open(separate_tracks)
    play(tab, "together")
    wait_until_playing(tab, "video", "audio")
    assert is_heard(tab, "audio") and not is_heard(tab, "video")
    play(tab, "seen")
    wait_until_playing(tab, "video")
    assert not is_heard(tab, "video") and tab.texts("audio") == []
    play(tab, "heard")
    wait_until_playing(tab, "audio")
    assert is_heard(tab, "audio") and tab.texts("video") == []
