"""Objects and the addresses in them: sections 6 and 8."""

from builder import MODULES, SALVAGED, SITE, TEXT, Capture, Case, case, note, site
from elf import (EM_ARM, EM_PPC, EM_S390, PF_CODE, PT_LOAD, SHF_DATA, SHF_READ_ONLY, STT_GNU_IFUNC,
                 STT_NOTYPE, STT_TLS, Section, Segment, Symbol, binary, debug_file, elf)
from events import Event, Frame, field, schema
from wire import Json, Record, checkpoint, fork, frame, load, mapping, name, unload

APP_ID, LIBRARY_ID, OTHER_ID = "a1" * 20, "b2" * 20, "c3" * 20
MAIN, WORK = Symbol("main", 0x201100, 0x100), Symbol("work", 0x201200, 0x40)
APP = binary(APP_ID, 0x1000, 0x201000, [MAIN, WORK, Symbol("far", 0x202100, 0x40)])
START = 0x555500001000
SLID_TEXT = TEXT + 0x1E00000


def described(object_id: str, kind: str = "user", content: str = "symbols") -> Json:
    return {"id": object_id, "path": f"/conformance/{object_id[:2]}", "kind": kind,
            "content": content}


def mapped(time: int, pid: int, object_id: str, start: int = START, length: int = 0x2000,
           offset: int = 0x1000) -> Record:
    return mapping(time, pid, start, length, offset, described(object_id)["path"], object_id)


@case("valid/")
def elf_symbols() -> Case:
    """8: the bias of a mapping, in ELF files of either class and byte order, sent in parts."""
    library = binary(LIBRARY_ID, 0, 0, [Symbol("read", 0x1400, 0x20)], EM_PPC, dynamic=True)
    vdso = binary(OTHER_ID, 0, 0xFFFFE000, [Symbol("clock", 0xFFFFE400, 0x20)])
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
    capture.add_whole_object(described(OTHER_ID, "vdso"), vdso)
    return capture.ended()


@case("valid/")
def elf_mappings() -> Case:
    """5: a mapping hides what it overlaps, a fork copies them, and exec and checkpoints forget."""
    capture = Capture()
    capture.add_whole_object(described(APP_ID), APP)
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
    capture.add_whole_object(described(APP_ID), APP)
    capture.add_history(*(mapped(0, pid, APP_ID, start) for pid, start in starts.items()))
    capture.add_chunk(*(
        Event(1, sample, [start + 0x800, 2, 7], pid=pid, callsite=hex(start + 0x800), pfn=7,
              kernel=[Frame(TEXT)], user=[Frame(start + 0x800), Frame(start + 0x110, "main", 0x10)])
        for pid, start in starts.items()))
    return capture.ended()


@case("valid/")
def elf_packed() -> Case:
    """8.3: two segments of code share a page of the file, so the address chooses the segment."""
    capture = Capture()
    capture.add_whole_object(described(APP_ID), elf(
        APP_ID, [Section(".text", 0x400, address=0x1000), Section(".hot", 0x400, address=0x2400)],
        [Symbol("main", 0x1000, 0x400), Symbol("hot", 0x2400, 0x400, ".hot")],
        [Segment(PT_LOAD, PF_CODE, 0, 0x1000, 0x400, 0x400),
         Segment(PT_LOAD, PF_CODE, 0x400, 0x2400, 0x400, 0x400)]))
    capture.add_history(*(mapped(0, 42, APP_ID, START + page, 0x1000, 0) for page in (0, 0x1000)))
    capture.add_chunk(note(1, user=[Frame(START + 0x1410, "hot", 0x10),
                                    Frame(START + 0x20, "main", 0x20)]))
    return capture.ended()


@case("valid/")
def elf_guest_samples() -> Case:
    """8.1: the mappings of a virtual machine's process do not name its guest's addresses."""
    sample = schema(0, "cycles", field("ip", pointer=True), field("cpumode"), tracepoint=False)
    capture, address = Capture(sample), START + 0x110
    capture.add_whole_object(described(APP_ID), APP)
    capture.add_history(mapped(0, 42, APP_ID))
    capture.add_chunk(Event(1, sample, [address, 2], callsite="main+0x10"),
                      *(Event(2, sample, [address, mode], callsite=hex(address))
                        for mode in (3, 4, 5)))
    return capture.ended()


@case("valid/")
def elf_absent() -> Case:
    """6, 8: no names come from an object whose parts fall short, or with another build-id."""
    capture = Capture()
    capture.add_part(capture.add_object(described(APP_ID), APP + bytes(8)), APP)
    capture.add_whole_object(described(OTHER_ID), APP)
    capture.add_history(mapped(0, 42, APP_ID), mapped(0, 50, OTHER_ID))
    capture.add_chunk(*(note(1, pid=pid, user=[Frame(START + 0x110)]) for pid in (42, 50)))
    return capture.ended()


