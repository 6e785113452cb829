"""Every figure on the HTML page is the one that the view itself gives."""

import collections
import functools
import re
import time

import pytest

from html_fixtures import in_both_browsers
from html_inputs import EXAMPLES, LEAKING, LOSSY, save_wide, wide_events
from html_reading import clock, readouts_of_chart, readouts_of_parts, size, with_id
from support import SANITIZED, report, report_json

VIEW_OPTIONS = {"stat": ["--caller"], "timeline": ["--points", "400"]}
slow_with_sanitizers = pytest.mark.skipif(SANITIZED, reason="it is slow with sanitizers")


class Views:
    """What the commands print for the arguments that a page was made with."""

    def __init__(self, *arguments, **own):
        self.arguments, self.own = arguments, own

    def words(self, view):
        return [view, *self.arguments, *VIEW_OPTIONS.get(view, []), *self.own.get(view, [])]

    @functools.cache
    def json(self, view, *more):
        return report_json(*self.words(view), *more)

    @functools.cache
    def lines(self, view):
        text = report(*self.words(view), "--limit", 10**6).stdout
        return {" ".join(line.split()).removeprefix("* ") for line in text.splitlines()}


def check_tables(page, views):
    """Exact numbers against the JSON, and their spelling, and the prose, against the text."""
    page.each(".card > button.more:not([hidden])", "e.click()")
    tables = page.each("table", """({...e.dataset, record: e.matches('.record'),
        lacks: e.closest('.card').querySelector('.note')?.textContent,
        rows: [...e.tBodies[0].rows].map((row) => [...row.cells].map(
            (cell) => [cell.dataset.key, cell.title, cell.textContent]))})""")
    compared = 0
    for table in tables:
        name, lines = (table["view"], table["path"]), views.lines(table["view"])
        for row in table["rows"]:
            line = " ".join(" ".join(text for _, _, text in row).split())
            assert re.sub("^Peak ", "Outstanding ", line) in lines, name
        if not table["path"]:
            continue
        document = views.json(table["view"])
        for key in filter(None, table["path"].split(".")):
            document = document[key]
        rows = [sum(table["rows"], [])] if table["record"] else table["rows"]
        expected = [document] if table["record"] else document
        keys = sorted({key for row in rows for key, exact, _ in row if key and exact
                       if not key.endswith("percent")})
        shown = collections.Counter(
            tuple(exact[key] for key in keys)
            for exact in ({key: title for key, title, _ in row} for row in rows))
        given = collections.Counter(tuple(exactly(row[key]) for key in keys) for row in expected)
        lacks = re.match(r"This page lacks ([\d,]+)", table.get("lacks") or "")
        assert not shown - given, name
        assert (given - shown).total() == (int(lacks[1].replace(",", "")) if lacks else 0), name
        compared += len(keys) * len(rows)
    assert compared > 0
    return {table["view"] for table in tables}


def exactly(value):
    return "" if value is None else f"{int(value, 16) if isinstance(value, str) else value:,}"


def owner_label(row):
    return (row["function"] or "unknown") + (f" [{row['module']}]" if row["module"] else "")


def frame_label(frame):
    if not frame["symbol"]:
        return frame["address"]
    return f"{frame['symbol']}+{frame['offset']:#x}"


def check_suspects(page, views):
    suspects = views.json("leaks")["suspects"]
    page.each(".list .more:not([hidden])", "e.textContent === 'Show fewer' || e.click()")
    assert page.each(".list .suspect", "[...e.children].map((part) => part.textContent)") == [
        [owner_label(row), size(row["bytes"]), row["verdict"],
         f"+{size(row['bytes_per_hour'])} an hour" if row["bytes_per_hour"] else ""]
        for row in suspects[:2000]]
    assert "suspects: " + page.one("#overview .card:first-child .answer").lower() in {
        line.lower() for line in views.lines("leaks")}

    stacks = collections.defaultdict(set)
    for row in views.json("leaks", "--by", "owner,stack")["rows"]:
        stacks[owner_label(row)].add((size(row["bytes"]), row["objects"], row["kind"],
                                      *map(frame_label, row["stack"] or [])))
    for index, row in enumerate(suspects[:6]):
        page.one(f".list .suspect:nth-child({index + 1})", "e.click()")
        figures = dict(page.each("#suspect dd", "[e.dataset.key, e.textContent]"))
        assert figures == {
            "objects": f"{row['objects']:,}", "kinds": ", ".join(row["kinds"]),
            **{key: size(value) for key, value in row.items() if key.startswith("bytes") and value}}
        for reason in row["reasons"]:
            assert reason["message"] in page.one("#suspect .reasons")
        shown = page.each(".stack", "[...e.querySelectorAll('summary, .place')].map("
                                    "(part) => part.textContent)")
        objects = 0
        for heading, *frames in shown:
            amount, count, kind = re.fullmatch(r"(.+) in ([\d,]+) \w+ \((\w+)\)", heading).groups()
            objects += int(count.replace(",", ""))
            assert (amount, int(count.replace(",", "")), kind,
                    *(frame.split(" [")[0] for frame in frames)) in stacks[owner_label(row)]
        assert objects == row["objects"] or "smaller stack" in page.one("#suspect")
        if "leaks" not in views.own:  # The curve also has what --older leaves out.
            assert readouts_of_chart(page, "#suspect")[-1][1] == f"{size(row['bytes'])} outstanding"


