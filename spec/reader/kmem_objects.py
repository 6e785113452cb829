"""The symbols of stored binaries, and where they lie in memory: sections 6 and 8."""

from collections import defaultdict
from typing import Iterable

from kmem_capture import StoredObject
from kmem_description import Symbol
from kmem_elf import Elf, ElfSymbol
from kmem_encodings import Damaged
from kmem_history import Mapping

ASSEMBLER_MARKS = "$", ".L"
EM_S390 = 22
CONTENTS = "symbols", "full", "debug"  # In order of preference.
SIZED_WHILE_LOADING = ".plt", ".stubs", ".text.ftrace_trampoline"


class Binary:
    """The objects that have one id."""

    def __init__(self, files: list[Elf]) -> None:
        self.segments = files[0].segments
        self.elf = next((elf for elf in files if elf.symtab), files[0])
        self.symbols = [symbol for symbol in self.elf.symtab or self.elf.dynsym
                        if not symbol.name.startswith(ASSEMBLER_MARKS)]

    def at_bias(self, address: int, bias: int) -> Symbol | None:
        return holder(address, ((symbol.value + bias, symbol) for symbol in self.symbols))

    def in_module(self, address: int, start: int) -> Symbol | None:
        if self.elf.machine == EM_S390 and start % 4096 == 0:
            return None
        offsets = module_sections(self.elf)
        return holder(address, ((start + offsets[symbol.section] + symbol.value, symbol)
                                for symbol in self.symbols if symbol.section in offsets))

    def bias_of(self, mapping: Mapping, address: int) -> int | None:
        offset = address - mapping.start + mapping.offset
        for segment in self.segments:
            if mapping.path == "[vdso]":
                return mapping.start - segment.address
            if segment.executable and 0 <= offset - segment.offset < segment.file_size:
                return mapping.start - mapping.offset + segment.offset - segment.address
        return None


def holder(address: int, placed: Iterable[tuple[int, ElfSymbol]]) -> Symbol | None:
    holders = [Symbol(start, symbol.name) for start, symbol in placed
               if start <= address < start + symbol.size]
    return max(holders) if holders else None


def module_sections(elf: Elf) -> dict[int, int]:
    """The offset from a module's address of each section of code, by its index."""
    offsets, end = {}, 0
    info = elf.content(".modinfo")
    for index, (name, section) in enumerate(zip(elf.section_names, elf.sections)):
        if name in SIZED_WHILE_LOADING:
            break
        if not section.is_code() or name.startswith(".init"):
            continue
        if name.startswith(".exit") and info is not None and b"mod_unload" not in info:
            break
        offsets[index] = end + -end % max(section.alignment, 1)
        end = offsets[index] + section.size
    return offsets


def matches(object_id: str, build_id: str) -> bool:
    return object_id in (build_id, build_id[:40].ljust(40, "0"))


def usable_elf(stored: StoredObject) -> Elf | None:
    """None if the object is absent, is no ELF file, or is not what its id says."""
    if len(stored.content) != stored.description.get("size", 0):
        return None
    try:
        elf = Elf(bytes(stored.content))
    except Damaged:
        return None
    return elf if not elf.build_id or matches(stored.description["id"], elf.build_id) else None


def binaries(objects: list[StoredObject]) -> dict[str, Binary]:
    """By id."""
    files = defaultdict(list)
    for content in CONTENTS:
        for stored in objects:
            if stored.description["content"] == content and (elf := usable_elf(stored)):
                files[stored.description["id"]].append(elf)
    return {object_id: Binary(elves) for object_id, elves in files.items()}
