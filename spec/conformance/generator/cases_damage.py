"""Damage and salvage: sections 11 and 12.

Where a capture has many bad members, each would show in the output of a reader that took it: by the
text of a note, or as a power of two in the count of lost events.
"""

from builder import (FACTS, MARK, NOTE, SALVAGED, SITE, Capture, Case, Member, case, layout, note,
                     site, spoil, two_chunks)
from events import (CONTEXT, FRESH, HEAD, REUSE, SHAPE, SHAPES, STACKS, STEP, STRINGS, TASKS, TIME,
                    Event, chunk_bytes, columns, field, replaced, schema, stack_column)
from wire import (ALL_ONES, BLOCK, Json, Record, checkpoint, frame, json_bytes, loss, name, strings,
                  task_exit, varints, zigzags)

PROBE = schema(1, "test:probe", field("text", "string"), field("ptr"), address_field=1)
PFN = schema(2, "test:page", field("pfn"))


def middle_chunk() -> tuple[Capture, Member]:
    capture = Capture()
    capture.add_chunk(note(100))
    middle = capture.add_chunk(note(200, "damaged"), good=False)
    capture.add_chunk(note(300))
    capture.add_end()
    return capture, middle


@case("damaged/")
def chunk_checksum() -> Case:
    """11: a member whose checksum fails is dropped, and the rest is read."""
    capture, middle = middle_chunk()
    spoil(middle)
    return capture.case(SALVAGED)


@case("damaged/")
def chunk_missing() -> Case:
    """11: a number that is absent below a higher one is a missing member."""
    capture, middle = middle_chunk()
    return capture.case(SALVAGED, capture.tar(without=[middle]))


@case("damaged/")
def tar_header() -> Case:
    """11: after a header that fails its checksum, search on for the next."""
    capture, middle = middle_chunk()
    tar = bytearray(capture.tar())
    tar[capture.offset_of(middle) + 140] ^= 1  # In the time of modification.
    return capture.case(SALVAGED, bytes(tar))


@case("damaged/")
def bytes_dropped() -> Case:
    """11: search at every byte, from the start of the last good header's content."""
    capture, middle = middle_chunk()
    tar, at = capture.tar(), capture.offset_of(middle) + BLOCK + 10
    return capture.case(SALVAGED, tar[:at] + tar[at + 333:])


@case("damaged/")
def start_lost() -> Case:
    """3.7: the end member stands in for the description. A missing mark is only damage."""
    capture = two_chunks()
    return capture.case(SALVAGED, capture.tar()[capture.offset_of(capture.members[2]) + 77:])


@case("damaged/")
def mark() -> Case:
    """11: a mark that lacks a required key is damage, and no reason to refuse."""
    capture = Capture(mark={key: MARK[key] for key in ("format", "requires")})
    capture.add_chunk(note(100))
    return capture.ended(SALVAGED)


@case("damaged/")
def frames() -> Case:
    """1: a member is exactly one zstd frame, with a checksum."""
    capture = Capture()
    skippable = b"\x50\x2a\x4d\x18" + bytes(4)
    for time, fault in enumerate(["no checksum", "two frames", "bytes after", "skippable frame",
                                  "not compressed", "empty"]):
        event = note(time, fault)
        content = chunk_bytes(columns([event]))
        capture.add_chunk(event, good=False).stored = [
            frame(content, checksum=False), frame(content) + frame(b""), frame(content) + b"\0",
            skippable + frame(content), content, b""][time]
    capture.add_chunk(note(100))
    return capture.ended(SALVAGED)


def malformed(faults: dict[str, dict[int, bytes]], *more: Json) -> Capture:
    """A chunk for each fault: one event at time 5, with some of its columns replaced."""
    capture = Capture(PROBE, *more)
    for fault, changes in faults.items():
        event = Event(5, PROBE, [fault, 0x1000])
        capture.add_chunk(event, content=replaced(columns([event]), changes), good=False)
    capture.add_chunk(Event(5, PROBE, ["good", 0x1000]))
    return capture


