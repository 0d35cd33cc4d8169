"""The whole HTML report, as headless Chromium and Firefox show it: on any screen, on paper, and with any text."""

import re
from base64 import b64decode
from xml.etree import ElementTree

import pytest
from support.browsers import PAPER, PHONE
from support.made_up import OTHER, dataset, question_rows, run
from support.pages import browser as browser
from support.pages import listing, page_of, top_of
from support.pages import tab as tab
from support.reports import AWKWARD, SPELLED

from avconflict.harness.base.files import PACKAGE_FOLDER
from avconflict.harness.report import frames
from avconflict.harness.results.files import read_results


@pytest.fixture(scope="module")
def packaged(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(frames, "MAX_CLIPS", 2)
        return page_of(tmp_path_factory.mktemp("packaged"), PACKAGE_FOLDER / "baselines", has_plots=True)


@pytest.fixture(scope="module")
def awkward(tmp_path_factory):
    folder = tmp_path_factory.mktemp("awkward")
    rows = [row | {"task": AWKWARD, "text": AWKWARD + row["text"], "condition": "conflict"} for row in question_rows(4)]
    result = run(dataset(rows), lambda question: AWKWARD, name="_$a^$<b>犬\x1b").model_copy(update={"dataset": AWKWARD})
    result.save(folder / "results.json")
    return page_of(folder, folder / "results.json", has_plots=True)


def drawings(tab):
    sources = tab.each("figure img", "image => image.currentSrc")
    return [ElementTree.XML(b64decode(source.partition(",")[2])) for source in sources]


def test_awkward_text_stays_text(tab, awkward):
    tab.open(awkward)
    assert tab.js("() => [document.title, document.scripts.length]") == ["Not gated · avconflict", 2]
    assert tab.one("h2", "node => node.textContent") == SPELLED
    assert set(tab.each(".answer", "node => node.textContent")) == {AWKWARD.replace("\x1b", "\\x1b")}
    assert ["_$a^$<b>犬\\x1b" in "\n".join(figure.itertext()) for figure in drawings(tab)] == [True] * 3
    tab.click("#verdict li > a")
    tab.choose("#slice", next(name for name in tab.each("#slice option", "own => own.text") if "</script>" in name))
    tab.reload()
    assert tab.text("#count") == "1 to 20 of 20 questions" and "</script>" in tab.text("#notice")


def test_the_policy_stops_a_script_that_is_not_ours(tab, awkward, tmp_path):
    tampered = tmp_path / "tampered.html"
    tampered.write_text(awkward.read_text().replace("<main>", "<main><script>document.title = 'ran'</script>"))
    tab.open(tampered)
    assert tab.js("() => document.title") == "Not gated · avconflict"
    assert all("Content Security Policy" in line for line in tab.logged)
    tab.logged.clear()


def test_the_navigation_reaches_every_part(tab, packaged):
    tab.open(packaged)
    links = dict(tab.each("nav a", "link => [link.hash.slice(1), link.textContent]"))
    parts = tab.each("main > section, .table, figure", "node => node.id")
    assert sorted(links) == sorted(parts)
    assert all(tab.each("figure img", "image => image.naturalWidth"))
    for name in ("Decoders", "Heads of mini-actc on demo", "Heads of mini-actc", "Logit lens on demo"):
        place = next(place for place, text in links.items() if text == name)
        tab.click("nav button")
        tab.click(f"nav a[href='#{place}']")
        assert 40 < top_of(tab, f"#{place}") < 80 and tab.texts(":popover-open") == []


def test_a_tables_fixed_and_broken_list_as_many_questions(tab, packaged):
    tab.open(packaged)
    follow = """link => {
        link.click();
        const pressed = document.querySelector("#show [aria-pressed=true]");
        return [link.closest(".table").id, pressed.value, link.innerText, pressed.lastChild.textContent];
    }"""
    tables, views, said, listed = zip(*tab.each("td a", follow), strict=True)
    assert said == listed and len(set(said)) > 4 and set(views) == {"fixed", "flipped", "better", "worse"}
    assert {"on-demo-changes-from-greedy", "on-demo-which-is-better"} <= set(tables)


def test_options_frames_and_answers_under_perturbation_are_shown(tab, packaged):
    tab.open(packaged, listing(show="all"))  # The two clips with frames are the first of the whole list.
    assert len(tab.texts(".question:first-child img")) == 1
    tab.choose("#slice", "Description")
    assert [len(tab.texts(f".question:first-child {part}")) for part in (".options li", ".true")] == [4, 1]
    (audit,) = read_results(PACKAGE_FOLDER / "baselines/demo/mini-actc/senses.json")
    item = next(item for item in audit.items.values() if item.under["mute"] != item.under["blank"])
    tab.open(packaged, listing(run="demo/mini-actc/senses", question=f"demo/{item.id}"))
    said = tab.text(".reply p")
    assert re.search(f"{item.under['mute']} with .*sound muted", said)
    assert re.search(f"{OTHER[item.under['mute']]} with .*picture black", said)


def test_a_phone_keeps_row_names_in_view_and_gets_plots_that_it_can_read(tab, packaged):
    tab.open(packaged, width=PHONE)
    assert tab.js("() => document.documentElement.scrollWidth <= innerWidth")
    scrolled = """box => {
        box.scrollLeft = 9999;
        const name = box.querySelector("tbody th");
        return [box.scrollLeft, name.getBoundingClientRect().left - box.getBoundingClientRect().left];
    }"""
    distances, offsets = zip(*tab.each(".scrolls", scrolled), strict=True)
    assert max(distances) > 200 and max(map(abs, offsets)) < 1
    second = "name => getComputedStyle(name, '::after').display === 'block' && name.dataset.second"
    assert "sound muted" in tab.each("tbody th", second)
    for figure, pixels in zip(drawings(tab), tab.each("figure img", "image => image.clientWidth"), strict=True):
        styles = [text.get("style") for text in figure.iter("{http://www.w3.org/2000/svg}text")]
        smallest = min(float(re.search(r"([\d.]+)px", style)[1]) for style in styles)
        assert smallest * pixels / float(figure.get("width").removesuffix("pt")) >= 9


def test_plots_are_dark_in_dark_mode(tab, packaged):
    """By painting one as the page does, since Firefox cannot be told to emulate."""
    painted = """image => {
        const context = Object.assign(document.createElement("canvas"), { width: 99, height: 99 }).getContext("2d");
        context.fillStyle = getComputedStyle(image.closest(".card")).backgroundColor;
        context.fillRect(0, 0, 99, 99);
        context.filter = getComputedStyle(image).filter;
        context.drawImage(image, 0, 0, 99, 99);
        context.fillStyle = "black";
        context.fillRect(0, 0, 9, 9);
        const reds = context.getImageData(0, 0, 99, 99).data.filter((_, place) => place % 4 === 0);
        return [reds[0], reds.reduce((sum, red) => sum + red) / reds.length];
    }"""
    tab.open(packaged)
    assert all(ink < 50 and mean > 170 for ink, mean in tab.each("figure img", painted))
    tab.pretend("dark")
    assert all(ink > 200 and mean < 90 for ink, mean in tab.each("figure img", painted))


def test_every_column_fits_on_paper(tab, packaged):
    tab.open(packaged, width=PAPER)
    overflows = "table => table.getBoundingClientRect().right > table.closest('.card').getBoundingClientRect().right"
    assert any(tab.each("table", overflows))
    tab.pretend("print")
    assert not any(tab.each("table", overflows)) and all(tab.each("td", "cell => cell.checkVisibility()"))
