"""Verdicts and the gate, on a module that knows what it leaks; see module/kmem_zoo.c."""

import pytest

from guest_lab import Machine, build_module
from support import WORKLOADS, notice_kinds, report, report_json

ZOO = "/sys/module/kmem_zoo/parameters"
RECORD = "kmem-archive record --objects none -m 16M"
# These can show every allocator. On the others a leak may be unsure, but nothing may be wrong.
WHOLE = [Machine("amd64"), Machine("amd64", "bullseye"), Machine("amd64", "sid"), Machine("arm64")]
PARTIAL = [Machine("s390x"), Machine("armhf")]
# For each kind, a function and the rounds in which it leaks 1 MiB.
MIB_LEAKS = {"leak_kzalloc": 43, "leak_zeroed_page": 32, "leak_vzalloc": 16, "leak_percpu": 16}
HEALTHY_RUNS = 20


def rounds(count, pause=0.2):
    return f"for i in $(seq {count}); do echo 1 >{ZOO}/round; sleep {pause}; done"


def run_zoo(lab, folder, machine, steps):
    put = [lab.compile(machine.arch, WORKLOADS / "churn.c"),
           build_module(folder, "kmem_zoo", machine=machine)]
    boot = lab.run(machine, {"load": "insmod /in/kmem_zoo.ko", **steps}, put=put)
    boot.output("load")
    return boot


@pytest.fixture(scope="module", params=WHOLE + PARTIAL, ids=str)
def zoo(lab, request, tmp_path_factory):
    return run_zoo(lab, tmp_path_factory.mktemp("zoo"), request.param, {
        "all": f"{RECORD} -a -g --grace 6 -o all.kmem -- sh -c 'churn 100 /tmp & {rounds(20)}'",
        "truth": "cat /proc/kmem_zoo",
        "only": f"echo leak_work >{ZOO}/only",
        "own": f"{RECORD} -o own.kmem -- sh -c '{rounds(20, 0.1)}'"})


def planted(zoo):
    rows = [line.split() for line in zoo.output("truth").splitlines()]
    return {name: int(size) for name, _, size, _ in rows if name.startswith("leak_")}


@pytest.fixture(scope="module")
def leaks(zoo):
    return report_json("leaks", zoo.capture("all"))


def test_each_leak_is_growing_under_its_own_name_with_its_bytes(zoo, leaks):
    found = {row["function"]: row for row in leaks["suspects"] if row["module"] == "kmem_zoo"}
    truth = planted(zoo)
    is_blind = "blind_spots" in notice_kinds(leaks)
    wrong = {}
    for name, size in truth.items():
        row = found.get(name, {"verdict": None})
        if row["verdict"] == "growing" and row["bytes"] == pytest.approx(size, rel=0.1):
            continue
        is_told = row["verdict"] == "unsure" or (row["verdict"] is None and is_blind)
        if zoo.machine in WHOLE or not is_told:
            wrong[name] = size, row
    assert len(truth) >= 24 and wrong == {}


def test_nothing_innocent_is_growing(zoo, leaks):
    truth = planted(zoo)
    assert [row for row in leaks["suspects"] if row["verdict"] == "growing"
            and row["function"] not in truth
            and (row["module"] == "kmem_zoo" or row["bytes"] >= 64 << 10)] == []


def test_a_recording_of_one_command_names_what_grew_in_a_kworker(zoo):
    own = report_json("leaks", zoo.capture("own"))
    assert "growth_elsewhere" in notice_kinds(own)
    assert (own["other_tasks"][0]["function"], own["other_tasks"][0]["module"]) == (
        "leak_work", "kmem_zoo")


@pytest.fixture(scope="module")
def runs(lab, tmp_path_factory):
    def run(name, leak=""):
        work = f"echo >{ZOO}/only; echo 0 >{ZOO}/leak; {rounds(2, 0)}; churn 20 /tmp; {leak}"
        return {name: f"{RECORD} -a -g --grace 1 -o {name}.kmem -- sh -c '{work}'"}

    steps = {}
    for n in range(HEALTHY_RUNS + 1):
        steps |= run(f"healthy{n}")
    for name, count in MIB_LEAKS.items():
        steps |= run(name, f"echo {name} >{ZOO}/only; echo 1 >{ZOO}/leak; {rounds(count, 0)}")
    steps["truth"] = "cat /proc/kmem_zoo"
    return run_zoo(lab, tmp_path_factory.mktemp("zoo"), Machine("amd64"), steps)


def gate(runs, name):
    return "diff", runs.capture("healthy0"), runs.capture(name), "--fail-over", "256K"


def test_the_gate_passes_every_healthy_run(runs):
    statuses = [report(*gate(runs, f"healthy{n + 1}"), status=None).returncode
                for n in range(HEALTHY_RUNS)]
    assert statuses == [0] * HEALTHY_RUNS


@pytest.mark.parametrize("name", MIB_LEAKS)
def test_the_gate_fails_on_a_mebibyte_of_each_kind(runs, name):
    size = planted(runs)[name]
    assert size == pytest.approx(1 << 20, rel=0.05)
    first = report_json(*gate(runs, name), status=4)["suspects"][0]
    assert (first["function"], first["over_limit"]) == (name, True)
    assert first["bytes_change"] == pytest.approx(size, rel=0.1)
