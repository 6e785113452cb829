"""The HTML page, used in a browser as a person would use it."""

import json
import re

import pytest

from html_fixtures import in_both_browsers
from html_inputs import LEAKING, LOSSY, THIN, WASTER
from html_reading import clock, readout, seconds_of_shapes, size, with_id
from oracle import SLAB_ALLOCATIONS, corpus_events
from support import ROOT, SANITIZED, report_json

pytestmark = pytest.mark.skipif(SANITIZED, reason="these test the script, and not the program")
SLAB_SITES = with_id("stat.slab.callers")
SLAB_CHART = with_id("timeline.slab")
IS_ON_SCREEN = """{
    const box = e.getBoundingClientRect();
    const top = document.elementFromPoint(box.x + box.width / 2, box.y + box.height / 2);
    return e.contains(top);
}"""


def widest(page, function):
    """In percent of the flame graph."""
    boxes = page.each(".flames div", "[e.textContent, e.offsetWidth / e.parentNode.offsetWidth]")
    return max((round(100 * width) for text, width in boxes if text == function), default=0)


def chosen_graph(page):
    return [*page.each("#flames [aria-pressed=true]"), page.one(".flames .all")]


def column(page, card, title):
    return page.each(f"{card} td[data-title='{title}']")


def search(page, text, box="#flames input"):
    page.click(box)
    page.one(box, "e.select()")
    page.type(text)


def test_the_first_screen_has_the_suspects_and_the_balance_sheet(visit):
    page = visit(LEAKING)
    assert page.each("h2")[:3] == ["Summary", "Suspects", "Balance sheet"]
    assert page.each("#overview .answer b")[0].endswith("MiB growing")
    assert page.each("#overview :is(.suspect, .sheet)", IS_ON_SCREEN) == [True] * 4
    assert {text.split()[0] for text in page.each("#overview .suspect code")} == {
        "leaky_new_table", "leaky_new_ring", "leaky_new_request"}


@in_both_browsers
def test_a_suspect_leads_to_its_source_line_curve_stack_and_flames(visit):
    page = visit(LEAKING)
    page.click("#overview .suspect code", "leaky_new_ring [kmem_leaky]")
    assert page.one("#suspect h3 code") == "leaky_new_ring [kmem_leaky]"
    assert page.each("#suspect :is(.calls .source, .chart, .stack .owner)", IS_ON_SCREEN) == [
        True] * 3
    line = int(re.search(r"kmem_leaky\.c:(\d+)$", page.one(".calls .source"))[1])
    source = (ROOT / "tests/guest/module/kmem_leaky.c").read_text().splitlines()
    assert "alloc_pages" in source[line - 1]
    assert page.one(".stack .owner .place").startswith("leaky_new_ring+0x")
    assert "vfs_write" in " ".join(page.each(".stack .caller"))
    assert page.each("#suspect svg .grace")  # Why the leak seems to stop.

    page.click(".stack button")
    assert chosen_graph(page)[:2] == ["Pages", "Bytes outstanding"]
    assert page.each(".flames .match") == ["leaky_new_ring [kmem_leaky]"]
    assert page.one(".flames .match", IS_ON_SCREEN)


def test_a_suspect_without_a_source_line_says_what_would_give_one(visit):
    page = visit(LEAKING)
    page.click(".list code", "kernel_clone")
    assert page.each(".calls .source") == []
    assert "give a vmlinux with debug information with -k" in page.one(".calls .empty")


