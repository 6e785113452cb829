"""The HTML page says what it lacks, and shows nothing that it should not."""

import gzip

import pytest

from foreign_files import Format, PerfData, Target
from html_fixtures import in_both_browsers
from html_inputs import EXAMPLES, LEAKING, LOSSY
from html_reading import seconds_of_shapes, with_id
from made_capture import MadeCapture, Program
from support import archive, report, report_json, script_events, write_members

SLAB_CHART = with_id("timeline.slab")


def shaded(page):
    return seconds_of_shapes(page, SLAB_CHART, ".gap")


def events_line(page):
    return page.each(".facts td")[-1]


def test_real_losses_are_counted_and_shaded_for_as_long_as_they_lasted(visit):
    page, info = visit(LOSSY), report_json("info", LOSSY)["events"]
    assert events_line(page) == f"{info['total']}, {info['lost']} lost"
    lost, unreliable = page.each("main > .notices .warning")
    assert f"{info['lost']} events were lost" in lost
    assert "slab, page, vmalloc and percpu bytes are unreliable" in unreliable
    bands, events = shaded(page), script_events(LOSSY)
    for loss in info["losses"]:
        before = max(event["time_ns"] for event in events
                     if event["cpu"] == loss["cpu"] and event["time_ns"] < loss["time_ns"])
        assert any(start <= before / 1e9 and loss["time_ns"] / 1e9 <= end for start, end in bands)
    # The recorder was stopped twice, each time for a small part of six seconds.
    assert len(bands) == 2 and 0.2 < sum(end - start for start, end in bands) < 2
    assert len(page.each("#suspect svg .gap")) == 2


def test_a_whole_capture_has_no_shade(visit):
    page = visit(LEAKING)
    assert events_line(page).endswith(", none lost")
    assert page.each(".gap, .warning") == []


@in_both_browsers
def test_a_cut_capture_says_so_first_and_its_end_is_shaded(visit, small_capture):
    whole = small_capture.read_bytes()
    small_capture.write_bytes(whole[:whole.rindex(b"-events-") - 8])  # Without the chunk at 4 s.
    page = visit(small_capture, status=3)
    assert "is cut short" in page.each("main > :first-child .warning")[0]
    assert events_line(page) == "27; the capture is cut or damaged, so some may be missing"
    ((start, end),) = shaded(page)
    assert start == pytest.approx(3, abs=0.01) and end > 3.03
    assert "The capture is cut" in page.one(f"{SLAB_CHART} .legend")


def test_a_missing_segment_is_shaded_from_end_to_end(visit, tiny_program, tmp_path):
    paths = [MadeCapture(tiny_program, [2 * n, 2 * n + 1], id="one", segment=n).save(
        tmp_path / f"s.{n:04}.kmem") for n in (0, 2, 3)]
    page = visit(*paths)
    assert "none lost" not in events_line(page) and "lost" in events_line(page)
    assert "Warning: the segments between s.0000.kmem and s.0002.kmem are missing" in page.each(
        ".warning")
    assert shaded(page)[0] == pytest.approx([2, 5], abs=0.01)
    assert max(end for _, end in shaded(page)) < 5.1


@pytest.mark.parametrize("content, band", [(None, [1, 3]), (b"garbled", [2, 2])],
                         ids=["gone", "garbled"])
def test_a_damaged_chunk_is_shaded(visit, tiny_program, tmp_path, content, band):
    members = MadeCapture(tiny_program).stored()
    members[[name for name in members if "-events-" in name][1]] = content
    kept = {name: stored for name, stored in members.items() if stored}
    page = visit(write_members(tmp_path / "c.kmem", kept), status=3)
    assert "cut or damaged" in events_line(page)
    assert shaded(page) == [pytest.approx(band, abs=0.03)]


def test_damage_that_took_no_events_is_not_shaded(visit, tiny_program, tmp_path):
    members = MadeCapture(tiny_program).stored()
    members[next(name for name in members if "-layout" in name)] = b"garbled"
    page = visit(write_members(tmp_path / "c.kmem", members), status=3)
    assert page.each(".warning") and shaded(page) == []


