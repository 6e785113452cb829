"""Cgroups that charge known amounts, under both versions of the interface."""

import pytest

from guest_lab import BACKENDS, BPF_MACHINES, Machine, build_module
from support import report_json

RUN = "/sys/module/kmem_lost/parameters/run"
MOUNTS = {
    "v2": """mount -t cgroup2 none /tmp/cg; echo +memory >/tmp/cg/cgroup.subtree_control
        mkdir /tmp/cg/b; echo +memory >/tmp/cg/b/cgroup.subtree_control""",
    "v1": "mount -t cgroup -o memory none /tmp/cg; mkdir /tmp/cg/b",
}
# One shell moves from cgroup to cgroup, and the last is gone by the end. Each object has 1 KiB.
CHARGED = {"/a": 3000, "/b/deep": 7000, "/gone": 2000}
WORK = f"""echo $$ >/tmp/cg/a/cgroup.procs; echo lost_charged 3000 >{RUN}
    echo lost_small 4000 >{RUN}
    echo $$ >/tmp/cg/b/deep/cgroup.procs; (echo lost_charged 7000 >{RUN})
    mkdir /tmp/cg/gone; echo $$ >/tmp/cg/gone/cgroup.procs; echo lost_charged 2000 >{RUN}
    echo $$ >/tmp/cg/cgroup.procs; rmdir /tmp/cg/gone"""
CASES = [(Machine("amd64"), "v2"), (Machine("amd64"), "v1"), (Machine("amd64", "bullseye"), "v2"),
         (Machine("amd64", "sid"), "v2"), (Machine("s390x"), "v2")]


def backends(machine):
    return [*BACKENDS, "bpf"] if machine in BPF_MACHINES else list(BACKENDS)


def backends_that_see_strangers(machine):
    return [backend for backend in backends(machine) if backend != "tracefs"]


@pytest.fixture(scope="module", params=CASES, ids=lambda case: f"{case[0]}-{case[1]}")
def boot(lab, request, tmp_path_factory):
    machine, version = request.param
    lab.program(machine.arch)
    module = build_module(tmp_path_factory.mktemp("lost"), "kmem_lost", machine=machine)
    record = "kmem-archive record -q --slab --objects none"
    steps = {"load": f"""insmod /in/kmem_lost.ko; mkdir /tmp/cg; {MOUNTS[version]}
        mkdir /tmp/cg/a /tmp/cg/b/deep"""}
    for backend in backends(machine):
        steps[backend] = f"{record} -a --backend {backend} -o {backend}.kmem -- sh -c '{WORK}'"
    steps["scoped"] = f"{record} --cgroup /b -o scoped.kmem -- sh -c '{WORK}'"
    for backend in backends_that_see_strangers(machine):
        steps[f"moved_{backend}"] = f"""mkfifo /tmp/pid /tmp/moved
            (cat /tmp/pid >/tmp/cg/a/cgroup.procs; echo >/tmp/moved) &
            {record} --own-only --backend {backend} -o moved_{backend}.kmem \\
                -- sh -c 'echo $$ >/tmp/pid; read line </tmp/moved; echo lost_charged 500 >{RUN}'
            rm /tmp/pid /tmp/moved"""
    return lab.run(machine, steps, put=[module])


def by_cgroup(capture, *options):
    rows = report_json("stat", capture, "--slab", "--by", "cgroup", *options)["rows"]
    return {row["cgroup"]: row for row in rows}


def test_each_cgroup_has_what_it_charged(boot):
    for backend in backends(boot.machine):
        rows = by_cgroup(boot.capture(backend), "--callsite", "lost_*")
        assert {path: row["bytes_accounted"] for path, row in rows.items()} == {
            path: count << 10 for path, count in CHARGED.items()}, backend
        assert rows["/a"]["bytes_allocated"] == (3000 << 10) + 4000 * 256


def test_the_whole_of_each_cgroup_is_within_a_twentieth(boot):
    for backend in backends(boot.machine):
        rows = by_cgroup(boot.capture(backend))
        assert {path: rows[path]["bytes_accounted"] for path in CHARGED} == pytest.approx(
            {path: count << 10 for path, count in CHARGED.items()}, rel=0.05), backend


def test_a_task_that_a_stranger_moves_is_followed(boot):
    for backend in backends_that_see_strangers(boot.machine):
        rows = by_cgroup(boot.capture(f"moved_{backend}"), "--callsite", "lost_*")
        assert {path: row["hits"] for path, row in rows.items()} == {"/a": 500}, backend


def test_a_filter_takes_the_cgroups_below(boot):
    assert list(by_cgroup(boot.capture("perf"), "--cgroup", "/b")) == ["/b/deep"]


def test_a_recording_of_one_cgroup_has_its_tasks_alone(boot):
    rows = by_cgroup(boot.capture("scoped"), "--callsite", "lost_*")
    assert {path: row["hits"] for path, row in rows.items()} == {"/b/deep": 7000}


def test_it_names_what_keeps_a_removed_cgroup_alive(boot):
    for backend in backends(boot.machine):
        first = report_json("leaks", boot.capture(backend))["dead_cgroups"][0]
        assert (first["function"], first["module"], first["objects"], first["bytes"]) == (
            "lost_charged", "kmem_lost", 2000, 2000 << 10), backend
