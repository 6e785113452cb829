"""leaks, caches, timeline, pagemap, check and diff on real recordings."""

import csv
import io

import pytest

from support import (CORPUS, CORPUS_NAMES, ROOT, archive, corpus_facts, notice_kinds, read_shared,
                     report, report_json)

VIEWS = ["leaks", "caches", "timeline", "pagemap", "check"]


@pytest.fixture(params=CORPUS_NAMES)
def capture(request, corpus_capture):
    return corpus_capture(request.param)


@pytest.fixture
def keep(corpus_capture):
    return corpus_capture("amd64-7.2", "keep.data")


@pytest.fixture
def cut(keep, tmp_path):
    """Without its end member."""
    data = keep.read_bytes().rstrip(b"\0")
    path = tmp_path / "cut.kmem"
    path.write_bytes(data[:-10])
    return path


def total(rows, key):
    return sum(row[key] for row in rows)


def percentages(value):
    if isinstance(value, list):
        for item in value:
            yield from percentages(item)
    elif isinstance(value, dict):
        for key, item in value.items():
            if key.endswith("percent") and item is not None:
                yield item
            yield from percentages(item)


def test_exactly_the_kept_inodes_are_outstanding(keep):
    facts = corpus_facts("amd64-7.2")["keep.data"]
    rows = report_json("leaks", "--by", "function", keep)["slab"]
    assert (rows[0]["function"], rows[0]["objects"], rows[0]["bytes"]) == (
        "shmem_alloc_inode", 500, facts["outstanding_bytes"])
    caches = report_json("caches", "--cache", "shmem_inode_cache", keep)["caches"]
    assert [(row["allocations"], row["objects_outstanding"]) for row in caches] == [(2500, 500)]


def test_a_suppressions_file_moves_rows_and_keeps_the_total(keep, tmp_path):
    rules = tmp_path / "known.supp"
    rules.write_bytes("# files\r\n\r\ncache:shmem_inode_cache\r\n".encode("utf-16"))
    leaks = report_json("leaks", "--suppressions", rules, keep)
    assert [row["slab_objects"] for row in leaks["suppressed"]] == [500]
    assert total(leaks["slab"], "bytes") + leaks["suppressed"][0]["slab_bytes"] == \
        report_json("stat", keep)["slab"]["summary"]["bytes_outstanding"]


def test_every_grouping_adds_up_to_the_same_total(keep):
    summary = report_json("leaks", keep)["summary"]
    for by in ["site", "function", "stack", "cache", "module", "task"]:
        leaks = report_json("leaks", "--by", by, keep)
        timeline = report_json("timeline", "--by", by, keep)
        for side in ["slab", "page"]:
            assert total(leaks[side], "bytes") == summary[side]["bytes"]
            assert total(timeline[side]["holders"], "bytes") == timeline[side]["peak"]["bytes"]


def test_the_views_add_up_and_agree_with_stat(capture):
    stat = report_json("stat", capture)
    slab = stat["slab"]["summary"]
    leaks, caches, timeline, pagemap = (report_json(view, capture) for view in VIEWS[:4])
    assert all(0 <= share <= 100 for share in percentages([leaks, caches, timeline, pagemap]))

    assert total(leaks["slab"], "bytes") == slab["bytes_outstanding"]
    assert total(leaks["ages"], "slab_bytes") == slab["bytes_outstanding"]
    for key in ["allocations", "bytes_requested", "bytes_allocated", "bytes_outstanding"]:
        assert total(caches["caches"], key) == caches["summary"][key] == slab[key]
    for table in ["sizes", "lifetimes"]:
        assert total(caches[table], "allocations") == slab["allocations"]
    assert total(caches["churn"], "short_lived") == caches["summary"]["short_lived"]

    points = timeline["points"]
    assert total(points, "slab_bytes_allocated") == slab["bytes_allocated"]
    assert total(points, "slab_bytes_freed") == slab["bytes_freed"]
    assert points[-1]["slab_bytes_outstanding"] == slab["bytes_outstanding"]
    assert max(point["slab_bytes_peak"] for point in points) == timeline["slab"]["peak"]["bytes"]

    summary = pagemap["summary"]
    assert total(pagemap["failures"], "count") == stat["page"]["summary"]["failures"]
    if "no_pfns" not in notice_kinds(pagemap):
        kinds = ["unmovable_pages", "reclaimable_pages", "movable_pages", "other_pages"]
        blocks, pinners = pagemap["blocks"], pagemap["pinners"]
        assert sum(total(blocks, kind) for kind in kinds) == total(leaks["page"], "pages")
        assert sum(total(pinners, kind) for kind in kinds[:2]) == summary["pinning_pages"]


