"""The less usual ways to run perf, trace-cmd and the compressors.

The made-up files are laid out as perf 7.2 and trace-cmd 3.4 wrote theirs under Linux 7.2.
"""

import lzma
import struct
import zlib

import pytest

from foreign_files import (CONTEXT_DEFERRED, CONTEXT_KERNEL, TARGETS, PerfData, ring_page,
                           trace_dat)
from sample_inputs import AMD64, PLAIN, Kernel, history
from support import (CORPUS, needs_shared, notice_kinds, report, report_json, run, script_events)

every_target = pytest.mark.parametrize("target", TARGETS, ids=lambda target: target.arch)


def saved(tmp_path, data, name="input"):
    (tmp_path / name).write_bytes(data)
    return tmp_path / name


def losses(path):
    return [(loss["cpu"], loss["time_ns"], loss["count"])
            for loss in report_json("info", path)["events"]["losses"]]


def add_overwritten(perf, buffer_bytes, times, **where):
    """Adds what a buffer keeps of a free at each time, newest first. Returns the oldest time."""
    kfree = perf.formats[1]
    for kept, time in enumerate(reversed(times)):
        perf.event(kfree, time, ptr=8 * (len(times) - kept),
                   **{key: value(time) for key, value in where.items()})
        if (kept + 2) * len(perf.records[-1]) > buffer_bytes:
            break
    return time


@every_target
def test_only_the_overwrite_buffers_that_filled_are_a_loss(tmp_path, target):
    perf = PerfData(target, Kernel(target).formats, overwrite=True)
    perf.comm(7, "perf-exec")
    first = add_overwritten(perf, 8192, range(1000, 9000, 10), cpu=lambda _: 0)
    add_overwritten(perf, 8192, range(1001, 1601, 10), cpu=lambda _: 2)
    last = add_overwritten(perf, 8192, range(1002, 3000, 10), cpu=lambda _: 3)
    perf.comm(8, "made up at the end", cpu=3)
    path = saved(tmp_path, perf.file())
    assert losses(path) == [(3, last, None), (0, first, None)]
    notice, = [each["message"] for each in report_json("stat", path)["notices"]
               if each["kind"] == "overwritten"]
    assert f"--time 0.{first + 1:09}," in notice


