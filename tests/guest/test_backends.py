"""The BPF backend writes what perf and tracefs write, and misses nothing in silence.

All three record the same run, so the other two are its oracle. What fires no tracepoint is held
against the counts of module/kmem_zoo.c.
"""

import collections
import itertools
import json

import pytest

from guest_lab import BPF_MACHINES, build_module
from recording import counted_events
from support import WORKLOADS, notice_kinds, report_json, script_events
from test_allocators import blind_spots, outstanding, truth, zoo_step

RECORD = "kmem-archive record -q --objects none"
BPF = f"{RECORD} --backend bpf"
CPU = "/sys/devices/system/cpu/cpu1/online"
REPLUG = f"echo 0 >{CPU}; echo 1 >{CPU}"
KEPT = 173
LEAK = f"eventfds 600 {KEPT} 500"

STEPS = {
    # The guest boots with one CPU, so the other has no ring of its own at first.
    # Before Linux 5.11 the rings count against the locked memory of all of root's BPF programs.
    "hotplug": f"""ulimit -l unlimited
        {BPF} --slab --grace 0.2 -o hotplug.kmem -- bpf_on kmem/kfree sh -c '
        echo 1 >{CPU}; {REPLUG}; taskset 2 sh -c "{LEAK}; true"'""",
    "together": "mkdir /tmp/churn\n" + " ".join(
        f"{RECORD} -a -g --no-probes -m 16M --backend {backend} -o {backend}-all.kmem --"
        for backend in ("tracefs", "perf", "bpf")) + " sh -c 'churn 300 /tmp/churn; true'",
    "own": f"counted 50 & {BPF} --slab --no-probes --own-only -o own.kmem -- counted 100; wait",
    "full": f"""{BPF} -e kmem:kmalloc -m 16K --own-only -o full.kmem -- sh -c '
        kill -STOP $PPID; counted 2000; kill -CONT $PPID'""",
    "load": "insmod /in/kmem_zoo.ko",
    "bpf": zoo_step("bpf"),
    "doctor": "kmem-archive doctor --json",
    "default": f"{RECORD} --vmalloc --grace 0 -o default.kmem -- true",
    "no-probes": f"{RECORD} --percpu --no-probes --grace 0 -o no-probes.kmem -- true",
    "no-btf": f"""mount -t tmpfs none /sys/kernel/btf
        {RECORD} --vmalloc --grace 0 -o no-btf.kmem -- true""",
    "refused": f"{BPF} --vmalloc -o refused.kmem -- true",
    "left": "cat /sys/kernel/tracing/kprobe_events; sleep 1; ! grep bpf_prog.*kmem /proc/kallsyms",
}


@pytest.fixture(scope="module", params=BPF_MACHINES, ids=str)
def boot(lab, request, tmp_path_factory):
    machine = request.param
    put = [lab.compile(machine.arch, WORKLOADS / f"{name}.c", flags=["-pthread"])
           for name in ("churn", "counted", "eventfds", "bpf_on")]
    put.append(build_module(tmp_path_factory.mktemp("zoo"), "kmem_zoo", machine=machine))
    return lab.run(machine, STEPS, put=put, options=["--append", "maxcpus=1"])


@pytest.fixture(scope="module")
def together(boot):
    """From each backend to its events of churn."""
    boot.output("together")
    events = {backend: script_events(boot.out / f"{backend}-all.kmem")
              for backend in ("bpf", "perf", "tracefs")}
    tids = {event["tid"] for event in events["perf"] if event["comm"] == "churn"}
    return {backend: [event for event in all_events if event["tid"] in tids]
            for backend, all_events in events.items()}


def identity(event):
    """Without the CPU: a task may move between one tracer's turn and the next."""
    fields = {name: str(value) for name, value in event["fields"].items()
              if not name.startswith("common_")}
    return event["event"], event["tid"], *sorted(fields.items())


def assert_same(ours, theirs):
    ours, theirs = collections.Counter(ours), collections.Counter(theirs)
    assert (list(ours - theirs)[:3], list(theirs - ours)[:3]) == ([], [])


@pytest.mark.parametrize("peer", ["perf", "tracefs"])
def test_every_event_is_the_peers(boot, together, peer):
    assert len(together[peer]) > 10000
    assert_same(map(identity, together["bpf"]), map(identity, together[peer]))
    info = report_json("info", boot.out / "bpf-all.kmem")
    assert (info["recording"]["source"], info["events"]["losses"]) == ("bpf", [])


