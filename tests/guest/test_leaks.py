"""A module of ours leaks a known amount while ordinary work goes on; see module/kmem_leaky.c."""

import json

import pytest

from guest_lab import Machine, build_module
from support import WORKLOADS, report_json

MODULE = "kmem_leaky"
PARAMETERS = f"/sys/module/{MODULE}/parameters"
REQUESTS, OBJECTS_EACH = 50, 40
OBJECTS = REQUESTS * OBJECTS_EACH
SLAB_BYTES = OBJECTS * 1024  # 1000 bytes come from kmalloc-1k.
RING_BYTES = REQUESTS * (4096 << 4)
TABLE_BYTES = REQUESTS * 256 * 1024
PINNING_PAGES = 16 * 512

SERVE = f"""#!/bin/sh
for i in $(seq {REQUESTS}); do
    echo {OBJECTS_EACH} >{PARAMETERS}/serve
    churn 2 /tmp
done
"""


@pytest.fixture(scope="module")
def boot(lab, tmp_path_factory):
    churn = lab.compile("amd64", WORKLOADS / "churn.c")
    directory = tmp_path_factory.mktemp("module")
    module = build_module(directory, MODULE)
    serve = directory / "serve"
    serve.write_text(SERVE)
    serve.chmod(0o755)
    record = "kmem-archive record --objects none"
    return lab.run(Machine("amd64"), {
        "load": f"insmod /in/{module.name}; serve",
        "healthy": f"{record} -a -g -o healthy.kmem -- sh -c 'serve; sleep 1'",
        "leak": f"echo 1 >{PARAMETERS}/leak",
        "leaking": f"{record} -a -g -o leaking.kmem -- serve",
        "own": f"{record} -o own.kmem -- serve",
        "slab": f"{record} --slab --grace 0 -o slab.kmem -- serve",
        "top": "kmem-archive top -a --json --slab --page -- serve",
        "count": "kmem-archive top -n 2 --interval 0.2 --by cache",
        "pin": f"{record} -a --page -o pin.kmem -- sh -c "
               f"'echo {PINNING_PAGES} >{PARAMETERS}/pin; echo 9 >{PARAMETERS}/exhaust'",
    }, put=[churn, module, serve])


def capture(boot, step):
    boot.output("load")
    return boot.capture(step)


def function(row):
    return row["callsite"].split("+")[0]


@pytest.mark.parametrize("step", ["leaking", "own"])
def test_the_leak_comes_first_with_its_name_and_exact_bytes(boot, step):
    first = report_json("leaks", capture(boot, step))["slab"][0]
    assert (function(first), first["module"]) == ("leaky_new_request", MODULE)
    assert (first["objects"], first["bytes"], first["cache"]) == (OBJECTS, SLAB_BYTES, "kmalloc-1k")
    assert first["trend"] == "growing"
    assert first["trust"] != "low"
    # slabinfo counts a CPU's current slabs as full.
    assert first["slabinfo_objects_change"] == pytest.approx(OBJECTS, abs=200)


def test_leaked_pages_and_vmalloc_areas_are_named(boot):
    report = report_json("leaks", capture(boot, "leaking"))
    rings = [row for row in report["page"] if row["callsite"] and function(row) == "leaky_new_ring"]
    assert [(row["bytes"], row["for_slab"], row["trend"]) for row in rings] == [
        (RING_BYTES, False, "growing")]
    area = report["vmalloc"][0]
    assert (function(area), area["objects"], area["bytes"]) == (
        "leaky_new_table", REQUESTS, TABLE_BYTES)
    assert not any(MODULE in row["caller"] for row in report["untraced"]["vmalloc"])


def test_areas_that_were_not_recorded_show_in_the_snapshots(boot):
    area = report_json("leaks", capture(boot, "slab"))["untraced"]["vmalloc"][0]
    assert (area["caller"], area["areas_change"], area["bytes_change"]) == (
        f"leaky_new_table [{MODULE}]", REQUESTS, TABLE_BYTES)


def test_the_stack_leads_to_the_leak(boot):
    first = report_json("leaks", "--by", "stack", capture(boot, "leaking"))["slab"][0]
    assert first["bytes"] == SLAB_BYTES
    assert "leaky_serve" in [frame["symbol"] for frame in first["stack"]]


def test_the_healthy_module_holds_nothing(boot):
    report = report_json("leaks", "--module", MODULE, capture(boot, "healthy"))
    assert (report["slab"], report["page"]) == ([], [])


def test_diff_puts_the_leak_first_and_fails_over_a_limit(boot):
    files = capture(boot, "healthy"), capture(boot, "leaking")
    first = report_json("diff", "--slab", "--fail-over", "1M", *files, status=4)["slab"][0]
    assert (first["function"], first["bytes_change"], first["status"]) == (
        "leaky_new_request", SLAB_BYTES, "new")


@pytest.mark.parametrize("step", ["healthy", "leaking", "own", "pin"])
def test_a_whole_running_system_has_no_errors(boot, step):
    assert report_json("check", capture(boot, step))["summary"]["errors"] == 0


def test_top_agrees(boot):
    lines = boot.output("top").splitlines()
    last = json.loads([line for line in lines if line.startswith("{")][-1])
    first = last["slab"][0]
    assert (function(first), first["bytes_outstanding"]) == ("leaky_new_request", SLAB_BYTES)
    assert first["bytes_wasted"] == OBJECTS * 24
    assert [row["bytes_outstanding"] for row in last["page"]
            if (row["callsite"] or "").startswith("leaky_new_ring+")] == [RING_BYTES]


def test_top_stops_after_its_count(boot):
    assert boot.output("count").count("kmem-archive top, after") == 2


def test_pagemap_names_who_pins_blocks_and_who_fails(boot):
    report = report_json("pagemap", capture(boot, "pin"))
    assert report["summary"]["pageblock_order"] == 9
    first = report["pinners"][0]
    assert function(first) == "leaky_pin"
    # It keeps the first page of each block that it is given; a few were in use already.
    assert first["unmovable_pages"] == first["blocks"] == pytest.approx(16, abs=5)
    assert [(function(row), row["order"], row["count"]) for row in report["failures"]] == [
        ("leaky_exhaust", 9, 1)]
    assert "leaky_pin" in {function(row) for row in report["fallbacks"] if row["callsite"]}
