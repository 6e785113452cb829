"""Real recordings, held against the kernel's own text and against what peers read in them."""

import collections
import functools
import json
import re

import pytest

import oracle
from oracle import corpus_events
from support import (CORPUS, CORPUS_NAMES, PUBLIC, archive, corpus_facts, needs_shared,
                     notice_kinds, read_shared, report, report_json, script_events)

pytestmark = needs_shared

LEGACY = [name for name in CORPUS_NAMES if name.endswith("-legacy")]
EXPECTED = json.loads((PUBLIC / "expected.json").read_text())["files"] if PUBLIC.is_dir() else {}
ALLOCATOR = re.compile(r"_*(alloc_(frozen_)?pages|(vma_alloc_)?folio(_alloc)?|get_free_pages"
                       r"|get_zeroed_page|allocate_slab|new_slab|slab_alloc|kmalloc"
                       r"|kmem_cache_alloc|(perf_)?trace_\w+)"
                       r"(_(noprof|mpol|node|large|trace|lru|flags))*([.+].*)?")


@functools.lru_cache(maxsize=None)
def aliases(name):
    return oracle.Aliases(read_shared(CORPUS / name / "kallsyms").decode())


def layout_from_text(name):
    return "--page-layout-from", CORPUS / name / "trace.txt.zst"


@pytest.mark.parametrize("name", CORPUS_NAMES)
def test_perf_data_describes_its_target(corpus_capture, name):
    info = report_json("info", corpus_capture(name))
    facts = corpus_facts(name)
    assert info["complete"]
    assert (info["target"]["byte_order"], info["target"]["word_bits"],
            info["target"]["page_size"], info["target"]["release"]) == (
        facts["endianness"], 8 * facts["word_size"], facts["page_size"],
        facts.get("kernel_release") or facts["release"])
    counts = collections.Counter(f"kmem:{event.name}" for event in corpus_events(name))
    assert +collections.Counter(info["events"]["by_name"]) == counts
    assert (info["events"]["total"], info["events"]["lost"]) == (counts.total(), 0)
    assert "late" not in notice_kinds(info)


@pytest.mark.parametrize("name", CORPUS_NAMES)
def test_perf_data_has_each_event_as_the_kernel_prints_it(corpus_capture, name):
    oracle.assert_events_agree(corpus_events(name), corpus_capture(name), *layout_from_text(name),
                               aliases=aliases(name))


@pytest.mark.parametrize("name", CORPUS_NAMES)
def test_perf_data_has_the_kernels_totals_and_no_allocator_as_caller(corpus_capture, name):
    stat = oracle.assert_totals_agree(corpus_events(name), corpus_capture(name),
                                      page_size=corpus_facts(name)["page_size"],
                                      aliases=aliases(name))
    callers = {row["callsite"] for row in stat["page"]["callers"]} - {None}
    assert [caller for caller in callers if ALLOCATOR.fullmatch(caller)] == []
    assert callers or name.startswith(("mips", "armhf"))


def test_slab_refills_of_a_whole_system_go_to_real_callers(corpus_capture):
    rows = report_json("stat", corpus_capture("amd64-7.2", "keep.data"))["page"]["callers"]
    callers = {row["callsite"] for row in rows} - {None}
    assert callers and [caller for caller in callers if ALLOCATOR.fullmatch(caller)] == []


@pytest.mark.parametrize("name, recording", [
    ("amd64-6.1", "trace.dat"), ("s390x-6.1", "trace.dat"), ("s390x-6.1", "perf-pipe.data")])
def test_other_binary_recordings_agree_with_the_kernel(corpus_capture, name, recording):
    # A trace.dat brings its own kallsyms.
    file = (CORPUS / name / "trace.dat.zst" if recording == "trace.dat"
            else corpus_capture(name, recording))
    oracle.assert_events_agree(corpus_events(name), file, *layout_from_text(name),
                               aliases=aliases(name))
    oracle.assert_totals_agree(corpus_events(name), file, page_size=4096, aliases=aliases(name))


@pytest.mark.parametrize("name", ["amd64-5.10", "amd64-7.2", "armhf-6.1", "mips64el-6.1",
                                  "s390x-6.1", "ppc32-legacy"])
def test_text_gives_the_kernels_events_and_totals(name):
    text, page_size = CORPUS / name / "trace.txt.zst", corpus_facts(name)["page_size"]
    oracle.assert_events_agree(corpus_events(name), text)
    stat = oracle.assert_totals_agree(corpus_events(name), text, "--page-size", page_size,
                                      page_size=page_size)
    assert "hashed_pointers" not in notice_kinds(stat)


@pytest.mark.parametrize("name", LEGACY)
def test_legacy_events_get_the_kernels_pfn_from_a_stated_layout(tmp_path, name):
    facts, folder = corpus_facts(name), CORPUS / name
    layout = "{},{pfn_offset},{base}".format(facts["sizeof_struct_page"], **facts["page_to_pfn"])
    archive("import", folder / "perf.data.zst", "-o", tmp_path / "c.kmem", "--page-layout", layout,
            "--kallsyms", folder / "kallsyms.zst")
    oracle.assert_events_agree(corpus_events(name), tmp_path / "c.kmem", aliases=aliases(name))


