"""overview, info, verify, stat, script and pfn on real recordings."""

import collections
import csv
import io
import re

import pytest

from oracle import corpus_events
from support import (CORPUS, CORPUS_NAMES, corpus_facts, needs_shared, notice_kinds, read_members,
                     report, report_json, script_events, write_members)

pytestmark = needs_shared
STOCK_NAMES = [name for name in CORPUS_NAMES if not name.endswith("-legacy")]


def printed(name, event):
    """The fields of each such event in the kernel's own text."""
    return [each.fields for each in corpus_events(name, event)]


def column(rows, key):
    return [row[key] for row in rows]


@pytest.mark.parametrize("name", STOCK_NAMES)
def test_info_agrees_with_the_machine(corpus_capture, name):
    facts, info = corpus_facts(name), report_json("info", corpus_capture(name))
    target = info["target"]
    assert (target["release"], target["byte_order"], target["word_bits"], target["page_size"]) == (
        facts["kernel_release"], facts["endianness"], 8 * facts["word_size"], facts["page_size"])
    counts = {f"kmem:{event}": n for event, n in facts["trace_txt"]["counts"].items() if n}
    assert info["events"]["by_name"] == counts
    assert (info["events"]["total"], info["events"]["lost"]) == (sum(counts.values()), 0)
    assert (info["complete"], info["page_layout"]) == (True, None)
    assert info["bytes"]["total"] == corpus_capture(name).stat().st_size


@pytest.mark.parametrize("name", CORPUS_NAMES)
@pytest.mark.parametrize("live", [False, True])
def test_stat_rows_add_up_to_the_summary(corpus_capture, name, live):
    stat = report_json("stat", corpus_capture(name), *["--live"] * live)
    for allocator, size, tables in (("slab", "bytes_allocated", ("callers", "pointers")),
                                    ("page", "bytes", ("callers", "pages", "orders"))):
        total = stat[allocator]["summary"]
        assert total["bytes_freed"] + total["bytes_outstanding"] == total["bytes_allocated"] > 0
        expected = ((total["outstanding"], total["bytes_outstanding"]) if live else
                    (total["allocations"], total["bytes_allocated"]))
        for table in tables:
            rows = stat[allocator][table]
            assert (sum(column(rows, "hits")), sum(column(rows, size))) == expected


@pytest.mark.parametrize("name", ["amd64-6.1", "s390x-6.1", "armhf-6.1"])
def test_stat_agrees_with_perf_kmem_where_that_is_right(corpus_capture, name):
    peer = (CORPUS / name / "perf-kmem.txt").read_text()
    stat = report_json("stat", "--caller", corpus_capture(name))
    # Sites are compared by offset, because either tool may choose another alias.
    rows = re.findall(r"^ \S+\+(\w+) *\| +(\d+)/\d+ *\| +(\d+)/\d+ *\| +(\d+) \|", peer, re.M)
    assert sorted(rows) == sorted(
        (row["callsite"].split("+0x")[1], str(row["bytes_allocated"]), str(row["bytes_requested"]),
         str(row["hits"])) for row in stat["slab"]["callers"])

    def figure(label):
        return float(re.search(label + r" *: +([\d.]+)", peer)[1])

    slab, page = stat["slab"]["summary"], stat["page"]["summary"]
    assert slab["bytes_wasted"] == figure("wasted on internal fragmentation")
    assert slab["waste_percent"] == pytest.approx(figure("Internal fragmentation"))
    assert page["allocations"] == figure("Total allocation requests")
    assert page["frees"] == figure("Total free requests")


def test_stat_has_none_of_perfs_faults(corpus_capture):
    stat = report_json("stat", "--caller", corpus_capture("amd64-7.2"))
    counts = corpus_facts("amd64-7.2")["trace_txt"]["counts"]
    slab = stat["slab"]["summary"]
    assert slab["allocations"] == counts["kmalloc"] + counts["kmem_cache_alloc"] - 12
    assert slab["repeated_large_kmallocs"] == 12
    assert stat["page"]["summary"]["failures"] == 1
    movable = [event for event in printed("amd64-7.2", "mm_page_alloc")
               if event["migratetype"] == "1" and event["pfn"] != "0x0"]
    assert len(movable) == sum(row["hits"] for row in stat["page"]["orders"]
                               if row["migratetype"] == "MOVABLE")


