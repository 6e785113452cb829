"""A figure that the recording or the filter makes misleading never comes without a notice."""

import pytest

from foreign_files import Format, PerfData, Target
from made_capture import VIEWS, show
from support import archive, notice_kinds, report, report_json

AMD64 = Target()
ALLOC = ["unsigned long call_site", "const void * ptr", "size_t bytes_req", "size_t bytes_alloc"]
KMALLOC = Format(AMD64, 1, "kmalloc", ALLOC)
KFREE = Format(AMD64, 2, "kfree", ALLOC[:2])
CACHE_ALLOC = Format(AMD64, 3, "kmem_cache_alloc", ALLOC)
PAGE_ALLOC = Format(AMD64, 4, "mm_page_alloc", ["unsigned long pfn", "unsigned int order"])
PAGE_FREE = Format(AMD64, 5, "mm_page_free", ["unsigned long pfn", "unsigned int order"])
OBJECT = {"call_site": AMD64.kernel, "ptr": 0x1000, "bytes_req": 60, "bytes_alloc": 64}
TEXT_KMALLOC = "kmalloc: call_site=f+0x1/0x9 ptr=ffff888000001000 bytes_req=8 bytes_alloc=8 " \
    "gfp_flags=GFP_KERNEL"
SHOWING_OUTSTANDING = ["overview", "stat", "leaks", "caches", "timeline", "pagemap",
                       "callgraph -w outstanding", "export --format folded -w outstanding",
                       "export --format pprof", "html"]


def saved(tmp_path, perf, command_line="perf record -a"):
    (tmp_path / "perf.data").write_bytes(perf.file(command_line.split()))
    return tmp_path / "perf.data"


def saved_text(tmp_path, *lines):
    (tmp_path / "trace.txt").write_text("".join(f"{line}\n" for line in lines))
    return tmp_path / "trace.txt"


def one_of_each(*formats):
    """An object at 100 s and a page at 101 s, as far as `formats` has them. Neither is freed."""
    perf = PerfData(AMD64, formats)
    for each in formats:
        if each in (KMALLOC, CACHE_ALLOC):
            perf.event(each, 100 * 10**9, **{**OBJECT, "ptr": 0x1000 * each.number})
        if each is PAGE_ALLOC:
            perf.event(each, 101 * 10**9, pfn=16)
    return perf


def messages(document, kind):
    return [notice["message"] for notice in document["notices"] if notice["kind"] == kind]


@pytest.mark.parametrize("view", SHOWING_OUTSTANDING)
@pytest.mark.parametrize("frees, command_line, doubt", [
    ([KFREE, PAGE_FREE], "perf record -a", None),
    ([], "perf record -a", "frees_not_recorded"),
    ([KFREE, PAGE_FREE], "perf record -- make", "own_only"),
    ([KFREE, PAGE_FREE], "perf record -C 0", "some_cpus")])
def test_outstanding_bytes_are_doubted_where_frees_were_not_all_recorded(
        tmp_path, view, frees, command_line, doubt):
    done = show(view, saved(tmp_path, one_of_each(KMALLOC, PAGE_ALLOC, *frees), command_line))
    said = done.stdout + done.stderr
    assert f"frees may be missing ({doubt})" in said if doubt else "unreliable" not in said


def test_bytes_allocated_are_not_doubted_for_want_of_frees(tmp_path):
    graph = report_json("callgraph", saved(tmp_path, one_of_each(KMALLOC)))
    assert graph["slab"]["summary"]["total"] == 64 and "unreliable" not in notice_kinds(graph)


def test_sampled_tracepoints_lower_the_trust_and_make_no_double_free(tmp_path):
    perf = PerfData(AMD64, [KMALLOC, KFREE, CACHE_ALLOC, Format(AMD64, 6, "kmem_cache_free",
                                                                ALLOC[:2])])
    perf.attrs = [attr[:16] + AMD64.pack("Q", 2) + attr[24:] for attr in perf.attrs]  # -c 2
    perf.event(KMALLOC, 1000, **OBJECT)
    perf.event(KFREE, 2000, **OBJECT)
    perf.event(KFREE, 4000, **OBJECT)  # Its allocation was not among the samples.
    path = saved(tmp_path, perf)
    slab = report_json("leaks", path)["summary"]["slab"]
    assert (slab["trust"], slab["doubts"]) == ("low", ["events_left_out"])
    assert report_json("check", path)["summary"]["errors"] == 0


def test_tracepoint_that_perf_was_given_twice_is_called_out(tmp_path):
    again = Format(AMD64, 1, "kmalloc", ALLOC)
    perf = PerfData(AMD64, [KMALLOC, again, KFREE])
    perf.event(KMALLOC, 1000, **OBJECT)
    perf.event(again, 1001, **OBJECT)
    assert report("stat", saved(tmp_path, perf)).stdout.startswith(
        "Warning: perf recorded kmem:kmalloc more than once")