def test_estimates_and_a_scan_are_shown_where_a_view_gives_them(visit, tmp_path):
    """The page's data is edited, so that this holds whichever views have such figures."""
    page = visit(LEAKING)
    assert "±" not in page.one("main") and "scan" not in page.one("#suspect")
    path = tmp_path / "page-0.html"
    before, text, after = re.split('(?<=id="data">)(.*?)(?=</script>)', path.read_text(), 1, re.S)
    data = json.loads(text)
    first = data["events"]["suspects"]["rows"][0]
    assert (first["bytes_error"], first["scan"]) == (0, None)
    first.update(bytes=16 << 20, bytes_error=4 << 20, verdict="unreferenced",
                 scan={"freed": 0, "referenced": 2, "unreferenced": 98, "unknown": 0})
    data["notices"].append({"kind": "sampled", "message": "1 in 64", "warning": False})
    (table,) = [table for table in data["events"]["tables"]["leaks"] if table["path"] == "slab"]
    table["columns"].append({"key": "bytes_error", "title": ""})
    table["rows"] = [[*row, ["1.0 KiB", 1024]] for row in table["rows"]]
    path.write_text(before + json.dumps(data).replace("<", "\\u003c") + after)
    page.reload()
    assert page.each("#overview .suspect b")[0] == "16.0 MiB ± 4.0 MiB"
    assert page.one("#suspect [data-key=bytes]") == "16.0 MiB ± 4.0 MiB"
    assert page.one("#suspect [data-key=scan]") == "2 referenced, 98 unreferenced"
    assert page.one("main > .notices") == "Note: 1 in 64"
    assert column(page, with_id("leaks.slab"), "Bytes")[0] == "2.0 MiB ± 1.0 KiB"


@in_both_browsers
def test_the_worst_waster_heads_the_waste_table_among_thousands_of_sites(visit, wide_capture):
    page = visit(wide_capture)
    assert column(page, with_id("overview.slab.most_wasted"), "Call site")[0] == f"{WASTER}+0x1a"
    assert f"{WASTER}+0x1a" not in column(page, SLAB_SITES, "Call site")
    page.click(f"{SLAB_SITES} th button", "Wasted")
    assert column(page, SLAB_SITES, "Call site")[0] == f"{WASTER}+0x1a"


@in_both_browsers
def test_back_gives_the_graph_that_the_label_names(visit):
    totals = {kind: report_json("callgraph", LEAKING, f"--{kind}")[kind]["summary"]["total"]
              for kind in ("slab", "page")}
    slab = ["Slab", "Bytes allocated", f"all: {size(totals['slab'])}"]
    pages = ["Pages", "Bytes allocated", f"all: {size(totals['page'])}"]
    page = visit(LEAKING)
    page.click("#flames button", "Pages")
    assert chosen_graph(page) == pages
    page.click("nav a", "Caches")
    page.back()
    assert chosen_graph(page) == pages
    page.back()
    assert chosen_graph(page) == slab


@in_both_browsers
def test_a_reload_and_a_link_give_the_same_view(visit):
    def view():
        return [page.one("#suspect h3"), page.each(".stack", "e.open"), chosen_graph(page),
                page.each(".flames div", "[e.textContent, e.className.replace(' chosen', '')]"),
                page.each("input", "e.value"), page.each("[aria-sort]"),
                page.each(f"{SLAB_SITES} td")]

    page = visit(LEAKING)
    start = view()
    page.click(".list code", "leaky_new_request [kmem_leaky]")
    page.click(".stack summary")
    page.click("#flames button", "Allocations")
    page.click(".flames div", "vfs_write")
    search(page, "leaky")
    page.click(f"{SLAB_SITES} th button", "Hits")
    search(page, "alloc", f"{SLAB_SITES} input")
    chosen, link = view(), page.address()
    assert all(now != before for now, before in zip(chosen, start))
    page.reload()
    assert view() == chosen
    page.open("about:blank")
    page.open(link)
    assert view() == chosen
    assert page.one(f"{SLAB_SITES} input", IS_ON_SCREEN)


def test_a_garbled_link_gives_the_usual_view(visit):
    page = visit(LEAKING)
    usual = page.each(".flames div, td")
    page.open(page.address() + "#flames&zoom=length&graph=x&suspect=%&stacks=..&search=(["
              "&stat.slab.callers.sort=99")
    page.reload()
    assert page.each(".flames div, td") == usual


@in_both_browsers
def test_a_table_finds_a_function_beyond_its_first_rows(visit):
    page = visit(LEAKING)
    sites = [row["callsite"] for row in report_json("stat", LEAKING, "--caller")["slab"]["callers"]]
    wanted = sorted(site for site in sites if "pipe" in site)
    assert wanted and not set(wanted) <= set(column(page, SLAB_SITES, "Call site"))
    search(page, "PIPE", f"{SLAB_SITES} input")
    assert sorted(column(page, SLAB_SITES, "Call site")) == wanted
    assert page.one(f"{SLAB_SITES} output") == f"{len(wanted)} of {len(sites)} rows"
    search(page, f"{wanted[0]}/0x200", f"{SLAB_SITES} input")
    assert column(page, SLAB_SITES, "Call site") == wanted[:1]
    search(page, "ring", ".list input")
    assert page.each(".list code") == ["leaky_new_ring [kmem_leaky]"]