def test_pagemap_has_the_fallbacks_and_the_failure_that_the_kernel_printed(corpus_capture):
    pagemap = report_json("pagemap", corpus_capture("amd64-7.2"))
    counts = corpus_facts("amd64-7.2")["trace_txt"]["counts"]
    assert total(pagemap["fallbacks"], "count") == counts["mm_page_alloc_extfrag"]
    assert [(row["order"], row["count"]) for row in pagemap["failures"]] == [(9, 1)]


def test_check_finds_no_error_in_a_healthy_recording(capture):
    assert report_json("check", capture)["summary"]["errors"] == 0


def test_check_finds_no_error_in_a_whole_system(keep):
    summary = report_json("check", keep)["summary"]
    assert (summary["errors"], summary["warnings"]) == (0, 0)


def test_check_exits_with_1_on_an_error(tmp_path):
    trace = tmp_path / "trace.txt"
    trace.write_text("  cat-10 [000] ..... 1.000001: kmalloc: call_site=make+0x1/0x20 "
                     "ptr=ffff888000001000 bytes_req=100 bytes_alloc=64 gfp_flags=GFP_KERNEL\n")
    findings = report_json("check", trace, status=1)["findings"]
    assert [(row["kind"], row["callsite"]) for row in findings] == [
        ("short_allocation", "make+0x1")]


def test_diff_pairs_functions_across_architectures(corpus_capture):
    rows = report_json("diff", "--metric", "allocated", corpus_capture("s390x-6.1"),
                       corpus_capture("armhf-6.1"))["slab"]
    # Both ran the same workload, which makes the same FAT inodes.
    inodes = next(row for row in rows if row["function"] == "fat_alloc_inode")
    assert inodes["allocations_a"] == inodes["allocations_b"] > 0
    assert not [row for row in rows if "." in row["function"] or "__se_" in row["function"]]


def test_diff_takes_aliases_for_one_function(keep, tmp_path):
    symbols = read_shared(CORPUS / "amd64-7.2/kallsyms").decode()
    line = next(line for line in symbols.splitlines() if line.endswith(" shmem_alloc_inode"))
    alias = line.replace("shmem_alloc_inode", "another_name")
    for name, lines in [("only", alias), ("both", f"{line}\n{alias}")]:
        (tmp_path / name).write_text(symbols.replace(line, lines))
        archive("import", CORPUS / "amd64-7.2/keep.data.zst", "--kallsyms", tmp_path / name,
                "-o", tmp_path / f"{name}.kmem")

    def statuses(*files):
        return {row["status"] for row in report_json("diff", *files)["slab"]}

    assert statuses(keep, tmp_path / "only.kmem") == {"same", "new", "gone"}
    assert statuses(keep, tmp_path / "both.kmem") == {"same"}
    assert statuses(tmp_path / "both.kmem", tmp_path / "only.kmem") == {"same"}


def test_diff_exit_codes(corpus_capture, keep, cut):
    before = corpus_capture("amd64-7.2")
    assert {row["status"] for row in report_json("diff", "--fail-over", "0", keep, keep)["slab"]} \
        == {"same"}
    grown = report_json("diff", "--fail-over", "64K", before, keep, status=4)
    assert grown["slab"][0]["function"] == "shmem_alloc_inode"
    assert total(grown["slab"], "bytes_change") == grown["summary"]["slab"]["bytes_change"]
    assert report_json("diff", "--fail-over", "64K", before, cut, status=3)["over_limit"]
    report("diff", keep, status=2)
    report("diff", "--fail-over", "lots", keep, keep, status=2)


def test_a_cut_file_lowers_the_trust(cut):
    assert report_json("leaks", cut, status=3)["slab"][0]["trust"] != "high"


@pytest.mark.parametrize("view", VIEWS)
def test_text_and_csv_are_well_formed_even_with_nothing_to_show(view, keep):
    for narrow in [[], ["--time", "0,0.001"], ["--comm", "nobody"]]:
        assert "nan" not in report(view, keep, *narrow).stdout.lower().split()
        rows = list(csv.reader(io.StringIO(report(view, keep, "--csv", *narrow).stdout)))
        assert len({len(row) for row in rows}) == 1


@pytest.mark.parametrize("arguments", [
    ["leaks", "--by", "colour"], ["leaks", "--older", "-1"], ["timeline", "--points", "0"],
    ["timeline", "--interval", "0"], ["pagemap", "--sparse", "101"],
    ["pagemap", "--pageblock-order", "64"]])
def test_bad_options_are_usage_errors(arguments, keep):
    assert arguments[1] in report(*arguments, keep, status=2).stderr


def test_a_trend_does_not_depend_on_which_allocators_are_shown():
    def trends(*options):
        rows = report_json("leaks", ROOT / "examples/s390x.kmem", *options)["slab"]
        return {row["callsite"]: (row["trend"], row["objects_by_quarter"]) for row in rows}

    assert trends() and trends() == trends("--slab")
