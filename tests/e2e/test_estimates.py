"""Samples, scans, carried allocations and cgroups, on recordings whose truth a module planted."""

import json
import re
import sqlite3

import pytest

from json_schemas import assert_described
from support import (ROOT, archive, notice_kinds, read_members, report, report_json, unzstd,
                     write_members, zstd)
from test_spec import assert_members_described, assert_view_described

EXAMPLES = ROOT / "examples"
HUNT, SCANNED, CONTAINERS, HOLDERS = (EXAMPLES / f"{name}.kmem"
                                      for name in ("hunt", "scanned", "containers", "holders"))
HUNTED_BYTES = 64 * 2048 * 256


def as_sample(members, path, bits, seed):
    """A reader must drop what a sample does not keep, so the events can stay as they are."""
    changed = dict(members)
    for name, stored in members.items():
        if name.endswith("-kmem.json"):
            changed[name] = json.dumps({**json.loads(stored), "requires": ["sampling"]}).encode()
        elif re.search(r"-(facts|end)\.json", name):
            document = json.loads(unzstd(stored))
            document.get("facts", document)["recording"]["sampling"] = {"bits": bits,
                                                                        "seed": hex(seed)}
            changed[name] = zstd(json.dumps(document).encode())
    return write_members(path, changed)


def suspects(*arguments):
    return {row["function"]: row for row in report_json("leaks", *arguments)["suspects"]}


def test_the_mean_of_all_seeds_is_the_truth_and_the_error_covers_it(tmp_path):
    planted = {"leaky_new_request": 2000 * 1024, "leaky_new_ring": 50 * 65536}
    members = read_members(EXAMPLES / "leaking.kmem")
    runs = [suspects(as_sample(members, tmp_path / "sample.kmem", 5, seed)) for seed in range(32)]
    for name, truth in planted.items():
        rows = [run[name] for run in runs]
        assert sum(row["bytes"] for row in rows) == 32 * truth
        assert sum(abs(row["bytes"] - truth) <= row["bytes_error"] for row in rows) >= 29
        assert all(row["bytes_error"] < truth for row in rows)


def test_a_gate_does_not_fail_on_the_chance_of_a_sample(tmp_path):
    members = read_members(EXAMPLES / "leaking.kmem")
    one, other, healthy = (
        as_sample(members, tmp_path / "one.kmem", 5, 1),
        as_sample(members, tmp_path / "other.kmem", 5, 2),
        as_sample(read_members(EXAMPLES / "healthy.kmem"), tmp_path / "healthy.kmem", 5, 1))
    for pair in [(one, other), (other, one)]:
        report("diff", *pair, "--fail-over", "1K")
    report("diff", healthy, one, "--fail-over", "1M", status=4)


def test_the_last_segment_alone_has_the_whole_leak():
    leaks = report_json("leaks", HUNT)
    first = leaks["suspects"][0]
    assert (first["function"], first["verdict"]) == ("lost_small", "growing")
    assert abs(first["bytes"] - HUNTED_BYTES) <= first["bytes_error"] < HUNTED_BYTES / 4
    assert {"sampled", "earlier_segments"} <= set(notice_kinds(leaks))


def test_what_is_carried_was_not_allocated_in_the_segment():
    def allocated(*options):
        rows = report_json("stat", HUNT, "--slab", "--by", "function", *options)["rows"]
        return sum(row["bytes_allocated"] for row in rows if row["function"] == "lost_small")

    assert allocated() < HUNTED_BYTES / 8
    assert allocated("--live") == pytest.approx(HUNTED_BYTES, rel=0.2)


def test_sql_has_the_weights(tmp_path):
    report("export", HUNT, "--format", "sqlite", "-o", tmp_path / "hunt.db")
    (total,) = sqlite3.connect(tmp_path / "hunt.db").execute(
        "SELECT sum(bytes_outstanding * weight) FROM allocations JOIN origins USING (origin_id) "
        "WHERE owner = 'lost_small' AND allocations.kind = 'slab'").fetchone()
    assert total == suspects(HUNT)["lost_small"]["bytes"]


def test_pagemap_refuses_a_sample():
    assert "record without --sample" in report("pagemap", HUNT, status=1).stderr


def test_segments_of_different_samples_are_refused(tmp_path):
    first, second = sorted((ROOT / "spec/conformance/recorded").glob("amd64-rotated*.kmem"))[:2]
    sample = as_sample(read_members(second), tmp_path / "second.kmem", 3, 0)
    assert "another recording" in report("stat", first, sample, status=1).stderr


def test_a_scan_tells_the_lost_from_the_hoarded():
    found = suspects(SCANNED)
    lost, held = found["lost_small"], found["held_list"]
    assert (lost["verdict"], lost["objects"], held["verdict"]) == ("unreferenced", 2000, "growing")
    assert lost["bytes_unreferenced"] == 256 * lost["scan"]["unreferenced"] >= 256 * 1980
    assert held["scan"] == {"freed": 0, "referenced": 3000, "unreferenced": 0, "unknown": 0}
    assert [source["symbol"] for source in held["referenced_from"]] == ["hoard"]
    places = [json.dumps({**source, "objects": 0}) for source in lost["referenced_from"]]
    assert len(places) == len(set(places))


