"""The smallest ELF file that has a build-id, one segment of code, and symbols."""

import struct
from typing import Sequence

PT_LOAD, PT_NOTE = 1, 4
SHT_SYMTAB, SHT_STRTAB, SHT_NOTE, SHT_NOBITS, SHT_DYNSYM = 2, 3, 7, 8, 11
CODE_BYTES = 0x2000


def elf(build_id: str, offset: int, address: int, functions: Sequence[tuple[str, int, int]],
        wide: bool = True, dynamic: bool = False) -> bytes:
    """Code from `offset` of the whole file lies at `address`. A function is a name, an address
    and a size. The file is for x86-64 if `wide`, and else for big-endian 32-bit PowerPC."""
    def pack(layout: str, *values: int) -> bytes:
        return struct.pack(("<" if wide else ">") + layout.replace("W", "Q" if wide else "I"),
                           *values)

    def segment(kind: int, flags: int, start: int, at: int, size: int) -> bytes:
        place = (start, at, at, size, size)
        return pack("II6W", kind, flags, *place, 4) if wide else pack("8I", kind, *place, flags, 4)

    def symbol(name: int, value: int, size: int, info: int = 0x12, section: int = 1) -> bytes:
        return (pack("IBBHWW", name, info, 0, section, value, size) if wide
                else pack("IWWBBH", name, value, size, info, 0, section))

    titles = [".text", ".note.gnu.build-id", ".dynsym" if dynamic else ".symtab", ".strtab"]
    names = "\0".join(["", *titles, *(name for name, _, _ in functions), ""]).encode()
    names += bytes(-len(names) % 8)

    def index(name: str) -> int:
        return names.index(f"\0{name}\0".encode()) + 1

    note = pack("III", 4, len(build_id) // 2, 3) + b"GNU\0" + bytes.fromhex(build_id)
    null = symbol(0, 0, 0, 0, 0)
    symbols = null + b"".join(symbol(index(name), at, size) for name, at, size in functions)
    header_size, segment_size, section_size = (64, 56, 64) if wide else (52, 32, 40)
    note_at = header_size + 2 * segment_size
    padding = bytes(-(note_at + len(note)) % 8)
    symbols_at = note_at + len(note) + len(padding)
    names_at = symbols_at + len(symbols)
    sections = [  # Type, flags, address, offset, size, link, info, alignment, entry size.
        (SHT_NOBITS, 6, address, offset, CODE_BYTES, 0, 0, 4, 0),
        (SHT_NOTE, 2, 0, note_at, len(note), 0, 0, 4, 0),
        (SHT_DYNSYM if dynamic else SHT_SYMTAB, 0, 0, symbols_at, len(symbols), 4, 1, 4, len(null)),
        (SHT_STRTAB, 0, 0, names_at, len(names), 0, 0, 1, 0)]
    return b"".join([
        b"\x7fELF", bytes([2, 1, 1] if wide else [1, 2, 1]), bytes(9),
        pack("HHIWWWI6H", 3, 62 if wide else 20, 1, 0, header_size, names_at + len(names), 0,
             header_size, segment_size, 2, section_size, 5, 4),
        segment(PT_LOAD, 5, offset, address, CODE_BYTES),
        segment(PT_NOTE, 4, note_at, 0, len(note)), note, padding, symbols, names,
        bytes(section_size),
        *(pack("II4WII2W", index(title), *section) for title, section in zip(titles, sections))])
