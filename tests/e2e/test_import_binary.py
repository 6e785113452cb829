"""Made-up perf.data and trace.dat files, whose right answers are known by construction."""

import random
import re
import shutil

import pytest

from foreign_files import TARGETS, WEIGHT, Format, PerfData, Target
from sample_inputs import AMD64, Kernel, history, stacked_trace_dat
from support import (PUBLIC, archive, needs_shared, notice_kinds, read_shared, report, report_json,
                     run, script_events, zstd)

every_target = pytest.mark.parametrize("target", TARGETS, ids=lambda target: target.arch)


def saved(tmp_path, data):
    path = tmp_path / "input"
    path.write_bytes(data)
    return path


def picked(document, *keys):
    return [document[key] for key in keys]


def assert_figures_of_history(stat):
    assert picked(stat["slab"]["summary"], "allocations", "bytes_requested", "bytes_freed",
                  "bytes_outstanding") == [3, 300, 128, 256]
    assert [row["pingpong"] for row in stat["slab"]["callers"]] == [1]
    assert picked(stat["page"]["summary"], "allocations", "bytes_allocated", "frees",
                  "failures") == [2, 3 * 4096, 1, 1]


@every_target
@pytest.mark.parametrize("form", [PerfData.file, PerfData.pipe])
def test_every_byte_order_and_word_size_gives_the_same_figures(tmp_path, target, form):
    path = saved(tmp_path, form(history(target)))
    assert_figures_of_history(report_json("stat", path))
    assert picked(report_json("info", path)["target"], "byte_order", "word_bits") == [
        target.order, 8 * target.word]
    first, *_, sample = script_events(path)
    assert picked(first, "time_ns", "comm", "gfp") == [1000, "worker", "GFP_KERNEL|__GFP_ZERO"]
    assert [int(frame["address"], 16) for frame in first["stack"]] == [
        target.kernel + 0x10, 0x401000]
    assert picked(sample["fields"], "addr", "weight", "weight2", "weight3", "data_src") == [
        "0x601040", 70000, 3, 4, 0x10268100142]


@every_target
@pytest.mark.skipif(not shutil.which("perf"), reason="perf is not installed")
def test_perf_reads_the_made_up_files_as_they_are_meant(tmp_path, target):
    path = saved(tmp_path, history(target).file())
    dump = run("perf", "report", "-D", "-f", "-i", path).stdout
    assert "PERF_RECORD_COMM: worker:7/7" in dump
    assert re.search(r"^2 5000 .*PERF_RECORD_SAMPLE.* 8/8:", dump, re.MULTILINE)
    assert "weight: 70000,0x3," in dump  # perf shows the third only on PowerPC.
    assert "data_src: 0x10268100142" in dump
    script = run("perf", "script", "-f", "-F", "trace:trace", "-i", path).stdout
    assert "gfp_flags=GFP_KERNEL|__GFP_ZERO" in script


def test_the_header_of_a_threads_folder_is_refused_until_it_holds_the_samples(tmp_path):
    made = history()
    assert_figures_of_history(report_json("stat", saved(tmp_path, made.file(threads=True))))
    del made.records[1:]
    assert "perf inject" in report(saved(tmp_path, made.file(threads=True)), status=1).stderr


def test_old_tracepoints_give_the_same_figures(tmp_path):
    old, new = (report_json("stat", saved(tmp_path, history(old=old).file()),
                            "--page-layout", "32,0,d0000000") for old in (True, False))
    assert_figures_of_history(old)
    assert (old["slab"], old["page"]) == (new["slab"], new["page"])
    assert {row["migratetype"] for row in old["page"]["callers"]} == {"MOVABLE"}
    assert [count for key, count in old["slab"]["summary"].items() if "node" in key] == [1]
    assert "assumed_migrate_types" in notice_kinds(old)


@needs_shared
@pytest.mark.parametrize("name, word, has_pfn", [("arm32", 4, False), ("arm64", 8, True)])
def test_real_old_page_formats_pair_and_convert(tmp_path, name, word, has_pfn):
    target = Target("little", word)
    text = read_shared(PUBLIC / f"{name}-v6.dat").decode("latin-1")
    alloc, free = (Format.from_text(target, re.search(
        f"name: {event}\n.*?print fmt:[^\n]*\n", text, re.DOTALL)[0])
        for event in ("mm_page_alloc", "mm_page_free"))
    perf = PerfData(target, [alloc, free])
    for time, (tracepoint, pfn) in enumerate([(alloc, 0x80010), (alloc, 0x80011), (free, 0x80010)]):
        perf.event(tracepoint, time + 1, pfn=pfn, page=0xe0000000 + 36 * (pfn - 0x80000))
    path = saved(tmp_path, perf.file())
    assert [row["objects"] for row in report_json("leaks", path)["page"]] == [1]
    assert picked(script_events(path)[0], "pfn", "page") == (
        [0x80010, None] if has_pfn else [None, "0xe0000240"])
    assert picked(script_events(path, "--page-layout", "36,0x80000,e0000000")[0],
                  "pfn", "page") == [0x80010, "0xe0000240"]


