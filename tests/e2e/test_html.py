"""The HTML report, used in headless Chromium as a person would use it."""

import re
import shutil

import pytest

from browser import Browser
from oracle import SLAB_ALLOCATIONS, corpus_events
from support import CORPUS, PUBLIC, needs_shared, read_shared, report

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
pytestmark = [needs_shared, pytest.mark.skipif(not CHROMIUM, reason="Chromium is not installed")]
SLAB_SITES = "#sites .card:first-child"


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    tab = Browser(CHROMIUM, tmp_path_factory.mktemp("chromium"))
    yield tab
    tab.close()


@pytest.fixture
def show(browser, tmp_path):
    """show(ARGUMENTS...) opens a report. Afterwards it must have caused no error and no request."""
    path = tmp_path / "report.html"

    def opened(*arguments, scheme="light", status=0):
        report("html", *arguments, "-o", path, status=status)
        browser.open(path, scheme)
        return browser

    yield opened
    browser.evaluate("0")  # Collects what is still on its way.
    assert browser.problems == []
    assert browser.requests == [path.as_uri()]


@pytest.fixture
def page(show, corpus_capture):
    return show(corpus_capture("amd64-6.1"))


def kernel_slab_bytes(function=None):
    return [int(event.fields["bytes_alloc"])
            for event in corpus_events("amd64-6.1", *SLAB_ALLOCATIONS)
            if function in (None, event.function)]


def widest(page, function):
    boxes = page.each(".flames div", "[e.textContent, parseFloat(e.style.width)]")
    return max((width for text, width in boxes if text == function), default=0)


def test_every_section_is_there(page):
    assert page.each("h2")[:8] == ["Overview", "Suspects", "Flame graph", "Timeline",
                                   "Physical memory", "Call sites", "Outstanding", "Caches"]
    assert len(page.each(".chart .level")) == 2
    assert page.each(".map .cell")
    assert page.each(".flames .all") == [f"all: {sum(kernel_slab_bytes()) / 2**20:.1f} MiB"]


def test_a_click_zooms_and_the_button_zooms_out(page):
    before = widest(page, "kernel_clone")
    assert 2 < before < 100
    page.click(".flames div", "kernel_clone")
    assert widest(page, "kernel_clone") == 100
    assert widest(page, "do_sys_openat2") == 0
    page.click("#flames button", "Reset zoom")
    assert widest(page, "kernel_clone") == before


def test_search_marks_functions_and_gives_the_kernels_share(page):
    page.click("#flames input")
    page.type("VM_AREA_DUP")
    page.click(".flames .match")  # Zooms in: a narrow box has no label.
    assert set(page.each(".flames .match")) - {""} == {"vm_area_dup"}
    share = 100 * sum(kernel_slab_bytes("vm_area_dup")) / sum(kernel_slab_bytes())
    assert page.each("#flames output")[0].endswith(f", {share:.1f}%")


def test_search_counts_an_allocation_once_however_many_frames_match(page):
    page.click("#flames input")
    page.type("_")
    assert page.each("#flames output")[0].endswith(", 100.0%")


def test_another_weight_redraws_the_graph(page):
    page.evaluate("""{
        const choice = document.querySelector('#flames select');
        choice.value = 'Slab: allocations';
        choice.dispatchEvent(new Event('change'));
    }""")
    assert page.each(".flames .all") == [f"all: {len(kernel_slab_bytes()):,}"]


def test_a_heading_sorts_by_number_and_not_by_text(page):
    page.click(f"{SLAB_SITES} .more")
    column = page.each(f"{SLAB_SITES} th").index("Hits") + 1

    def hits_after_a_click():
        page.click(f"{SLAB_SITES} th button", "Hits")
        return [int(text) for text in page.each(f"{SLAB_SITES} td:nth-child({column})")]

    hits = hits_after_a_click()
    assert sum(hits) == len(kernel_slab_bytes())
    assert hits == sorted(hits, reverse=True)
    assert hits_after_a_click() == sorted(hits)


@pytest.mark.parametrize("part, words", [
    (".flames .all", "100.0% of all"), (".chart", "outstanding"), (".map .cell", "From pfn 0x")])
def test_pointing_explains(page, part, words):
    page.point_at(part)
    assert words in page.each(".tooltip:not([hidden])")[0]


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_text_is_readable(show, corpus_capture, scheme):
    def luminance(colour):
        levels = [((int(part) / 255 + 0.055) / 1.055) ** 2.4 for part in re.findall(r"\d+", colour)]
        return 0.2126 * levels[0] + 0.7152 * levels[1] + 0.0722 * levels[2]

    page = show(corpus_capture("amd64-6.1"), scheme=scheme)
    pairs = page.each("body, .card, .flames div",
                      "[getComputedStyle(e).color, getComputedStyle(e).backgroundColor]")
    for colours in set(map(tuple, pairs)):
        text, ground = map(luminance, colours)
        assert (text > ground) == (scheme == "dark")
        assert (max(text, ground) + 0.05) / (min(text, ground) + 0.05) >= 4.5  # WCAG's level AA.


def test_names_stay_text(show, tmp_path):
    name = "</script><!--<script><img/src=x.png>&amp;"
    kallsyms, recording = tmp_path / "kallsyms", tmp_path / "<b>.data"
    kallsyms.write_bytes(read_shared(CORPUS / "amd64-6.1/kallsyms").replace(
        b" getname_flags.part.0\n", f" {name}\n".encode()))
    recording.write_bytes(read_shared(CORPUS / "amd64-6.1/perf.data"))
    page = show(recording, "--kallsyms", kallsyms)
    page.point_at(".flames div", name)
    assert page.each(".tooltip div")[0] == name
    assert any(text.startswith(f"{name}+0x") for text in page.each("td"))
    assert page.each("h1") == ["<b>.data"]
    assert page.each("img, b") == []
    assert len(page.each("script")) == 2


def test_the_policy_lets_no_other_script_run(page):
    assert page.evaluate("""{
        const script = document.createElement('script');
        script.textContent = 'window.ran = true';
        document.body.append(script);
        window.ran;
    }""") is None
    assert page.each("meta[http-equiv]", "e.content")[0].startswith("default-src 'none';")
    assert "Content Security Policy" in page.problems.pop()["entry"]["text"]


def test_a_cut_capture_says_so_first(show, corpus_capture, tmp_path):
    whole, cut = corpus_capture("amd64-6.1").read_bytes(), tmp_path / "cut.kmem"
    cut.write_bytes(whole[:whole.rindex(b"ustar") - 257])  # Without its last member.
    assert "cut" in show(cut, status=3).each("main > :first-child .warning")[0]


def test_a_capture_with_no_allocations_still_makes_a_page(show):
    page = show(PUBLIC / "simpleperf-lost-branch.data.zst")
    assert "461" in page.each(".warning")[0]
    assert page.each(".flames, .chart, .map") == []