def test_every_stack_is_perfs(together):
    def with_stack(event):
        frames = [frame for frame in event["stack"]
                  if not (frame["symbol"] or "").startswith("__traceiter_")]
        # On arm64 perf has the function of the tracepoint twice.
        first = frames[0]["symbol"] if frames else None
        rest = itertools.dropwhile(lambda frame: first and frame["symbol"] == first, frames)
        return identity(event), first, *(frame["address"] for frame in rest)

    assert sum(len(event["stack"]) > 4 for event in together["perf"]) > 4000
    assert_same(map(with_stack, together["bpf"]), map(with_stack, together["perf"]))


def test_events_are_in_time_order_and_pair_up(boot, together):
    times = [event["time_ns"] for event in together["bpf"]]
    assert times == sorted(times)

    def findings(backend):
        rows = report_json("check", boot.out / f"{backend}-all.kmem", "--comm", "churn",
                           status=None)["findings"]
        return {row["kind"] for row in rows if row["severity"] == "error"}

    assert findings("bpf") <= findings("perf")


def test_neither_hotplug_nor_another_tracer_hides_anything(boot):
    capture = boot.capture("hotplug")
    leaks = report_json("leaks", capture, "--callsite", "do_eventfd")
    assert [row["objects"] for row in leaks["slab"]] == [KEPT]
    assert report_json("info", capture)["events"]["losses"] == []
    assert not {"lost", "bpf_attached", "cpus_changed"} & set(notice_kinds(leaks))


def test_the_scope_is_the_command_with_its_threads_and_children(boot):
    events = counted_events(boot.capture("own"))
    assert list(collections.Counter(event["tid"] for event in events).values()) == [100] * 4
    assert {event["comm"] for event in events} == {"counted"}
    assert boot.output("own") == ""


def test_what_a_full_ring_turned_away_is_counted(boot):
    counts = report_json("info", boot.capture("full"))["events"]
    kept = len(counted_events(boot.capture("full")))
    assert kept < 4000 and counts["lost_is_exact"]
    # The shell and exec allocate a little too.
    assert 4 * 2000 <= kept + counts["lost"] <= 4 * 2000 + 500


def test_each_leak_has_the_bytes_that_the_module_counted(boot):
    capture = boot.capture("bpf")
    assert blind_spots(capture) == set()
    found = outstanding(capture)
    leaks = {name: row for name, row in truth(boot, "bpf").items() if name.startswith("leak_")}
    assert {"leak_bulk_slab", "leak_vmalloc", "leak_percpu"} <= set(leaks)
    # The kernel takes these in larger units, or ahead of need; it also hands on heads of skbs.
    slack = {"leak_page_frag": 64 << 10, "leak_xarray": 2000, "leak_idr": 2000, "leak_skb": 16000}
    assert {name: found[name, kind] for name, (kind, *_) in leaks.items()} == {
        name: pytest.approx(after - before, abs=slack.get(name, 0))
        for name, (_, before, after) in leaks.items()}


def test_bulk_and_rcu_frees_end_their_objects(boot):
    found = outstanding(boot.capture("bpf"))
    fine = {name: row for name, row in truth(boot, "bpf").items()
            if name.startswith("fine_") and ("bulk" in name or "rcu" in name or "vmalloc" in name)}
    assert len(fine) >= 4
    assert [name for name, (kind, _, level) in fine.items() if found[name, kind] > level] == []


def test_doctor_finds_the_backend(boot):
    doctor = json.loads(boot.output("doctor"))
    assert doctor["backend"] == "bpf"
    assert {check["name"] for check in doctor["checks"] if check["status"] != "ok"} == {
        "boot_events"}


def test_it_is_the_default_and_gives_way_where_it_cannot_work(boot):
    sources = [report_json("info", boot.capture(step))["recording"]["source"]
               for step in ("default", "no-probes", "no-btf")]
    assert sources == ["bpf", "perf", "perf"]
    assert "CONFIG_DEBUG_INFO_BTF" in boot.output("refused", status=125)


def test_nothing_is_left_in_the_kernel(boot):
    assert boot.output("left") == ""
