"""The limits of spec/FORMAT.md and docs/promises.md are met quickly and in under 1 GB."""

import functools
import json
import resource

import pytest
import zstandard

from made_capture import (KERNEL, SECOND, MadeCapture, chunk, columns, delta, json_text, record,
                          varint)
from support import SANITIZED, report, write_members, zstd

MIB = 2**20


def capped(*arguments, status, cap_bytes=10**9):
    """The sanitizers reserve terabytes of addresses, and are slow, so they run with no cap."""
    def cap():
        resource.setrlimit(resource.RLIMIT_AS, (cap_bytes, cap_bytes))
        resource.setrlimit(resource.RLIMIT_CPU, (20, 20))

    return report(*arguments, status=status, preexec_fn=None if SANITIZED else cap)


@pytest.fixture
def with_members(tiny_program, tmp_path):
    """Saves the small capture with more members, given as (name, stored), before its end."""
    def save(more):
        members = MadeCapture(tiny_program).stored()
        _, end = members.popitem()
        for name, stored in [*more, ("end.json.zst", end)]:
            members[f"{len(members):08}-{name}"] = stored
        return write_members(tmp_path / "large.kmem", members)

    return save


def zeros(mebibytes, size=-1):
    """A frame that states its size only if that is given."""
    stream = zstandard.ZstdCompressor(level=1, write_checksum=True).compressobj(size=size)
    return b"".join(stream.compress(bytes(MIB)) for _ in range(mebibytes)) + stream.flush()


def chunk_with(count=1, cpu=0, **tables):
    numbers = {"strings": 2, "stacks": 3, "tasks": 4, "shapes": 5}
    return f"events-{count}-0-0.zst", zstd(columns({
        1: varint(count) + varint(0) + varint(1) + varint(cpu),
        **{numbers[name]: data for name, data in tables.items()},
        6: bytes(min(count, 2 * MIB)), 7: bytes(min(count, 2 * MIB))}))


def json_member(kind, document):
    return f"{kind}.json.zst", zstd(json_text(document))


FIELD = {"name": "x", "kind": "unsigned"}
TOO_MUCH = {
    "stored size": (lambda: ("events-1-0-0.zst", bytes(64 * MIB + 1)), "limit of 64.0 MiB"),
    "stated size": (lambda: ("history.zst", zeros(1200, 1200 * MIB)), "limit of 64.0 MiB"),
    "unstated size": (lambda: ("symbols-0.txt.zst", zeros(1200)), "limit of 64.0 MiB"),
    "nesting": (lambda: ("facts.json.zst", zstd(b"[" * 10**7)), "limit of 32 levels"),
    "json values": (lambda: ("facts.json.zst", zstd(b'{"a":[' + b"{}," * 2 * 10**7 + b"0]}")),
                    "limit of 1048576 commas"),
    "schema id": (lambda: json_member("schemas", {"schemas": [
        {"id": 65536, "name": "a:b", "fields": []}]}), "limit"),
    "fields": (lambda: json_member("schemas", {"schemas": [
        {"id": 99, "name": "a:b", "fields": [FIELD] * 1025}]}), "limit"),
    "page size": (lambda: json_member("facts", {"target": {"page_size": 2**31}, "recording": {}}),
                  "page_size"),
    "object size": (lambda: json_member("object", {
        "id": "ab", "kind": "user", "content": "full", "size": 2**31 + 1}), "size"),
    "events": (lambda: chunk_with(count=2**40), "limit of 1048576 events"),
    "cpu": (lambda: chunk_with(cpu=65536), "limit of 65535"),
    "strings": (lambda: chunk_with(strings=bytes(60 * MIB)), "limit of 1048576 strings"),
    "stacks": (lambda: chunk_with(stacks=bytes(60 * MIB)), "limit of 1048576 stacks"),
    "tasks": (lambda: chunk_with(tasks=bytes(60 * MIB)), "limit of 1048576 tasks"),
    "stack depth": (lambda: chunk_with(stacks=varint(8193) + bytes(8193)), "limit of 8192 frames"),
    "frames": (lambda: chunk_with(stacks=(varint(8192) + bytes(8192)) * 7000),
               "limit of 4194304 frames"),
    "field values": (lambda: chunk_with(shapes=bytes(56 * MIB)), "limit of 4194304 field values"),
    "records": (lambda: ("history.zst", zstd(varint(1) + record(8) * 20 * MIB)),
                "limit of 65536 records"),
}