@pytest.mark.parametrize("view", ["stat", "leaks", "timeline", "callgraph"])
def test_allocator_that_was_not_recorded_is_not_taken_for_idle(tmp_path, view):
    path = saved(tmp_path, one_of_each(KMALLOC, KFREE))
    assert "not_recorded" in notice_kinds(report_json(view, "--page", path))
    assert "not_recorded" not in notice_kinds(report_json(view, path))


def test_timeline_and_check_say_what_was_not_recorded(tmp_path):
    timeline = report_json("timeline", saved(tmp_path, one_of_each(KMALLOC, KFREE)))
    assert [timeline[side]["peak"]["bytes"] for side in ("slab", "page")] == [64, None]
    assert {point["page_bytes_allocated"] for point in timeline["points"]} == {None}
    samples_alone = one_of_each()
    samples_alone.memory_sample(1000, 0x1000, (1, 0, 0), 0)
    assert "not_recorded" in notice_kinds(report_json("check", saved(tmp_path, samples_alone)))


@pytest.mark.parametrize("view", [view for view in VIEWS if view.split()[0] not in (
    "info", "verify", "extract", "annotate")])
def test_time_that_misses_the_capture_is_answered_with_its_span(tmp_path, view):
    done = show(view, saved(tmp_path, one_of_each(KMALLOC, PAGE_ALLOC)), "--time", "0,5")
    assert "100.000000000 to 101.000000000" in done.stdout + done.stderr


def test_filter_that_chooses_nothing_says_so(tmp_path):
    path = saved(tmp_path, one_of_each(KMALLOC, KFREE))
    assert "no_match" in notice_kinds(report_json("leaks", path, "--pid", "8"))
    assert "no_match" not in notice_kinds(report_json("leaks", path, "--pid", "7"))


@pytest.mark.parametrize("option, value", [
    ("--cache", "dentry"), ("--callsite", "d_alloc"), ("--module", "fat"), ("--comm", "sh")])
def test_filter_says_when_the_capture_does_not_know_what_it_asks(
        tmp_path, small_capture, option, value):
    """No free names the object's cache, the page has no stack, and the task no name."""
    path = saved(tmp_path, one_of_each(CACHE_ALLOC, PAGE_ALLOC))
    [message] = messages(report_json("leaks", path, option, value), "filter_unsure")
    assert message.startswith(option)
    assert not messages(report_json("leaks", small_capture, option, value), "filter_unsure")


def test_pid_filter_says_when_only_threads_are_known(tmp_path):
    lines = [f"app-{tid} {{}} [000] ..... 5.00000{tid}: {TEXT_KMALLOC}" for tid in (7, 8)]
    for process, allocations, notices in [("", 1, 1), ("(7)", 2, 0)]:
        path = saved_text(tmp_path, *(line.format(process) for line in lines))
        stat = report_json("stat", path, "--pid", "7")
        assert stat["slab"]["summary"]["allocations"] == allocations
        assert len(messages(stat, "filter_unsure")) == notices


def test_repeated_cpu_option_adds_to_the_list(tmp_path):
    path = saved_text(tmp_path, *(f"app-7 [00{cpu}] ..... 5.00000{cpu}: {TEXT_KMALLOC}"
                                  for cpu in range(3)))
    assert report_json("stat", path, "--cpu", "2", "--cpu", "0")["slab"]["summary"][
        "allocations"] == 2


def test_fallbacks_have_no_flags_to_choose_them_by(tmp_path):
    path = saved_text(
        tmp_path, "app-7 [000] ..... 5.000001: mm_page_alloc_extfrag: page=ffffea0000000400 "
        "pfn=0x10 alloc_order=0 fallback_order=3 alloc_migratetype=0 fallback_migratetype=1",
        "app-7 [000] ..... 5.000002: mm_page_alloc: page=ffffea0000000400 pfn=0x10 order=0 "
        "migratetype=0 gfp_flags=GFP_KERNEL")
    assert report_json("pagemap", path)["summary"]["fallbacks"] == 1
    assert report_json("pagemap", path, "--gfp", "GFP_KERNEL")["summary"]["fallbacks"] is None


def test_import_does_not_count_a_loss_of_unknown_size_as_none(tmp_path):
    path = saved_text(tmp_path, "CPU:0 [LOST EVENTS]", f"app-7 [000] ..... 5.0: {TEXT_KMALLOC}")
    assert "1 events, an unknown number lost" in archive(
        "import", path, "-o", tmp_path / "out.kmem").stderr