@pytest.mark.parametrize("zero_bit, bits, gfp, warnings", [
    (8, 0x100, "__GFP_ZERO", 0), (15, 0x8000, "__GFP_ZERO", 0), (15, 0x100, "0x100", 0),
    ("___GFP_ZERO_BIT", 0x1c0, "0x1c0", 1)])
def test_gfp_names_come_from_the_files_own_table(tmp_path, zero_bit, bits, gfp, warnings):
    kernel = Kernel(zero_bit=zero_bit)
    perf = PerfData(AMD64, kernel.formats)
    perf.event(kernel.kmalloc, 1, ptr=0x1000, bytes_req=8, bytes_alloc=8, gfp_flags=bits)
    path = saved(tmp_path, perf.file())
    assert script_events(path)[0]["gfp"] == gfp
    stat = report_json("stat", path)
    assert notice_kinds(stat).count("unresolved_flag_names") == warnings
    assert stat["slab"]["summary"]["bytes_allocated"] == 8


def test_longer_attrs_and_the_plain_weight_are_read(tmp_path):
    path = saved(tmp_path, history(attr_size=200, weight=WEIGHT).file())
    assert script_events(path)[-1]["fields"]["weight"] == 70000 | 3 << 32 | 4 << 48


def test_odd_records_are_skipped_and_counted(tmp_path):
    perf = history()
    perf.add(200, bytes(24))
    perf.side(40, bytes(8), time=4500)
    perf.comm(9, "stranger", event_id=999)
    perf.records = perf.records[-3:] + perf.records[:-3]
    stat = report_json("stat", saved(tmp_path, perf.file()))
    assert_figures_of_history(stat)
    assert [notice["message"].split(": ")[-1] for notice in stat["notices"]
            if notice["kind"] == "unknown_records"] == ["1 of type 40, 1 of type 200"]


@pytest.mark.parametrize("closing_total, lost", [(None, 30), (30, 30), (45, 45)])
def test_perfs_closing_total_does_not_count_a_loss_twice(tmp_path, closing_total, lost):
    perf = history()
    perf.side(2, AMD64.pack("QQ", 101, 30), time=4500, cpu=2)
    if closing_total:
        perf.side(13, AMD64.pack("Q", closing_total))
    assert report_json("info", saved(tmp_path, perf.file()))["events"]["lost"] == lost


@pytest.mark.parametrize("kind", [81, 83])
def test_records_may_span_compressed_records(tmp_path, kind):
    perf = history()
    stream, perf.records = zstd(b"".join(perf.records)), []
    for at in range(0, len(stream), 51):
        piece = stream[at:at + 51]
        perf.add(kind, piece if kind == 81 else AMD64.pack("Q", len(piece)) + piece.ljust(56))
    assert_figures_of_history(report_json("stat", saved(tmp_path, perf.file())))


def test_records_in_any_order_come_out_in_time_order(tmp_path):
    kernel = Kernel()
    perf = PerfData(AMD64, kernel.formats)
    times = random.Random(1).sample(range(1, 10**6), 3000)
    for time in times:
        perf.event(kernel.kfree, time, ptr=8 * time)
    assert [(event["time_ns"], int(event["fields"]["ptr"], 16))
            for event in script_events(saved(tmp_path, perf.file()))] == [
        (time, 8 * time) for time in sorted(times)]


def test_module_that_appears_mid_recording_gets_its_allocations(tmp_path):
    kernel = Kernel()
    perf = PerfData(AMD64, kernel.formats)
    base = 0xffffffffc0000000
    for time, path in [(0, "/lib/modules/6.1.0/snd-pcm.ko.xz"), (20, "[late]")]:
        perf.kernel_map(path, base, 0x1000, time=time)
        perf.event(kernel.kmalloc, time + 10, call_site=base + time, ptr=0x1000 + time,
                   bytes_req=time + 1, bytes_alloc=32)
    callers = report_json("stat", saved(tmp_path, perf.file()))["slab"]["callers"]
    assert {row["module"]: row["bytes_requested"] for row in callers} == {"snd_pcm": 1, "late": 21}


