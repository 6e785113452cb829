"""`kmem-archive snapshot` under real kernels, and the accounts that its captures give."""

import re
import sys

import pytest

from guest_lab import Machine, build_module
from support import ROOT, notice_kinds, report, report_json

sys.path.insert(0, str(ROOT / "spec/reader"))
from kmem_capture import Capture  # noqa: E402

MIB = 2**20
MACHINES = [Machine("s390x"), Machine("amd64"), Machine("armhf"), Machine("ppc64el"),
            Machine("amd64", "bullseye"), Machine("amd64", "sid")]
V2 = """mount -t cgroup2 none /sys/fs/cgroup
echo +memory >/sys/fs/cgroup/cgroup.subtree_control
"""
V1 = "mount -t cgroup -o memory none /sys/fs/cgroup\n"


def dying(count):
    """A page of tmpfs keeps the cgroup that it is charged to."""
    return f"""for i in $(seq {count}); do
    mkdir /sys/fs/cgroup/$i
    sh -c "echo 0 >/sys/fs/cgroup/$i/cgroup.procs; echo x >/tmp/dying-$i"
    rmdir /sys/fs/cgroup/$i
done
"""


def snapshots_of(path):
    """The files of each snapshot, by the reader that shares nothing with the writer."""
    return [{name: text.decode() for name, text in snapshot.files}
            for snapshot in Capture(path.read_bytes()).snapshots()]


def lines_of(account):
    return {line["name"]: line["bytes"] for line in account["lines"]}


@pytest.fixture(scope="module", params=MACHINES, ids=str)
def boot(request, lab):
    return lab.run(request.param, {
        "idle": V2 + "kmem-archive snapshot -o idle.kmem; cat /proc/meminfo >meminfo",
        "filled": dying(20) + "dd if=/dev/zero of=/tmp/file bs=1M count=64\n"
                              "kmem-archive snapshot -o filled.kmem\n"
                              "cat /sys/fs/cgroup/cgroup.stat >cgroup.stat",
        "user": """echo 'user:x:1000:1000::/:/bin/sh' >/etc/passwd; chmod 755 / /in
            su user -c '/in/kmem-archive snapshot -o -' >user.kmem""",
        "oom": """echo 'a private line' >/dev/kmsg
            mkdir /sys/fs/cgroup/small; echo 8M >/sys/fs/cgroup/small/memory.max
            sh -c 'echo 0 >/sys/fs/cgroup/small/cgroup.procs
                   exec dd if=/dev/zero of=/dev/null bs=64M count=1' || true
            echo h >/proc/sysrq-trigger
            kmem-archive snapshot --every 500ms -d 1.5s -o oom.kmem; dmesg >dmesg""",
        "recorded": "kmem-archive record --own-only -o recorded.kmem -- true"})


def test_under_two_percent_of_an_idle_machine_is_unaccounted(boot):
    account = report_json("account", boot.capture("idle"))
    total = int(re.search(r"MemTotal: +(\d+)", (boot.out / "meminfo").read_text())[1]) * 1024
    assert account["total_bytes"] == total
    assert sum(lines_of(account).values()) + account["unaccounted_bytes"] == total
    assert abs(account["unaccounted_bytes"]) < 0.02 * total
    assert 0 < lines_of(account)["driver_pages"] < 0.02 * total
    assert any(cache["aliases"] for cache in account["caches"])


def test_the_census_has_every_page_of_memtotal_once(boot):
    [files] = snapshots_of(boot.capture("idle"))
    outside = 1 << 20 | 1 << 32  # Holes and reserved pages.
    rows = [line.split() for line in files["kpageflags"].splitlines()]
    pages = sum(int(count) for flags, _, count in rows if not int(flags, 16) & outside)
    target = report_json("info", boot.capture("idle"))["target"]
    assert pages * target["page_size"] == pytest.approx(target["memory_bytes"], rel=0.002)


def test_a_tmpfs_file_and_dying_cgroups_show(boot):
    before, after = (report_json("account", boot.capture(step)) for step in ("idle", "filled"))
    # Linux 7.2 hands the pages to the parent, and lets the cgroups go.
    held = 0 if boot.machine.suite == "sid" else 20
    assert f"nr_dying_descendants {held}\n" in (boot.out / "cgroup.stat").read_text()
    assert (before["dying_cgroups"], after["dying_cgroups"]) == (0, held)
    change = {name: size - lines_of(before).get(name, 0) for name, size in lines_of(after).items()}
    assert change["shmem"] == pytest.approx(64 * MIB, rel=0.05)
    assert abs(change["driver_pages"]) < 0.05 * 64 * MIB


def test_without_root_it_stores_what_it_may_and_names_the_rest(boot):
    assert re.search(r"warning: .*slabinfo.*kpageflags.*as root", boot.output("user"))
    account = report_json("account", boot.capture("user"))
    assert account["caches"] == [] and "driver_pages" not in lines_of(account)
    assert lines_of(account)["shmem"] > 64 * MIB and account["cgroups"]
    assert "snapshot_incomplete" in notice_kinds(account)


def test_a_series_keeps_the_report_of_a_kill_once_and_no_other_line(boot):
    series = snapshots_of(boot.capture("oom"))
    assert 2 <= len(series) <= 4
    printed = (boot.out / "dmesg").read_text()
    whole = re.search(r"^.* invoked oom-killer:(?s:.*?)Killed process .*\n", printed, re.M)[0]
    kept = "".join(files["kernel_log"] for files in series)
    # dmesg cuts the one long message of the cgroup's counters, and /dev/kmsg does not.
    kept, whole = (re.sub(r"(?m)^.*oom_reaper.*\n|^\[.*\] \w+ \d+\n", "", text)
                   for text in (kept, whole))
    assert kept == whole and "a private line" in printed and "sysrq" in printed