def test_an_overwrite_buffer_that_never_filled_is_whole_and_in_order(tmp_path):
    """It is longer than one run, and has a clock too coarse to order its events."""
    perf = PerfData(AMD64, Kernel().formats, overwrite=True)
    add_overwritten(perf, 1 << 20, [1 + n // 1000 for n in range(2000)])
    path = saved(tmp_path, perf.file())
    assert not {"lost", "overwritten"} & set(notice_kinds(report_json("info", path)))
    assert [int(event["fields"]["ptr"], 16) for event in script_events(path)] == list(
        range(8, 8 * 2001, 8))


@pytest.mark.parametrize("words", ["perf record --per-thread --overwrite ls", "perf"])
def test_a_threads_own_buffer_wraps_across_cpus(tmp_path, words):
    perf = PerfData(AMD64, Kernel().formats, overwrite=True)
    oldest = add_overwritten(perf, 8192, range(1, 500), cpu=lambda time: time // 10 % 2 * 2)
    perf.id_index([-1], [7])
    assert losses(saved(tmp_path, perf.file(words.split()))) == [(None, oldest, None)]


def test_what_perf_describes_at_the_end_does_not_name_what_came_before(tmp_path):
    kernel = Kernel()
    perf = PerfData(AMD64, kernel.formats)
    for time, tid in [(10, 7), (11, 8), (30, 7)]:
        perf.event(kernel.kfree, time, tid=tid, ptr=8)
    perf.comm(7, "later", time=20, misc=1 << 13)
    perf.comm(7, "later")
    perf.comm(8, "steady")
    assert [event["comm"] for event in script_events(saved(tmp_path, perf.file()))] == [
        None, "steady", "later"]


@pytest.mark.parametrize("words, name, kind", [
    ("perf record -a --switch-output=1m", "input", "part_of_recording"),
    ("perf", "perf.data.2026122903291229", "part_of_recording"),
    ("perf record -a -D 10-20,30-40", "input", "lost"),
    ("perf record -a -D 10 --timestamp-filename", "perf.data.2026122903291229", None),
    ("perf", "perf.data", None)])
def test_a_file_that_holds_part_of_the_time_says_so(tmp_path, words, name, kind):
    perf = history()
    perf.id_index([0, 2, 3], [-1])
    kinds = notice_kinds(report_json("leaks", saved(tmp_path, perf.file(words.split()), name)))
    assert {"part_of_recording", "lost"} & set(kinds) == {kind} - {None}


@pytest.mark.parametrize("target", TARGETS[::3], ids=lambda target: target.arch)
@pytest.mark.parametrize("cpus, tids, wanted", [
    ([0, 2, 3], [-1], [True, [], []]), ([2, 3], [-1], [True, [], [2, 3]]),
    ([0, 2, 3], [7, 8], [False, [7, 8], []]), ([-1], [7], [False, [7], []]),
    ([], [], [None, [], []])])
def test_without_perfs_options_the_opened_events_give_the_scope(tmp_path, target, cpus, tids,
                                                                wanted):
    perf = history(target)
    perf.id_index(cpus, tids)
    info = report_json("info", saved(tmp_path, perf.file(["/usr/bin/perf"])))
    assert [info["recording"]["scope"][key] for key in ("system_wide", "pids", "cpus")] == wanted
    assert ("assumed_scope" in notice_kinds(info)) == bool(tids)


@needs_shared
def test_a_recording_of_perf_7_2_is_known_to_be_system_wide():
    leaks = report_json("leaks", CORPUS / "amd64-7.2/keep.data.zst")
    assert "scope_unknown" not in [row["doubt"] for row in leaks["doubts"]]


@pytest.mark.parametrize("words, system_wide, command", [
    ("--off-cpu-thresh 5 --setup-filter pin", True, None), ("--off-cpu ls -a", False, ["ls", "-a"]),
    ("--all-cp --outp x --call-gr fp,defer ls", True, ["ls"]),
    ("--switch-output --data ls", False, ["ls"])])
def test_newer_and_shortened_options_keep_their_values(tmp_path, words, system_wide, command):
    path = saved(tmp_path, history().file(["perf", "record"] + words.split()))
    scope = report_json("info", path)["recording"]["scope"]
    assert (scope["system_wide"], scope["command"]) == (system_wide, command)


@every_target
def test_deferred_user_frames_join_every_sample_that_has_their_cookie(tmp_path, target):
    kernel = Kernel(target)
    perf = PerfData(target, kernel.formats)
    perf.deferred_stack(3 << 32 | 2, [0x402000], time=9 * 10**12, cpu=2)
    for time, cookie in enumerate([1 << 32, 3 << 32 | 2, 1 << 32, 5 << 32], 1):
        perf.event(kernel.kfree, time, ptr=8,
                   stack=[CONTEXT_KERNEL, target.kernel, CONTEXT_DEFERRED, cookie])
    perf.deferred_stack(1 << 32, [0x401000, 0x401100, 0], time=9)
    path = saved(tmp_path, perf.file())
    assert [[int(frame["address"], 16) for frame in event["stack"][1:]]
            for event in script_events(path)] == [
        [0x401000, 0x401100], [0x402000], [0x401000, 0x401100], []]
    assert "unknown_records" not in notice_kinds(report_json("info", path))
    assert "none came for 1 samples" in report("info", path).stdout


def page_trace(page, uname, print_format="", **options):
    kernel = Kernel()
    kernel.page_free.text += print_format
    entries = [(1, kernel.page_alloc.payload(pfn=16, order=1))]
    return trace_dat(AMD64, kernel.formats, [ring_page(AMD64, 1000, entries, page=page)],
                     page=page, uname=uname, **options)


@pytest.mark.parametrize("sub_buffer, machine, formula, page, assumed", [
    (16384, "7.2.0 x86_64", "", 4096, False), (16384, "5.14.0 s390x", "", 4096, False),
    (65536, "6.12.0 riscv64", "", 4096, False), (16384, "6.12.0 ppc64le", "", 4096, False),
    (65536, "6.12.0 aarch64", "(memstart_addr >> 14)", 16384, False),
    (65536, "6.1.0 ppc64le", "", 65536, False), (4096, "6.12.0 mips64", "", 4096, False),
    (65536, "6.12.0 ppc64le", "", 65536, True), (32768, "6.12.0 loongarch64", "", None, False)])
def test_a_sub_buffer_is_not_taken_for_a_page(tmp_path, sub_buffer, machine, formula, page,
                                              assumed):
    path = saved(tmp_path, page_trace(sub_buffer, f"Linux board {machine}", formula))
    stat = report_json("stat", path)
    assert stat["page"]["summary"]["bytes_allocated"] == (page and 2 * page)
    assert ("assumed_page_size" in notice_kinds(stat)) == assumed
    if assumed:
        stat = report_json("stat", path, "--page-size", "4K")
        assert stat["page"]["summary"]["bytes_allocated"] == 8192
        assert not [kind for kind in notice_kinds(stat) if "page_size" in kind]


@pytest.mark.parametrize("top, own", [(4096, 16384), (16384, 4096)])
def test_an_instance_of_version_6_may_have_sub_buffers_of_its_own_size(tmp_path, top, own):
    kernel = Kernel()
    counts = [own // 32, 3, own // 64, 1]
    pages = b"".join(ring_page(AMD64, 10**4 * n, [(1, kernel.kfree.payload(ptr=8))] * count,
                               page=own) for n, count in enumerate(counts, 1))
    path = saved(tmp_path, trace_dat(AMD64, kernel.formats, [pages], page=top, instance="mine",
                                     uname="Linux board 7.2.0 x86_64"))
    assert report_json("info", path)["events"]["total"] == sum(counts)


@pytest.mark.parametrize("missed, entries, overrun, read, wanted", [
    (None, 1, 0, 1, []), (40, 0, 40, 2, [(0, 2000, 40)]),
    ("uncounted", 0, 40, 2, [(0, 2000, None), (0, 2000, 40)]),
    (None, 0, 40, 2, [(0, 1000, 40)]), (None, 2, 0, 500, [(0, 1000, 500)])])
def test_the_kernels_statistics_tell_what_the_pages_do_not(tmp_path, missed, entries, overrun,
                                                           read, wanted):
    kernel = Kernel()
    one = [(0, kernel.kfree.payload(ptr=8))]
    pages = ring_page(AMD64, 1000, one) + ring_page(AMD64, 2000, one, missed)
    stats = (f"CPU: 0\nentries: {entries}\noverrun: {overrun}\ncommit overrun: 0\n"
             f"dropped events: 0\nread events: {read}\n")
    assert losses(saved(tmp_path, trace_dat(AMD64, kernel.formats, [pages], stats=[stats],
                                            uname="Linux board 6.1.0 x86_64"))) == wanted


def test_a_long_zstd_window_is_read_or_named(tmp_path):
    def packed(window_log):
        data = run("zstd", f"--long={window_log}", input=PLAIN.encode(), text=False).stdout
        return saved(tmp_path, data)

    assert len(script_events(packed(28))) == 3
    error = report("stat", packed(31), status=1).stderr
    assert "window" in error and "512.0 MiB" in error and "damaged" not in error


def test_a_large_xz_dictionary_is_read(tmp_path):
    data = bytearray(lzma.compress(PLAIN.encode(), preset=0))
    assert data[12:16] == b"\x02\x00\x21\x01"  # A block header, whose one filter is LZMA2.
    data[16] = 34  # 512 MiB
    data[20:24] = struct.pack("<I", zlib.crc32(data[12:20]))
    assert len(script_events(saved(tmp_path, data))) == 3
