"""--scan under stock kernels. What is lost and what is held is written in the two modules."""

import json
import re

import pytest

from guest_lab import BPF_MACHINES, Machine, build_module
from support import WORKLOADS, report, report_json

RECORD = "kmem-archive record -a -g --scan --objects none"
RUN = "/sys/module/kmem_lost/parameters/run"
ROUND = "echo 1 >/sys/module/kmem_zoo/parameters/round"
# The calls of each, and the allocations of a call. An area comes with its vm_struct.
LOST = {"lost_small": (2000, 1), "lost_large": (100, 1), "lost_page": (500, 1),
        "lost_block": (100, 1), "lost_area": (200, 2), "lost_percpu": (200, 1),
        "lost_cycle": (200, 6)}
HELD = {name: 300 for name in ("held_list", "held_middle", "held_page", "held_area", "held_percpu",
                               "held_by_object")}
NAMED = {name: 200 for name in ("named_by_pfn", "named_by_short_pfn", "named_by_dma",
                                "named_object_by_dma")}
GONE = {"gone_by_rcu": 1500, "gone_in_bulk": 400}
CALLBACKS = 16000


def calls(*tables):
    counts = {name: count if isinstance(count, int) else count[0]
              for table in tables for name, count in table.items()}
    return "; ".join(f"echo {name} {count} >{RUN}" for name, count in counts.items())


STEPS = {
    "load": f"""insmod /in/kmem_lost.ko; insmod /in/kmem_zoo.ko
        echo lost_callback {CALLBACKS} >{RUN}""",
    "doctor": "kmem-archive doctor --json",
    "holders": "kmem-archive snapshot --scan -o holders.kmem",
    "planted": f"{RECORD} -o planted.kmem -- sh -c '{calls(GONE, LOST, HELD, NAMED)}'",
    "zoo": f"""{RECORD} -o zoo.kmem -- sh -c 'for i in 1 2 3 4; do {ROUND}; done'
        cat /proc/kmem_zoo >zoo.truth""",
    # Without probes no event tells of these frees.
    "unseen": f"{RECORD} --no-probes -o unseen.kmem -- sh -c '{calls(GONE)}; sleep 6'",
}


@pytest.fixture(scope="module", params=BPF_MACHINES, ids=str)
def boot(lab, request, tmp_path_factory):
    machine = request.param
    lab.program(machine.arch)
    put = [build_module(tmp_path_factory.mktemp(name), name, machine=machine)
           for name in ("kmem_lost", "kmem_zoo")]
    return lab.run(machine, STEPS, put=put)


def suspects(capture, module=None):
    return {row["function"]: row for row in report_json("leaks", capture)["suspects"]
            if module is None or row["module"] == module}


def test_what_was_dropped_is_unreferenced(boot):
    found = suspects(boot.capture("planted"), "kmem_lost")
    planted = {name: count * each for name, (count, each) in LOST.items()}
    assert {name: (found[name]["verdict"], found[name]["objects"]) for name in LOST} == {
        name: ("unreferenced", count) for name, count in planted.items()}
    proven = {name: found[name]["scan"]["unreferenced"] for name in LOST}
    print(boot.machine, sum(proven.values()), "of", sum(planted.values()), proven)
    assert sum(proven.values()) >= 0.99 * sum(planted.values())
    assert {name for name in LOST if proven[name] < 0.95 * planted[name]} == set()


def test_what_is_held_is_referenced_and_the_report_says_from_where(boot):
    found = suspects(boot.capture("planted"), "kmem_lost")
    assert {name: found[name]["scan"] for name in HELD} == {
        name: {"freed": 0, "referenced": count * (1 + (name == "held_area")), "unreferenced": 0,
               "unknown": 0}
        for name, count in HELD.items()}
    named = boot.machine.arch != "arm64"  # That kernel lists no variables.
    first = {name: found[name]["referenced_from"][0] for name in HELD}
    assert first["held_list"] == {"place": "symbol", "symbol": "hoard" if named else None,
                                  "cache": None, "function": None, "module": "kmem_lost",
                                  "objects": 300}
    assert (first["held_by_object"]["cache"], first["held_by_object"]["function"]) == (
        "kmalloc-512", "make_carrier")
    assert all(any((source["symbol"] or "").startswith("kept" if named else "") and
                   (source["place"], source["module"]) == ("symbol", "kmem_lost")
                   for source in found[name]["referenced_from"])
               for name in ("held_middle", "held_page", "held_area", "held_percpu"))