@case("damaged/")
def chunk_references() -> Case:
    """4: a chunk is malformed if a number refers to what is not there."""
    array = schema(3, "test:array", field("a", "unsigned_array"), field("ptr"), address_field=1)
    return malformed({
        "lane": {HEAD: varints(1, 5, 3, 0, 1, 2), STEP: varints(3)},
        "string": {SHAPES: varints(1) + zigzags(0, 1)},
        "kernel stack": {SHAPES: varints(1) + zigzags(1, 0)},
        "negative stack": {SHAPES: varints(1) + zigzags(-1, 0)},
        "user stack": {CONTEXT: varints(0, 0, 1)}, "task": {CONTEXT: varints(0, 1, 0)},
        "shape": {SHAPE: varints(1)}, "schema": {SHAPES: varints(2) + zigzags(0, 0)},
        "address": {REUSE: varints(2), FRESH: b""},
        "in a shape that no event has": {SHAPES: (varints(1) + zigzags(0, 0)
                                                  + varints(1) + zigzags(0, 1))},
        "array of 17 bytes": {SHAPES: varints(3) + zigzags(0, 0)},
    }, array).ended(SALVAGED)


@case("damaged/")
def chunk_lengths() -> Case:
    """4: a chunk is malformed if a column ends too soon, or is not used up."""
    capture = malformed({
        "short head": {HEAD: varints(1, 5, 1)}, "short stack": {STACKS: varints(2, 2)},
        "short time": {TIME: b""}, "short fresh": {FRESH: b"\x80"},
        "long time": {TIME: bytes(2)}, "long step": {STEP: bytes(2)},
        "long shape": {SHAPE: bytes(2)}, "long context": {CONTEXT: bytes(6)},
        "long run": {CONTEXT: varints(1, 0, 0)}, "long reuse": {REUSE: varints(0, 1)},
        "long fresh": {FRESH: zigzags(0x1000, 1)}})
    event = Event(5, PROBE, ["column longer than the chunk", 0x1000])
    capture.add_chunk(event, content=chunk_bytes(columns([event])) + varints(99, 1), good=False)
    return capture.ended(SALVAGED)


@case("damaged/")
def chunk_numbers() -> Case:
    """2, 4: a chunk is malformed if a number is out of range, or differs from its name's."""
    capture = malformed({
        "varint of 11 bytes": {FRESH: b"\x80" * 10 + b"\0"},
        "varint of 2^64": {FRESH: varints(2**64)}, "no lanes": {HEAD: varints(1, 5, 0)},
        "first increase": {HEAD: varints(1, 4, 1, 0), TIME: b"\1"},
        "pid of 2^31": {TASKS: zigzags(2**31, 0, 0)}}, NOTE)
    for fault, arguments in [("count", "2-5-5"), ("first", "1-4-5"), ("last", "1-5-6")]:
        member = capture.add_chunk(note(5, f"{fault} in the name"), good=False)
        member.name = member.name.replace("1-5-5", arguments)
    capture.add_chunk(note(5, "increase of 2^54"), note(5 + 2**54), good=False)
    member = capture.add_chunk(note(ALL_ONES, "time of 2^64"), note(2**64), good=False)
    member.name = member.name.replace(str(2**64), "0")
    return capture.ended(SALVAGED)


@case("damaged/")
def chunk_limits() -> Case:
    """12: a member that passes a limit is damaged."""
    deepest = stack_column([[1] * 8192])
    capture = malformed({
        "CPU 65536": {HEAD: varints(1, 5, 1, 65536)},
        "2^62 lanes": {HEAD: varints(1, 5, 2**62, 0)},
        "8193 frames": {STACKS: stack_column([range(1, 8194)])},
        "2^22 + 1 frames": {STACKS: deepest * 512 + varints(1, 2)},
        "2^20 + 1 strings": {STRINGS: strings("2^20 + 1 strings") + bytes(2**20)},
        "2^20 + 1 tasks": {TASKS: bytes(3 * (2**20 + 1))}})
    for sized in (True, False):
        event = Event(5, PROBE, ["over 64 MiB", 0x1000])
        capture.add_chunk(event, good=False).stored = frame(
            chunk_bytes([*columns([event]), (99, bytes(64 << 20))]), sized=sized)
    return capture.ended(SALVAGED)


