"""Real incidents of known cause, and what `oom` makes of the kernel's log of each."""

import pytest

from guest_lab import Machine, build_module
from support import ROOT, report_json

MIB = 1 << 20
PLANTED_MIB = 200
MACHINES = [Machine("amd64"), Machine("amd64", "bullseye"), Machine("amd64", "sid")]
KILLED = "|| test $? = 137"
# The kernel reports one failed allocation in ten seconds.
FAILS = "sleep 10; insmod /in/kmem_hog.ko how={} mib=4096; rmmod kmem_hog"
LEAKS = f"insmod /in/kmem_hog.ko how={{}} mib={PLANTED_MIB}; hog anon 0 {KILLED}; rmmod kmem_hog"

# Step: commands, kind, cause, and the line of the balance sheet that has the planted memory.
ANY_KERNEL = {
    "user": (f"hog anon 0 {KILLED}", "oom_kill", "user_memory", None),
    "tmpfs": (f"""mount -t tmpfs -o size=1g tmp /mnt
                  dd if=/dev/zero of=/mnt/file bs=1M count={PLANTED_MIB}
                  hog anon 0 {KILLED}; umount /mnt""", "oom_kill", "shmem", "shmem"),
    "messages": (f"""unshare -i sh -c 'echo 1000000000 >/proc/sys/kernel/msgmnb
                                       hog messages {PLANTED_MIB} {KILLED}'""",
                 "oom_kill", "slab", "slab_unreclaimable"),
    "pipes": (f"hog pipes {PLANTED_MIB} {KILLED}", "oom_kill", "unaccounted", "unaccounted"),
    "tables": (f"hog tables {PLANTED_MIB} {KILLED}", "oom_kill", "page_tables", "page_tables"),
    "huge": (f"""echo {PLANTED_MIB // 2} >/proc/sys/vm/nr_hugepages
                 hog anon 0 {KILLED}; echo 0 >/proc/sys/vm/nr_hugepages""",
             "oom_kill", "hugetlb", "hugetlb"),
    "cgroup": (f"""mount -t cgroup2 none /sys/fs/cgroup; cd /sys/fs/cgroup
                   echo +memory >cgroup.subtree_control; mkdir small; echo 32M >small/memory.max
                   sh -c 'echo $$ >small/cgroup.procs; exec hog anon 0' {KILLED}""",
               "cgroup_oom", "cgroup_limit", None),
    "sysrq": ("""sleep 60 & echo 1000 >/proc/$!/oom_score_adj
                 echo f >/proc/sysrq-trigger; wait $! || true""", "oom_kill", "unknown", None),
}
WITH_MODULE = {
    "slab": (LEAKS.format("slab"), "oom_kill", "slab", "slab_unreclaimable"),
    "pages": (LEAKS.format("pages"), "oom_kill", "unaccounted", "unaccounted"),
    "fragments": (FAILS.format("fragments"), "allocation_failure", "fragmentation", None),
    "atomic": (FAILS.format("atomic"), "allocation_failure", "no_wait", None),
    "dma": (FAILS.format("dma"), "allocation_failure", "zone", None),
    "vmalloc": (FAILS.format("vmalloc"), "allocation_failure", "too_large", None),
}


def cases(machine):
    """The module is built for the stock kernel alone."""
    return ANY_KERNEL if machine.suite else ANY_KERNEL | WITH_MODULE


@pytest.fixture(scope="module", params=MACHINES, ids=str)
def boot(request, lab, tmp_path_factory):
    machine = request.param
    put = [lab.compile("amd64", ROOT / "tests/guest/incidents/hog.c")]
    if not machine.suite:
        put.append(build_module(tmp_path_factory.mktemp("module"), "../incidents/kmem_hog",
                                "kmem_hog"))
    steps = {"meminfo": "dmesg -n 1; cat /proc/meminfo"}
    for name, (commands, *_) in cases(machine).items():
        steps[name] = f"dmesg -c >/dev/null\n{commands}\nsleep 1; dmesg >/out/{name}.txt"
    return lab.run(machine, steps, put=put, options=["--memory", "384"])


def first_incident(boot, step):
    boot.output(step)
    report = report_json("oom", boot.out / f"{step}.txt")
    assert not {"unread_lines", "incomplete_report"} & {each["kind"] for each in report["notices"]}
    return report["incidents"][0]


def test_each_incident_gets_its_cause(boot):
    found = {step: first_incident(boot, step) for step in cases(boot.machine)}
    assert {step: (each["kind"], each["cause"]) for step, each in found.items()} == {
        step: (kind, cause) for step, (_, kind, cause, _) in cases(boot.machine).items()}


def test_the_balance_sheet_has_what_was_planted(boot):
    def lines(step):
        incident = first_incident(boot, step)
        assert incident["total_bytes"] == int(boot.output("meminfo").split()[1]) * 1024
        return {"unaccounted": incident["unaccounted_bytes"],
                **{line["name"]: line["bytes"] for line in incident["lines"]}}

    usual = lines("user")
    for step, (*_, line) in cases(boot.machine).items():
        if line:
            grown = lines(step)[line] - usual.get(line, 0)
            assert grown == pytest.approx(PLANTED_MIB * MIB, rel=0.05), step
