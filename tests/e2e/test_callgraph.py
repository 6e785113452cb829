"""callgraph and export, against the kernel's own text of the corpus and against the real pprof."""

import collections
import json
import os
import re
import shutil

import pytest

from oracle import SLAB_ALLOCATIONS, corpus_events
from support import (CORPUS, CORPUS_NAMES, corpus_facts, needs_shared, read_shared, report,
                     report_json, run, script_events)

pytestmark = needs_shared
needs_pprof = pytest.mark.skipif(not shutil.which("go"), reason="go tool pprof is not installed")


def kernel_slab_allocations(name):
    """(function, requested, allocated) of each slab allocation that the kernel printed."""
    return [(event.function, int(event.fields["bytes_req"]), int(event.fields["bytes_alloc"]))
            for event in corpus_events(name, *SLAB_ALLOCATIONS)]


def kernel_slab_totals(name):
    events = kernel_slab_allocations(name)
    return {"hits": len(events), "bytes": sum(given for _, _, given in events),
            "waste": sum(given - asked for _, asked, given in events)}


def folded(capture, *options):
    lines = report("export", "--format", "folded", capture, *options).stdout.splitlines()
    return [(line.rsplit(" ", 1)[0].split(";"), int(line.rsplit(" ", 1)[1])) for line in lines]


def pprof(*arguments):
    return run("go", "tool", "pprof", *arguments).stdout


def assert_tree_adds_up(tree, total):
    unexplained = [total]  # For the whole, and for each node on the way down.
    for node in tree:
        assert not any(unexplained[node["depth"] + 1:])
        del unexplained[node["depth"] + 1:]
        unexplained[-1] -= node["inclusive"]
        unexplained.append(node["inclusive"] - node["self"])
        assert 0 < node["inclusive_percent"] <= 100
    assert not any(unexplained)


@pytest.mark.parametrize("name", [name for name in CORPUS_NAMES if name.endswith("-6.1")])
def test_every_table_adds_up_to_the_kernels_totals(corpus_capture, name):
    graphs = report_json("callgraph", corpus_capture(name), "--slab", "--page", "--threshold", "1")
    pages = sum(1 << int(event.fields["order"]) for event in corpus_events(name, "mm_page_alloc"))
    page_size = corpus_facts(name)["page_size"]
    for graph, total in ((graphs["slab"], kernel_slab_totals(name)["bytes"]),
                         (graphs["page"], pages * page_size)):
        assert graph["summary"]["total"] == total
        assert sum(row["self"] for row in graph["functions"]) == total
        assert all(row["self"] <= row["inclusive"] <= total for row in graph["functions"])
        assert_tree_adds_up(graph["callees"], total)
        assert_tree_adds_up(graph["callers"], total)


def test_self_weight_is_that_of_the_kernels_call_sites(corpus_capture):
    expected = collections.Counter()
    for function, _, given in kernel_slab_allocations("amd64-6.1"):
        expected[function] += given
    rows = report_json("callgraph", corpus_capture("amd64-6.1"))["slab"]["functions"]
    assert {row["function"]: row["self"] for row in rows if row["self"]} == expected


def test_exactly_the_kept_inodes_are_outstanding_below_their_system_call(corpus_capture):
    capture = corpus_capture("amd64-7.2", "keep.data")
    size = script_events(capture, "--callsite", "shmem_alloc_inode")[0]["fields"]["bytes_alloc"]
    stacks = folded(capture, "-w", "outstanding", "--callsite", "shmem_alloc_inode")
    assert sum(weight for frames, weight in stacks if "do_sys_openat2" in frames) == 500 * size


def test_text_says_that_it_folds_and_json_does_not_fold(corpus_capture):
    capture = corpus_capture("amd64-6.1")
    assert "Branches under 2% of this tree are folded" in report("callgraph", capture).stdout
    tree = report_json("callgraph", capture, "--callers")["slab"]
    assert "callees" not in tree
    assert not any(node["folded_branches"] for node in tree["callers"])


@pytest.mark.parametrize("weight", ["bytes", "waste", "hits"])
def test_folded_stacks_have_the_kernels_totals(corpus_capture, weight):
    stacks = folded(corpus_capture("s390x-6.1"), "--weight", weight)
    assert sum(amount for _, amount in stacks) == kernel_slab_totals("s390x-6.1")[weight]
    assert len({tuple(frames) for frames, _ in stacks}) == len(stacks)


