"""The HTML report in a tab of each browser."""

from urllib.parse import urlencode

import pytest
from support.browsers import chromium, firefox
from support.reports import report

from avconflict.harness.report.content import Section


@pytest.fixture(scope="module", params=[chromium, firefox])
def browser(request, tmp_path_factory):
    with request.param(tmp_path_factory.mktemp("profile")) as tab:
        yield tab


@pytest.fixture
def tab(browser):
    """A page must log nothing, and ask for nothing but local files."""
    yield browser
    logged, requested = browser.logged[:], browser.requested[:]
    del browser.logged[:], browser.requested[:]
    assert logged == [] and all(url.startswith(("file:", "data:")) for url in requested)


def page_of(folder, results, baselines=None, *, has_plots=False, **settings):
    """Plots take most of a build's time, so only the pages that are about them have any."""
    with pytest.MonkeyPatch.context() as patch:
        if not has_plots:
            patch.setattr(Section, "plots", [])
        report(results, baselines, html=folder / "out" / "report.html", **settings)
    return folder / "out" / "report.html"


def top_of(tab, selector):
    return tab.one(selector, "node => node.getBoundingClientRect().top")


def listing(**filters):
    return "#questions?" + urlencode(filters)
