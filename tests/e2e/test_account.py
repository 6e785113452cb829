"""account's balance sheet, findings and series, and the views that read its inputs' stacks."""

import csv
import io

import pytest

from json_schemas import assert_described
from kernel_files import (GIB, MIB, Machine, figures, kmemleak, meminfo, page_owner, slabinfo,
                          vmallocinfo)
from made_capture import json_text, string
from support import notice_kinds, report, report_json, write_members, zstd

MINUTE = 60 * 10**9
CACHES = {"dentry": (192, 9000), "kmalloc-64": (64, 500), "kmem_cache": (256, 10)}


def account(text, *options):
    found = report_json("account", "-", *options, input=text)
    assert_described("output/account", found)
    return found


def lines_of(found):
    lines = {line["name"]: line["bytes"] for line in found["lines"]}
    assert sum(lines.values()) + found["unaccounted_bytes"] == found["total_bytes"]
    return lines


def finding_kinds(found):
    return [finding["kind"] for finding in found["findings"]]


def save_series(path, snapshots):
    """One a minute, each a dict from a file's name to its text."""
    members = [("kmem.json", json_text({"format": "kmem-capture", "version": 1, "requires": []}))]
    for n, files in enumerate(snapshots, 1):
        content = b"".join(string(name) + string(string(text) + bytes(2))
                           for name, text in files.items())
        members.append((f"series-{n * MINUTE}-0.zst", zstd(content)))
    facts = {"target": {"page_size": 4096}, "recording": {"source": "snapshot"}}
    members.append(("end.json.zst", zstd(json_text(
        {"facts": facts, "schemas": [], "history_members": 0, "totals": {"by_schema": []}}))))
    return write_members(path, {f"{n:08}-{name}": data for n, (name, data) in enumerate(members)})


def test_a_healthy_machine_has_its_lines_and_no_finding():
    found = account(meminfo() + slabinfo(CACHES))
    assert lines_of(found) == {name: size * MIB for name, size in dict(
        free=3134, page_cache=512, anon=300, slab_reclaimable=60, slab_unreclaimable=40, vmalloc=20,
        shmem=8, page_tables=6, kernel_stacks=4, percpu=2, hugetlb=0).items()}
    assert found["findings"] == [] and notice_kinds(found) == ["stacks_in_vmalloc"]
    assert [row["reclaimable"] for row in found["caches"]] == [True, False, False]


def test_all_kinds_together_fit_the_schema_and_csv():
    text = "".join(Machine(1).texts.values())
    found = account(text)
    rows = list(csv.DictReader(io.StringIO(report("account", "-", "--csv", input=text).stdout)))
    assert [(row["name"], int(row["bytes"])) for row in rows if row["table"] == "lines"] == [
        (line["name"], line["bytes"]) for line in found["lines"]]


STACKS = [("dup_task_struct+0x1/0x9", 1024)]


@pytest.mark.parametrize("counters, areas, vmalloc, notice", [
    ({"VmallocChunk": GIB}, [], None, "vmalloc_unknown"),
    ({"VmallocUsed": 0}, [], None, "vmalloc_unknown"),
    ({"VmallocChunk": GIB}, [("f+0x1/0x9", 256), ("map+0x1/0x9", -9000)], 1, None),
    ({"VmallocUsed": 0}, [("f+0x1/0x9", 256), *STACKS], 1, None),
    ({}, [("f+0x1/0x9", 5120), *STACKS], 20, None),
    ({}, [("f+0x1/0x9", 6144)], 24, None),
    ({}, [("f+0x1/0x9", 1)], 20, "stacks_in_vmalloc"),
    ({"VmallocTotal": GIB}, [], 24, None)])
def test_vmalloc_counts_pages_once_on_any_kernel(counters, areas, vmalloc, notice):
    found = account(meminfo(**counters) + vmallocinfo(areas))
    assert lines_of(found).get("vmalloc") == (vmalloc and vmalloc * MIB)
    assert notice_kinds(found) == [notice] * bool(notice)


def test_counters_that_overlap_count_once():
    zone = ("Node 0, zone Normal\n pages free 9\n managed 1048576\n nr_zspages 1280\n pagesets\n"
            " cpu: 0\n count: 200\n cpu: 1\n count: 56\n")
    found = account(meminfo(SwapCached=30 * MIB, Unevictable=MIB, KReclaimable=62 * MIB,
                            Zswap=2 * MIB, Balloon=GIB) + zone)
    lines = lines_of(found)
    expected = dict(swap_cache=1, kernel_reclaimable=2, zswap=2, zsmalloc=3, percpu_free=1)
    assert {name: lines[name] / MIB for name in expected} == expected
    assert "balloon" not in lines and "counters_overlap" in notice_kinds(found)