def test_a_name_cannot_split_a_folded_frame_or_line(tmp_path):
    kallsyms = tmp_path / "kallsyms"
    kallsyms.write_bytes(read_shared(CORPUS / "amd64-6.1/kallsyms").replace(
        b" getname_flags.part.0\n", b" a;b\x1b[2J\xff\n"))
    stacks = folded(CORPUS / "amd64-6.1/perf.data.zst", "--kallsyms", kallsyms, "-w", "hits")
    expected = [event[0] for event in kernel_slab_allocations("amd64-6.1")].count(
        "getname_flags.part.0")
    assert expected > 0
    assert sum(hits for frames, hits in stacks if frames[-1] == r"a\x3bb\x1b[2J\xff") == expected


@needs_pprof
def test_pprof_reads_the_same_totals_and_functions(corpus_capture, tmp_path):
    capture, profile = corpus_capture("amd64-6.1"), tmp_path / "slab.pb"
    report("export", "--format", "pprof", "-o", profile, capture)

    def top(*options):
        text = pprof("-top", "-nodefraction=0", *options, profile)
        rows = re.findall(r"^ *(\d+)B? +\S+% +\S+% +(\d+)B? +\S+% +(\S+)$", text, re.M)
        total = int(re.search(r"of (\d+)B? total", text)[1])
        return total, {name: (int(own), int(inclusive)) for own, inclusive, name in rows}

    expected = kernel_slab_totals("amd64-6.1")
    total, functions = top("-unit=B")
    assert total == expected["bytes"]
    assert top("-sample_index=alloc_objects")[0] == expected["hits"]
    assert top("-unit=B", "-sample_index=waste_space")[0] == expected["waste"]
    assert top("-unit=B", "-inuse_space")[0] == report_json(
        "stat", "--slab", "--caller", capture)["slab"]["summary"]["bytes_outstanding"]
    # pprof works out the inclusive shares for itself.
    for row in report_json("callgraph", capture)["slab"]["functions"]:
        if not row["user"]:
            assert functions[row["function"]] == (row["self"], row["inclusive"])


@needs_pprof
def test_pprof_reads_a_profile_with_no_samples(corpus_capture, tmp_path):
    profile = tmp_path / "empty.pb"
    report("export", "--format", "pprof", "--page", "-w", "outstanding", "--comm", "nobody",
           "-o", profile, corpus_capture("amd64-6.1"))
    assert "inuse_space/bytes[dflt]" in pprof("-raw", profile)


def test_jsonl_has_a_line_for_each_event_and_keeps_an_earlier_file(corpus_capture, tmp_path):
    capture, path = corpus_capture("armhf-6.1"), tmp_path / "events.jsonl"
    path.write_text("earlier")
    report("export", "--format", "jsonl", "-e", "kmalloc", "-o", path, capture)
    events = [json.loads(line) for line in path.read_text().splitlines()]
    assert len(events) == len(corpus_events("armhf-6.1", "kmalloc"))
    assert events == script_events(capture, "-e", "kmalloc")
    assert (tmp_path / "events.jsonl.old").read_text() == "earlier"
    assert path.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("view", [["export", "--format", "pprof"], ["html"]])
def test_a_terminal_gets_no_file_that_is_not_for_it(corpus_capture, view):
    ours, theirs = os.openpty()
    try:
        done = report(*view, corpus_capture("armhf-6.1"), stdout=theirs, status=2, timeout=60)
    finally:
        os.close(ours)
        os.close(theirs)
    assert "-o FILE" in done.stderr


def test_a_full_disk_fails_the_export(corpus_capture):
    with open("/dev/full", "w") as full:
        done = report("export", "--format", "folded", corpus_capture("armhf-6.1"), stdout=full,
                      status=1)
    assert "No space left" in done.stderr


@pytest.mark.parametrize("arguments", [
    "export", "export --format svg", "export --format folded --slab --page",
    "export --format folded --json", "export --format jsonl --page", "html --json",
    "callgraph --page --weight waste", "callgraph --threshold 101", "callgraph --threshold nan",
    "callgraph --lines --offsets"])
def test_wrong_usage_prints_nothing(corpus_capture, arguments):
    assert report(*arguments.split(), corpus_capture("armhf-6.1"), status=2).stdout == ""
