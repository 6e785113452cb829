"""The smallest ELF files that have a build-id and symbols."""

import struct
from typing import NamedTuple, Sequence

ET_REL, ET_DYN = 1, 3
PT_LOAD, PT_NOTE = 1, 4
PF_READ, PF_CODE = 4, 5
SHT_PROGBITS, SHT_SYMTAB, SHT_STRTAB, SHT_NOTE, SHT_NOBITS, SHT_DYNSYM = 1, 2, 3, 7, 8, 11
SHF_READ_ONLY, SHF_DATA, SHF_CODE = 2, 3, 6
STT_NOTYPE, STT_FUNC, STT_TLS, STT_GNU_IFUNC = 0, 2, 6, 10
STB_GLOBAL = 1
EM_PPC, EM_S390, EM_ARM, EM_X86_64 = 20, 22, 40, 62
CODE_BYTES = 0x2000


class Section(NamedTuple):
    """Most have no content, as in an object of the content `symbols`."""
    name: str
    size: int
    alignment: int = 4
    flags: int = SHF_CODE
    address: int = 0
    offset: int = 0
    content: bytes = b""


class Symbol(NamedTuple):
    name: str
    value: int
    size: int
    section: str = ".text"
    type: int = STT_FUNC


class Segment(NamedTuple):
    type: int
    flags: int
    offset: int
    address: int
    file_size: int
    memory_size: int


def binary(build_id: str, offset: int, address: int, symbols: Sequence[Symbol],
           machine: int = EM_X86_64, dynamic: bool = False) -> bytes:
    """Code from `offset` of the whole file lies at `address`."""
    return elf(build_id, [Section(".text", CODE_BYTES, address=address, offset=offset)], symbols,
               [Segment(PT_LOAD, PF_CODE, offset, address, CODE_BYTES, CODE_BYTES)], machine,
               dynamic)


def debug_file(build_id: str, address: int, symbols: Sequence[Symbol]) -> bytes:
    """As objcopy leaves it: the segment has lost its place in the file."""
    return elf(build_id, [Section(".text", CODE_BYTES, address=address)], symbols,
               [Segment(PT_LOAD, PF_CODE, 0, address, 0, CODE_BYTES)])


def elf(build_id: str, sections: Sequence[Section], symbols: Sequence[Symbol],
        code: Sequence[Segment] = (), machine: int = EM_X86_64, dynamic: bool = False) -> bytes:
    """With no segment of `code`, the file is relocatable, as a module is."""
    wide = machine == EM_X86_64  # The others are 32-bit and big-endian.

    def pack(layout: str, *values: int) -> bytes:
        """W is a word of the file's class."""
        return struct.pack(("<" if wide else ">") + layout.replace("W", "Q" if wide else "I"),
                           *values)

    def program_header(segment: Segment) -> bytes:
        kind, flags, offset, address, *sizes = segment
        place = offset, address, address, *sizes
        return pack("II6W", kind, flags, *place, 4) if wide else pack("8I", kind, *place, flags, 4)

    titles = [*(section.name for section in sections), ".note.gnu.build-id",
              ".dynsym" if dynamic else ".symtab", ".strtab"]
    names = "\0".join(["", *titles, *(symbol.name for symbol in symbols), ""]).encode()
    names += b"".join(one.content for one in sections)  # Any place in the file will do for these.
    names += bytes(-len(names) % 8)

    def index(name: str) -> int:
        return names.index(f"\0{name}\0".encode()) + 1

    def entry(symbol: Symbol) -> bytes:
        name, place = index(symbol.name), (symbol.value, symbol.size)
        about = STB_GLOBAL << 4 | symbol.type, 0, titles.index(symbol.section) + 1
        if wide:
            return pack("IBBHWW", name, *about, *place)
        return pack("IWWBBH", name, *place, *about)

    header_size, segment_size, section_size, symbol_size = (
        (64, 56, 64, 24) if wide else (52, 32, 40, 16))
    note = pack("III", 4, len(build_id) // 2, 3) + b"GNU\0" + bytes.fromhex(build_id)
    note_at = header_size + ((len(code) + 1) * segment_size if code else 0)
    segments = [*code, Segment(PT_NOTE, PF_READ, note_at, 0, len(note), len(note))] if code else []
    padding = bytes(-(note_at + len(note)) % 8)
    table = bytes(symbol_size) + b"".join(map(entry, symbols))
    table_at = note_at + len(note) + len(padding)
    names_at = table_at + len(table)
    headers = [  # Type, flags, address, offset, size, link, info, alignment, entry size.
        *((SHT_PROGBITS if one.content else SHT_NOBITS, one.flags, one.address,
           names_at + names.index(one.content) if one.content else one.offset, one.size, 0, 0,
           one.alignment, 0)
          for one in sections),
        (SHT_NOTE, SHF_READ_ONLY, 0, note_at, len(note), 0, 0, 4, 0),
        (SHT_DYNSYM if dynamic else SHT_SYMTAB, 0, 0, table_at, len(table), len(titles), 1, 4,
         symbol_size),
        (SHT_STRTAB, 0, 0, names_at, len(names), 0, 0, 1, 0)]
    return b"".join([
        b"\x7fELF", bytes([2, 1, 1] if wide else [1, 2, 1]), bytes(9),
        pack("HHIWWWI6H", ET_DYN if code else ET_REL, machine, 1, 0,
             header_size if code else 0, names_at + len(names), 0, header_size, segment_size,
             len(segments), section_size, len(titles) + 1, len(titles)),
        *map(program_header, segments), note, padding, table, names, bytes(section_size),
        *(pack("II4WII2W", index(title), *header) for title, header in zip(titles, headers))])
