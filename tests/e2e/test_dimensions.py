"""--by, --limit and filters as people type them."""

import csv
import io
import itertools
import json

import pytest

from json_schemas import assert_described
from support import CORPUS, ROOT, needs_shared, read_shared, report, report_json, script_events

EXAMPLE = ROOT / "examples/s390x.kmem"
DIMENSIONS = "kind,site,function,module,stack,cache,size,order,gfp,migratetype,task,cpu,node"


def files_of(view):
    return [EXAMPLE] * (2 if view == "diff" else 1)


@pytest.mark.parametrize("view", ["stat", "leaks", "timeline", "diff"])
def test_rows_of_every_dimension_are_described_and_add_up(view):
    document = report_json(view, "--slab", "--by", DIMENSIONS, *files_of(view))
    assert_described(f"output/{view}", {**document, "rows": document["rows"][:50]})
    summary = report_json("stat", "--slab", "--caller", EXAMPLE)["slab"]["summary"]
    assert sum(row["bytes_outstanding"] for row in document["rows"]) == summary["bytes_outstanding"]


def test_rows_by_site_and_cpu_are_the_sums_of_the_events():
    wanted = {}
    for event in script_events(EXAMPLE, "-G", "-e", "kmalloc,kmem_cache_alloc"):
        if int(event["fields"]["ptr"], 16) > 0x10:
            key = event["callsite"], event["cpu"]
            wanted[key] = wanted.get(key, 0) + event["fields"]["bytes_alloc"]
    rows = report_json("stat", "--slab", "--by", "Callsite, CPU", "-s", "cpu", EXAMPLE)["rows"]
    assert {(row["callsite"], row["cpu"]): row["bytes_allocated"] for row in rows} == wanted
    assert [cpu for cpu, _ in itertools.groupby(row["cpu"] for row in rows)] == [1, 0]


def tables_in(document):
    for key, value in document.items():
        if isinstance(value, dict):
            yield from tables_in(value)
        elif isinstance(value, list) and value and isinstance(value[0], dict) and key != "notices":
            yield value


@pytest.mark.parametrize("view", ["overview", "stat", "leaks", "caches", "timeline", "callgraph",
                                  "pagemap", "diff"])
def test_limit_keeps_the_first_rows_of_each_table_in_every_format(view):
    whole = [table[:3] for table in tables_in(report_json(view, *files_of(view)))]
    assert list(tables_in(report_json(view, "--limit", 3, *files_of(view)))) == whole
    rows = list(csv.DictReader(io.StringIO(
        report(view, "--limit", 3, "--csv", *files_of(view)).stdout)))
    assert max(len(list(group)) for _, group in itertools.groupby(
        row.get("table") for row in rows)) == 3
    if view != "diff":
        assert "more rows" in report(view, "--limit", 3, EXAMPLE).stdout


def test_limit_counts_events_and_stacks_too():
    assert len(script_events(EXAMPLE, "--limit", 3)) == 3
    lines = report("export", "--format", "JSONL", "--limit", 2, EXAMPLE).stdout.splitlines()
    assert len([json.loads(line) for line in lines]) == 2
    weights = [sorted(int(line.rsplit(" ", 1)[1]) for line in report(
        "export", "--format", "folded", *limit, EXAMPLE).stdout.splitlines())
        for limit in ([], ["--limit", 2])]
    assert weights[1] == weights[0][-2:]


@needs_shared
@pytest.mark.parametrize("flag", ["GFP_NOWAIT", "GFP_KERNEL", "__GFP_FS", "__GFP_ACCOUNT"])
def test_a_flag_chooses_the_same_from_text_as_from_bits(corpus_capture, flag):
    def chosen(recording):
        return report_json("stat", "--slab", "--caller", "--gfp", flag,
                           corpus_capture("amd64-6.1", recording))["slab"]["summary"]["allocations"]

    assert chosen("trace.txt") == chosen("trace.dat") > 0
    if flag.startswith("GFP_"):
        text = read_shared(CORPUS / "amd64-6.1/trace.txt").decode()
        assert chosen("trace.txt") == sum(
            flag in line.split("gfp_flags=")[1].split()[0].split("|")
            for line in text.splitlines() if " bytes_req=" in line and " bytes_req=0 " not in line)


def test_a_gate_whose_filter_matches_nothing_fails():
    done = report("diff", EXAMPLE, EXAMPLE, "--fail-over", "1K", "--module", "nosuch", status=1)
    assert "no allocation of either passes the filters" in done.stderr