def check_sheet(page, views):
    account = views.json("account")
    lines = {line["name"]: line["bytes"] for line in account["lines"]}
    lines["unaccounted"] = account["unaccounted_bytes"]
    assert sorted(page.each("#overview .legend span")) == sorted(
        f"{name} {size(count)}" for name, count in lines.items() if count)
    assert size(account["total_bytes"]) in page.each("#overview .answer b")
    cells = page.each(".changes span")
    changes = dict(zip(cells[::2], cells[1::2]))
    for row in account["growth"]:
        if row["kind"] == "line":
            assert changes[row["name"]] == "+" + size(row["bytes_change"])


def check_timeline(page, views):
    timeline = views.json("timeline")
    kinds = [kind for kind in ("slab", "page", "vmalloc", "percpu")
             if kind in timeline and timeline[kind]["peak"]["bytes"]]
    assert len(page.each("#timeline .chart")) == len(kinds) > 0
    for kind in kinds:
        said = readouts_of_chart(page, with_id(f"timeline.{kind}"))
        assert [lines[:5] for lines in said] == [
            [f"Until {clock(point['last_ns'])} s", *(
                f"{size(point[f'{kind}_bytes_{key}'])} {words}" for key, words in [
                    ("outstanding", "outstanding"), ("peak", "at most"),
                    ("allocated", "allocated"), ("freed", "freed")])]
            for point in timeline["points"]]
        assert all("Events were lost" in lines
                   for lines, point in zip(said, timeline["points"]) if point["loss"])


def check_flames(page, views, graphs):
    for kind, weight in graphs:
        page.one(f"#flames button[value={kind}]", "e.click()")
        page.one(f"#flames button[value={weight}]", "e.click()")
        graph = views.json("callgraph", f"--{kind}", "-w", weight, "--callees")[kind]
        spell = "{:,}".format if weight == "hits" else size
        total = graph["summary"]["total"]
        given = {(node["function"] or "[unknown]", spell(node["inclusive"]),
                  f"{100 * node['inclusive'] / total:.1f}%") for node in graph["callees"]}
        root, *boxes = readouts_of_parts(page, "#flames", ".flames div:not(.folded)")
        assert root[:2] == ["all", f"{spell(total)}, 100.0% of all"]
        assert boxes
        for label, amount, *_ in boxes:
            assert (label.split(" [")[0], *amount.removesuffix(" of all").split(", ")) in given