@pytest.mark.parametrize("text, kind, words", [
    (meminfo(MemFree=GIB), "unaccounted", "record -a -g --page"),
    (meminfo(SUnreclaim=GIB), "large_slab", "add /proc/slabinfo"),
    (meminfo(SUnreclaim=GIB) + slabinfo(CACHES | {"odd": (96, 250000)}), "large_cache",
     "--filter 'bytes_alloc == 96'"),
    (meminfo(SReclaimable=2 * GIB) + slabinfo({"odd": (96, 500000)}), "reclaimable_slab", "drop_"),
    (meminfo(VmallocUsed=GIB) + vmallocinfo([("f+0x1/0x9 [fat]", 2**18)]), "large_vmalloc", "fat"),
    (meminfo(Percpu=GIB), "large_percpu", "record -a -g -d 60"),
    (meminfo(PageTables=GIB), "large_page_tables", "VmPTE"),
    (meminfo(Shmem=2 * GIB, Cached=2 * GIB), "large_shmem", "tmpfs"),
    (meminfo(MemAvailable=MIB, AnonPages=3300 * MIB), "low_memory", "anon"),
    (meminfo(Hugetlb=GIB, HugePages_Free=512, Hugepagesize=2 * MIB), "unused_hugetlb", "1.0 GiB"),
    ("nr_descendants 40\nnr_dying_descendants 5000\n", "dying_cgroups", "5000"),
    ("Node 0, zone Normal 90000 9 9 0 0 0 0 0 0 0 0\n", "fragmented", "Normal"),
    (kmemleak([("f+0x1/0x9 [fat]", 64)]), "unreferenced", "f [fat]")],
    ids=lambda value: value if "\n" not in value else "")
def test_a_finding_says_what_stands_out(text, kind, words):
    found = account(text)
    assert finding_kinds(found) == [kind] and words in found["findings"][0]["message"]


def test_a_cut_meminfo_is_no_alarm():
    found = account("".join(meminfo(AnonPages=2 * GIB).splitlines(keepends=True)[:6]))
    assert found["unaccounted_bytes"] > 2 * GIB and found["findings"] == []
    assert notice_kinds(found) == ["partial_meminfo"]


def test_a_snapshots_own_files_are_read(tmp_path):
    found = report_json(save_series(tmp_path / "a.kmem", [{
        "slabinfo": slabinfo({":a-0000192": (192, 4)}), "slab_aliases": ":a-0000192 dentry b\n",
        "cgroup_v2": "/\nkernel 90\n/a b\nmemory.max max\nslab 7\npercpu 1\n",
        "dying_cgroups": "12\n", "dma_buffers": "8192 2 a heap\n",
        "missing": "allocinfo absent not built\nvmallocinfo denied run it as root\n"}]))
    assert_described("output/account", found)
    assert found["caches"][0]["aliases"] == ["dentry", "b"] and found["caches"][0]["reclaimable"]
    assert found["cgroups"] == [{"cgroup": "/", "kernel_bytes": 90},
                                {"cgroup": "/a b", "kernel_bytes": 8}]
    assert found["dying_cgroups"] == 12
    assert found["dma_buffers"] == [{"exporter": "a heap", "bytes": 8192, "buffers": 2}]
    assert found["notices"] == [{"kind": "missing_files",
                                 "message": "the snapshot lacks vmallocinfo (run it as root)"}]


@pytest.mark.parametrize("count", [12, 300])
def test_a_series_shows_what_grew_steadily_and_how_fast(tmp_path, count):
    def slabs(n):
        return {"leaking": (96, 1 + 256 * n), "dentry": (192, 1 + 512 * n),
                "set_up": (64, 1 + 9000 * min(n, 2)), "busy": (32, 1 + 9000 * (n % 3))}

    found = report_json(save_series(tmp_path / "a.kmem", [
        {"meminfo": meminfo(), "slabinfo": slabinfo(slabs(n))} for n in range(count)]))
    assert_described("output/account", found)
    assert (found["snapshots"], found["span_ns"]) == (count, (count - 1) * MINUTE)
    rows = [(row["name"], row["bytes_change"], row["bytes_per_hour"]) for row in found["growth"]]
    assert rows == [
        ("dentry", (count - 1) * 2 * MIB, 120 * MIB), ("leaking", (count - 1) * MIB, 60 * MIB)]
    growing = [each["message"] for each in found["findings"] if each["kind"] == "growing"]
    assert len(growing) == 1
    assert all(words in growing[0] for words in ["leaking", "60.0 MiB an hour", "== 96'"])


