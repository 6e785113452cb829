"""ftrace text, as kernels of each age and trace-cmd print it and as people save it."""

import pytest

from sample_inputs import PLAIN, SIZES, line, page_lines
from support import notice_kinds, report, report_json, script_events


def saved(tmp_path, text):
    path = tmp_path / "trace.txt"
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


@pytest.mark.parametrize("text, expected", [
    (f"  a-b [c]-7  [003] d..1.  5.000001: kmalloc: call_site=f+0x1a/0x60 ptr=c1000000 {SIZES}",
     ["a-b [c]", None, 7, 5_000_001_000, "f+0x1a"]),
    (f"  sh-7  (    5) [003] ....  5.000001: kmalloc: call_site=f+0x1a/0x60 ptr=c1000000 {SIZES}",
     ["sh", 5, 7, 5_000_001_000, "f+0x1a"]),
    (f"<...>-7 (-------) [003] ....  5.000001: kmalloc: call_site=c0123456 ptr=c1000000 {SIZES}",
     [None, None, 7, 5_000_001_000, "0xc0123456"]),
    (f"cpus=4\n sh-7 [003] 5.000000123: kmalloc:    (f+0x1a) call_site=c0123456 ptr=0xc1000000 "
     f"{SIZES}", ["sh", None, 7, 5_000_000_123, "f+0x1a"]),
], ids=["odd name", "tgid", "old kernel", "trace-cmd"])
def test_each_style_of_line_is_read(tmp_path, text, expected):
    event, = script_events(saved(tmp_path, text))
    assert [event[key] for key in ("comm", "pid", "tid", "time_ns", "callsite")] == expected
    assert (event["cpu"], event["gfp"], event["fields"]["ptr"]) == (
        3, "GFP_KERNEL|__GFP_ZERO", "0xc1000000")


@pytest.mark.parametrize("change", [
    lambda text: text.replace("\n", "\r\n"),
    lambda text: text.replace("\n", "\r"),
    lambda text: "\ufeff" + text.replace("\n", "  \n\n"),
    lambda text: text.rstrip(),
    lambda text: text.replace("ffff", "FFFF"),
    lambda text: "".join(reversed(text.splitlines(keepends=True))),
    lambda text: "$ cat trace\n" + text,
    lambda text: text.replace("\n", "\r\n").encode("utf-16"),
], ids=["crlf", "cr", "bom and blanks", "no last newline", "upper case", "reversed", "prompt",
        "utf-16"])
def test_ordinary_handling_changes_nothing(tmp_path, change):
    slab = report_json("stat", saved(tmp_path, change(PLAIN)))["slab"]
    assert (slab["summary"]["bytes_freed"], slab["summary"]["bytes_outstanding"]) == (128, 128)
    assert {(row["callsite"], row["module"]) for row in slab["callers"]} == {
        ("open+0x1a", "fat"), ("add+0x4", None)}


def test_stacks_join_their_event_across_an_interrupt(tmp_path):
    text = (line(1, "mm_page_alloc: page=c1000000 pfn=1 order=0 migratetype=0 gfp_flags=GFP_KERNEL")
            + line(2, "kfree: call_site=tick+0x8/0x20 ptr=  (null)", flags="d.h1.")
            + line(3, "<stack trace>", flags="d.h1.") + " => kfree\n => tick\n"
            + line(4, "<stack trace>") + " => __alloc_pages+0x10/0x90\n => probe+0x8/0x20 [drv]\n"
            + line(5, "<user stack trace>") + " =>  <00401000>\n")
    path = saved(tmp_path, text)
    page, free = script_events(path)
    assert [frame["symbol"] for frame in free["stack"]] == ["kfree", "tick"]
    assert page["callsite"] == "probe+0x8"
    assert [frame["address"] for frame in page["stack"]] == [None, None, "0x401000"]


def test_every_report_of_loss_is_counted(tmp_path):
    text = ("# entries-in-buffer/entries-written: 3/103   #P:2\nCPU:1 [LOST 20 EVENTS]\n" + PLAIN
            + "CPU:0 [3 EVENTS DROPPED]\nCPU:0 [LOST EVENTS]\n")
    assert report_json("info", saved(tmp_path, text))["events"]["lost"] == 123


def test_hashed_pointers_pair_but_give_no_layout(tmp_path):
    hashes = [0x8d2f11a7, 0x1c9e4b52, 0xe3770d09, 0x5ab8c6fe]
    text = (page_lines(zip(hashes, range(4, 8)))
            + line(5, f"kmalloc: call_site=f+0x1/0x9 ptr=00000000b1e55ed3 {SIZES}")
            + line(6, "kmalloc: call_site=f+0x1/0x9 ptr=00000000deadbea7 bytes_req=0 bytes_alloc=0 "
                   "gfp_flags=GFP_KERNEL")
            + line(7, "kfree: call_site=g+0x1/0x9 ptr=00000000b1e55ed3"))
    path = saved(tmp_path, text)
    stat = report_json("stat", path)
    assert "hashed_pointers" in notice_kinds(stat)
    assert [stat["slab"]["summary"][key] for key in ("allocations", "bytes_freed")] == [1, 128]
    assert sorted((row["pfn"], row["page"], row["migratetype"])
                  for row in stat["page"]["pages"]) == [(n, None, "MOVABLE") for n in range(4, 8)]
    assert "hash-ptr" in report("info", path, "--page-layout-from", path, status=1).stderr


def test_text_gives_its_own_layout_for_any_struct_size(tmp_path):
    path = saved(tmp_path, page_lines((0xffffea0000000000 + 56 * n, n) for n in (9, 700, 3, 41)))
    assert report_json("info", path)["page_layout"]["struct_page_size"] == 56
    assert script_events(path)[1]["page"] == hex(0xffffea0000000000 + 56 * 700)


def test_other_events_keep_their_text(tmp_path):
    event, = script_events(saved(tmp_path, line(1, "sched_wakeup: comm=a b pid=3")))
    assert (event["event"], event["fields"]) == ("sched_wakeup", {"text": "comm=a b pid=3"})


@pytest.mark.parametrize("text, line_number", [
    (PLAIN[:-5], 5), (PLAIN.replace("bytes_alloc=128", "bytes_alloc=1,28", 1), 3),
    (PLAIN.replace("ptr=ffff888001000080", "ptr=(____ptrval____)"), 4)],
    ids=["cut", "bad number", "withheld pointer"])
def test_unreadable_line_is_named_and_the_rest_is_kept(tmp_path, text, line_number):
    info = report_json("info", saved(tmp_path, text), status=3)
    assert info["events"]["total"] == 2
    assert any(f"line {line_number}" in notice["message"] for notice in info["notices"])
