"""The container: repacks, what a later writer may add, cuts, and refusals."""

import tarfile

from builder import (FACTS, MARK, NO_PAGE_SIZE, NOTE, REFUSED, SALVAGED, WHOLE, Capture, Case,
                     Member, case, layout, note, two_chunks)
from events import HEAD, Event, chunk_bytes, columns, field, replaced, schema
from wire import BLOCK, END_MARK, Json, Record, frame, json_bytes, loss, name, tar_entry, varints


def repacked(dialect: int, folder: str) -> Case:
    capture = two_chunks()
    entries = [tar_entry(f"{folder}/{member.name}", member.stored, dialect=dialect)
               for member in reversed(capture.members)]
    return capture.case(WHOLE, tar_entry(folder, kind=tarfile.DIRTYPE, dialect=dialect)
                        + b"".join(entries) + END_MARK)


@case("valid/")
def repack_ustar() -> Case:
    """1: members go by their numbers, whatever their order and their folder."""
    return repacked(tarfile.USTAR_FORMAT, "./00000009-end.d/" + "p" * 80)


@case("valid/")
def repack_gnu() -> Case:
    """1: a GNU tar may hold a name in an entry of its own."""
    return repacked(tarfile.GNU_FORMAT, "g" * 120)


@case("valid/")
def repack_pax() -> Case:
    """1: a pax tar may hold a name in an extended header."""
    return repacked(tarfile.PAX_FORMAT, "é" * 60)


@case("valid/")
def strangers() -> Case:
    """1: what is no regular file, or has no member's name, is ignored."""
    capture = two_chunks()
    files = ["README", "._00000000-kmem.json", "0000003-end.json.zst", "000000003-end.json.zst",
             "+0000003-end.json.zst", "00000003.zst", "00000003-events-1-100.zst",
             "00000003-symbols-x.txt.zst", f"00000003-symbols-{2**64}.txt.zst"]
    return capture.case(WHOLE, b"".join([
        *(tar_entry(file) for file in files),
        tar_entry("00000001-facts.json.zst", kind=tarfile.SYMTYPE, link="README"),
        tar_entry("00000002-schemas.json.zst", kind=tarfile.LNKTYPE, link="README"),
        tar_entry("00000004-history.zst", kind=tarfile.FIFOTYPE), capture.tar()]))


@case("valid/")
def no_end_mark() -> Case:
    """1: the end member makes a capture whole, without tar's padding and end mark."""
    capture = two_chunks()
    end = capture.members[-1]
    return capture.case(WHOLE, capture.tar()[:capture.offset_of(end) + BLOCK + len(end.stored)])


@case("valid/")
def early_end_mark() -> Case:
    """11: search on after an early end mark and stray bytes. No member is harmed."""
    capture = two_chunks()
    tar, at = capture.tar(), capture.offset_of(capture.members[4])
    return capture.case(WHOLE, tar[:at] + END_MARK + b"ustar" * 61 + tar[at:])


@case("valid/")
def unsized_frames() -> Case:
    """1: a frame need not state its content size."""
    capture, event = Capture(), note(100)
    content = chunk_bytes([*columns([event]), (99, bytes(300_000))])
    capture.add_chunk(event).stored = frame(content, sized=False)
    return capture.ended()


@case("valid/")
def no_events() -> Case:
    """3: a mark and an end member with no facts are a whole capture."""
    capture = Capture(facts={})
    del capture.members[1:]
    return capture.ended(page=NO_PAGE_SIZE)


@case("valid/")
def nulls() -> Case:
    """2: null is as good as an absent key, and defaults apply."""
    names = {"flags": None, "separator": None, "zero": None,
             "entries": [{"value": "0x1", "name": "A"}]}
    flags = schema(1, "test:flags", field("gfp_flags", size=None, type=None, pointer=None,
                                          names=names), tracepoint=None, address_field=None)
    capture = Capture(flags, facts={"target": {"page_size": None, "nodes": None, "cpus": None},
                                    "recording": None})
    capture.add_json("snapshot", {"phase": "start", "time_ns": 2**64 - 1, "files": None})
    capture.add_chunk(Event(100, flags, [3], gfp="A|0x2"))
    capture.add_end(page_layout=None)
    return capture.case(WHOLE, page=NO_PAGE_SIZE)


@case("extended/")
def members() -> Case:
    """11: a member of unknown kind is skipped, and still has its number."""
    capture = Capture()
    capture.add("index.zst", b"\xff" * 40)
    capture.add_chunk(note(100))
    capture.add("events2-1-x.json.zst", b"{")
    return capture.ended()


@case("extended/")
def names() -> Case:
    """1: the ending of a name, and arguments beyond those listed, are ignored."""
    capture = Capture()
    capture.add_history(name(0, 42, 42, "cat")).name = "00000003-history-7-new.bin"
    capture.add_chunk(note(100, comm="cat")).name = "00000004-events-1-100-100-5-x.v2-a.zst"
    capture.add_end().name = "00000005-end"
    return capture.case(WHOLE)


