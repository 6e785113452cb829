"""--sample under real kernels. The truth is what kmem_lost.c is told to lose."""

import json

import pytest

from guest_lab import BACKENDS, BPF_MACHINES, Machine, build_module
from support import report_json

RUN = "/sys/module/kmem_lost/parameters/run"
RECORD = "kmem-archive record -q -g --objects none --sample 64"
PAGE = 4096
MACHINES = [Machine("amd64"), Machine("amd64", "bullseye"), Machine("amd64", "sid"),
            Machine("s390x"), Machine("armhf")]


def backends(machine):
    return [*BACKENDS, "bpf"] if machine in BPF_MACHINES else list(BACKENDS)


def suspects(capture):
    return {row["function"]: row for row in report_json("leaks", capture)["suspects"]}


@pytest.fixture(scope="module", params=MACHINES, ids=str)
def boot(lab, request, tmp_path_factory):
    machine = request.param
    lab.program(machine.arch)
    module = build_module(tmp_path_factory.mktemp("lost"), "kmem_lost", machine=machine)
    leak = f"""for i in $(seq 16); do echo lost_small 4096 >{RUN}; echo gone_in_pieces 50 >{RUN}
        ls -l /sys/kernel >/dev/null; usleep 200000; done"""
    steps = {"load": "insmod /in/kmem_lost.ko"}
    for backend in backends(machine):
        steps[backend] = f"{RECORD} -a --backend {backend} -o {backend}.kmem -- sh -c '{leak}'"
    steps["top"] = f"""kmem-archive top -a --sample 64 --json --interval 1m \\
        -- sh -c '{leak}' >top.json"""
    return lab.run(machine, steps, put=[module])


def test_a_leak_of_16_mib_is_the_top_suspect(boot):
    for backend in backends(boot.machine):
        first = report_json("leaks", boot.capture(backend))["suspects"][0]
        assert (first["function"], first["verdict"]) == ("lost_small", "growing"), backend
        assert abs(first["bytes"] - (16 << 20)) <= 2 * first["bytes_error"] < 12 << 20


def test_a_block_that_is_freed_in_pieces_leaves_nothing(boot):
    for backend in backends(boot.machine):
        (row,) = report_json("stat", boot.capture(backend), "--page", "--by", "function",
                             "--callsite", "gone_in_pieces")["rows"] or [{"bytes_outstanding": 0}]
        assert row["bytes_outstanding"] == 0, backend


def test_the_kernel_drops_the_rest(boot):
    for backend in backends(boot.machine):
        by_name = report_json("info", boot.capture(backend))["events"]["by_name"]
        assert 65536 / 200 < by_name["kmem:kmalloc"] < 65536 / 20, backend


def test_top_scales_its_figures(boot):
    boot.output("top")
    last = json.loads((boot.out / "top.json").read_text().splitlines()[-1])
    (row,) = [row for row in last["slab"] if row["callsite"].startswith("lost_small+")]
    assert abs(row["bytes_outstanding"] - (16 << 20)) <= 2 * row["bytes_error"] < 12 << 20


SEEDS = 100
PLANTED = {"lost_small": (8192, 256), "lost_large": (128, 32 << 10), "lost_page": (512, PAGE)}


def test_the_truth_lies_within_the_error_in_nine_runs_of_ten(lab, tmp_path):
    lab.program("amd64")
    leak = "; ".join(f"echo {name} {count} >{RUN}" for name, (count, _) in PLANTED.items())
    steps = {"all": f"""insmod /in/kmem_lost.ko
        for seed in $(seq {SEEDS}); do
            {RECORD} --backend perf --no-probes --own-only --grace 0 --slab --page \\
                --sample-seed $seed -o $seed.kmem -- sh -c '{leak}'
        done"""}
    boot = lab.run(Machine("amd64"), steps, put=[build_module(tmp_path, "kmem_lost")],
                   options=["--memory", "1800", "--timeout", "1800"])
    boot.output("all")
    covered = dict.fromkeys(PLANTED, 0)
    for seed in range(1, SEEDS + 1):
        found = suspects(boot.out / f"{seed}.kmem")
        for name, (count, size) in PLANTED.items():
            row = found.get(name, {"bytes": 0, "bytes_error": 0})
            covered[name] += abs(row["bytes"] - count * size) <= row["bytes_error"]
    print(covered)
    assert min(covered.values()) >= 90
