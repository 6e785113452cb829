"""vmalloc and per-CPU memory from text, and reports of captures that have neither."""

import pytest

from json_schemas import assert_described
from support import ROOT, notice_kinds, report, report_json

EXAMPLE = ROOT / "examples/s390x.kmem"
HEAD = "  setup-90 [001] ..... 3.{:06}: "
AREA = ("alloc_vmap_area: va_start: {} size=69632 align=1 vstart=0xffffc90000000000 "
        "vend=0xffffe8ffffffffff failed=0")
PERCPU = ("percpu_alloc_percpu: {}reserved=0 is_atomic=0 size=256 align=8 "
          "base_addr=ffffe8ffffc00000 off={} ptr=0000607f80001{:03x}{}")
KMALLOC = ("kmalloc: call_site=blob_new+0x27/0x90 ptr=ffff888000001{:03x} bytes_req=100 "
           "bytes_alloc=128 gfp_flags={}")
BASE = 0xffffc90000100000


def trace(tmp_path, *entries):
    """An entry is an event's text, or a list of the frames of the one before it."""
    lines = []
    for time, entry in enumerate(entries):
        if isinstance(entry, str):
            lines.append(HEAD.format(time) + entry)
        else:
            lines += [HEAD.format(time) + "<stack trace>", *(f" => {name}" for name in entry)]
    path = tmp_path / "trace.txt"
    path.write_text("\n".join(lines) + "\n")
    return path


@pytest.fixture
def both(tmp_path):
    taken = ["alloc_vmap_area", "__get_vm_area_node"]
    made = [*taken, "__vmalloc_node_range", "vmalloc", "table_new"]
    site, total = "call_site=port_new+0x2e/0x90 ", " bytes_alloc=1024 gfp_flags=GFP_KERNEL"
    return trace(
        tmp_path, AREA.format(BASE), made, AREA.format(BASE + 0x20000), made,
        AREA.format(BASE + 0x40000), [*taken, "get_vm_area_caller", "ioremap", "card_probe"],
        f"free_vmap_area_noflush: va_start={BASE:#x} nr_lazy=17 nr_lazy_max=8192",
        PERCPU.format(site, 0, 0, total), PERCPU.format(site, 256, 256, total),
        "percpu_free_percpu: base_addr=ffffe8ffffc00000 off=0 ptr=0000607f80001000")


def test_areas_and_percpu_objects_are_followed_to_their_frees(both):
    leaks = report_json("leaks", both, "--by", "function")
    assert [(row["function"], row["objects"], row["bytes"])
            for row in leaks["vmalloc"] + leaks["percpu"]] == [
        ("table_new", 1, 65536), ("port_new", 1, 1024)]
    assert "assumed" not in notice_kinds(leaks)


@pytest.mark.parametrize("view", ["overview", "stat", "leaks", "timeline"])
def test_each_view_describes_the_kinds_that_were_recorded(both, view):
    document = report_json(view, both)
    assert_described(f"output/{view}", document)
    assert {"vmalloc", "percpu"} <= set(document)


@pytest.mark.parametrize("view", ["overview", "stat", "leaks", "timeline"])
def test_and_has_no_place_for_the_others(view):
    assert not {"vmalloc", "percpu"} & set(report_json(view, EXAMPLE))
    assert "Per-CPU" not in report(view, EXAMPLE).stdout


def test_a_kind_that_is_asked_for_and_absent_is_told():
    assert "not_recorded" in notice_kinds(report_json("stat", "--vmalloc", EXAMPLE))


def test_what_an_old_or_bare_trace_leaves_open_is_told(tmp_path):
    leaks = report_json("leaks", trace(tmp_path, PERCPU.format("", 0, 0, ""), AREA.format(BASE)))
    assert leaks["percpu"][0]["bytes"] == 256
    assert sum(notice["kind"] == "assumed" for notice in leaks["notices"]) == 2


def test_an_old_percpu_size_counts_for_each_cpu_of_the_header(tmp_path):
    path = trace(tmp_path, PERCPU.format("", 0, 0, ""))
    path.write_text("# entries-in-buffer/entries-written: 1/1   #P:4\n" + path.read_text())
    leaks = report_json("leaks", path)
    assert leaks["percpu"][0]["bytes"] == 4 * 256 and "assumed" in notice_kinds(leaks)


def test_a_row_says_how_much_was_charged_to_a_cgroup(tmp_path):
    flags = ["GFP_KERNEL_ACCOUNT", "GFP_KERNEL", "GFP_ATOMIC|__GFP_ACCOUNT"]
    path = trace(tmp_path, *(KMALLOC.format(128 * at, gfp) for at, gfp in enumerate(flags)),
                 "kmem_cache_alloc" + KMALLOC.format(512, "GFP_KERNEL")[7:].replace("blob", "file"))
    assert [(row["bytes"], row["bytes_accounted"])
            for row in report_json("leaks", path)["slab"]] == [(384, 256), (128, None)]
