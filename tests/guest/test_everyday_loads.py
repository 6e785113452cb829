"""Ordinary work that a plain reading of the events gets wrong, against the kernel's own files."""

import pytest

from guest_lab import Machine
from support import WORKLOADS, notice_kinds, report_json

RECORD = "kmem-archive record -a -m 8M --objects none --page-layout-way none --slab --page"
CGROUPS = "/tmp/cgroups"
STEPS = {
    "fdtable": f"{RECORD} -o fdtable.kmem -- fdtable",
    "grace": f"{RECORD} --grace 3 -o grace.kmem -- eventfds 1000 1000 2000",
    "cgroups": f"""mkdir {CGROUPS}; mount -t cgroup2 none {CGROUPS}; cd {CGROUPS}
        echo +memory >cgroup.subtree_control
        {RECORD} -o $OLDPWD/cgroups.kmem -- mkdir $(seq 500)""",
    "nodes": f"find {CGROUPS}/1 | wc -l",
    "links": "cd /sys/kernel/slab; for name in *; do echo $name $(readlink $name); done",
}


@pytest.fixture(scope="module", params=[Machine("amd64"), Machine("amd64", "sid")], ids=str)
def boot(lab, request):
    programs = [lab.compile("amd64", WORKLOADS / name) for name in ("eventfds.c", "fdtable.c")]
    return lab.run(request.param, STEPS, put=programs)


def test_kvmallocs_fallback_is_no_failure(boot):
    capture = boot.capture("fdtable")
    stat = report_json("stat", "--slab", "--page", capture)
    assert [stat[kind]["summary"]["failures"] for kind in ("slab", "page")] == [0, 0]
    assert "vmalloc_fallback" in notice_kinds(stat)
    assert [row for row in report_json("check", capture)["findings"]
            if row["kind"] == "failed_allocation"] == []


def test_a_steady_leak_is_growing_despite_a_long_grace_period(boot):
    (row,) = report_json("leaks", boot.capture("grace"), "--callsite", "do_eventfd")["slab"]
    assert (row["objects"], row["trend"]) == (1000, "growing")


def test_growth_that_events_show_is_not_called_untraced(boot):
    leaks = report_json("leaks", "--page", boot.capture("cgroups"))
    assert any(row["callsite"].startswith("pcpu_") and row["bytes"] > 1 << 20
               for row in leaks["page"])
    assert [row for row in leaks["untraced"]["meminfo"]
            if row["counter"] == "Percpu" and row["bytes_change"] > 256 << 10] == []


def test_a_cache_that_no_event_names_is_told_by_slabinfo(boot):
    row = report_json("leaks", "--slab", "--callsite", "__kernfs_new_node",
                      boot.capture("cgroups"))["slab"][0]
    assert (row["cache"], row["objects"]) == ("kernfs_node_cache", 500 * int(boot.output("nodes")))


def test_a_merged_cache_answers_to_each_of_its_names(boot):
    links = dict(line.split() for line in boot.output("links").splitlines() if " " in line)
    merged = max(({name for name in links if links[name] == links[one]}
                  for one in ("fs_cache", "anon_vma_chain", "cred_jar", "cred", "files_cache")
                  if one in links), key=len)
    assert len(merged) > 1
    capture = boot.capture("fdtable")
    found = [report_json("caches", "--cache", name, capture)["caches"] for name in sorted(merged)]
    (row,) = found[0]
    assert {row["cache"], *row["aliases"]} == merged and row["allocations"] > 0
    assert found == [[row]] * len(merged)
