"""The recorder shares tracing with others, cleans up after itself, and says what stops it."""

import collections
import itertools
import json

import pytest

from guest_lab import BACKENDS, LAB, TOP, WITH_ORACLE, Machine, leading_interrupts
from support import WORKLOADS, report_json, script_events

SETTINGS = (f"cd {TOP}; cat tracing_on trace_clock trace_options set_event set_event_pid "
            "buffer_size_kb kprobe_events events/kmem/*/filter events/kmem/*/trigger; ls instances")

STEPS = {
    # Another user has the top level, with odd options, a kprobe and an idle instance.
    "other": f"""cd {TOP}; mkdir instances/theirs; echo 'p:theirs/free kfree' >kprobe_events
        echo 'comm == "sync"' >events/kmem/kfree/filter; echo 1 >events/kmem/kfree/enable
        echo raw >trace_options; echo stacktrace >trace_options; echo before >trace_marker""",
    "before": SETTINGS,
    "beside": """for backend in perf tracefs; do
        kmem-archive record --backend $backend -g --grace 0 --objects none \\
            -o beside-$backend.kmem -- sync; done""",
    "after": SETTINGS,
    "theirs": f"""cd {TOP}; echo noraw >trace_options; echo nostacktrace >trace_options; cat trace
        echo 0 >events/enable; rmdir instances/theirs; echo >kprobe_events""",

    "killed": f"""kmem-archive record -a --backend tracefs -o killed.kmem & recorder=$!
        until cat {TOP}/instances/*/tracing_on 2>/dev/null | tr -d '\\n' | grep -q 11; do
            sleep 0.2; done
        kmem-archive record -a --backend tracefs -d 0.1 -q --objects none -o /tmp/second.kmem
        sleep 2; cat {TOP}/instances/*/tracing_on >on-before
        kill -KILL $recorder; wait $recorder || true
        cat {TOP}/instances/*/tracing_on >on-after
        cat {TOP}/instances/*/buffer_total_size_kb >size-after
        group=$(ls {TOP}/instances | head -n 1)
        echo "p:$group/probe0 kfree" >>{TOP}/kprobe_events
        echo 1 >{TOP}/instances/$group/events/$group/enable""",
    "swept": f"""kmem-archive record -a -d 0.1 -q --backend perf --objects none -o /tmp/next.kmem
        ls {TOP}/instances; cat {TOP}/kprobe_events""",

    # The second workload is forked while the recorder is stopped and its buffers are full.
    "lossy": """printf '%s\\n' '#!/bin/sh' 'kill -STOP $PPID; kmw 100 /tmp' \\
            'kmw 200 /tmp & kill -CONT $PPID; wait' >/tmp/kmw-pause; chmod +x /tmp/kmw-pause
        with-oracle lossy.txt kmem-archive record --backend tracefs --own-only \\
            --slab --page --no-stacks -m 16K -o lossy.kmem -- /tmp/kmw-pause""",
    "own": """with-oracle own.txt kmem-archive record --backend tracefs --own-only \\
        --slab --page --objects none -o own.kmem -- kmw 200 /tmp""",
    "chosen": """with-oracle chosen.txt kmem-archive record --backend tracefs --slab -C 1 \\
        --filter 'bytes_req > 200' -e task:task_newtask --grace 0 -o chosen.kmem -- kmw 300 /tmp""",
    "faults": """kmem-archive record --backend tracefs --grace 0 -o user.kmem \\
        -- sh -c 'kmw 3000 /tmp; true'""",
    "hashed": "kmem-archive record --page --grace 0 --objects none -o hashed.kmem -- true",
    "unlearned": "kmem-archive record --page --grace 0 --page-layout-way none -o unlearned.kmem "
                 "--no-probes -- true",
    "pairs": "kprobe-layout",
    "noperf": "with-oracle noperf.txt noperf kmem-archive record --own-only -o noperf.kmem "
              "--slab --page -- kmw 50 /tmp",
    "noperf_doctor": "noperf kmem-archive doctor --json",

    "nobody": """echo nobody:x:65534:65534::/:/bin/sh >/etc/passwd; chmod 755 /
        su nobody -c '/in/kmem-archive doctor --json'""",
    "no_boot": "kmem-archive record --boot -o /tmp/boot.kmem",
    "unmounted": f"""umount {TOP}; umount /sys/kernel/debug/tracing 2>/dev/null || true
        umount /sys/kernel/debug; cat /proc/mounts >mounts-before
        kmem-archive record --backend tracefs --grace 0 --objects none -o unmounted.kmem \\
            -- cp /proc/mounts mounts-during
        cat /proc/mounts >mounts-after; mount -t tracefs trace {TOP}; ls {TOP}/instances >left""",
    "lockdown": """mount -t securityfs security /sys/kernel/security
        echo confidentiality >/sys/kernel/security/lockdown; kmem-archive doctor --json""",
}


@pytest.fixture(scope="module", params=[Machine("s390x"), Machine("amd64")], ids=str)
def boot(request, lab):
    workload = lab.compile(request.param.arch, WORKLOADS / "churn.c", "kmw")
    noperf = lab.compile(request.param.arch, WORKLOADS / "noperf.c")
    steps = {name: text for name, text in STEPS.items()
             if name != "faults" or request.param.arch == "amd64"}
    return lab.run(request.param, steps, put=[workload, noperf, LAB / "kprobe-layout", WITH_ORACLE])


def doctor_checks(boot, step):
    doctor = json.loads(boot.output(step, status=1))
    assert (doctor["can_record"], doctor["backend"]) == (False, None)
    return {check["name"]: check for check in doctor["checks"]}


