"""Objects and the addresses in them: sections 6 and 8."""

from builder import SALVAGED, Capture, Case, case, note
from cases_names import SITE, TEXT, site
from elf import elf
from events import Event, Frame, field, schema
from wire import Json, Record, checkpoint, fork, frame, mapping, name

APP_ID, LIBRARY_ID, OTHER_ID = "a1" * 20, "b2" * 20, "c3" * 20
APP = elf(APP_ID, 0x1000, 0x201000, [("main", 0x201100, 0x100), ("work", 0x201200, 0x40),
                                     ("far", 0x202100, 0x40)])
START = 0x555500001000


def described(object_id: str, kind: str = "user") -> Json:
    return {"id": object_id, "path": f"/conformance/{object_id[:2]}", "kind": kind,
            "content": "symbols"}


def mapped(time: int, pid: int, object_id: str, start: int = START, length: int = 0x2000,
           offset: int = 0x1000) -> Record:
    return mapping(time, pid, start, length, offset, described(object_id)["path"], object_id)


@case("valid/")
def elf_symbols() -> Case:
    """8: the bias of a mapping, in ELF files of either class and byte order, sent in parts."""
    library = elf(LIBRARY_ID, 0, 0, [("read", 0x1400, 0x20)], wide=False, dynamic=True)
    vdso = elf(OTHER_ID, 0, 0xFFFFE000, [("clock", 0xFFFFE400, 0x20)])
    capture = Capture()
    first = capture.add_object(described(APP_ID), APP)
    second = capture.add_object(described(LIBRARY_ID), library)
    capture.add_part(first, APP, 0, 100)
    capture.add_part(second, library)
    capture.add_history(mapped(0, 42, APP_ID), mapped(0, 42, LIBRARY_ID, 0x70001000, 0x1000),
                        mapping(0, 42, 0x7F000000, 0x2000, 0, "[vdso]", OTHER_ID))
    capture.add_chunk(note(1, user=[
        Frame(START + 0x200, "work", 0), Frame(START + 0x200, "main", 0x100), Frame(START + 0x250),
        Frame(0x70001410, "read", 0x10), Frame(0x7F000408, "clock", 8), Frame(0x1234)]))
    capture.add_part(first, APP, 100)
    capture.add_part(capture.add_object(described(OTHER_ID, "vdso"), vdso), vdso)
    return capture.ended()


@case("valid/")
def elf_mappings() -> Case:
    """5: a mapping hides what it overlaps, a fork copies them, and exec and checkpoints forget."""
    capture = Capture()
    capture.add_part(capture.add_object(described(APP_ID), APP), APP)
    capture.add_history(
        mapped(10, 42, APP_ID), fork(20, (50, 50), (42, 43)), fork(20, (60, 60), (42, 42)),
        mapping(30, 42, START, 0x1000, 0, "//anon"), name(40, 50, 50, "renamed"),
        name(50, 50, 50, "new", execs=1), checkpoint(60), mapped(60, 42, APP_ID))
    main, far = Frame(START + 0x110, "main", 0x10), Frame(START + 0x1110, "far", 0x10)
    no_main, no_far = Frame(main.address), Frame(far.address)
    capture.add_chunk(*(note(time, pid=pid, tid=99, user=frames) for time, pid, frames in [
        (9, 42, [no_main, no_far]), (10, 42, [main, far]), (19, 50, [no_main, no_far]),
        (30, 42, [no_main, far]), (45, 50, [main, far]), (50, 50, [no_main, no_far]),
        (59, 60, [main, far]), (60, 60, [no_main, no_far]), (60, 42, [main, far])]))
    return capture.ended()


@case("valid/")
def elf_two_places() -> Case:
    """8: each process has a binary at its own addresses."""
    sample = schema(0, "page-faults", field("ip", pointer=True), field("cpumode"), field("pfn"),
                    tracepoint=False)
    starts = {42: START, 50: 0x7F0000001000}
    capture = Capture(sample)
    capture.add_part(capture.add_object(described(APP_ID), APP), APP)
    capture.add_history(*(mapped(0, pid, APP_ID, start) for pid, start in starts.items()))
    capture.add_chunk(*(
        Event(1, sample, [start + 0x800, 2, 7], pid=pid, callsite=hex(start + 0x800), pfn=7,
              kernel=[Frame(TEXT)], user=[Frame(start + 0x800), Frame(start + 0x110, "main", 0x10)])
        for pid, start in starts.items()))
    return capture.ended()


@case("valid/")
def elf_absent() -> Case:
    """6, 8: no names come from an object whose parts fall short, or with another build-id."""
    capture = Capture()
    capture.add_part(capture.add_object(described(APP_ID), APP + bytes(8)), APP)
    capture.add_part(capture.add_object(described(OTHER_ID), APP), APP)
    capture.add_history(mapped(0, 42, APP_ID), mapped(0, 50, OTHER_ID))
    capture.add_chunk(*(note(1, pid=pid, user=[Frame(START + 0x110)]) for pid in (42, 50)))
    return capture.ended()


@case("valid/")
def elf_kernel() -> Case:
    """8: a kernel object names addresses, less the KASLR slide."""
    slid = TEXT + 0x1E00000
    kernel = elf(APP_ID, 0x1000, TEXT, [("_text", TEXT, 0x10), ("vfs_read", TEXT + 0x100, 0x80)])
    capture = Capture(SITE, facts={"target": {
        "page_size": 4096, "kernel_build_id": APP_ID,
        "text_anchor": {"symbol": "_text", "address": hex(slid)}}})
    capture.add_part(capture.add_object(described(APP_ID, "kernel"), kernel), kernel)
    capture.add_chunk(site(1, slid + 0x110, "vfs_read+0x10"), site(2, TEXT + 0x110))
    return capture.ended()


@case("damaged/")
def elf_part() -> Case:
    """6, 11: a part of another size than its name says is damaged, and its object is absent."""
    capture, content = Capture(), APP + bytes(8)
    number = capture.add_object(described(APP_ID), content)
    capture.add_part(number, content, 0, len(APP))
    capture.add_part(number, content, len(APP)).stored = frame(bytes(7))
    capture.add_history(mapped(0, 42, APP_ID))
    capture.add_chunk(note(1, user=[Frame(START + 0x110)]))
    return capture.ended(SALVAGED)