@case("damaged/")
def facts() -> Case:
    """11: JSON with a wrong type or range, or without a required key, is not used at all."""
    capture = Capture()
    faults: list[Json] = [
        {"page_size": 3000}, {"page_size": 2**31}, {"page_size": "4096"}, {"word_bits": 16},
        {"byte_order": "middle"}, {"pageblock_order": 32}, {"memory_bytes": True},
        {"memory_bytes": -1}, {"memory_bytes": 2**64}, {"memory_bytes": 1.5}, {"cpus": 2},
        {"text_anchor": {"symbol": "_text"}}, {"text_anchor": {"symbol": "_text", "address": 1}}]
    for fault in faults:  # With `nodes`, `cross_node` would be 0.
        capture.add_json("facts", {"target": {"nodes": [{"id": 0, "cpus": [0]}], **fault}})
    capture.add_chunk(note(100))
    return capture.case(SALVAGED)


@case("damaged/")
def integer_ranges() -> Case:
    """2: an integer is unsigned, and some have only 32 bits."""
    capture = Capture(facts={})
    nodes = [{"id": 0, "cpus": [0]}]  # With these, `cross_node` would be 0.
    faults: list[tuple[Json, Json]] = [
        ({"cpus": [2**32]}, {}), ({"nodes": [*nodes, {"id": -1}]}, {}),
        ({"nodes": [*nodes, {"id": 2**32}]}, {}), ({"page_size": 4096.0}, {}),
        ({}, {"segment": 2**32}), ({}, {"scope": {"pids": [2**31]}}),
        ({}, {"wall_clock": {"time_ns": 0, "unix_ns": -1}})]
    capture.add_json("facts", {"target": {"page_size": 4096, "cpus": [2**32 - 1]},
                               "recording": {"segment": 2**32 - 1, "scope": {"pids": [-1]}}})
    for target, recording in faults:
        capture.add_json("facts", {"target": {"nodes": nodes, **target}, "recording": recording})
    capture.add_chunk(note(100))
    return capture.case(SALVAGED)


@case("damaged/")
def layouts() -> Case:
    """11, 12: the last good layout counts, and not one that is malformed or passes a limit."""
    capture = Capture(PFN)
    capture.add_json("layout", layout(64, (0, 16, 0x1000)))
    wrong = layout(32, (0, 16, 0x2000))
    text = json_bytes(wrong)
    for content in [
            json_bytes({**wrong, "struct_page_size": 0}), json_bytes({**wrong, "ranges": None}),
            text.replace(b"0x2000", b"0x20g0"), text[:-1], text + b"{}", b"[" + text + b"]",
            text[:-1] + b',"source":"\xff"}', text[:-1] + b',"new":' + b"[" * 32 + b"]" * 32 + b"}",
            text[:-1] + b',"new":[' + b"0," * 2**20 + b"0]}"]:
        capture.add("layout.json.zst", content)
    capture.add_chunk(Event(1, PFN, [1], pfn=1, page=0x1040))
    return capture.ended(SALVAGED)


@case("damaged/")
def schemas() -> Case:
    """11: one bad schema spoils its whole member, and so the chunks that need any of it."""
    capture = Capture()
    text = field("text", "string")
    faults = {
        "unknown kind": schema(99, "test:bad", field("x", "float")),
        "size 9": schema(99, "test:bad", field("x", size=9)),
        "address field beyond": schema(99, "test:bad", field("x"), address_field=1),
        "address field of text": schema(99, "test:bad", text, address_field=0),
        "address field that is counted": schema(99, "test:bad", field("order"), address_field=0),
        "id 65536": schema(65536, "test:bad"),
        "1025 fields": schema(99, "test:bad", *[field("x")] * 1025)}
    for number, (fault, bad) in enumerate(faults.items(), 1):
        good = schema(number, "test:neighbour", text)
        capture.add_json("schemas", {"schemas": [good, bad]})
        capture.add_chunk(Event(1, good, [fault]), good=False)
    capture.add_chunk(note(100))
    return capture.ended(SALVAGED)


@case("damaged/")
def end_member() -> Case:
    """11: no part of an end member is used if it lacks a required key."""
    capture = Capture(PFN)
    capture.add_chunk(Event(1, PFN, [1], pfn=1))
    capture.add_json("end", {"facts": {}, "schemas": [PFN], "history_members": 0,
                             "page_layout": layout(64, (0, 16, 0x1000))})
    return capture.case(SALVAGED)


