"""A recording never gets another process killed for its memory."""

import json
import re

import pytest

from guest_lab import BACKENDS, Machine
from support import WORKLOADS, report_json

RECORD = "kmem-archive record -a -q -d 0.5 --objects none"
GROUP = "/sys/fs/cgroup/small"


def leave(mib):
    return f"rm -f /tmp/ready; hog {mib} >/tmp/ready & until [ -s /tmp/ready ]; do sleep 0.1; done"


STEPS = {
    "cgroup": f"""mount -t cgroup2 none /sys/fs/cgroup; mkdir {GROUP}
        echo +memory >/sys/fs/cgroup/cgroup.subtree_control; echo $$ >{GROUP}/cgroup.procs
        echo 50M >{GROUP}/memory.max
        for backend in perf tracefs; do {RECORD} --backend $backend -m 32M -o /dev/null; done""",
    "small-cgroup": f"""echo $$ >{GROUP}/cgroup.procs; echo 22M >{GROUP}/memory.max
        {RECORD} -o /dev/null -- sh -c 'cat /proc/$PPID/oom_score_adj /proc/self/oom_score_adj'""",
    "hog": leave(120),
    **{f"refused-{backend}": f"{RECORD} --backend {backend} -m 50M -o refused.kmem"
       for backend in BACKENDS},
    "refused": f"{RECORD} -m 33M -o refused.kmem",
    "refused-top": "kmem-archive top -n 1 -m 50M",
    **{f"fits-{backend}": f"{RECORD} --backend {backend} -o /dev/null -m "
                          rf"$(sed 's/.*-m \(.*\) fits/\1/' refused-{backend}.log)"
       for backend in BACKENDS},
    "doctor": "kmem-archive doctor --json",
    "hog-more": leave(56),
    **{f"default-{backend}": f"{RECORD} -g --backend {backend} -o default-{backend}.kmem"
       for backend in BACKENDS},
    "killed": "dmesg | grep -i 'out of memory' || true",
    **{f"short-{mib}-{backend}": f"{leave(mib)}; {RECORD} --backend {backend} -o /dev/null"
       for mib, backend in ((36, "perf"), (24, "tracefs"))},
    # With no memory left, s390x's kernel sometimes retries for ever and never calls the OOM killer.
    "short-20-perf": f"[ $(uname -m) != s390x ]; {leave(20)}; {RECORD} --backend perf -o /dev/null",
    "survivors": "pidof hog",
}


@pytest.fixture(scope="module", params=[Machine("amd64"), Machine("s390x")], ids=str)
def boot(lab, request):
    return lab.run(request.param, STEPS, options=["--memory", "384"],
                   put=[lab.compile(request.param.arch, WORKLOADS / "hog.c")])


@pytest.mark.parametrize("step", ["refused", "refused-perf", "refused-tracefs", "refused-top"])
def test_buffers_that_cannot_be_spared_are_refused(boot, step):
    assert re.fullmatch(r"kmem-archive: -m .*; -m (16|32)M fits\n", boot.output(step, status=1))
    assert not (boot.out / "refused.kmem").exists()


@pytest.mark.parametrize("backend", BACKENDS)
def test_the_size_that_is_named_and_the_default_fit(boot, backend):
    assert boot.output(f"fits-{backend}") == ""
    assert report_json("info", boot.capture(f"default-{backend}"))["complete"]


def test_doctor_names_the_same_size(boot):
    checks = {check["name"]: check for check in json.loads(boot.output("doctor"))["checks"]}
    size = re.search(r"-m (\d+)M fits", boot.output("refused-tracefs", status=1))[1]
    assert f"a buffer of {size}.0 MiB" in checks["memory"]["detail"]


def test_buffers_beyond_a_cgroups_limit_are_not_charged_to_it(boot):
    assert boot.output("cgroup") == ""


def test_a_recorder_that_may_not_fit_offers_itself_to_the_oom_killer(boot):
    warning, *scores = boot.output("small-cgroup").splitlines()
    assert "memory cgroup has only" in warning and scores == ["1000", "0"]
    assert boot.output("short-36-perf") == ""
    assert "use --backend perf" in boot.output("short-24-tracefs", status=1)


def test_a_recorder_that_takes_the_last_memory_has_said_so(boot):
    if boot.machine.arch == "s390x":
        pytest.skip("its kernel may hang")
    assert boot.status("short-20-perf") in (0, 137)
    assert boot.output("short-20-perf", status=None).count("the machine has only") == 1


def test_no_other_process_was_killed(boot):
    assert boot.output("killed") == ""
    assert len(boot.output("survivors").split()) == (4 if boot.machine.arch == "s390x" else 5)
