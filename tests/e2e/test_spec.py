"""The specification's worked example, and real members and reports against the JSON Schemas."""

import json
import re

import jsonschema
import pytest

from binaries import NATIVE, MadeRecording
from json_schemas import DOCUMENTS, SCHEMAS, assert_described, load, undescribed, violations
from support import (CORPUS, PUBLIC, ROOT, archive, needs_root, needs_shared, read_members, report,
                     report_json, script_events, unzstd, write_members, zstd)

FORMAT = (ROOT / "spec/FORMAT.md").read_text()
SUITE = ROOT / "spec/conformance"
EXAMPLE = SUITE / "example.kmem"
RECORDED = SUITE / "recorded/s390x-perf.kmem"

VIEWS = ["overview", "info", "verify", "stat", "leaks", "caches", "timeline", "pagemap",
         "callgraph -w hits", "pfn --pfn 16", "check", "mem"]
OPTIONS = [
    "stat --lines -v", "stat --slab --alloc --live", "stat --page --caller --raw-ip",
    "leaks --slab --lines", "leaks --page --older 1", "timeline --slab", "timeline --page",
    *(f"{view} --by {by}" for view in ("leaks", "timeline")
      for by in ("function", "stack", "cache", "module", "task")),
    "callgraph --page --lines --callers", "callgraph --slab --callees -w waste --threshold 20",
    "pfn --pfn 0xb94a", "pfn --phys 0xb94a000"]
MEM_KEYS = ("local_weight,mem,sym,dso,symbol_daddr,dso_daddr,snoop,tlb,locked,alloc_site,"
            "offset_daddr,daddr,comm,pid,event")


def example_block(name):
    return re.search(rf"<!-- example: {name} -->\n```\n(.*?)```", FORMAT, re.S)[1].splitlines()


def test_the_text_lists_the_frames_that_we_look_through():
    listed = re.findall(r"<!-- names: \w+ -->\s*```(.*?)```", FORMAT, re.S)
    source = (ROOT / "analysis/names/owner_rule.cc").read_text()
    tables = re.findall(r"(?:Allocator|Tracer)Names = {(.*?)};", source, re.S)
    ours = re.findall(r'"([\w*]+)"', "".join(tables))
    assert "alloc_pages" in ours and sorted(" ".join(listed).split()) == sorted(ours)


def test_example_has_the_members_that_the_text_lists():
    assert list(read_members(EXAMPLE)) == example_block("members")


@pytest.mark.parametrize("kind", ["history", "events"])
def test_example_has_the_bytes_that_the_text_shows(kind):
    shown = "".join(re.match(r"(?: *[0-9a-f]{2}(?= ))+", line)[0] for line in example_block(kind))
    [stored] = [stored for name, stored in read_members(EXAMPLE).items() if f"-{kind}" in name]
    assert unzstd(stored).hex(" ") == bytes.fromhex(shown).hex(" ")


def test_example_means_what_the_text_says():
    events = script_events(EXAMPLE)
    assert [[str(event["time_ns"]), "CPU", str(event["cpu"]), event["event"],
             event["fields"]["ptr"]] for event in events] == [
        line.split() for line in example_block("meaning")]
    comm, size, site = re.search(r"So `(\w+)` made these events, and (\d+) bytes from `(.*?)`",
                                 FORMAT).groups()
    assert {event["comm"] for event in events} == {comm}
    assert [(row["callsite"], row["bytes"]) for row in report_json("leaks", EXAMPLE)["slab"]] == [
        (site, int(size))]


def test_schemas_are_valid_and_their_references_resolve():
    for schema in DOCUMENTS.values():
        jsonschema.Draft202012Validator.check_schema(schema)
    for path in SCHEMAS.glob("*/*.json"):
        assert load(f"{path.parent.name}/{path.stem}")["type"] == "object"


def test_every_json_member_and_view_has_a_schema():
    kinds = re.findall(r"^\| `(\w+)\.json(?:\.zst)?` \|", FORMAT, re.M)
    assert {path.stem for path in SCHEMAS.glob("members/*")} == set(kinds)
    views = re.findall(r"^  (\w+)  ", report("--help").stdout, re.M)
    assert {path.stem for path in SCHEMAS.glob("output/*")} == (
        set(views) - {"export", "html"} | {"doctor", "top"})