def test_another_tracer_keeps_its_settings_and_its_events(boot):
    boot.output("other")
    boot.output("beside")
    assert boot.output("after") == boot.output("before")
    theirs = boot.output("theirs")
    assert "tracing_mark_write: before" in theirs
    frees = 0
    for backend in BACKENDS:
        info = report_json("info", boot.out / f"beside-{backend}.kmem")
        assert info["page_layout"]["source"] == "trace_text"
        frees += info["events"]["by_name"]["kmem:kfree"]
    assert theirs.count(" kfree: ") == frees > 0


def test_sigkill_stops_tracing_and_frees_the_buffers(boot):
    boot.output("killed")
    assert (boot.out / "on-before").read_text().split() == ["1", "1"]  # Despite a second recorder.
    assert (boot.out / "on-after").read_text().split() == ["0", "0"]
    assert all(int(size) < 64 for size in (boot.out / "size-after").read_text().split())
    info = report_json("info", boot.out / "killed.kmem", status=3)
    assert info["events"]["total"] > 0 and info["page_layout"]


def test_the_next_run_removes_what_a_killed_one_left(boot):
    assert boot.output("swept") == ""


def test_kept_and_lost_events_add_up_to_the_kernels_count(boot):
    fired = len(boot.kernel_text("lossy"))
    events = report_json("info", boot.out / "lossy.kmem")["events"]
    assert events["lost"] > 0
    assert all(loss["cpu"] in (0, 1) and loss["time_ns"] for loss in events["losses"])
    # The count also holds lost task events: up to four for each of the workload's few processes.
    early = leading_interrupts(script_events(boot.out / "lossy.kmem"))
    assert 0 <= events["total"] - early + events["lost"] - fired <= 40


def test_own_only_follows_children(boot):
    fired = collections.Counter((event.name, event.tid) for event in boot.kernel_text("own"))
    kept = collections.Counter((event["event"].removeprefix("kmem:"), event["tid"])
                               for event in script_events(*boot.beside_kernel_text("own")))
    assert len({tid for _, tid in fired}) >= 2
    assert kept == fired


def test_filter_and_cpu_choose_the_events(boot):
    fired = [event for event in boot.kernel_text("chosen") if event.cpu == 1
             and int(event.fields.get("bytes_req", 0)) > 200]
    kept = script_events(boot.out / "chosen.kmem")
    assert {event["cpu"] for event in kept} == {1}
    # The filter may hide the event at which kernel_text starts, so both sides start anew.
    fired = list(itertools.dropwhile(lambda event: event.in_interrupt, fired))
    allocations = [event for event in kept if "bytes_req" in event["fields"]]
    assert len(allocations) - leading_interrupts(allocations) == len(fired) > 0


def test_user_frames_of_a_tracefs_recording_have_names(boot):
    if boot.machine.arch != "amd64":
        pytest.skip("this kernel's ftrace takes no user stacks")
    boot.output("faults")
    symbols = {(frame["symbol"] or "").split("+")[0]
               for event in script_events(boot.out / "user.kmem") for frame in event["stack"]}
    assert "main" in symbols


def test_the_layout_is_learned_although_pointers_are_hashed(boot):
    boot.output("hashed")
    layout = report_json("info", boot.out / "hashed.kmem")["page_layout"]
    assert (layout["source"], layout["struct_page_size"]) == ("trace_text", 64)


def test_the_kprobe_script_gives_the_same_layout_later(boot):
    boot.output("unlearned")
    boot.output("pairs")
    capture = boot.out / "unlearned.kmem"
    assert report_json("info", capture)["page_layout"] is None
    events = script_events(capture, "--page-layout-from", boot.out / "pairs.log")
    (known,) = report_json("info", boot.out / "hashed.kmem")["page_layout"]["ranges"]
    assert {int(event["page"], 16) - 64 * event["pfn"] for event in events} == {
        int(known["address"], 16) - 64 * known["first_pfn"]}


def test_without_perf_events_tracefs_is_chosen(boot):
    fired = boot.kernel_text("noperf")
    info = report_json("info", boot.out / "noperf.kmem")
    early = leading_interrupts(script_events(boot.out / "noperf.kmem"))
    assert (info["recording"]["source"], info["events"]["total"] - early) == ("tracefs", len(fired))
    doctor = json.loads(boot.output("noperf_doctor"))
    assert doctor["backend"] == "tracefs"
    remedies = {check["name"]: check["remedy"] for check in doctor["checks"]}
    assert "CONFIG_PERF_EVENTS" in remedies["perf_backend"]


def test_an_unmounted_tracefs_is_mounted_where_nobody_sees_it(boot):
    boot.output("unmounted")
    before, during, after = ((boot.out / f"mounts-{when}").read_text()
                             for when in ("before", "during", "after"))
    assert before == during == after and "tracefs" not in before
    assert (boot.out / "left").read_text() == ""
    assert report_json("info", boot.out / "unmounted.kmem")["events"]["total"] > 0


def test_boot_without_its_kernel_option_names_it(boot):
    assert "trace_event=kmem:*" in boot.output("no_boot", status=1)


def test_doctor_tells_an_ordinary_user_to_use_sudo(boot):
    assert "sudo" in doctor_checks(boot, "nobody")["tracefs"]["remedy"]


def test_doctor_names_lockdown(boot):
    checks = doctor_checks(boot, "lockdown")
    assert checks["lockdown"]["status"] == "missing"
    assert "lockdown=integrity" in checks["lockdown"]["remedy"]