@in_both_browsers
def test_search_takes_a_place_from_a_kernel_log(visit):
    page = visit(LEAKING)
    (share,) = [row for row in report_json("callgraph", LEAKING)["slab"]["functions"]
                if row["function"] == "leaky_serve"]
    page.click("#flames input")
    for more in " ? leaky_serve+0x1a", "/0x9 [x]":
        page.type(more)
        assert page.each(".flames .match") == ["leaky_serve [kmem_leaky]"]
        assert page.one("#flames output") == (
            f"Matched {size(share['inclusive'])}, {share['inclusive_percent']:.1f}%")
    search(page, "leaky+0x1")
    assert page.one("#flames output") == "No function in this graph matches"


def test_search_shows_a_frame_that_is_thinner_than_a_pixel(visit, wide_capture):
    page = visit(wide_capture)
    assert widest(page, THIN) == 0
    search(page, THIN)
    page.middle_of(".flames .match")
    assert page.one(".flames .match", "e.offsetWidth") >= 4
    assert page.one(".flames .match", IS_ON_SCREEN)
    page.click(".matches button")
    assert widest(page, THIN) == 100
    search(page, WASTER)
    assert page.one(".matches") == f"{WASTER} 512 B, all in folded branches"


def test_search_gives_the_kernels_share_and_counts_an_allocation_once(visit, corpus_capture):
    page = visit(corpus_capture("amd64-6.1"))
    sizes = [(event.function, int(event.fields["bytes_alloc"]))
             for event in corpus_events("amd64-6.1", *SLAB_ALLOCATIONS)]
    share = sum(n for name, n in sizes if name == "vm_area_dup") / sum(n for _, n in sizes)
    search(page, "VM_AREA_DUP")
    assert page.one("#flames output").endswith(f", {100 * share:.1f}%")
    search(page, "_")
    assert page.one("#flames output").endswith(", 100.0%")


def test_a_click_zooms_and_the_button_zooms_out(visit):
    page = visit(LEAKING)
    before = widest(page, "kernel_clone")
    assert 2 < before < 100
    page.click(".flames div", "kernel_clone")
    assert (widest(page, "kernel_clone"), widest(page, "vfs_write")) == (100, 0)
    page.click("#flames button", "Reset zoom")
    assert widest(page, "kernel_clone") == before


def test_a_heading_sorts_by_number_and_not_by_text(visit):
    page = visit(LEAKING)
    page.click(f"{SLAB_SITES} .more")
    rows = report_json("stat", LEAKING, "--caller")["slab"]["callers"]
    hits = sorted(row["hits"] for row in rows)
    for expected in hits[::-1], hits:
        page.click(f"{SLAB_SITES} th button", "Hits")
        assert list(map(int, column(page, SLAB_SITES, "Hits"))) == expected


@in_both_browsers
def test_the_keyboard_reaches_and_reads_every_picture(visit):
    page = visit(LEAKING)
    page.click("nav a", "Timeline")
    page.press("Tab", "Home", "ArrowRight")
    points = report_json("timeline", LEAKING, "--points", 400)["points"]
    assert readout(page, SLAB_CHART)[0] == f"Until {clock(points[1]['last_ns'])} s"

    page.click("#flames input")
    page.press("Tab", "ArrowDown", "ArrowRight", "Enter")
    second = [node["function"] for node in report_json("callgraph", LEAKING)["slab"]["callees"]
              if node["depth"] == 0][1]
    assert (readout(page, "#flames")[0], widest(page, second)) == (second, 100)
    page.press("Escape")
    assert widest(page, second) < 100

    page.click("nav a", "Physical memory")
    page.press("Tab")
    if page.evaluate("document.activeElement.tagName") == "DIV":  # Firefox stops at what scrolls.
        page.press("Tab")
    page.press("ArrowRight")
    pfn = report_json("pagemap", LEAKING)["blocks"][1]["pfn"]
    assert readout(page, "#memory")[0] == f"From pfn {pfn:#x}"


