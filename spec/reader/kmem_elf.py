"""What section 8 needs of an ELF file."""

import struct
from typing import Iterable, Iterator, NamedTuple

from kmem_encodings import Damaged, require, text

EM_ARM = 40
PT_LOAD, PF_X = 1, 1
SHT_SYMTAB, SHT_NOTE, SHT_NOBITS, SHT_DYNSYM = 2, 7, 8, 11
SHF_ALLOC, SHF_EXECINSTR = 2, 4
SHN_UNDEF, SHN_ABS = 0, 0xfff1
STT_NOTYPE, STT_OBJECT, STT_FUNC, STT_GNU_IFUNC = 0, 1, 2, 10
NT_GNU_BUILD_ID = 3


class LoadSegment(NamedTuple):
    offset: int
    address: int
    file_size: int
    executable: bool


class Section(NamedTuple):
    name_at: int
    type: int
    flags: int
    offset: int
    size: int
    link: int
    alignment: int

    def is_code(self) -> bool:
        return bool(self.flags & SHF_ALLOC and self.flags & SHF_EXECINSTR)


class ElfSymbol(NamedTuple):
    value: int
    size: int
    name: str
    section: int


class Elf:
    def __init__(self, data: bytes) -> None:
        require(data[:4] == b"\x7fELF" and len(data) >= 52, "it is no ELF file")
        self._data, self._wide, self._order = data, data[4] == 2, "<>"[data[5] == 2]
        try:
            self.machine, = self._unpack("H", 18)
            phoff, shoff, phentsize, phnum, shentsize, shnum, shstrndx = self._unpack(
                "wWW6x5H", 24)
            self.segments = list(self._segments(phoff + n * phentsize for n in range(phnum)))
            self.sections = [Section(*self._unpack("IIWwWWI4xW", shoff + n * shentsize))
                             for n in range(shnum)]
            self.section_names = [self._string(shstrndx, one.name_at) for one in self.sections]
            self.symtab = list(self._symbols(SHT_SYMTAB))
            self.dynsym = list(self._symbols(SHT_DYNSYM))
            self.build_id = self._build_id()
        except (struct.error, LookupError, ValueError, OverflowError) as error:
            raise Damaged("it is a malformed ELF file") from error

    def content(self, name: str) -> bytes | None:
        """None if there is no such section."""
        if name not in self.section_names:
            return None
        section = self.sections[self.section_names.index(name)]
        return b"" if section.type == SHT_NOBITS else self._data[section.offset:][:section.size]

    def _unpack(self, layout: str, at: int) -> tuple[int, ...]:
        """W is a word of the file's class, and w is one to skip."""
        word, skip = ("Q", "8x") if self._wide else ("I", "4x")
        return struct.unpack_from(self._order + layout.replace("W", word).replace("w", skip),
                                  self._data, at)

    def _string(self, table: int, offset: int) -> str:
        start = self.sections[table].offset + offset
        return text(self._data[start:self._data.index(0, start)])

    def _segments(self, headers: Iterable[int]) -> Iterator[LoadSegment]:
        for at in headers:
            if self._wide:
                kind, flags, offset, address, size = self._unpack("IIWWwW", at)
            else:
                kind, offset, address, size, flags = self._unpack("IWWwWwI", at)
            if kind == PT_LOAD:
                yield LoadSegment(offset, address, size, bool(flags & PF_X))

    def _symbols(self, table_type: int) -> Iterator[ElfSymbol]:
        for table in (section for section in self.sections if section.type == table_type):
            for at in range(table.offset, table.offset + table.size, 24 if self._wide else 16):
                if self._wide:
                    name, info, section, value, size = self._unpack("IBxHWW", at)
                else:
                    name, value, size, info, section = self._unpack("IWWBxH", at)
                is_function = info & 15 in (STT_FUNC, STT_GNU_IFUNC)
                if is_function and self.machine == EM_ARM:
                    value &= ~1
                if name and section not in (SHN_UNDEF, SHN_ABS) and (
                        is_function or info & 15 in (STT_NOTYPE, STT_OBJECT)):
                    yield ElfSymbol(value, size, self._string(table.link, name), section)

    def _build_id(self) -> str | None:
        for notes in (section for section in self.sections if section.type == SHT_NOTE):
            at = notes.offset
            while at < notes.offset + notes.size:
                name_size, size, kind = self._unpack("3I", at)
                start = at + 12 + name_size + -name_size % 4
                if kind == NT_GNU_BUILD_ID and self._data[at + 12:start] == b"GNU\0":
                    return self._data[start:start + size].hex()
                at = start + size + -size % 4
        return None