def slid_kernel(build_id: str) -> Capture:
    """With the object of a kernel whose build-id is APP_ID."""
    capture = Capture(SITE, facts={"target": {
        "page_size": 4096, "kernel_build_id": build_id,
        "text_anchor": {"symbol": "_text", "address": hex(SLID_TEXT)}}})
    capture.add_whole_object(described(APP_ID, "kernel"), binary(APP_ID, 0x1000, TEXT, [
        Symbol("_text", TEXT, 0x10), Symbol("vfs_read", TEXT + 0x100, 0x80)]))
    return capture


@case("valid/")
def elf_kernel() -> Case:
    """8: a kernel object names addresses, less the KASLR slide."""
    capture = slid_kernel(APP_ID)
    capture.add_chunk(site(1, SLID_TEXT + 0x110, "vfs_read+0x10"), site(2, TEXT + 0x110))
    return capture.ended()


@case("valid/")
def elf_kernel_listed() -> Case:
    """8.2: a kernel object names nothing if a listing has the kernel."""
    capture = slid_kernel(APP_ID)
    capture.add_symbols(f"{SLID_TEXT + 0x120:x} T listed")
    capture.add_chunk(site(1, SLID_TEXT + 0x110), site(2, SLID_TEXT + 0x130, "listed+0x10"))
    return capture.ended()


@case("valid/")
def elf_kernel_other() -> Case:
    """8.2: a kernel object names nothing if the target ran another build."""
    capture = slid_kernel(OTHER_ID)
    capture.add_chunk(site(1, SLID_TEXT + 0x110))
    return capture.ended()


@case("valid/")
def elf_module() -> Case:
    """8.2: a module's sections of code lie one after another, wherever it is loaded."""
    sections = [
        Section(".data", 0x40, flags=SHF_DATA),
        Section(".text", 0x104, alignment=16),  # At 0.
        Section(".init.text", 0x80),
        Section(".text.unlikely", 0x30, alignment=64),  # At 0x140.
        Section(".exit.text", 0x20),  # At 0x170.
        Section(".plt", 1), Section(".text.last", 0x80)]
    module = elf(APP_ID, sections, [
        Symbol("table", 0, 0x40, ".data"), Symbol("fat_read", 0x10, 0x30),
        Symbol("fat_init", 0, 0x80, ".init.text"), Symbol("fat_exit", 0, 0x20, ".exit.text"),
        Symbol("fat_read.cold", 0, 0x30, ".text.unlikely"), Symbol("last", 0, 0x80, ".text.last")])
    again = MODULES + 0x10000
    capture = Capture(SITE)
    capture.add_symbols(f"{TEXT:x} T start", f"{TEXT + 0x100:x} T _etext")
    capture.add_whole_object(described(APP_ID, "module"), module)
    capture.add_history(load(10, "fat", MODULES, 0x1000, APP_ID), unload(20, "fat"),
                        load(30, "fat", again, 0x1000, APP_ID))
    capture.add_chunk(
        site(9, MODULES + 0x18), site(10, MODULES + 0x8), site(10, MODULES + 0x18, "fat_read+0x8"),
        site(10, MODULES + 0x40), site(10, MODULES + 0x120),
        site(10, MODULES + 0x148, "fat_read.cold+0x8"), site(10, MODULES + 0x1A0),
        Event(10, SITE, [0], kernel=[Frame(MODULES + 0x170, "fat_exit", 0),
                                     Frame(MODULES + 0x170, "fat_read.cold", 0x30)]),
        site(20, MODULES + 0x18), site(30, MODULES + 0x18), site(30, again + 0x18, "fat_read+0x8"))
    return capture.ended()


@case("valid/")
def elf_module_choice() -> Case:
    """8.2: a listing comes before a module's object, and the load's id chooses the object."""
    capture = Capture(SITE)
    for object_id, function, content, machine in [(APP_ID, "old_read", "full", EM_PPC),
                                                  (LIBRARY_ID, "new_read", "debug", EM_ARM)]:
        capture.add_whole_object(described(object_id, "module", content), elf(
            object_id, [Section(".text", 0x100)], [Symbol(function, 0, 0x100)], machine=machine))
    capture.add_symbols("bf000080 t listed\t[fat]", time=10)
    capture.add_history(load(10, "fat", 0xBF000000, 0x1000, APP_ID), unload(20, "fat"),
                        load(20, "fat", 0xBF100000, 0x1000, LIBRARY_ID), unload(30, "fat"),
                        load(30, "fat", 0xBF200000, 0x1000))
    capture.add_chunk(site(15, 0xBF000010, "old_read+0x10"), site(15, 0xBF000090, "listed+0x10"),
                      site(25, 0xBF100090, "new_read+0x90"), site(35, 0xBF200010))
    return capture.ended()


