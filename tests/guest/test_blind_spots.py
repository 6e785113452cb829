"""Perf events fall silent beside a BPF program and after CPU hotplug. No report may miss that."""

import json

import pytest

from guest_lab import BACKENDS, Machine
from support import WORKLOADS, notice_kinds, report_json, script_events

# Without probes the recorder does not choose BPF, which has neither gap.
RECORD = "kmem-archive record --no-probes --objects none --page-layout-way none"
CPU = "/sys/devices/system/cpu/cpu1/online"
REPLUG = f"echo 0 >{CPU}; echo 1 >{CPU}"
MUTE = "bpf_on kmem/kfree"
OPENED, KEPT = 600, 173
LEAK = f"eventfds {OPENED} {KEPT} 1000"
TOP = "kmem-archive top --no-probes --json --interval 100 --callsite '*eventfd*'"


def record(name, options, script, around=""):
    return {name: f"{around} {RECORD} --slab {options} -o {name}.kmem -- sh -c '{script}'"}


# The guest boots with one CPU, and only one step can be the first to bring up the other.
FIRST_ONLINE = {
    "first": f"""{RECORD} --slab -a --backend perf -o first-perf.kmem -- \\
        {RECORD} --slab -a --backend tracefs -o first-tracefs.kmem -- \\
        {RECORD} --slab --own-only -o first-own.kmem -- sh -c 'echo 1 >{CPU}; {LEAK}'"""}

STEPS = {
    **FIRST_ONLINE,
    **record("quiet", "-a", LEAK),
    **record("elsewhere", "-a", f"bpf_on sched/sched_kthread_stop eventfds {OPENED} {KEPT} 3000"),
    **record("before", "-a", LEAK, around=MUTE),
    **record("before-forced", "-a --backend perf", LEAK, around=MUTE),
    **record("during", "--grace 0.2", f"{MUTE} eventfds {OPENED} {KEPT} 3000"),
    **record("during-tracefs", "-a --backend tracefs", f"{MUTE} {LEAK}"),
    **record("brief", "-a --backend perf", f"{MUTE} eventfds {OPENED} {KEPT} 0; sleep 0.5"),
    **record("unseen", "-a", f"kill -STOP $PPID; {MUTE} eventfds {OPENED} {KEPT} 0; sleep 1; "
                             "kill -CONT $PPID"),
    **record("killed", "-a --backend perf", f"{MUTE} sleep 3; kill -KILL $PPID"),
    **record("replug-perf", "-a", f"{REPLUG}; {LEAK}; {REPLUG}"),
    **record("replug-tracefs", "-a --backend tracefs", f"{REPLUG}; {LEAK}"),
    **record("replug-own", "--own-only", f"{REPLUG}; {LEAK}"),
    **record("replug-scope", "--grace 0.2", f'{REPLUG}; taskset 2 sh -c "sleep 1; {LEAK}; true"'),
    "both": f"""{MUTE} {RECORD} -a -g -d 5s -o both.kmem & recorder=$!
        until grep -qs 1 /sys/kernel/tracing/instances/*/tracing_on && [ -s both.kmem ]; do
            sleep 0.1; done
        {REPLUG}; eventfds {OPENED} {KEPT} 0; wait $recorder""",
    "top": f"{TOP} -- sh -c '{REPLUG}; {MUTE} sleep 1'",
    "top-before": f"{MUTE} {TOP} -- {LEAK}",
    "doctor": f"{MUTE} kmem-archive doctor --no-probes --json",
    "doctor-pages": "bpf_on kmem/mm_page_alloc kmem-archive doctor --no-probes --json",
}


@pytest.fixture(scope="module", params=[Machine("amd64"), Machine("amd64", "sid"),
                                        Machine("s390x")], ids=str)
def boot(lab, request):
    programs = [lab.compile(request.param.arch, WORKLOADS / name)
                for name in ("eventfds.c", "bpf_on.c")]
    return lab.run(request.param, STEPS, put=programs, options=["--append", "maxcpus=1"])


