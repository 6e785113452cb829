"""The browsers and inputs that the tests of the HTML page share. conftest.py takes them."""

import itertools
import shutil

import pytest

from browser import Chromium, Firefox
from html_inputs import save_wide
from support import SANITIZED, report


def started(kind, folders, *names):
    program = next(filter(None, map(shutil.which, names)), None)
    if not program:
        pytest.skip(f"{names[0]} is not installed")
    browser = kind(program, folders.mktemp(names[0]))
    yield browser
    browser.close()


@pytest.fixture(scope="session")
def chromium(tmp_path_factory):
    yield from started(Chromium, tmp_path_factory, "chromium", "chromium-browser")


@pytest.fixture(scope="session")
def firefox(tmp_path_factory):
    if SANITIZED:
        pytest.skip("the page is the same as without sanitizers")
    yield from started(Firefox, tmp_path_factory, "firefox-esr", "firefox")


@pytest.fixture(scope="session")
def wide_capture(tiny_program, tmp_path_factory):
    return save_wide(tiny_program, tmp_path_factory.mktemp("wide") / "wide.kmem")


@pytest.fixture
def visit(request, tmp_path):
    """visit(ARGUMENTS...) makes a page and opens it, in Chromium unless the test has a parameter
    for it. Afterwards no page must have caused an error or a request."""
    browser = request.getfixturevalue(getattr(request, "param", "chromium"))
    numbers = itertools.count()
    pages = set()
    if isinstance(browser, Chromium):
        browser.resize(1280, 900)
        browser.prefer("light")
        browser.problems, browser.requests = [], []

    def opened(*arguments, status=0):
        path = tmp_path / f"page-{next(numbers)}.html"
        report("html", *arguments, "-o", path, status=status)
        pages.add(path.as_uri())
        browser.open(path.as_uri())
        return browser

    yield opened
    assert browser.each(".failure") == []
    if isinstance(browser, Chromium):
        assert browser.problems == []
        assert set(browser.requests) == pages


in_both_browsers = pytest.mark.parametrize("visit", ["chromium", "firefox"], indirect=True)
