"""Every allocator is followed to its frees, with the kprobes that perf and tracefs can carry.

The true bytes come from module/kmem_zoo.c itself, and from the size of a tmpfs file.
"""

import collections
import json
import re

import pytest

from guest_lab import BACKENDS, TOP, Machine, build_module
from support import WORKLOADS, report_json, script_events

MACHINES = [Machine("amd64"), Machine("amd64", "bullseye"), Machine("amd64", "sid"),
            Machine("arm64"), Machine("s390x"), Machine("armhf")]
RECORD = "kmem-archive record -q -a -m 32M --objects none"
ROUNDS = 6
ROUND = "echo 1 >/sys/module/kmem_zoo/parameters/round"
MIB = 1 << 20
KINDS = ("slab", "page", "vmalloc", "percpu")
# A kprobe can read what these return only since Linux 6.9.
BULK_LEAKS = {"slab_alloc_bulk": "leak_bulk_slab", "page_alloc_bulk": "leak_bulk_pages"}


def zoo_step(backend):
    # The wait lets call_rcu's callbacks run.
    return f"""cat /proc/kmem_zoo >{backend}.before
        {RECORD} -g --backend {backend} -o {backend}.kmem -- sh -c '
            for i in $(seq {ROUNDS}); do {ROUND}; done; sleep 1'
        cat /proc/kmem_zoo >{backend}.after"""


STEPS = {
    "load": "insmod /in/kmem_zoo.ko",
    "doctor": "kmem-archive doctor --json",
    **{backend: zoo_step(backend) for backend in BACKENDS},
    "rcu": f"{RECORD} --backend perf --slab -o rcu.kmem -- timerfds 2000",
    # The second file pushes the first's holes out of the CPUs' own lists; the third reuses them.
    "compaction": f"""{RECORD} --backend tracefs --page -o compaction.kmem -- sh -c '
        grep pgmigrate_success /proc/vmstat
        scatter 16 /tmp/a; scatter 24 /tmp/b; echo 1 >/proc/sys/vm/compact_memory; rm /tmp/b
        scatter 16 /tmp/c; rm /tmp/c
        grep pgmigrate_success /proc/vmstat'""",
    "off": f"""KMEM_NO_PROBES=1 {RECORD} --backend perf -o off.kmem -- sh -c '
        cat {TOP}/kprobe_events; {ROUND}'""",
    "text": f"""cd {TOP}; mkdir instances/text; cd instances/text; echo stacktrace >trace_options
        [ ! -e options/hash-ptr ] || echo 0 >options/hash-ptr
        echo 1 >events/percpu/enable; [ ! -d events/vmalloc ] || echo 1 >events/vmalloc/enable
        {ROUND}; echo 0 >tracing_on; cat trace >/out/text.txt; cd ..; rmdir text""",
    "clean": f"cat {TOP}/kprobe_events",
    "killed": f"""for backend in {' '.join(BACKENDS)}; do
            {RECORD} --backend $backend --vmalloc -o /tmp/$backend.kmem & recorders="$recorders $!"
            until [ -s /tmp/$backend.kmem ]; do kill -0 $!; sleep 0.2; done
        done
        grep -c . {TOP}/kprobe_events
        kill -9 $recorders; wait
        {RECORD} --no-probes --percpu -d 0.1 -o /tmp/next.kmem
        cat {TOP}/kprobe_events; ls {TOP}/instances""",
}


@pytest.fixture(scope="module", params=MACHINES, ids=str)
def boot(lab, request, tmp_path_factory):
    machine = request.param
    put = [lab.compile(machine.arch, WORKLOADS / f"{name}.c") for name in ("scatter", "timerfds")]
    put.append(build_module(tmp_path_factory.mktemp("zoo"), "kmem_zoo", machine=machine))
    options = ["--append", "cma=32M"] if machine.suite == "sid" else []
    return lab.run(machine, STEPS, put=put, options=options)


def printed(boot, step):
    """Its lines, without the shell's word of a kill and the recorder's warnings."""
    return [line for line in boot.output(step).splitlines()
            if not re.search("Killed|warning:", line)]


def with_stacks(boot, backend):
    if (boot.machine.arch, backend) == ("armhf", "perf"):
        pytest.skip("this kernel's perf events give no stacks")
    return boot.capture(backend)


def blind_spots(capture):
    spots = report_json("info", capture)["blind_spots"]
    return {spot["name"] for spot in spots if spot["missed"] is None}


def truth(boot, backend):
    """From each function to its kind, and its bytes before and after the recording."""
    before, after = ([line.split() for line in (boot.out / f"{backend}.{end}").open()]
                     for end in ("before", "after"))
    return {old[0]: (old[1], int(old[2]), int(new[2])) for old, new in zip(before, after)}


def outstanding(capture):
    """Bytes by the module's function and kind, without what the allocators take for themselves."""
    found = collections.Counter()
    leaks = report_json("leaks", capture, "--by", "function,stack")
    for row in leaks["rows"]:
        # Some unwinders pass over the call site.
        kind = row["kind"]
        names = [row["function"] or "", *(frame["symbol"] or "" for frame in row["stack"])]
        ours = next((name for name in names if re.match("leak_|fine_", name)), None)
        behind = any(re.search("sheaf|pcs_replace", name) for name in names[:3])
        if kind == "page":
            behind = row["for_slab"] or any(re.match("_*(vmalloc|pcpu)", one) for one in names)
        if ours and not behind:
            found[ours.split(".")[0], kind] += row["bytes"]
    return found


