"""ftrace text, as kernels of each age and trace-cmd print it and as people save it."""

import zlib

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


def allocation(number, pointer="ffff888001000000", **where):
    return line(number, f"kmalloc: call_site=f+0x1/0x9 ptr={pointer} {SIZES}", **where)


def each_line_behind(prefix, text):
    return "".join(prefix + each for each in text.splitlines(keepends=True))


TWO = allocation(5) + allocation(6, "ffff888001000080")
EARLY_FREE, LATE_FREE = (line(n, "kfree: call_site=g+0x1/0x9 ptr=ffff888001000000") for n in (5, 9))
TITLE = "# tracer: nop\n"


@pytest.mark.parametrize("text, named", [
    (each_line_behind("b.dat: ", LATE_FREE) + each_line_behind("a.dat: ", TWO), "a.dat"),
    (TWO + "spare: " + LATE_FREE, "unnamed"),
    (each_line_behind("mem: ", TWO) + "top: " + LATE_FREE, "mem:"),
    (each_line_behind("Dec 29 03:18:00 north kernel: ", TWO)
     + "Dec 29 03:18:00 south kernel: " + LATE_FREE, "north"),
    (TITLE + TWO + TITLE + EARLY_FREE, "line 5"),
    (TITLE + TWO + TITLE + LATE_FREE.replace(" 5.", " 500."), "line 5"),
    ("cpus=2\n" + TWO + "cpus=4\n" + LATE_FREE, "line 5"),
    (TWO + "[    0.000000] Linux version 6.1.0\n" + LATE_FREE, "line 4"),
    (each_line_behind("> ", TWO) + TWO, "line 3"),
    (TWO + TWO, "line 3"),
], ids=["files", "instance", "instances", "hosts", "earlier", "much later", "other CPUs", "reboot",
        "quoted and repeated", "pasted twice"])
def test_two_traces_in_one_file_are_kept_apart(tmp_path, text, named):
    stat = report_json("stat", saved(tmp_path, text))
    assert [stat["slab"]["summary"][key] for key in ("allocations", "outstanding")] == [2, 2]
    assert named in next(notice["message"] for notice in stat["notices"]
                         if notice["kind"] == "other_instances")


COUNTS = TITLE + "# entries-in-buffer/entries-written: 3/3   #P:2\n"


@pytest.mark.parametrize("text, doubts", [
    (COUNTS + LATE_FREE.replace("[001]", "[000]") + COUNTS + TWO, []),
    (TITLE + TWO + TITLE + LATE_FREE, ["joined_traces"]),
    ("".join(line(n, "kfree: call_site=g+0x1/0x9 ptr=(null)") for n in (8000, 9000))
     + TWO + LATE_FREE, ["joined_traces"]),
], ids=["per CPU", "in pieces", "pieces swapped"])
def test_parts_of_one_trace_are_read_together(tmp_path, text, doubts):
    stat = report_json("stat", saved(tmp_path, text), "--slab")
    assert [stat["slab"]["summary"][key] for key in ("allocations", "freed")] == [2, 1]
    assert [kind for kind in notice_kinds(stat) if kind != "unreliable"] == doubts


def test_function_graph_tells_tasks_by_its_switches_and_has_no_times(tmp_path):
    event = " 1)               |  /* kfree: call_site=g+0x1/0x9 ptr=ffff888001000000 */\n"
    rule = " " + "-" * 42 + "\n"
    path = saved(tmp_path, f"{event}{rule} 1)    sh-7    =>   cat-9   \n{rule}\n{event}")
    assert [(each["comm"], each["tid"]) for each in script_events(path)] == [("sh", 7), ("cat", 9)]
    assert notice_kinds(report_json("info", path)) == ["times_unknown"]


def test_events_printed_to_the_log_have_its_times(tmp_path):
    text = "[    5.250000] kfree: call_site=g+0x1/0x9 ptr=ffff888001000000\n"
    assert script_events(saved(tmp_path, text))[0]["time_ns"] == 5_250_000_000


PERF_FREE = "sh 7 [001] 5.000001: kmem:kfree: call_site=g+0x1 ptr=0xffff888001000000\n"


@pytest.mark.parametrize("text, lost", [
    ("# latency: 0 us, #2/9, CPU#0 | (M:desktop VP:0, KP:0, SP:0 HP:0 #P:2)\n" + TWO, 7),
    (PERF_FREE + "sh 7 [001] 5.000002: PERF_RECORD_LOST lost 12\n", 12),
    ("mem: CPU:1 [4 EVENTS DROPPED]\n" + TWO, 4),
    (TWO + "** 3 printk messages dropped **\n" + LATE_FREE, 0),
    (TWO + "##### CPU 1 buffer started ####\n" + LATE_FREE, 0),
], ids=["latency header", "perf", "instance", "console", "wrapped buffer"])
def test_each_form_tells_its_losses(tmp_path, text, lost):
    info = report_json("info", saved(tmp_path, text))
    assert (info["events"]["lost"], "lost" in notice_kinds(info)) == (lost, True)