@pytest.mark.parametrize("name", LEGACY)
def test_legacy_events_without_a_layout_show_pointers_and_say_why(corpus_capture, name):
    stat = report_json("stat", corpus_capture(name))
    pages = {oracle.page_and_pfn(event)[0] for event in corpus_events(name)
             if event.name == "mm_page_alloc"}
    assert {(int(row["page"], 16), row["pfn"]) for row in stat["page"]["pages"]} == {
        (page, None) for page in pages}
    assert any("--page-layout" in notice["message"] for notice in stat["notices"])


def test_kprobe_text_gives_the_layout(corpus_capture):
    oracle.assert_events_agree(corpus_events("amd64-5.10"), corpus_capture("amd64-5.10"),
                               "--page-layout-from", CORPUS / "amd64-5.10/kprobe.txt.zst",
                               aliases=aliases("amd64-5.10"))


def test_classic_sparsemem_claims_only_the_pfns_seen(corpus_capture):
    name = "mips64el-6.1"
    layout = report_json("info", corpus_capture(name), *layout_from_text(name))["page_layout"]
    assert [(each["first_pfn"], each["first_pfn"] + each["count"] - 1)
            for each in layout["ranges"]] == [
        (int(each["first_pfn_seen"], 16), int(each["last_pfn_seen"], 16))
        for each in corpus_facts(name)["page_pfn"]["ranges"]]


def test_another_machines_call_sites_stay_numeric(tmp_path):
    archive("import", CORPUS / "amd64-6.1/perf.data.zst", "-o", tmp_path / "c.kmem")
    stat = report_json("stat", tmp_path / "c.kmem")
    assert {row["callsite"][:6] for row in stat["slab"]["callers"]} == {"0xffff"}
    assert corpus_facts("amd64-6.1")["build_id"] in json.dumps(stat["notices"])


@pytest.mark.parametrize("name", ["amd64-7.2", "armhf-6.1", "s390x-6.1"])
def test_killed_perf_data_is_whole_again_with_its_formats(tmp_path, name):
    data = bytearray(read_shared(CORPUS / name / "perf.data"))
    order = corpus_facts(name)["endianness"]
    end = int.from_bytes(data[40:48], order) + int.from_bytes(data[48:56], order)
    data[48:56] = bytes(8)
    (tmp_path / "killed.data").write_bytes(data[:end])

    bare = archive("import", tmp_path / "killed.data", "-o", tmp_path / "bare.kmem", status=3)
    assert "--formats" in bare.stderr
    info = report_json("info", tmp_path / "bare.kmem", status=3)
    assert (info["complete"], info["events"]["total"]) == (False, len(corpus_events(name)))

    stat = report_json("stat", tmp_path / "killed.data", "--formats", CORPUS / name / "formats",
                       status=3)
    whole = report_json("stat", CORPUS / name / "perf.data.zst")
    for part in ("slab", "page"):
        for key in ("allocations", "bytes_allocated"):
            assert stat[part]["summary"][key] == whole[part]["summary"][key]


@pytest.mark.parametrize("name", EXPECTED)
def test_public_file_holds_what_its_peer_reads(tmp_path, name):
    expected = EXPECTED[name]
    archive("import", PUBLIC / f"{name}.zst", "-o", tmp_path / "c.kmem", "--objects", "none")
    info = report_json("info", tmp_path / "c.kmem")
    assert info["complete"]
    assert not {"late", "unknown_records"} & set(notice_kinds(info))
    assert [info["target"][key] for key in ("hostname", "release", "arch")] == [
        expected[key] for key in ("hostname", "os_release", "arch")]
    lost = expected["lost"]
    assert info["events"]["lost"] == lost.get("lost_events", 0) + lost.get("lost_samples", 0)
    assert info["events"]["total"] == expected["samples"]

    counts = +collections.Counter(info["events"]["by_name"])
    wanted = +collections.Counter(expected["samples_per_event"])
    if expected["format"] == "trace.dat":
        assert {event.split(":")[1]: count for event, count in counts.items()} == wanted
        assert info["target"]["word_bits"] == 8 * expected["long_size"]
    elif expected["event_names_stored_in_file"]:
        assert counts == wanted
        assert expected["perf_version"] in report("info", tmp_path / "c.kmem").stdout
    else:
        assert list(counts.values()) == list(wanted.values())


def test_memory_samples_keep_address_source_and_weight():
    name = "mem-weight-struct-5.17.data"

    def number(value):
        return int(value, 16) if isinstance(value, str) else value

    def values(sample):
        return [number(sample[key]) for key in ("addr", "data_src", "weight")]

    assert sorted(values(event["fields"]) for event in script_events(PUBLIC / f"{name}.zst")) == (
        sorted(map(values, EXPECTED[name]["memory"]["samples"])))