@case("damaged/")
def description() -> Case:
    """3.7: the end member replaces a damaged description, but not the symbols."""
    capture, pages = Capture(SITE, PFN), layout(64, (0, 16, 0x1000))
    capture.add_json("layout", pages)
    capture.add_symbols("c100 T vfs_read")
    for member in capture.members[1:]:
        spoil(member)
    capture.add_chunk(site(1, 0xC110), Event(2, PFN, [1], pfn=1, page=0x1040))
    capture.add_end(facts=FACTS, page_layout=pages)
    return capture.case(SALVAGED)


@case("damaged/")
def symbols() -> Case:
    """3.5, 11: no symbol of a listing with a malformed line is used."""
    capture = Capture(SITE)
    capture.add_symbols("c100 T vfs_read", "c20g T vfs_write")
    capture.add_chunk(site(1, 0xC110))
    return capture.ended(SALVAGED)


@case("damaged/")
def snapshot() -> Case:
    """11: damage is told even where no event depends on the member."""
    capture = Capture()
    capture.add_json("snapshot", {"phase": "middle", "time_ns": 1})
    return capture.ended(SALVAGED)


@case("damaged/")
def history_records() -> Case:
    """5, 12: no record of a malformed history member is used."""
    capture = Capture()
    capture.add_history(loss(0, 0, 1))
    capture.add_history(loss(0, 0, 2), tail=varints(1, 0, 9))
    capture.add_history(loss(0, 0, 4), Record(1, 0, zigzags(42, 42)))
    capture.add_history(loss(0, 0, 8), name(0, 2**31, 1, "pid"))
    capture.add_history(loss(0, 0, 16), *[task_exit(0, 1, 1)] * 65536)
    capture.add_history(loss(0, 0, 32), loss(0, 2**32, 0))
    return capture.ended(SALVAGED, lost=1)


def named_until_50() -> Capture:
    capture = Capture()
    capture.add_history(name(0, 42, 42, "cat"), task_exit(50, 7, 7))
    return capture


@case("damaged/")
def history_gap() -> Case:
    """11: a break in the sequence is a gap, from the last record before it to a checkpoint."""
    capture = named_until_50()
    spoil(capture.add_history(name(100, 42, 42, "lost")))
    capture.add_history(name(200, 8, 8, "new"), checkpoint(300), name(300, 42, 42, "back"))
    capture.add_chunk(note(49, comm="cat"), note(50), note(250), note(250, tid=8, comm="new"),
                      note(300, comm="back"))
    return capture.ended(SALVAGED)


@case("damaged/")
def history_last() -> Case:
    """11: there is a gap after the last good history if the end member counts more."""
    capture = named_until_50()
    last = capture.add_history(name(100, 42, 42, "lost"))
    capture.add_chunk(note(49, comm="cat"), note(150))
    capture.add_end()
    return capture.case(SALVAGED, capture.tar(without=[last]))


@case("damaged/")
def history_after_chunks() -> Case:
    """11: there is no gap if no chunk follows the last good history."""
    capture = named_until_50()
    capture.add_chunk(note(60, comm="cat"))
    capture.add_history(task_exit(55, 8, 8))
    spoil(capture.add_history(name(100, 42, 42, "lost")))
    return capture.ended(SALVAGED)


@case("damaged/")
def history_all_there() -> Case:
    """11: a missing member makes no gap if the end member shows that it was no history."""
    capture = named_until_50()
    missing = capture.add_chunk(note(60, "missing"), good=False)
    capture.add_chunk(note(150, comm="cat"))
    capture.add_end()
    return capture.case(SALVAGED, capture.tar(without=[missing]))


@case("cut/")
def member_missing() -> Case:
    """11: with no end member, a missing member may have been history, and so is a gap."""
    capture = named_until_50()
    missing = capture.add_chunk(note(40, "missing"), good=False)
    capture.add_chunk(note(49, comm="cat"), note(150))
    return capture.case(SALVAGED, capture.tar(without=[missing]))


@case("cut/")
def history_damaged() -> Case:
    """11: with no end member, a damaged last history member is a gap."""
    capture = named_until_50()
    spoil(capture.add_history(name(100, 42, 42, "lost")))
    capture.add_chunk(note(49, comm="cat"), note(150))
    return capture.case(SALVAGED)
