"""What `record` may be asked only in a guest: the whole system, hotplug and a crash."""

import collections
import subprocess

import pytest

from guest_lab import LAB, Machine
from recording import counted_events
from support import WORKLOADS, report_json, script_events

RECORD = "kmem-archive record --objects none"


def counted_program(lab, arch):
    return lab.compile(arch, WORKLOADS / "counted.c", flags=["-pthread"])


@pytest.fixture(scope="module", params=["amd64", "s390x"])
def boot(lab, request):
    arch = request.param
    return lab.run(Machine(arch), {
        "earlier": f"""
            sleep 1000 | counted 100 wait >/tmp/ready &
            until [ -s /tmp/ready ]; do sleep 0.1; done
            {RECORD} -a -o earlier.kmem -- sh -c '
                kill $(pidof sleep); while pidof counted; do :; done'""",
        "exits": f"{RECORD} -a --slab -o exits.kmem -- "
                 "sh -c 'for i in $(seq 40); do counted 1; done'",
        "oom": f"{RECORD} -q -o /dev/null --own-only -- sh -c "
               "'cat /proc/$PPID/oom_score_adj /proc/self/oom_score_adj'",
        "hidden": f"""
            echo 2 >/proc/sys/kernel/kptr_restrict
            {RECORD} --own-only --slab -o hidden.kmem -- counted 10
            echo 0 >/proc/sys/kernel/kptr_restrict""",
        "offline": f"""
            cd /sys/devices/system/cpu
            echo 0 >cpu0/online || echo 0 >cpu1/online
            cat online >/out/online
            umount /sys/kernel/tracing /sys/kernel/debug/tracing /sys/kernel/debug || true
            {RECORD} -a --slab -o /out/offline.kmem -- counted 100
            ! grep tracefs /proc/mounts""",
    }, put=[counted_program(lab, arch)])


def test_the_whole_system_includes_tasks_that_ran_before(boot):
    events = counted_events(boot.capture("earlier"))
    assert list(collections.Counter(event["tid"] for event in events).values()) == [100] * 4
    assert {event["comm"] for event in events} == {"counted"}


def test_tasks_keep_their_ids_after_they_are_reaped(boot):
    events = script_events(boot.capture("exits"))
    assert len({event["tid"] for event in events}) > 40 * 4
    assert [event for event in events if None in (event["pid"], event["tid"])] == []


def test_only_the_recorder_is_spared_by_the_oom_killer(boot):
    assert boot.output("oom").split() == ["-1000", "0"]


def test_hidden_symbols_are_called_out_and_name_nothing(boot):
    assert boot.output("hidden").count("kptr_restrict") >= 1
    report = report_json("stat", boot.capture("hidden"), "--slab", "--caller")
    assert any("kptr_restrict" in notice["message"] for notice in report["notices"])
    assert all(row["callsite"].startswith("0x") for row in report["slab"]["callers"])


def test_copes_with_an_offline_cpu_and_an_unmounted_tracefs(boot):
    online = int((boot.out / "online").read_text())
    events = counted_events(boot.capture("offline"))
    assert [event["cpu"] for event in events] == [online] * 400


def test_a_32_bit_recorder_describes_the_64_bit_kernel(lab):
    step = f"linux32 {RECORD} --grace 0 -g -o compat.kmem -- counted 100"
    boot = lab.run(Machine("amd64", userland="i386"), {"compat": step},
                   put=[counted_program(lab, "i386")])
    target = report_json("info", boot.capture("compat"))["target"]
    assert (target["arch"], target["word_bits"]) == ("x86_64", 64)
    events = counted_events(boot.capture("compat"))
    assert len(events) == 400 and all("iov" in event["callsite"] for event in events)


@pytest.mark.parametrize("key,last_words", [("c", "Kernel panic"), ("o", "Power down")],
                         ids=["panic", "power-off"])
def test_a_sudden_end_costs_at_most_two_seconds(lab, tmp_path, key, last_words):
    """Neither of these SysRq keys syncs a disk."""
    program, counted = lab.program("amd64"), counted_program(lab, "amd64")
    disk, saved = tmp_path / "disk", tmp_path / "panic.kmem"
    subprocess.run(["/sbin/mkfs.ext4", "-q", disk, "64M"], check=True)
    commands = (f"mount -t ext4 /dev/vdb /mnt; {RECORD} -a -o /mnt/panic.kmem -- "
                f"sh -c 'counted 100; sleep 2; echo {key} >/proc/sysrq-trigger; sleep 60'")
    guest = subprocess.run([LAB / "guest", "amd64", "--disk", disk, "--module",
                            "crc32c_generic,ext4", "--put", program, "--put", counted, "--",
                            commands], capture_output=True, text=True, check=False)
    assert last_words in guest.stdout + guest.stderr
    subprocess.run(["/sbin/e2fsck", "-y", disk], check=False)  # Replays the journal.
    subprocess.run(["/sbin/debugfs", "-R", f"dump panic.kmem {saved}", disk], check=True)

    info = report_json("info", saved, status=3)
    assert not info["complete"] and info["page_layout"]["struct_page_size"] == 64
    events = counted_events(saved, status=3)
    assert len(events) == 400 and all("iov" in event["callsite"] for event in events)