def leak(capture):
    """The report, and its row for the eventfds."""
    document = report_json("leaks", capture, "--callsite", "do_eventfd")
    (row,) = document["slab"]
    return document, row


def assert_exact(capture, source):
    document, row = leak(capture)
    info = report_json("info", capture)
    assert (row["objects"], info["recording"]["source"]) == (KEPT, source)
    assert info["events"]["losses"] == [] and set(row["doubts"]) <= {"own_only", "young"}
    assert not {"lost", "bpf_attached", "cpus_changed"} & set(notice_kinds(document))


def assert_doubted(capture, cause):
    document, row = leak(capture)
    assert row["trust"] == "low" and "lost_events" in row["doubts"]
    assert {"lost", cause} <= set(notice_kinds(document))
    assert not report_json("info", capture)["events"]["lost_is_exact"]
    return row["objects"]


@pytest.mark.parametrize("step,source", [
    ("quiet", "perf"), ("elsewhere", "perf"), ("before", "tracefs"), ("during-tracefs", "tracefs"),
    ("replug-tracefs", "tracefs"), ("replug-own", "perf"), ("both", "tracefs")])
def test_the_leak_is_exact_with_no_alarm(boot, step, source):
    assert_exact(boot.capture(step), source)


@pytest.mark.parametrize("step", ["before-forced", "brief", "unseen"])
def test_what_a_bpf_program_hid_is_a_loss(boot, step):
    assert assert_doubted(boot.capture(step), "bpf_attached") > KEPT
    assert "BPF program" in boot.output(step) and "larger -m" not in boot.output(step)


def test_a_bpf_program_that_comes_later_makes_the_recorder_go_over_to_tracefs(boot):
    capture = boot.capture("during")
    assert_doubted(capture, "backend_changed")
    events = script_events(capture, "-e", "kfree", "--comm", "eventfds")
    assert sum("eventfd" in event["callsite"] for event in events) == OPENED - KEPT


def test_the_loss_and_its_cause_survive_a_crash(boot):
    boot.output("killed", status=137)
    info = report_json("info", boot.out / "killed.kmem", status=3)
    assert {"lost", "bpf_attached"} <= set(notice_kinds(info))


@pytest.mark.parametrize("step", ["replug-perf", "replug-scope"])
def test_a_cpu_that_comes_back_is_recorded_again(boot, step):
    assert assert_doubted(boot.capture(step), "cpus_changed") == KEPT
    losses = report_json("info", boot.capture(step))["events"]["losses"]
    assert {loss["cpu"] for loss in losses} == {1}


def test_a_cpu_that_is_new_is_recorded(boot):
    boot.output("first")
    assert_exact(boot.out / "first-tracefs.kmem", "tracefs")
    for name in ("perf", "own"):
        assert assert_doubted(boot.out / f"first-{name}.kmem", "cpus_changed") == KEPT


def test_top_names_each_cause(boot):
    frame = json.loads(boot.output("top").splitlines()[-1])
    assert not frame["lost_is_exact"]
    assert {"lost", "cpus_changed", "bpf_attached"} <= set(notice_kinds(frame))


def test_top_goes_around_a_bpf_program(boot):
    frame = json.loads(boot.output("top-before").splitlines()[-1])
    assert frame["lost_is_exact"] and notice_kinds(frame) == []


@pytest.mark.parametrize("step,event", [("doctor", "kmem:kfree"),
                                        ("doctor-pages", "kmem:mm_page_alloc")])
def test_doctor_tells_of_the_other_tracer(boot, step, event):
    doctor = json.loads(boot.output(step))
    checks = {check["name"]: check for check in doctor["checks"]}
    assert doctor["backend"] == BACKENDS[1]
    assert checks["other_tracers"]["status"] == "limited"
    assert checks["other_tracers"]["detail"].endswith(event)
    assert "few or no" not in checks["perf_stacks"]["detail"]