def test_perfs_header_gives_the_machine(tmp_path):
    text = "# hostname : board\n# os release : 6.1.0\n# arch : x86_64\n" + PERF_FREE
    target = report_json("info", saved(tmp_path, text))["target"]
    assert [target[key] for key in ("hostname", "release", "page_size")] == ["board", "6.1.0", 4096]


@pytest.mark.parametrize("printed, pfns", [
    ([(n, n) for n in (0x1b2c41, 0x1b2c42)], [0x1b2c41, 0x1b2c42]),
    ([(0xffffea0000000000 + n, n) for n in (4096, 4097)], [4096, 4097]),
    ([(0xffffea0000000000 + 56 * n, 56 * n) for n in (4096, 4097)], [None, None]),
    ([(0xc0a00000 + 32 * n, 0xc0a00000 + 32 * n) for n in (4096, 4097)], [None, None]),
], ids=["no base", "a constant base", "offset in bytes", "pointer twice"])
def test_a_tools_pfn_is_true_or_unknown(tmp_path, printed, pfns):
    text = "".join(line(n, f"mm_page_alloc: page={page:#x} pfn={pfn} order=0 migratetype=0 "
                        "gfp_flags=GFP_KERNEL") for n, (page, pfn) in enumerate(printed))
    stat = report_json("stat", saved(tmp_path, text), "--page")
    assert sorted((row["pfn"] for row in stat["page"]["pages"]), key=str) == pfns
    assert "hashed_pointers" not in notice_kinds(stat)


@pytest.mark.parametrize("body", [
    f"(f+0x1) call_site=c0123456 ptr=0xc1000000 {SIZES}",
    f"[FAILED TO PARSE] call_site=f+0x1 ptr=0xc1000000 {SIZES}",
    f"call_site=f+0x1/0x9 [fat 01ab] ptr=c1000000 vendor=3 {SIZES}",
    f"call_site=f+0x1/0x9 ptr=c1000000 {SIZES}    <--- never freed",
], ids=["named site", "unformatted", "build-id and a vendor's field", "remark"])
def test_what_may_stand_beside_the_fields(tmp_path, body):
    event, = script_events(saved(tmp_path, line(1, f"kmalloc: {body}")))
    assert (event["callsite"], event["fields"]["bytes_alloc"]) == ("f+0x1", 128)


def test_a_cut_atrace_stream_gives_its_start(tmp_path):
    text = "".join(allocation(n, f"{0xffff888001000000 + 7919 * 128 * n:x}") for n in range(2000))
    info = report_json("info", saved(tmp_path, b"TRACE:\n" + zlib.compress(text.encode())[:-4000]),
                       status=3)
    assert 0 < info["events"]["total"] < 2000
    assert any("zlib" in notice["message"] for notice in info["notices"])


def test_a_log_without_events_is_no_trace(tmp_path):
    text = ("[    1.000000] usb 1-1: new device 2: x\n[    2.000000] kmalloc: allocation failed\n"
            "[    3.000000] CPU: 1 PID: 7 Comm: sh\n")
    assert "not a capture" in report("info", saved(tmp_path, text), status=1).stderr


@pytest.mark.parametrize("above, below", [
    ("root@board:~# cat /proc/kallsyms\n", "root@board:~# "),
    ("Welcome to Buildroot\nboard login: root\n/ # cat /proc/kallsyms\n", "/ # exit\nlogout\n"),
    ("[me@box tmp]$ sudo cat /proc/kallsyms\n", ""), ("$ cat System.map\n", "$\n"),
    ("generic_x86:/data # cat /proc/kallsyms\n", ""), ("bash-5.1# cat /proc/kallsyms\n", ""),
    ("# cat /proc/kallsyms\n", "#\n"), ("PS C:\\logs> adb shell cat /proc/kallsyms\n", ""),
])
def test_prompts_around_a_listing_change_nothing(tmp_path, above, below):
    trace = saved(tmp_path, line(1, f"kmalloc: call_site=c0000110 ptr=c1000000 {SIZES}")
                  + line(2, f"kmalloc: call_site=d0000010 ptr=c1000080 {SIZES}"))
    (tmp_path / "kallsyms").write_text(f"{above}c0000100 T vfs_read\nc0000200 T _etext\n{below}")
    (tmp_path / "modules").write_text(f"{above}fat 16384 0 - Live 0xd0000000\n{below}")
    events = script_events(trace, "--kallsyms", tmp_path / "kallsyms",
                           "--modules", tmp_path / "modules")
    assert (events[0]["callsite"], events[1]["module"]) == ("vfs_read+0x10", "fat")