def test_a_wrong_or_unknown_key_is_found():
    stat = report_json("stat", EXAMPLE)
    stat["slab"]["callers"][0]["new"] = 1
    assert violations("output/stat", stat) == []
    assert list(undescribed(stat, [load("output/stat")])) == [".slab.callers[].new"]
    stat["slab"]["pointers"][0]["ptr"] = "0X1000"
    del stat["slab"]["summary"]["allocations"]
    assert len(violations("output/stat", stat)) == 2


def json_members(capture):
    for name, stored in read_members(capture).items():
        if match := re.fullmatch(r"\d{8}-(\w+)\.json(\.zst)?", name):
            yield match[1], json.loads(unzstd(stored) if match[2] else stored)


def assert_members_described(capture):
    members = list(json_members(capture))
    for kind, document in members:
        assert_described(f"members/{kind}", document)
    return {kind for kind, _ in members}


def assert_view_described(command, *arguments):
    view, *options = command.split()
    done = report(view, *options, *arguments, "--json", status=None)
    # `check` exits with 1 when it finds errors.
    assert done.returncode in (0, 1, 3, 4) and done.stdout, (command, done.stderr)
    document = json.loads(done.stdout)
    assert_described(f"output/{view}", shortened(document))
    return document


def shortened(value):
    """Keeps one row of each mix of types, since validating is slow."""
    def types(item):
        return tuple(map(type, item.values())) if isinstance(item, dict) else type(item)

    if isinstance(value, list):
        return [shortened(item) for item in {types(item): item for item in value}.values()]
    if isinstance(value, dict):
        return {key: shortened(item) for key, item in value.items()}
    return value


def assert_reports_described(capture, *commands):
    for command in commands:
        assert_view_described(command, "-i", capture)
    assert_view_described("diff", EXAMPLE, capture)
    for event in shortened(script_events(capture, "--lines", "--other-tasks", status=None)):
        assert_described("output/script", event)


def test_members_of_the_suite_are_judged_as_the_text_judges_them():
    for name in ["valid/nulls", "valid/flag-names", "valid/elf-kernel", "valid/page-layout",
                 "valid/elf-debug", "recorded/s390x-perf", "recorded/amd64-live",
                 "recorded/amd64-rotated.0001", "valid/sampled-pages", "valid/carried",
                 "valid/cgroups"]:
        assert "end" in assert_members_described(SUITE / f"{name}.kmem")
    assert not any(violations(f"members/{kind}", document)
                   for kind, document in json_members(SUITE / "extended/keys.kmem"))
    for name, good in [("damaged/facts", 1), ("damaged/integer-ranges", 2),
                       ("damaged/sampling-facts", 1), ("damaged/carried-facts", 1)]:
        # JSON Schema takes 4096.0 for an integer.
        facts = [document for kind, document in json_members(SUITE / f"{name}.kmem")
                 if kind == "facts" and "4096.0" not in str(document)]
        assert len(facts) > good
        assert [bool(violations("members/facts", document)) for document in facts] == (
            [False] * good + [True] * (len(facts) - good))


@pytest.mark.parametrize("name", [
    "cut/after-mark", "damaged/history-gap", "valid/no-page-size", "valid/pages-by-pointer",
    "valid/page-lifetimes", "valid/slab-lifetimes", "valid/cpus-and-nodes", "valid/other-tasks",
    "valid/checkpoints-and-gaps", "valid/field-kinds", "valid/modules", "valid/samples",
    "recorded/amd64-ftrace"])
def test_reports_of_sparse_captures(name):
    assert_reports_described(SUITE / f"{name}.kmem", *VIEWS)


def test_reports_with_options(tmp_path):
    assert_reports_described(RECORDED, *VIEWS, *OPTIONS)
    assert_view_described("diff --slab --metric wasted --fail-over 1", RECORDED, EXAMPLE)
    assert_view_described(f"mem -g --lines -s {MEM_KEYS}", SUITE / "valid/samples.kmem")
    (tmp_path / "rules").write_text("site:vm_area_alloc\n")
    assert assert_view_described("leaks --suppressions", tmp_path / "rules", RECORDED)["suppressed"]
    for line in report("export", "--format", "jsonl", EXAMPLE).stdout.splitlines():
        assert_described("output/script", json.loads(line))