@pytest.mark.parametrize("backend", BACKENDS)
def test_each_leak_has_the_bytes_that_the_module_counted(boot, backend):
    capture = with_stacks(boot, backend)
    found = outstanding(capture)
    unseen = {BULK_LEAKS[name] for name in blind_spots(capture)}
    assert not unseen or boot.machine.suite != "sid"
    leaks = {name: row for name, row in truth(boot, backend).items()
             if name.startswith("leak_") and name not in unseen}
    assert len(leaks) >= 24 and {kind for kind, *_ in leaks.values()} == set(KINDS)
    # The kernel takes these in larger units, or ahead of need; it also hands on heads of skbs.
    slack = {"leak_page_frag": 64 << 10, "leak_xarray": 2000, "leak_idr": 2000, "leak_skb": 16000}
    assert {name: found[name, kind] for name, (kind, *_) in leaks.items()} == {
        name: pytest.approx(after - before, abs=slack.get(name, 0))
        for name, (_, before, after) in leaks.items()}


@pytest.mark.parametrize("backend", BACKENDS)
def test_the_look_alikes_hold_no_more_than_they_say(boot, backend):
    found = outstanding(with_stacks(boot, backend))
    # The network stack keeps up to 64 heads of skbs for each CPU, and a tree its root.
    slack = {"fine_napi_skb": 128 * 512, "fine_xarray": 2000, "fine_idr": 2000}
    fine = {name: row for name, row in truth(boot, backend).items() if name.startswith("fine_")}
    assert len(fine) >= 24
    assert {name: found[name, kind] for name, (kind, _, level) in fine.items()
            if found[name, kind] > level + slack.get(name, 0) and name != "fine_dma_pool"} == {}
    assert found["fine_ring", "slab"] == fine["fine_ring"][2]


@pytest.mark.parametrize("backend", BACKENDS)
def test_areas_and_percpu_objects_have_their_callers_as_call_sites(boot, backend):
    leaks = report_json("leaks", boot.capture(backend), "--by", "function", "--module", "kmem_zoo")
    assert {row["function"] for row in leaks["percpu"]} == {"leak_percpu"}
    assert {row["function"] for row in leaks["vmalloc"]} == {
        "leak_vmalloc", "leak_vzalloc", "leak_vmalloc_user", "fine_vmalloc_ring"}


@pytest.mark.parametrize("backend", BACKENDS)
def test_bulk_and_rcu_frees_raise_no_error(boot, backend):
    assert [row for row in report_json("check", boot.capture(backend))["findings"]
            if row["severity"] == "error"] == []


def test_what_kfree_rcu_took_is_not_outstanding(boot):
    rows = report_json("stat", boot.capture("rcu"), "--by", "function", "--callsite",
                       "*timerfd_create*")["rows"]
    assert [(row["hits"], row["objects_outstanding"]) for row in rows] == [(2000, 0)]


def test_pages_stay_outstanding_through_a_compaction(boot):
    capture = boot.capture("compaction")
    before, after = map(int, re.findall(r"success (\d+)", boot.output("compaction")))
    assert 200 < len(script_events(capture, "-e", "kmem_probe:page_move")) <= after - before
    rows = report_json("leaks", capture, "--page", "--comm", "scatter", "--by", "stack")["page"]
    held = sum(row["bytes"] for row in rows if not row["for_slab"] and any(
        (frame["symbol"] or "").startswith("shmem_") for frame in row["stack"]))
    assert held == pytest.approx(16 * MIB, rel=0.01)


def test_doctor_lists_no_blind_spot_that_the_capture_lacks(boot):
    checks = {check["name"]: check for check in json.loads(boot.output("doctor"))["checks"]}
    assert [checks[name]["status"] for name in ("vmalloc", "kfree_rcu", "page_move")] == ["ok"] * 3
    assert {name for name in BULK_LEAKS if checks[name]["status"] != "ok"} <= blind_spots(
        boot.capture("perf"))


def test_without_probes_none_is_placed_and_the_capture_says_so(boot):
    assert printed(boot, "off") == []
    spots = blind_spots(boot.capture("off"))
    assert {"kfree_rcu", "slab_free_bulk", "page_move"} <= spots
    assert ("vmalloc" in spots) == (boot.machine.suite != "sid")


@pytest.mark.parametrize("file", ["off.kmem", "text.txt"])
def test_tracepoints_alone_give_percpu_objects_and_lately_areas(boot, file):
    boot.output(file.split(".")[0])
    leaks = report_json("leaks", boot.out / file, "--by", "function", "--callsite", "leak_*")
    assert ("vmalloc" in leaks) == (boot.machine.suite == "sid")
    found = {row["function"]: row["bytes"] for kind in KINDS[2:] for row in leaks.get(kind, [])}
    assert found == {name: (after - before) // ROUNDS
                     for name, (kind, before, after) in truth(boot, "perf").items()
                     if kind in KINDS[2:] and kind in leaks and name.startswith("leak_")} != {}


def test_dma_buffers_from_cma_are_followed(boot):
    if boot.machine.suite != "sid":
        pytest.skip("this kernel is not booted with CMA")
    events = script_events(boot.capture("perf"), "-e", "kmem_probe:page_alloc_contig")
    assert sum(1 << event["fields"]["order"] for event in events) == 2 * ROUNDS * 8


def test_no_probe_is_left_even_after_a_kill(boot):
    assert boot.output("clean") == ""
    placed, *left = printed(boot, "killed")
    assert int(placed) >= 8 and left == []