@case("valid/")
def elf_module_unsure() -> Case:
    """8.2: no name comes from behind a section that the kernel may have resized or left out."""
    def modinfo(options: bytes) -> Section:
        text = b"vermagic=6.1.0 SMP " + options + b"\0"
        return Section(".modinfo", len(text), flags=SHF_READ_ONLY, content=text)

    exits = Section(".exit.text", 0x20)
    variants = [([exits, modinfo(b"mod_unload ")], "cold+0x4"), ([exits, modinfo(b"")], None),
                ([Section(".plt", 1, flags=SHF_DATA)], None)]
    capture, events = Capture(SITE), []
    for number, (between, named) in enumerate(variants, 1):
        object_id, start = f"{number:02x}" * 20, MODULES + 0x1000 * number
        capture.add_whole_object(described(object_id, "module"), elf(
            object_id, [Section(".text", 0x100), *between, Section(".text.unlikely", 0x80)],
            [Symbol("read", 0, 0x100), Symbol("cold", 0, 0x80, ".text.unlikely")]))
        capture.add_history(load(0, f"m{number}", start, 0x1000, object_id))
        events += [site(1, start + 4, "read+0x4"), site(1, start + 0x124, named)]
    capture.add_chunk(*events)
    return capture.ended()


@case("valid/")
def elf_module_s390() -> Case:
    """8.2: on s390 a module's object names nothing if the load gives the start of a page."""
    capture = Capture(SITE)
    capture.add_whole_object(described(APP_ID, "module"), elf(
        APP_ID, [Section(".text", 0x400)], [Symbol("fat_read", 0, 0x400)], machine=EM_S390))
    capture.add_history(load(10, "fat", MODULES, 0x1000, APP_ID), unload(20, "fat"),
                        load(20, "fat", MODULES + 0x180, 0xE80, APP_ID))
    capture.add_chunk(site(15, MODULES + 0x190), site(25, MODULES + 0x190, "fat_read+0x10"))
    return capture.ended()


@case("valid/")
def elf_debug() -> Case:
    """8.3, 8.4: a stripped binary gives the bias, and its debug file the symbols."""
    def stripped(build_id: str) -> bytes:
        return binary(build_id, 0x1000, 0x201000, [MAIN], dynamic=True)

    def debug(build_id: str) -> bytes:
        return debug_file(build_id, 0x201000, [MAIN, WORK])

    main, work = Frame(START + 0x110, "main", 0x10), Frame(START + 0x210, "work", 0x10)
    no_main, no_work = Frame(main.address), Frame(work.address)
    ids = [f"{number:02x}" * 20 for number in range(1, 6)]
    processes = [
        ({"full": stripped(ids[0]), "debug": debug(ids[0])}, [main, work]),
        ({"debug": debug(ids[1]), "symbols": stripped(ids[1])}, [main, work]),
        ({"full": stripped(ids[2]), "debug": debug(OTHER_ID)}, [main, no_work]),
        ({"debug": debug(ids[3])}, [no_main, no_work]),
        # This debug file has kept its segments.
        ({"debug": binary(ids[4], 0x1000, 0x201000, [MAIN, WORK])}, [main, work])]
    capture = Capture()
    for object_id, (files, _) in zip(ids, processes):
        for content, file in files.items():
            capture.add_whole_object(described(object_id, content=content), file)
    capture.add_history(*(mapped(0, pid, object_id) for pid, object_id in enumerate(ids, 1)))
    capture.add_chunk(*(note(1, pid=pid, user=frames)
                        for pid, (_, frames) in enumerate(processes, 1)))
    return capture.ended()


@case("valid/")
def elf_symbol_kinds() -> Case:
    """6, 8.4: which symbols count, in an ARM file whose id is its build-id padded with zeros."""
    build_id = "d4" * 8
    object_id = build_id.ljust(40, "0")
    capture = Capture()
    capture.add_whole_object(described(object_id), binary(build_id, 0x1000, 0x1000, [
        Symbol("thumb", 0x1101, 0x100), Symbol("inner", 0x1120, 0x10),
        Symbol("$t", 0x1140, 0x10, type=STT_NOTYPE), Symbol("plain", 0x1200, 0x10, type=STT_NOTYPE),
        Symbol("chosen", 0x1300, 0x10, type=STT_GNU_IFUNC),
        Symbol("per_thread", 0x1400, 0x10, type=STT_TLS)], EM_ARM))
    capture.add_history(mapped(0, 42, object_id, 0x11000))
    capture.add_chunk(note(1, user=[
        Frame(0x11100, "thumb", 0), Frame(0x11124, "inner", 4), Frame(0x11144, "thumb", 0x44),
        Frame(0x11204, "plain", 4), Frame(0x11304, "chosen", 4), Frame(0x11404)]))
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