def check_map(page, views):
    blocks = views.json("pagemap")["blocks"]
    said = readouts_of_parts(page, "#memory", ".square .seen")
    pages = int(re.search(r"of ([\d,]+) pages", said[0][1])[1].replace(",", ""))
    squares = collections.defaultdict(list)
    for block in blocks:
        squares[block["pfn"] // pages * pages].append(block)
    assert [lines[0] for lines in said] == [f"From pfn {pfn:#x}" for pfn in squares]
    for (_, amounts, *holders), inside in zip(said, squares.values()):
        sums = {kind: sum(block[f"{kind}_pages"] for block in inside)
                for kind in ("unmovable", "reclaimable", "movable", "other")}
        assert amounts == ", ".join(f"{count:,} {kind}" for kind, count in sums.items()
                                    if count) + f" of {pages:,} pages"
        named = collections.Counter()
        for line in holders:
            site, count = re.match(r"(\S+).* holds most(?: of (\d+))?", line).groups("1")
            named[site] += int(count)
        assert named == collections.Counter(block["top_callsite"] or "unknown" for block in inside)
    assert len(page.each(".square .pinned", "0")) == sum(
        any(block["pinned"] for block in inside) for inside in squares.values())
    return max(map(len, squares.values()))


def check_everything(page, views):
    check_suspects(page, views)
    check_sheet(page, views)
    check_timeline(page, views)
    check_flames(page, views, [("slab", "waste"), ("slab", "hits"), ("page", "bytes"),
                               ("page", "outstanding")])
    check_map(page, views)
    assert check_tables(page, views) == {"overview", "account", "leaks", "timeline", "pagemap",
                                         "stat", "caches"}


@in_both_browsers
def test_figures_of_a_capture_that_lost_events(visit):
    assert report_json("info", LOSSY)["events"]["lost"] > 1000
    check_everything(visit(LOSSY), Views(LOSSY))


@slow_with_sanitizers
@pytest.mark.parametrize("filters", [[], ["--comm", "serve", "--time", "50,53"]],
                         ids=["whole", "filtered"])
def test_figures_of_a_leak(visit, filters):
    arguments = [LEAKING, *filters]
    check_everything(visit(*arguments), Views(*arguments))


@slow_with_sanitizers
def test_html_takes_the_options_that_its_advice_names(visit, tmp_path):
    rules = tmp_path / "known.supp"
    rules.write_text("site:leaky_new_ring\n")
    own = {"leaks": ["--older", "4", "--suppressions", rules],
           "pagemap": ["--pageblock-order", "7", "--sparse", "10"]}
    page = visit(LEAKING, *own["leaks"], *own["pagemap"])
    assert page.one(".choices code") == (
        "--older 4 --suppressions known.supp --pageblock-order 7 --sparse 10")
    assert "leaky_new_ring" not in page.one(".list")
    views = Views(LEAKING, **own)
    check_suspects(page, views)
    check_map(page, views)
    check_tables(page, views)


@in_both_browsers
def test_a_square_of_a_16_gib_machine_names_the_sites_that_pagemap_does(visit, wide_capture):
    page, views = visit(wide_capture), Views(wide_capture)
    page.point_at(".square[data-pfn='0x200000']")
    assert {line.split()[0] for line in page.each("#memory .readout span")[2:]} == {
        block["top_callsite"] for block in views.json("pagemap")["blocks"][4096:4100]}
    assert check_map(page, views) == 4
    # In each block there is a tie, which must go by name and not by who was first.
    assert [block["top_callsite"] for block in views.json("pagemap")["blocks"][:2]] == [
        "function_40+0x2b", "function_1+0x2b"]


@slow_with_sanitizers
def test_figures_where_the_page_meets_its_limits(visit, wide_capture):
    page, views = visit(wide_capture), Views(wide_capture)
    check_flames(page, views, [("slab", "bytes")])
    assert "are folded" in page.one("#flames")
    assert "This page lacks" in page.one(with_id("stat.slab.callers"))
    page.each("#outstanding, #timeline, #caches", "e.remove()")  # Thousands more rows of the like.
    check_tables(page, views)


def test_figures_of_a_series_of_snapshots(visit):
    page, views = visit(EXAMPLES / "series.kmem"), Views(EXAMPLES / "series.kmem")
    check_sheet(page, views)
    assert check_tables(page, views) == {"account"}
    assert page.each("#overview td") == [
        row["message"] for row in views.json("account")["findings"]]
    first, *between, last = readouts_of_chart(page, "#account")
    assert len(between) + 2 == views.json("account")["snapshots"]
    row = views.json("account")["growth"][0]
    assert f"{row['name']} {size(row['bytes_first'])}" in first
    assert f"{row['name']} {size(row['bytes_last'])}" in last


@slow_with_sanitizers
def test_a_suspects_curve_is_what_it_held_at_each_time(visit):
    points = readouts_of_chart(visit(LEAKING), "#suspect")
    for when, amount in points[40::110]:
        suspects = report_json("leaks", LEAKING, "--time", "," + when.split()[1])["suspects"]
        (row,) = [row for row in suspects if row["function"] == "leaky_new_table"]
        assert amount == f"{size(row['bytes'])} outstanding"
    assert len(points) > 400


@pytest.fixture(scope="module")
def large_page(tiny_program, tmp_path_factory):
    """Its tables, flame graph and map are all at their limits."""
    folder = tmp_path_factory.mktemp("large")
    report("html", save_wide(tiny_program, folder / "large.kmem", 1000), "-o", folder / "page.html")
    return (folder / "page.html").as_uri()


@slow_with_sanitizers
@pytest.mark.parametrize("browser", ["chromium", "firefox"])
def test_a_page_of_ten_million_events_opens_in_two_seconds(request, browser, large_page):
    page = request.getfixturevalue(browser)

    def seconds_until_painted():
        page.open("about:blank")
        start = time.monotonic()
        page.open(large_page)
        assert page.evaluate("""new Promise((done) => requestAnimationFrame(() => setTimeout(
            () => done(document.querySelectorAll('.square').length))))""") == 2048
        return time.monotonic() - start

    # Other tests share the machine, and can only make it slower.
    assert any(seconds_until_painted() < 2 for _ in range(5))
    assert page.each(".facts td")[-1] == f"{10**7 + len(wide_events())}, none lost"
    assert page.each(".failure") == []