def test_modules_whose_sizes_overlap_keep_their_own_call_sites(tmp_path):
    """Since Linux 6.4 the size counts data, which lies elsewhere."""
    kernel = Kernel()
    perf = PerfData(AMD64, kernel.formats)
    starts = {name: 0xffffffffc0000000 + 0x1000 * page
              for name, page in [("middle", 1), ("low", 0), ("high", 2)]}
    for name, start in starts.items():
        perf.kernel_map(f"[{name}]", start, 0x8000)
    for time, start in enumerate(starts.values(), 1):
        perf.event(kernel.kmalloc, time, call_site=start + 0x10, ptr=time << 8, bytes_alloc=8)
    events = script_events(saved(tmp_path, perf.file()))
    assert [event["module"] for event in events] == list(starts)


@pytest.mark.parametrize("anchor, offset", [("_text", 0), ("_stext", 0x1000)])
@pytest.mark.parametrize("slide", [0x200000, 0x1e00000])
def test_kallsyms_of_another_boot_is_slid_to_the_anchor(tmp_path, anchor, offset, slide):
    kernel = Kernel()
    perf = PerfData(AMD64, kernel.formats)
    text = AMD64.kernel + slide
    perf.kernel_map("[kernel.kallsyms]" + anchor, text + offset, 0x4000, text + offset)
    perf.event(kernel.kmalloc, 1, call_site=text + 0x2010, ptr=0x1000, bytes_alloc=8)
    (tmp_path / "kallsyms").write_text("".join(
        f"{AMD64.kernel + 0x1000 * n:x} T {name}\n"
        for n, name in enumerate(["_text", "_stext", "wanted", "next", "_etext"])))
    archive("import", saved(tmp_path, perf.file()), "-o", tmp_path / "c.kmem",
            "--kallsyms", tmp_path / "kallsyms")
    assert script_events(tmp_path / "c.kmem")[0]["callsite"] == "wanted+0x10"


def test_hidden_kallsyms_is_called_out_and_names_nothing(tmp_path):
    (tmp_path / "kallsyms").write_text("0000000000000000 T _text\n0000000000000000 T hidden\n")
    done = archive("import", saved(tmp_path, history().file()), "-o", tmp_path / "c.kmem",
                   "--kallsyms", tmp_path / "kallsyms")
    assert done.stderr.count("kptr_restrict") == 1
    stat = report_json("stat", tmp_path / "c.kmem")
    assert sum("kptr_restrict" in notice["message"] for notice in stat["notices"]) == 1
    assert stat["slab"]["callers"][0]["callsite"] == "0xffffffff81000010"


@every_target
def test_killed_recording_gives_every_whole_record(tmp_path, target):
    perf = history(target)
    data = bytearray(perf.file())
    data[48:56] = bytes(8)
    assert_figures_of_history(report_json("stat", saved(tmp_path, data), status=3))

    path = saved(tmp_path, data[:data.index(perf.records[-1]) + 20])
    info = report_json("info", path, status=3)
    assert (info["complete"], info["events"]["total"]) == (False, 10)
    for each in perf.formats:
        folder = tmp_path / "events/kmem" / str(each.number)
        folder.mkdir(parents=True)
        (folder / "format").write_text(each.text)
    assert_figures_of_history(report_json("stat", path, "--formats", tmp_path / "events",
                                          "--page-size", "4K", status=3))


@every_target
def test_trace_dat_events_get_their_own_stacks_times_and_losses(tmp_path, target):
    path = saved(tmp_path, stacked_trace_dat(target))
    assert [picked(event, "time_ns", "cpu", "comm", "callsite") + [len(event["stack"])]
            for event in script_events(path)] == [
        [1000, 0, "worker", "caller+0x2", 40], [1010, 0, "worker", "caller+0x2", 1],
        [1015, 2, "worker", "caller+0x2", 0], [1030 + 2**30, 0, "worker", "caller+0x2", 0]]
    assert report_json("info", path)["events"]["lost"] == 12


@every_target
@pytest.mark.skipif(not shutil.which("trace-cmd"), reason="trace-cmd is not installed")
def test_trace_cmd_reads_the_made_up_files_as_they_are_meant(tmp_path, target):
    text = run("trace-cmd", "report", "-N", "-t", saved(tmp_path, stacked_trace_dat(target))).stdout
    assert re.findall(r"\[00(\d)\] +([\d.]+): kmalloc", text) == [
        ("0", "0.000001000"), ("0", "0.000001010"), ("2", "0.000001015"), ("0", "1.073742854")]
    assert "CPU:2 [12 EVENTS DROPPED]" in text


