"""What section 8 needs of an ELF file."""

import struct
from typing import NamedTuple

from kmem_encodings import Damaged, require, text


class Segment(NamedTuple):
    offset: int
    address: int
    size: int
    executable: bool


class Elf:
    """What section 8 needs of an object's content."""

    def __init__(self, data: bytes) -> None:
        require(data[:4] == b"\x7fELF" and len(data) >= 52, "it is no ELF file")
        self.segments: list[Segment] = []
        self.symbols: list[tuple[int, int, str]] = []  # Value, size and name.
        self.build_id: str | None = None
        self._data, self._wide, self._order = data, data[4] == 2, "<>"[data[5] == 2]
        try:
            self._parse()
        except (struct.error, LookupError, ValueError, OverflowError) as error:
            raise Damaged("it is a malformed ELF file") from error

    def _unpack(self, layout: str, at: int) -> tuple[int, ...]:
        """W is a word of the file's class."""
        return struct.unpack_from(self._order + layout.replace("W", "IQ"[self._wide]),
                                  self._data, at)

    def _parse(self) -> None:
        _, phoff, shoff, phsize, phnum, shsize, shnum = self._unpack("WWW6xHHHH", 24)
        for index in range(phnum):
            at = phoff + index * phsize
            kind, offset, address, _, size = self._unpack("I4xQQQQ" if self._wide else "5I", at)
            flags, = self._unpack("I", at + (4 if self._wide else 24))
            if kind == 1:  # PT_LOAD
                self.segments.append(Segment(offset, address, size, bool(flags & 1)))
        sections = [self._unpack("4xIWWWWI", shoff + index * shsize) for index in range(shnum)]
        for kind, _, _, offset, size, link in sections:
            if kind in (2, 11):  # SHT_SYMTAB, SHT_DYNSYM
                for at in range(offset, offset + size, 24 if self._wide else 16):
                    self._add_symbol(at, sections[link][3])
            elif kind == 7:  # SHT_NOTE
                self._find_build_id(offset, offset + size)

    def _add_symbol(self, at: int, strings: int) -> None:
        if self._wide:
            name, info, section, value, size = self._unpack("IBxHQQ", at)
        else:
            name, value, size, info, section = self._unpack("IIIBxH", at)
        # Neither undefined nor absolute; and of no type, data, code or an ifunc.
        if name and section not in (0, 0xfff1) and info & 15 in (0, 1, 2, 10):
            end = self._data.index(0, strings + name)
            self.symbols.append((value, size, text(self._data[strings + name:end])))

    def _find_build_id(self, at: int, end: int) -> None:
        while at < end:
            name_size, size, kind = self._unpack("3I", at)
            start = at + 12 + name_size + -name_size % 4
            if kind == 3 and self._data[at + 12:start] == b"GNU\0":
                self.build_id = self._data[start:start + size].hex()
            at = start + size + -size % 4