def test_what_only_a_number_names_is_unknown(boot):
    found = suspects(boot.capture("planted"), "kmem_lost")
    assert {name: found[name]["scan"]["unreferenced"] for name in NAMED} == dict.fromkeys(NAMED, 0)
    assert all(found[name]["scan"]["unknown"] >= 0.9 * count for name, count in NAMED.items())


@pytest.mark.parametrize("step", ["planted", "unseen"])
def test_what_rcu_or_a_bulk_call_freed_is_not_outstanding(boot, step):
    rows = report_json("stat", boot.capture(step), "--slab", "--by", "function",
                       "--callsite", "gone_*")["rows"]
    assert {row["function"]: (row["hits"], row["objects_outstanding"]) for row in rows} == {
        "gone_by_rcu": (1500, 0), "gone_in_bulk": (1600, 0)}


def test_every_allocator_and_helper(boot):
    found = suspects(boot.capture("zoo"), "kmem_zoo")
    fates = {line.split()[0]: line.split()[3] for line in (boot.out / "zoo.truth").open()}
    lost = [name for name, fate in fates.items() if fate == "lost"]
    accused = {name for name, row in found.items() if row["verdict"] == "unreferenced"}
    # By chance, some number may be the pfn of each of a few blocks.
    assert accused <= set(lost)
    assert all(found[name]["scan"]["unknown"] == found[name]["objects"] <= 8
               for name in set(lost) - accused)
    proven, all_lost = (sum(found[name]["scan"]["unreferenced"] for name in lost),
                        sum(found[name]["objects"] for name in lost))
    print(boot.machine, proven, "of", all_lost)
    assert proven >= 0.99 * all_lost


@pytest.mark.parametrize("step", ["planted", "zoo", "unseen"])
def test_nothing_of_the_kernel_is_unreferenced(boot, step):
    assert [row for row in suspects(boot.capture(step)).values()
            if row["verdict"] == "unreferenced" and row["module"] is None] == []


def test_an_old_leak_heads_the_holders(boot):
    assert report_json("account", boot.capture("holders"))["holders"][0] == {
        "cache": "kmalloc-1k", "symbol": "on_item_done", "module": "kmem_lost",
        "objects": pytest.approx(CALLBACKS, abs=8),
        "bytes": pytest.approx(CALLBACKS << 10, abs=8192)}


def test_doctor_says_that_a_scan_works(boot):
    checks = {check["name"]: check for check in json.loads(boot.output("doctor"))["checks"]}
    assert checks["scan"]["status"] == "ok"


BUSY_RUNS = 10


@pytest.mark.parametrize("machine", BPF_MACHINES, ids=str)
def test_a_busy_machine_with_no_leak_has_nothing_unreferenced(lab, machine):
    churn = lab.compile(machine.arch, WORKLOADS / "churn.c")
    boot = lab.run(machine, {"busy": f"""ip link set lo up; mkdir /tmp/churn
        while :; do churn 200 /tmp/churn; done & load=$!
        while :; do ls -lR /sys/devices/system /proc/self/ | wc; unshare -n true
            ping -c 1 -q 127.0.0.1; sleep 2 & usleep 100000; done >/dev/null 2>&1 & load="$load $!"
        for run in $(seq {BUSY_RUNS}); do {RECORD} -d 3 -o $run.kmem; done
        kill $load"""}, put=[churn], options=["--timeout", "1800"])
    assert re.findall(r"(\d+) are unreferenced", boot.output("busy")) == ["0"] * BUSY_RUNS
    referenced = []
    for run in range(1, BUSY_RUNS + 1):
        leaks = report_json("leaks", boot.out / f"{run}.kmem")
        assert [row for row in leaks["suspects"] if row["verdict"] == "unreferenced"] == []
        assert [notice for notice in leaks["notices"] if notice["kind"].startswith("scan_")] == []
        referenced.append(sum(row["scan"]["referenced"] for row in leaks["suspects"]))
    assert min(referenced) > 0 and sum(referenced) > 100 * BUSY_RUNS