def test_live_slab_finds_the_objects_that_were_kept(corpus_capture):
    stat = report_json("stat", "--slab", "--caller", "--live", "--callsite", "shmem_alloc_inode",
                       corpus_capture("amd64-7.2", "keep.data"))
    assert [(row["hits"], row["bytes_allocated"]) for row in stat["slab"]["callers"]] == [
        (500, 348000)]


def test_options_narrow_the_json(corpus_capture):
    capture = corpus_capture("s390x-6.1")
    stat = report_json("stat", "--slab", "--caller", capture)
    assert (set(stat), set(stat["slab"])) == ({"slab", "notices"}, {"summary", "callers"})
    stat = report_json("stat", "--page", "--alloc", capture)
    assert (set(stat), set(stat["page"])) == ({"page", "notices"}, {"summary", "pages", "orders"})


def test_sort_and_line_bind_to_the_table_named_last(corpus_capture):
    capture = corpus_capture("s390x-6.1")
    whole = report_json("stat", capture)
    stat = report_json("stat", capture, *"--slab --caller -s waste -l 3 --alloc -s hit -l 5 "
                                         "--page --caller -s order -l 4".split())
    for allocator, table, key, rows in (("slab", "callers", "bytes_wasted", 3),
                                        ("slab", "pointers", "hits", 5),
                                        ("page", "callers", "order", 4),
                                        ("page", "pages", "bytes", 5)):
        largest = sorted(column(whole[allocator][table], key), reverse=True)[:rows]
        assert column(stat[allocator][table], key) == largest


def test_csv_has_the_rows_of_the_json(corpus_capture):
    arguments = ("stat", "--page", "--caller", corpus_capture("s390x-6.1"))
    stat, done = report_json(*arguments), report(*arguments, "--csv")
    assert list(csv.DictReader(io.StringIO(done.stdout))) == [
        {key: "" if value is None else str(value) for key, value in row.items()}
        for row in stat["page"]["callers"]]
    assert stat["notices"] and all(notice["message"] in done.stderr for notice in stat["notices"])


def test_overview_of_a_capture_without_allocations_points_elsewhere(corpus_capture):
    capture = corpus_capture("amd64-6.1", "faults.data")
    text = report(capture).stdout
    assert re.search(r"\d+ +page-faults", text) and re.search(r"^ +mem ", text, re.M)
    assert "Slab" not in text
    assert "not_recorded" in notice_kinds(report_json("stat", capture))


def test_verify_names_each_bad_member(corpus_capture, tmp_path):
    capture = corpus_capture("s390x-6.1")
    intact = report_json("verify", capture)
    assert (intact["complete"], intact["damage"]) == (True, [])

    members = read_members(capture)
    bad = sorted(members, key=lambda name: len(members[name]))[-2:]
    for name in bad:
        members[name] = members[name][:500] + bytes([members[name][500] ^ 1]) + members[name][501:]
    damaged = write_members(tmp_path / "damaged.kmem", members)
    result = report_json("verify", damaged, status=3)
    assert (result["complete"], sorted(column(result["damage"], "member"))) == (False, sorted(bad))
    text = report("verify", damaged, status=3).stdout
    assert all(name in text for name in bad)


@pytest.mark.parametrize("name", ["s390x-6.1", "amd64-7.2"])
def test_script_text_has_the_kernels_own_fields(corpus_capture, name):
    text = report("script", "-e", "kmem_cache_free,kmalloc", corpus_capture(name)).stdout
    for event, keys in (("kmem_cache_free", ("ptr", "name")),
                        ("kmalloc", ("ptr", "bytes_req", "bytes_alloc", "gfp_flags", "node"))):
        lines = re.findall(rf"^ *\S+-\d+ +\[\d{{3}}\] +\d+\.\d{{9}}: {event}: (.*)", text, re.M)
        ours = [dict(re.findall(r"(\w+)=(\S+)", line)) for line in lines]
        assert (sorted([fields[key] for key in keys] for fields in ours) ==
                sorted([fields[key] for key in keys] for fields in printed(name, event)))