def test_names_stay_text():
    name = "=1+1\x07\u202e<b>"
    text = slabinfo({name: (64, 1)})
    assert account(text)["caches"][0]["cache"] == name
    assert "\x07" not in report("-", input=text).stdout
    assert ",=1+1" not in report("account", "-", "--csv", input=text).stdout


def folded(text, *options):
    lines = report("export", "--format", "folded", "-", *options, input=text).stdout.splitlines()
    return {stack: int(weight) for stack, weight in (line.rsplit(" ", 1) for line in lines)}


def test_stacks_are_exported_with_their_bytes_and_counts():
    text = page_owner([("a+0x1/0x9", 0), ("a+0x1/0x9", 3), ("b+0x1/0x9 [fat]", 1)])
    callers = "do_syscall_64;vfs_write;"
    assert folded(text) == {callers + "a": 9 * 4096, callers + "b [fat]": 2 * 4096}
    assert folded(text, "-w", "hits") == {callers + "a": 2, callers + "b [fat]": 1}
    culled = "3 times, 13 pages:\n __alloc_pages+0x1/0x9\n a+0x1/0x9\n"
    assert (folded(culled), folded(culled, "-w", "hits")) == ({"a": 13 * 4096}, {"a": 3})
    assert folded(" a+0x1/0x9\nnr_base_pages: 250000001\n") == {"a": 250000001 * 4096}
    assert folded(kmemleak([("a+0x1/0x9", 24), ("a+0x1/0x9", 100)])) == {callers + "a;kstrdup": 124}


def test_leaks_takes_kmemleaks_word_and_makes_up_no_ages():
    text = kmemleak([("a+0x1/0x9", 24), ("b+0x1/0x9 [fat]", 200), ("a+0x1/0x9", 100)])
    found = report_json("leaks", "-", input=text)
    assert_described("output/leaks", found)
    assert [[row[key] for key in ("function", "module", "bytes", "objects", "verdict")]
            for row in found["suspects"]] == [["b", "fat", 200, 1, "unreferenced"],
                                              ["a", None, 124, 2, "unreferenced"]]
    assert {(row["oldest_age_ns"], row["trend"], row["trust"]) for row in found["slab"]} == {
        (None, None, "high")}
    assert found["ages"] == [] and notice_kinds(found) == ["stacks_of_one_moment"]


def test_slubs_stacks_have_counts_and_say_that_sizes_are_unknown():
    machine = Machine(1)
    text = machine.texts["alloc_traces"]
    counts = [objects for _, objects in machine.expected["alloc_traces"]["owners"].values()]
    assert sorted(folded(text, "-w", "hits").values()) == sorted(counts)
    assert "unknown_sizes" in notice_kinds(report_json("callgraph", "-", input=text))
    assert "`kmem-report account`" in report("callgraph", "-", input=meminfo(), status=1).stderr


@pytest.mark.parametrize("frames, owner", [
    (["kmalloc include/linux/slab.h:552 [inline]", "[<0000000012345678>] f+0x1/0x9 net/a.c:3"],
     ("f", None)),
    (["kmalloc_trace (mm/slub.c:12 (discriminator 2))", "f (fs/a.c:3)", "g (fs/b.c:4) fat"],
     ("g", "fat")),
    (["kmemleak_alloc", "(mm/kmemleak.c:9)", "kmalloc_trace (mm/slub.c:12)", "f", "(fs/a.c:3)"],
     ("f", None)),
    (["kmemleak_alloc+0x1/0x9", ".f.part.0+0x1/0x9 [fat 0123abcd]"], ("f", "fat")),
    (["[<c0123456>] 0xc0123456", "[<ffffffff>] 0xffffffff"], (None, None)),
    (["__kmalloc_noprof+0x1/0x9", "kvasprintf+0x1/0x9", "[snip]"], ("kvasprintf", None))])
def test_the_owner_is_found_in_every_spelling_of_a_stack(frames, owner):
    text = "unreferenced object (percpu) 0x607d981476c0 (size 8):\nbacktrace (crc 0):\n"
    assert figures(account(text + "\n".join(frames)), ["owners"]) == {
        "owners": {("kmemleak", *owner): (8, 1)}}