MANY = 1_000_000
LIMITS = {
    "load": "insmod /in/kmem_lost.ko",
    "reuse": f"""mkfifo /tmp/go; (read go </tmp/go; sleep 1.3; echo lost_from_list 2000 >{RUN}) &
        {RECORD} -o reuse.kmem -- sh -c 'echo held_list 3000 >{RUN}; echo >/tmp/go'; wait""",
    "interrupted": f"""{RECORD} -o interrupted.kmem \\
            -- sh -c 'echo lost_small 100 >{RUN}; touch /tmp/done' &
        until [ -e /tmp/done ]; do sleep 0.1; done; sleep 3; kill -TERM $!; wait $!""",
    "given": f"""cat /sys/kernel/btf/vmlinux >/tmp/btf
        mount --bind /dev/null /sys/kernel/btf/vmlinux
        {RECORD} -k /tmp/btf -o given.kmem -- sh -c 'echo lost_small 100 >{RUN}'""",
    "without": f"""{RECORD} -o without.kmem -- sh -c 'echo started >&2; echo lost_small 100 >{RUN}'
        umount /sys/kernel/btf/vmlinux""",
    "speed": f"""mkdir /tmp/files; mount -t tmpfs -o nr_inodes=0 none /tmp/files
        (cd /tmp/files; seq 300000 | xargs touch)
        {RECORD} -o speed.kmem -- sh -c 'echo lost_small 1000 >{RUN}'
        od -v -A n -t u8 -w56 -j 64 -N 560 /proc/kcore |
            awk '$4 == 1048576 {{ print $2, int($5 / 1048576) }}' | {{
            read offset mib; echo "$mib MiB of RAM"
            time -f 'dd took %e s' dd if=/proc/kcore of=/dev/null bs=1M count=$mib \\
                iflag=skip_bytes skip=$offset; }}
        umount /tmp/files""",
    "many": f"""time -f '%M KiB' {RECORD} --slab -o many.kmem \\
            -- sh -c 'echo held_list {MANY} >{RUN}'""",
    "locked": """mount -t securityfs none /sys/kernel/security || true
        echo confidentiality >/sys/kernel/security/lockdown
        kmem-archive snapshot --scan -o locked.kmem; kmem-archive doctor || true""",
}


@pytest.fixture(scope="module")
def limits(lab, tmp_path_factory):
    lab.program("amd64")
    put = [build_module(tmp_path_factory.mktemp("lost"), "kmem_lost")]
    return lab.run(Machine("amd64"), LIMITS, put=put)


def notices(capture, view="leaks"):
    return {notice["kind"]: notice["message"] for notice in report_json(view, capture)["notices"]}


def test_an_object_that_a_leak_takes_during_the_scan_is_freed(limits):
    capture = limits.capture("reuse")
    assert suspects(capture)["held_list"]["scan"] == {
        "freed": 2000, "referenced": 1000, "unreferenced": 0, "unknown": 0}


def test_an_interrupted_scan_leaves_a_whole_capture_and_accuses_nobody(limits):
    capture = limits.capture("interrupted")
    report("verify", capture)
    assert "scan_interrupted" in notices(capture)
    assert suspects(capture)["lost_small"]["scan"]["unreferenced"] == 0


def test_layouts_may_come_from_a_file(limits):
    assert suspects(limits.capture("given"))["lost_small"]["scan"]["unreferenced"] >= 97


def test_without_layouts_it_says_so_first_and_accuses_nobody(limits):
    assert re.search(r"warning: the scan can tell only what is free.*-k.*started",
                     limits.output("without"), re.S)
    assert suspects(limits.capture("without"))["lost_small"]["scan"] == {
        "freed": 0, "referenced": 0, "unreferenced": 0, "unknown": 100}


def test_a_pass_takes_at_most_twice_as_long_as_dd(limits):
    text = limits.output("speed")
    print(text)
    assert int(re.search(r"(\d+) MiB of RAM", text)[1]) > 1000
    assert suspects(limits.capture("speed"))["lost_small"]["verdict"] == "unreferenced"
    three_passes = float(re.search(r"the scan read .* in ([\d.]+) s;", text)[1])
    assert three_passes / 3 <= 2 * float(re.search(r"dd took ([\d.]+) s", text)[1])


def test_memory_follows_the_objects(limits):
    text = limits.output("many")
    print(text)
    # BusyBox takes the kernel's KiB for pages.
    assert int(re.search(r"(\d+) KiB\n", text)[1]) * 1024 / 4 <= 64e6 + 32 * MANY
    held = suspects(limits.capture("many"))["held_list"]
    assert held["scan"]["referenced"] == held["objects"] > 0.9 * MANY


def test_lockdown_is_named_and_heeded(limits):
    assert re.search(r"scan +missing.*kcore", limits.output("locked"))
    assert "lockdown" in notices(limits.capture("locked"), "account")["scan_limited"]
    assert report_json("account", limits.capture("locked"))["holders"] == []