@case("extended/")
def keys() -> Case:
    """11: unknown keys are skipped at every depth."""
    new: Json = {"new": [{"kind": 1.5, "id": None}]}
    table = {"entries": [{"value": "0x1", "name": "A", **new}], **new}
    event = schema(0, "test:page", field("pfn", **new), field("gfp_flags", names=table), **new)
    capture = Capture(event, mark={**MARK, **new}, facts={
        "target": {"page_size": 4096, **new}, "recording": {"scope": new, **new}, **new})
    pages = layout(64, (0, 16, 0x1000))
    capture.add_json("layout", {**pages, "ranges": [{**pages["ranges"][0], **new}], **new})
    capture.add_json("snapshot", {"phase": "start", "time_ns": 1, **new})
    capture.add_json("object", {"id": "ab", "kind": "user", "content": "none", **new})
    capture.add_chunk(Event(100, event, [2, 1], pfn=2, page=0x1080, gfp="A"))
    capture.add_end(**new)
    return capture.case(WHOLE)


@case("extended/")
def chunk_columns() -> Case:
    """4: unknown columns and task flags, more numbers in the head, repeats of columns 1 to 7, and
    the columns of lanes that are not there are ignored."""
    capture = Capture()
    events = [note(100, task_flags=6), note(101, pid=-1, tid=-1, task_flags=2**40 + 1)]
    known = replaced(columns(events), {HEAD: varints(2, 100, 1, 0, 77, 2**63)})
    capture.add_chunk(*events, content=[(0, b"\xff"), (12, b"\x80"), *known, (2**40 + 1, b""),
                                        *((number, b"\xff") for number in range(1, 12))])
    return capture.ended()


@case("extended/")
def records() -> Case:
    """5: unknown records and fields are skipped. Such a record's time is only the next base."""
    capture = Capture()
    longer = [record._replace(fields=record.fields + b"\xff\x80")
              for record in (name(200, 42, 42, "new"), loss(200, 0, 5))]
    capture.add_history(name(0, 42, 42, "old"), Record(0, 50), Record(2**32 + 9, 900, b"\xff"),
                        *longer)
    capture.add_chunk(note(199, comm="old"), note(200, comm="new"))
    return capture.ended(lost=5)


def cut_in_second_chunk(offset: int) -> Case:
    """`offset` is from its header, or if negative from the end of its content."""
    capture = Capture()
    capture.add_history(name(0, 42, 42, "cat"))
    capture.add_chunk(note(100, comm="cat"))
    last = capture.add_chunk(note(200, "cut off"), good=False)
    offset += BLOCK + len(last.stored) if offset < 0 else 0
    return capture.case(SALVAGED, capture.tar()[:capture.offset_of(last) + offset])


@case("cut/")
def between_members() -> Case:
    """3.7: a capture without an end member is cut short. Its names still hold."""
    return cut_in_second_chunk(0)


@case("cut/")
def in_header() -> Case:
    """11: the members before a cut are salvaged."""
    return cut_in_second_chunk(300)


@case("cut/")
def in_checksum() -> Case:
    """11: no part of a member is used if the file ends inside it, even in its last byte."""
    return cut_in_second_chunk(-1)


@case("cut/")
def in_end_member() -> Case:
    """11: every event is there, but the capture is not whole."""
    capture = two_chunks()
    return capture.case(SALVAGED,
                        capture.tar()[:capture.offset_of(capture.members[-1]) + BLOCK + 20])


@case("cut/")
def before_end_mark() -> Case:
    """3.7: tar's end mark does not make a capture whole."""
    capture = two_chunks()
    return capture.case(SALVAGED, capture.tar(without=capture.members[-1:]))


@case("cut/")
def after_mark() -> Case:
    """11: the mark alone is a capture that is cut short."""
    capture = Capture()
    return capture.case(SALVAGED, capture.members[0].entry(), page=NO_PAGE_SIZE)


@case("refused/")
def version() -> Case:
    """11: another version is refused."""
    capture = Capture(mark={**MARK, "version": 2})
    capture.add_end()
    return Case(capture.tar(), REFUSED)


@case("refused/")
def version_with_other_keys() -> Case:
    """11: another version is refused, and not taken for damage, whatever else its mark holds."""
    capture = Capture(mark={"format": "kmem-capture", "version": 2, "requires": {"lz4": 1}})
    capture.add_end()
    return Case(capture.tar(), REFUSED)


@case("refused/")
def feature() -> Case:
    """11: an unknown feature in `requires` is refused."""
    capture = Capture(mark={**MARK, "requires": ["never-defined"]})
    capture.add_end()
    return Case(capture.tar(), REFUSED)


@case("refused/")
def concatenated() -> Case:
    """11: two members with one number are refused, even behind an end mark."""
    capture = Capture()
    capture.add_end()
    return Case(capture.tar() * 2, REFUSED)


@case("refused/")
def number_twice() -> Case:
    """11: two members with one number are refused, even if one is of unknown kind."""
    capture = Capture()
    capture.add_end()
    capture.members.append(Member("00000002-index.zst", frame(b"")))
    return Case(capture.tar(), REFUSED)


@case("refused/")
def no_known_member() -> Case:
    """11: a tar with no member of a known kind is refused."""
    return Case(tar_entry("00000000-index.zst", frame(b""))
                + tar_entry("facts.json", json_bytes(FACTS)) + END_MARK, REFUSED)


@case("refused/")
def no_tar() -> Case:
    """11: a file with no member is refused."""
    return Case(json_bytes({**MARK, "schemas": [NOTE]}), REFUSED)


@case("refused/")
def empty() -> Case:
    """11: a file with no member is refused."""
    return Case(b"", REFUSED)