def test_a_recording_has_the_same_files_at_both_ends(boot):
    [alone] = snapshots_of(boot.capture("idle"))
    start, end = snapshots_of(boot.capture("recorded"))
    assert start.keys() == end.keys() == alone.keys()
    assert "driver_pages" in lines_of(report_json("account", boot.capture("recorded")))


# What the module takes of each kind, in MiB. The amounts differ, so that none passes for another.
PLANTED = {"slab": 200, "vmalloc": 120, "percpu": 100, "pages": 150, "compound": 70,
           "large_kmalloc": 60}
TMPFS_MIB, DYING_CGROUPS = 180, 200


@pytest.fixture(scope="module")
def planted(lab, tmp_path_factory):
    lab.program("amd64")
    module = build_module(tmp_path_factory.mktemp("module"), "kmem_planted")
    take = "".join(f"echo {mib} >/sys/module/kmem_planted/parameters/{kind}\n"
                   for kind, mib in PLANTED.items())
    return lab.run(Machine("amd64"), {
        "before": V1 + "insmod /in/kmem_planted.ko; kmem-archive snapshot -o before.kmem",
        "after": take + dying(DYING_CGROUPS) + f"""
            dd if=/dev/zero of=/tmp/file bs=1M count={TMPFS_MIB}
            kmem-archive snapshot -o after.kmem""",
        "stopped": """echo earlier >stopped.kmem
            kmem-archive snapshot --every 1h -o stopped.kmem &
            until [ -e stopped.kmem.old ] && [ $(stat -c %s stopped.kmem) -gt 8192 ]; do
                sleep 0.1
            done
            kill -TERM $!; wait $!; stat -c %a stopped.kmem""",
        "killed": """kmem-archive snapshot --every 1ms -o killed.kmem &
            for count in 8 28; do
                until [ $(tar tf killed.kmem 2>/dev/null | wc -l) -gt $count ]; do sleep 1; done
                grep VmHWM /proc/$!/status
            done
            kill -KILL $!""",
        "full": """mount -t tmpfs -o size=32k none /mnt
            kmem-archive snapshot --every 1ms -o /mnt/full.kmem || echo "status $?"
            cp /mnt/full.kmem .; echo earlier >/mnt/full.kmem
            head -c 24k /dev/zero >/mnt/rest
            kmem-archive snapshot -o /mnt/full.kmem || cat /mnt/full.kmem""",
    }, put=[module], options=["--memory", "2048"])


def test_diff_gives_what_was_planted_under_its_line_cache_or_caller(planted):
    diff = report_json("diff", planted.capture("before"), planted.capture("after"))["account"]

    def grown(rows, key, name):
        [row] = [row for row in diff[rows] if row[key] == name]
        return row["bytes_change"] / MIB

    # The per-CPU allocator keeps its own books in vmalloc.
    books = grown("vmalloc", "caller", "pcpu_create_chunk")
    # A constructor's cache has a word after each object, so 15 and not 16 fit a slab.
    slabs = PLANTED["slab"] * 16 / 15
    assert {
        "cache": grown("caches", "cache", "planted_cache"),
        "caller": grown("vmalloc", "caller", "planted_vmalloc"),
        **{name: grown("lines", "name", name)
           for name in ("slab_unreclaimable", "vmalloc", "percpu", "driver_pages", "shmem")},
    } == pytest.approx({
        "cache": slabs, "caller": PLANTED["vmalloc"],
        "slab_unreclaimable": slabs + PLANTED["large_kmalloc"],
        "vmalloc": PLANTED["vmalloc"] + books, "percpu": PLANTED["percpu"],
        "driver_pages": PLANTED["pages"] + PLANTED["compound"], "shmem": TMPFS_MIB}, rel=0.05)


def test_dying_cgroups_of_version_1_are_counted_and_nothing_is_left_over(planted):
    before, after = (report_json("account", planted.capture(step)) for step in ("before", "after"))
    assert after["dying_cgroups"] - before["dying_cgroups"] == DYING_CGROUPS
    assert abs(after["unaccounted_bytes"]) < 0.002 * after["total_bytes"]


def test_a_signal_ends_a_series_with_a_last_snapshot_in_a_private_file(planted):
    assert re.fullmatch(r".*: 2 snapshots; .*\n600\n", planted.output("stopped"))
    assert (planted.out / "stopped.kmem.old").read_text() == "earlier\n"
    report("verify", planted.capture("stopped"))


def test_a_killed_series_is_readable_small_and_took_flat_memory(planted):
    early, late = map(int, re.findall(r"VmHWM:\s+(\d+)", planted.output("killed")))
    assert late < early + 512
    capture = planted.capture("killed")
    count = len(snapshots_of(capture))
    assert count > 25
    assert capture.stat().st_size < planted.capture("after").stat().st_size + 2048 * count
    assert "cut" in notice_kinds(report_json("account", capture, status=3))


def test_a_full_disk_costs_neither_the_snapshots_so_far_nor_an_earlier_file(planted):
    said = planted.output("full")
    saved = int(re.search(r"No space left.*; (\d+) snapshots were saved.*\nstatus 1\n", said)[1])
    assert len(snapshots_of(planted.capture("full"))) == saved > 1
    assert said.endswith("earlier\n")