@pytest.mark.parametrize("what", TOO_MUCH)
def test_a_member_past_a_limit_is_left_out_and_named(with_members, what):
    make, words = TOO_MUCH[what]
    name, stored = make()
    path = with_members([(name, stored)])
    result = json.loads(capped("verify", "--json", path, status=3).stdout)
    bad, = result["damage"]
    assert bad["member"].endswith(name) and words in bad["problem"]
    assert result["events"] == 4 * MadeCapture.CHUNK_EVENTS


def test_a_stack_of_the_greatest_depth_is_read(with_members):
    name, content = chunk([("kmem:kmalloc", [KERNEL + 0x210, 0x1000, 8, 8, 1],
                            [KERNEL + 0x210] * 8192, [])], 5 * SECOND)
    done = capped("script", "--json", with_members([(name, zstd(content))]), status=0)
    assert len(json.loads(done.stdout.splitlines()[-1])["stack"]) == 8192


@functools.lru_cache(maxsize=None)
def large_json(kind):
    return json_member(kind, {"phase": "end", "time_ns": 0, "schemas": [],
                              "files": [{"name": "meminfo", "text": "x" * 30 * MIB}]})


FORK = record(2, delta(8), delta(8), delta(7), delta(7))
TOO_MANY = {
    "symbols": (lambda: [("symbols-0.txt.zst", zstd(b"1 T %s\n" % (b"x" * 60 * MIB)))] * 30,
                "limit of 256.0 MiB"),
    "snapshots": (lambda: [large_json("snapshot")] * 50, "limit of 256.0 MiB"),
    "other json": (lambda: [large_json("schemas")] * 50, "limit of 256.0 MiB"),
    "history records": (lambda: [("history.zst", zstd(varint(1) + FORK * 65536))] * 257,
                        "limit of 16777216"),
    "history bytes": (lambda: [("history.zst", zstd(varint(1) + record(99, bytes(60 * MIB))))] * 35,
                      "2.0 GiB"),
}


@pytest.mark.parametrize("what", TOO_MANY)
def test_a_capture_past_a_limit_is_refused_in_one_line(with_members, what):
    if SANITIZED and what in ("snapshots", "other json", "history bytes"):
        pytest.skip("it takes seconds even without the sanitizers")
    make, words = TOO_MANY[what]
    path = with_members(make())
    done = capped("verify", path, status=1)
    assert (done.stdout, done.stderr.count("\n")) == ("", 1)
    assert str(path) in done.stderr and words in done.stderr


def test_a_compressed_input_that_explodes_is_refused(tmp_path):
    (tmp_path / "bomb.zst").write_bytes(zeros(64) * 160)
    assert "expands past the limit" in capped(tmp_path / "bomb.zst", status=1).stderr


def test_the_size_of_page_blocks_costs_no_memory(with_members):
    blocks = 5000
    name, content = chunk([("kmem:mm_page_alloc", [n << 18, 18, 1, 0], [], [])
                           for n in range(1, blocks + 1)], 5 * SECOND)
    path = with_members([(name, zstd(content))])
    done = capped("stat", "--json", "--time", "5,6", path, status=0)
    summary = json.loads(done.stdout)["page"]["summary"]
    assert summary["bytes_outstanding"] == blocks * 2**18 * 4096


@pytest.mark.skipif(SANITIZED, reason="it needs the cap")
def test_more_outstanding_pages_than_memory_end_in_one_line(with_members):
    # Each block of two pages lies across the border of two groups of 64.
    chunks = [chunk([("kmem:mm_page_alloc", [(part << 32) + 128 * n - 1, 1, 1, 0], [], [])
                     for n in range(1, 50_000)], (5 + part) * SECOND) for part in range(8)]
    path = with_members([(name, zstd(content)) for name, content in chunks])
    done = capped("stat", "--threads", "1", path, status=1, cap_bytes=200 * MIB)
    assert (done.stdout, done.stderr.count("\n")) == ("", 1) and "--time" in done.stderr