def test_a_finger_reads_every_picture_in_a_narrow_window(visit):
    page = visit(LEAKING)
    page.resize(390, 800)
    page.reload()
    page.tap(".list code", "leaky_new_ring [kmem_leaky]")
    assert page.one("#suspect h3 code", IS_ON_SCREEN)
    assert "leaky_new_ring" in page.one("#suspect h3")
    for card, part, words in [("#suspect", ".chart", "At 5"), (SLAB_CHART, ".chart", "Until 5"),
                              ("#flames", ".flames .module", "leaky_"),
                              ("#memory", ".square", "From pfn")]:
        page.tap(f"{card} {part}")
        assert readout(page, card)[0].startswith(words)
        assert 0 < page.one(f"{card} .readout", "e.getBoundingClientRect().bottom") <= 800
    assert widest(page, "leaky_act [kmem_leaky]") == 100


def test_a_narrow_window_can_be_read(visit):
    page = visit(LOSSY, "--comm", "*")
    page.resize(390, 800)
    page.evaluate("new Promise(requestAnimationFrame)")
    assert page.each("html, .card, .scroll", "e.scrollWidth > e.clientWidth").count(True) == 0
    texts = page.each("svg text", """{
        const [box, svg] = [e, e.ownerSVGElement].map((one) => one.getBoundingClientRect());
        return [box.height, box.left - svg.left, svg.right - box.right];
    }""")
    assert min(height for height, _, _ in texts) >= 11
    assert min(min(margins) for _, *margins in texts) >= 0
    assert min(page.each(".square .seen, .flames div", "e.getBoundingClientRect().height")) >= 13
    labels = page.each(f"{SLAB_CHART} text.time", "e.getBoundingClientRect().toJSON()")
    assert len(labels) > 1 and all(a["right"] < b["left"] for a, b in zip(labels, labels[1:]))


def test_the_timeline_has_one_clock_and_marks_the_peak(visit):
    page = visit(LEAKING)
    peak = report_json("timeline", LEAKING)["slab"]["peak"]
    (edges,) = seconds_of_shapes(page, SLAB_CHART, ".peak-mark circle")
    assert sum(edges) / 2 == pytest.approx(peak["time_ns"] / 1e9, abs=0.01)
    assert page.one(f"{SLAB_CHART} .peak-mark") == (
        f"peak {size(peak['bytes'])} at {clock(peak['time_ns'])[:-3]} s")
    page.point_at(f"{SLAB_CHART} .peak-mark circle")
    assert float(readout(page, SLAB_CHART)[0].split()[1]) == pytest.approx(sum(edges) / 2, abs=0.04)
    assert page.each("#suspect text.time")[0] == page.each(f"{SLAB_CHART} text.time")[0]


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_text_is_readable(visit, scheme):
    def luminance(colour):
        levels = [((int(part) / 255 + 0.055) / 1.055) ** 2.4 for part in re.findall(r"\d+", colour)]
        return 0.2126 * levels[0] + 0.7152 * levels[1] + 0.0722 * levels[2]

    page = visit(LEAKING)
    page.prefer(scheme)
    pairs = page.each("body, .card, .flames div, .verdict, .rate, .note, .place, th", """{
        let ground = e;
        while (getComputedStyle(ground).backgroundColor.startsWith('rgba')) {
            ground = ground.parentNode;
        }
        return [getComputedStyle(e).color, getComputedStyle(ground).backgroundColor];
    }""")
    for colours in set(map(tuple, pairs)):
        text, ground = map(luminance, colours)
        assert (text > ground) == (scheme == "dark")
        assert (max(text, ground) + 0.05) / (min(text, ground) + 0.05) >= 4.5  # WCAG's level AA.


def test_the_policy_lets_no_other_script_run(visit):
    page = visit(LEAKING)
    assert page.evaluate("""{
        const script = document.createElement('script');
        script.textContent = 'window.ran = true';
        document.body.append(script);
        window.ran;
    }""") is None
    assert page.one("meta[http-equiv]", "e.content").startswith("default-src 'none';")
    assert "Content Security Policy" in page.problems.pop()["entry"]["text"]