def test_a_scan_says_nothing_of_an_earlier_moment():
    recording = report_json("info", SCANNED)["recording"]
    middle = (recording["start_ns"] + recording["end_ns"]) / 2e9
    row = suspects(SCANNED, "--time", f",{middle:.6f}")["lost_small"]
    assert row["scan"] is None and row["verdict"] != "unreferenced"


def test_diff_compares_holders(tmp_path):
    members = read_members(HOLDERS)
    (name,) = [name for name in members if "-snapshot." in name]
    members[name] = zstd(unzstd(members[name]).replace(b"16384000 16000 ", b"1024000 1000 "))
    earlier = write_members(tmp_path / "earlier.kmem", members)
    document = report_json("diff", earlier, HOLDERS)
    assert_described("output/diff", document)
    first = document["account"]["holders"][0]
    assert (first["symbol"], first["module"], first["bytes_change"]) == (
        "on_item_done", "kmem_lost", 15000 << 10)


def test_cgroups_have_what_they_charged():
    rows = report_json("leaks", CONTAINERS, "--by", "cgroup", "--callsite", "lost_charged")["slab"]
    assert {row["cgroup"]: row["bytes_accounted"] for row in rows} == {
        "/web": 3000 << 10, "/db": 7000 << 10, "/job": 2000 << 10}
    assert suspects(CONTAINERS, "--cgroup", "/db")["lost_charged"]["objects"] == 7000
    assert "lost_charged" not in suspects(CONTAINERS, "--cgroup", "/d")


@pytest.mark.parametrize("capture", [HUNT, SCANNED, CONTAINERS], ids=lambda path: path.stem)
def test_the_schemas_describe_it(capture):
    assert "facts" in assert_members_described(capture)
    for command in ["overview", "info", "stat", "stat --live --by cgroup", "leaks", "caches",
                    "leaks --by cgroup", "timeline --by cgroup", "check", "account",
                    f"diff {capture} --by cgroup"]:
        assert_view_described(command, capture)


def test_older_chooses_among_what_the_scan_judged():
    row = suspects(SCANNED, "--older", "5")["lost_small"]
    assert 0 < row["objects"] < 2000 and row["objects"] % 200 == 0
    assert sum(row["scan"].values()) == row["objects"]
    assert 0.97 * row["bytes"] < row["bytes_unreferenced"] <= row["bytes"]


def test_summaries_tell_of_what_is_carried():
    summary = report_json("overview", HUNT)["slab"]["summary"]
    assert summary["bytes_carried"] == pytest.approx(HUNTED_BYTES, rel=0.2)
    assert "from earlier segments" in report("overview", HUNT).stdout


def test_no_estimate_of_slab_objects_passes_for_exact():
    assert all(row["bytes_error"] > 0 for row in report_json("leaks", HUNT)["slab"])


def test_what_is_suppressed_or_young_keeps_no_cgroup_alive(tmp_path):
    def owners(*options):
        dead = report_json("leaks", CONTAINERS, *options)["dead_cgroups"]
        return {row["function"] for row in dead}

    (tmp_path / "rules").write_text("site:lost_charged\n")
    assert owners() - owners("--suppressions", tmp_path / "rules") == {"lost_charged"}
    assert owners("--older", "1h") == set()


def test_a_piece_from_the_grace_period_has_the_verdict_of_the_whole(tmp_path):
    whole = EXAMPLES / "leaking.kmem"
    end = report_json("info", whole)["recording"]["end_ns"] / 1e9
    archive("redact", whole, "--time", f"{end - 1:.3f},", "-o", tmp_path / "piece.kmem")
    assert suspects(tmp_path / "piece.kmem")["leaky_new_request"]["verdict"] == "growing"


def test_snapshots_that_came_minutes_late_are_not_held_against_the_events():
    """The module had stopped by then, so slabinfo would say that its cache did not grow."""
    leaks = report_json("leaks", HUNT)
    assert "late_snapshots" in {notice["kind"] for notice in leaks["notices"]}
    assert leaks["slabinfo"] == leaks["untraced"]["meminfo"] == []


def test_late_snapshots_stay_late_through_redact(tmp_path):
    archive("redact", HUNT, "-o", tmp_path / "once.kmem")
    archive("redact", tmp_path / "once.kmem", "-o", tmp_path / "twice.kmem")
    for name in ("once", "twice"):
        leaks = report_json("leaks", tmp_path / f"{name}.kmem")
        assert [notice["kind"] for notice in leaks["notices"]].count("late_snapshots") == 1
        assert leaks["slabinfo"] == leaks["untraced"]["meminfo"] == []