def test_the_page_names_its_filter_wherever_one_is_on_it(visit):
    page = visit(LEAKING, "--comm", "serve", "--time", "50,53", "--threads", "1")
    page.click("nav a", "Caches")
    assert page.one("header .filters") == "Only --comm serve --time 50,53"
    assert page.one("header .filters", "e.getBoundingClientRect().top") >= 0
    assert "--comm serve" in page.evaluate("document.title")
    assert "an account is of the whole machine" in page.one("#account .notices")
    assert visit(LEAKING).each(".filters, .choices") == []


def test_a_warning_names_a_file_without_its_folder(visit, small_capture, tmp_path):
    folder = tmp_path / "secret project"
    folder.mkdir()
    whole = small_capture.read_bytes()
    (folder / "cut.kmem").write_bytes(whole[:whole.rindex(b"ustar") - 257])
    page = visit(folder / "cut.kmem", "--symfs", folder, status=3)
    assert page.each(".warning")[0].startswith("Warning: cut.kmem: is cut short")

    # This path was stored in the capture, and is not on the command line.
    packed = gzip.compress((EXAMPLES / "board.data").read_bytes())
    (folder / "board.data.gz").write_bytes(packed[:-200])
    archive("import", folder / "board.data.gz", "-o", tmp_path / "board.kmem", status=3)
    assert "secret" in report(tmp_path / "board.kmem", status=3).stdout
    page = visit(tmp_path / "board.kmem", status=3)
    assert "board.data.gz" in page.one("main > .notices")
    assert "The input was cut or damaged" in page.one(f"{SLAB_CHART} .legend")
    for path in tmp_path.glob("page-*.html"):
        assert "secret" not in path.read_text() and tmp_path.name not in path.read_text()


def reasons(page):
    return {name: page.each(f"{with_id(name)} .empty")
            for name in ("suspects", "timeline.slab", "timeline.page", "flames", "memory")}


def test_an_empty_picture_has_its_reason_in_its_place(visit):
    page = visit(EXAMPLES / "board.data", "--kallsyms", EXAMPLES / "board.kallsyms")
    why = ["No pages were recorded; kmem-archive record --page takes them."]
    assert reasons(page)["timeline.page"] == reasons(page)["memory"] == why
    assert "have no stack" in page.one("#flames .notices")
    assert "has no snapshot" in page.one("#overview .empty")

    page = visit(LEAKING, "--comm", "nobody")
    assert page.each(".chart, .flames, .map") == []
    for (why,) in reasons(page).values():
        assert why.endswith("pass the filter --comm nobody.")


def test_other_reasons_for_an_empty_picture(visit, small_capture, tmp_path):
    page = visit(small_capture, "--cache", "dentry")
    page.click("#flames button", "Bytes outstanding")
    assert reasons(page)["flames"] == ["All slab objects were freed again."]
    assert reasons(page)["suspects"] == ["Nothing is outstanding at the end."]

    assert "whose clock runs from 1.0" in reasons(visit(small_capture, "--time", "9,"))["flames"][0]
    assert reasons(visit(EXAMPLES / "faults.kmem"))["flames"][0].startswith(
        "No allocations were recorded")

    target = Target()
    event = Format(target, 4, "mm_page_alloc", ["struct page * page", "unsigned int order"])
    perf = PerfData(target, [event])
    for n in 1, 2:
        perf.event(event, n * 10**9, page=0xffffea0000000000 + 64 * n)
    (tmp_path / "perf.data").write_bytes(perf.file(["perf", "record", "-a"]))
    assert "give --page-layout" in reasons(visit(tmp_path / "perf.data"))["memory"][0]


@in_both_browsers
def test_names_stay_text(visit, tmp_path):
    name = "</script><!--<script><img/src=x>&amp;"
    capture = MadeCapture(Program(tmp_path, name), prefix=name).save(tmp_path / "<b>.kmem")
    page = visit(capture, "--comm", f"{name}*")
    page.click(".list code", f"{name}keep")
    page.reload()
    assert page.one("#suspect h3 code") == f"{name}keep"
    assert page.each(".stack .owner")[0] == f"{name}keep+0x10"
    page.point_at(".flames div", f"{name}churn")
    assert page.each("#flames .readout span")[0] == f"{name}churn"
    assert f"{name}keep+0x10" in page.each("td")
    assert name in page.one(".filters")
    assert page.each("h1") == ["<b>.kmem"]
    assert page.each("img, h1 b") == []
    assert len(page.each("script", "0")) == 2
