"""Opens reports in headless Chromium, and records all that a page logs or asks for."""

import shutil
from contextlib import contextmanager
from dataclasses import dataclass, field

import pytest
from playwright.sync_api import Page, sync_playwright

FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@dataclass
class Tab:
    page: Page
    logged: list = field(default_factory=list)
    requested: list = field(default_factory=list)


@contextmanager
def chromium():
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if not program:
        pytest.skip("no Chromium is on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=FLAGS)


def open_tab(browser, path, **options):
    tab = Tab(browser.new_page(**options))
    tab.page.on("console", lambda message: tab.logged.append(message.text))
    tab.page.on("pageerror", lambda error: tab.logged.append(str(error)))
    tab.page.on("request", lambda request: tab.requested.append(request.url))
    tab.page.goto(path.as_uri())
    return tab