def test_script_gives_a_failed_allocation_no_page(corpus_capture):
    events = script_events("-e", "mm_page_alloc", corpus_capture("amd64-7.2"))
    assert [(event["page"], event["fields"]["order"])
            for event in events if event["pfn"] is None] == [(None, 9)]


def test_script_names_samples(corpus_capture):
    events = script_events(corpus_capture("s390x-6.1", "faults.data"))
    assert set(column(events, "event")) == {"page-faults"}
    assert all(event["callsite"] and event["fields"]["addr"].startswith("0x") for event in events)


def test_script_csv_has_a_row_for_each_event(corpus_capture):
    done = report("script", "--csv", "--no-stacks", corpus_capture("s390x-6.1"))
    rows = list(csv.DictReader(io.StringIO(done.stdout)))
    facts = corpus_facts("s390x-6.1")["trace_txt"]
    assert len(rows) == facts["events"]
    assert sum(int(row["bytes_req"] or 0) for row in rows) == facts["totals"]["all"]["bytes_req"]


@pytest.mark.parametrize("name", ["ppc32-legacy", "amd64-legacy"])
def test_pointer_only_events_get_their_pfn_from_the_layout(corpus_capture, name):
    facts = corpus_facts(name)
    mapping = facts["page_to_pfn"]
    size = facts["sizeof_struct_page"]
    layout = f"--page-layout={size},{mapping['pfn_offset']},{mapping['base']}"
    pairs = collections.Counter((hex(int(event["page"], 16)), int(event["pfn"]))
                                for event in printed(name, "mm_page_alloc"))
    events = script_events("-e", "mm_page_alloc", "--no-stacks", layout, corpus_capture(name))
    assert collections.Counter((event["page"], event["pfn"]) for event in events) == pairs
    pages = report_json("stat", "--page", "--alloc", layout, corpus_capture(name))["page"]["pages"]
    assert {(row["page"], row["pfn"]) for row in pages} == set(pairs)


def test_without_a_layout_views_show_pointers_and_say_why(corpus_capture):
    capture = corpus_capture("ppc32-legacy")
    pointers = [hex(int(event["page"], 16)) for event in printed("ppc32-legacy", "mm_page_alloc")]
    stat = report_json("stat", "--page", "--alloc", capture)
    assert {(row["page"], row["pfn"]) for row in stat["page"]["pages"]} == {
        (pointer, None) for pointer in pointers}
    page = report_json("pfn", capture, pointers[0])
    events = column(page["history"], "event")
    assert events.count("kmem:mm_page_alloc") == pointers.count(pointers[0])
    assert "no_page_layout" in notice_kinds(stat) and "no_page_layout" in notice_kinds(page)
    assert "--page-layout" in report("script", "--json", "-G", capture).stderr


@pytest.mark.parametrize("value", [["9822"], ["0x265e"], ["cfe34bc0"], ["0xCFE34BC0"],
                                   ["--phys", "0x265e123"]])
def test_pfn_converts_as_the_kernel_does(corpus_capture, value):
    page = report_json("pfn", corpus_capture("ppc32-legacy"), *value,
                       "--page-layout", "32,0,0xcfde8000")
    assert (page["pfn"], page["page"], page["phys_addr"]) == (9822, "0xcfe34bc0", "0x265e000")
    blocks = [event for event in printed("ppc32-legacy", "mm_page_alloc")
              if 0 <= 9822 - int(event["pfn"]) < 1 << int(event["order"])]
    assert column(page["history"], "event").count("kmem:mm_page_alloc") == len(blocks) > 0