@pytest.mark.parametrize("make", [lambda: history().file(), lambda: stacked_trace_dat(AMD64)],
                         ids=["perf.data", "trace.dat"])
def test_cut_file_is_never_taken_for_whole(tmp_path, make):
    data = make()
    for size in range(5, len(data), len(data) // 40):
        done = report("stat", saved(tmp_path, data[:size]), status=None)
        assert done.returncode in (1, 3), (size, done.stderr)


@pytest.mark.parametrize("words, wanted, unwanted", [
    ("record -e kmem:kfree -g -- make -a", "make -a", "whole system"),
    ("record -age kmem:kfree sleep 1", "whole system", "pid"),
    ("record -p 12,34 -o perf.data", "34", "whole system")])
def test_scope_follows_perfs_command_line(tmp_path, words, wanted, unwanted):
    path = saved(tmp_path, history().file(["perf"] + words.split()))
    scope, = [line for line in report("info", path).stdout.lower().splitlines() if "scope" in line]
    assert wanted in scope and unwanted not in scope


@pytest.mark.parametrize("content, cause", [
    (None, "No such file"), (b"", "empty"), (b"\x7fELF" + bytes(999), "not a capture"),
    (b"just words\n", "not a capture"), (b"PERFILE2" + bytes(9), "header")])
def test_unusable_input_gets_one_line_and_leaves_the_output_alone(tmp_path, content, cause):
    path = tmp_path / "input" if content is None else saved(tmp_path, content)
    (tmp_path / "c.kmem").write_text("earlier")
    for done in (archive("import", path, "-o", tmp_path / "c.kmem", status=1),
                 report(path, status=1)):
        assert done.stderr.count("\n") == 1 and str(path) in done.stderr and cause in done.stderr
    assert [(each.name, each.read_text()) for each in tmp_path.glob("*c.kmem*")] == [
        ("c.kmem", "earlier")]


@pytest.mark.parametrize("option, value", [
    ("--page-layout", "64,0"), ("--page-layout", "0,0,ff"), ("--page-size", "5000")])
def test_bad_source_option_is_wrong_usage(tmp_path, option, value):
    done = report("stat", saved(tmp_path, history().file()), option, value, status=2)
    assert option in done.stderr


def test_import_works_from_a_pipe_to_a_pipe(tmp_path):
    done = archive("import", "-", "-o", "-", input=zstd(history().pipe()), text=False)
    assert_figures_of_history(report_json("stat", saved(tmp_path, done.stdout)))


def test_a_gap_in_the_cpu_numbers_keeps_each_cpu_on_its_node(tmp_path):
    kernel = Kernel()
    perf = PerfData(AMD64, kernel.formats)
    # The file's node 0 has CPU 0, and its node 1 has CPUs 2 and 3. Only the last request crosses.
    for time, (cpu, node) in enumerate([(0, 0), (2, 1), (3, 1), (3, 0)], 1):
        perf.event(kernel.kmalloc, time, cpu=cpu, ptr=0x1000 * time, bytes_alloc=8, node=node)
    capture = tmp_path / "c.kmem"
    archive("import", saved(tmp_path, perf.file()), "-o", capture)
    assert report_json("info", capture)["target"]["nodes"] == [
        {"id": 0, "cpus": [0]}, {"id": 1, "cpus": [2, 3]}]
    assert [event["cpu"] for event in script_events(capture)] == [0, 2, 3, 3]
    for cpus, crossing in [("0,2", 0), ("3", 1)]:
        summary = report_json("stat", capture, "--cpu", cpus)["slab"]["summary"]
        assert [count for key, count in summary.items() if "node" in key] == [crossing]


@every_target
def test_sentinels_hold_no_bytes_in_any_word_size(tmp_path, target):
    kernel = Kernel(target)
    perf = PerfData(target, kernel.formats)
    perf.event(kernel.kmalloc, 1, ptr=0, bytes_req=8, bytes_alloc=8)
    perf.event(kernel.kfree, 2, ptr=0)
    perf.event(kernel.page_alloc, 3, pfn=-1, order=3)
    stat = report_json("stat", saved(tmp_path, perf.file()))
    for allocator in ("slab", "page"):
        assert picked(stat[allocator]["summary"], "allocations", "failures", "bytes_outstanding",
                      "unmatched_frees") == [0, 1, 0, 0]