def test_reports_of_snapshots(tmp_path):
    *members, (_, end) = read_members(RECORDED).items()
    for count, phase in enumerate(["start", "end"], 1):
        files = {
            "slabinfo": f"slabinfo - version: 2.1\nfilp {count} 16 256 16 1 : tunables 0 0 0 : "
                        "slabdata 1 1 0\n",
            "meminfo": f"VmallocUsed: {count} kB\n",
            "vmallocinfo": "0x1000-0x3000 8192 copy_process+0x1/0x2 pages=1 vmalloc\n" * count,
            "allocinfo": f"allocinfo - version: 1.0\n{count * 64} {count} fs/a.c:1 func:open\n",
            "buddyinfo": f"Node 0, zone Normal {count} 2 3\n"}
        members.append((f"{len(members):08}-snapshot.json.zst", zstd(json.dumps({
            "phase": phase, "time_ns": count,
            "files": [{"name": name, "text": text} for name, text in files.items()]}).encode())))
    members.append((f"{len(members):08}-end.json.zst", end))
    capture = write_members(tmp_path / "snapshots.kmem", dict(members))
    leaks = assert_view_described("leaks", capture)
    assert leaks["slabinfo"] and leaks["allocinfo"] and all(leaks["untraced"].values())
    assert assert_view_described("pagemap", capture)["free_blocks"]
    assert assert_view_described("info", capture)["snapshots"]


def test_reports_of_binaries(tmp_path):
    library = NATIVE.build(tmp_path / "root/libx.so", "int f(int (*g)(void)) { return g() + 1; }",
                           "-shared", "-fPIC", "-nostdlib")
    made = MadeRecording()
    inside = made.load(library, "/libx.so") + NATIVE.symbols(library)["f"] + 4
    made.allocate(user_stack=[inside])
    capture = tmp_path / "x.kmem"
    archive("import", made.save(tmp_path), "-o", capture, "--symfs", tmp_path / "root")
    assert "object" in assert_members_described(capture)
    assert_reports_described(capture, "info", "callgraph --lines", "leaks --by stack --lines")
    assert assert_view_described("annotate f", capture)["instructions"][0]["source"]
    assert assert_view_described("extract -o", tmp_path / "out", capture)["objects"]


@pytest.mark.parametrize("name, recording", [
    ("amd64-7.2", "perf.data"), ("s390x-6.1", "trace.dat"), ("ppc32-legacy", "perf.data"),
    ("armhf-6.1", "trace.txt")])
def test_members_and_reports_of_the_corpus(corpus_capture, name, recording):
    capture = corpus_capture(name, recording)
    assert assert_members_described(capture) >= {"kmem", "facts", "schemas", "end"}
    assert_reports_described(capture, *VIEWS, "callgraph --page -w hits")


@needs_shared
def test_reports_of_real_samples():
    for path in (PUBLIC / "mem-weight-struct-5.17.data.zst", CORPUS / "s390x-6.1/faults.data.zst"):
        assert assert_view_described(f"mem -g -s {MEM_KEYS}", path)["rows"]


@needs_root
def test_members_and_reports_of_a_recording(tmp_path):
    capture = tmp_path / "live.kmem"
    archive("record", "-o", capture, "--own-only", "--slab", "--page", "--faults", "-g", "--", "ls")
    assert assert_members_described(capture) >= {"kmem", "facts", "schemas", "snapshot", "end"}
    assert_reports_described(capture, *VIEWS)


@needs_root
@pytest.mark.parametrize("by", ["site", "cache"])
def test_frames_of_top(by):
    top = archive("top", "--json", "--own-only", "--slab", "--page", "--by", by, "--", "ls")
    frame = json.loads(top.stdout.splitlines()[-1])
    assert frame["slab"] and frame["page"]
    assert_described("output/top", frame)


def test_doctor():
    assert_described("output/doctor", json.loads(archive("doctor", "--json", status=None).stdout))
