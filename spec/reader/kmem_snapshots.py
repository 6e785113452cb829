"""Series and dumps: sections 3.8 and 3.9 of ../FORMAT.md."""

from dataclasses import dataclass
from typing import NamedTuple

from kmem_encodings import Cursor, require, text

MAX_FILES = 1024
MAX_TEXT = 64 * 2**20

Files = list[tuple[str, bytes]]


class Snapshot(NamedTuple):
    number: int  # Of its member.
    phase: str  # "start", "end" or "series"
    time: int
    files: Files


@dataclass
class Dump:
    owner: int
    size: int
    name: str
    content: bytearray
    last_number: int


def parse_series(number: int, content: bytes, time: int, base: int,
                 last: Snapshot | None) -> Snapshot:
    """`last` is that of the last good series member."""
    require(base == 0 or (last and last.number == base), "its base is missing or damaged")
    require(not last or last.time <= time, "it is older than the one before")
    old_texts = dict(reversed(last.files)) if last and base else {}
    files: Files = []
    room = MAX_TEXT
    cursor = Cursor(content)
    while cursor:
        require(len(files) < MAX_FILES, "it has too many files")
        name = text(cursor.string())
        old, new, place = old_texts.get(name, b""), bytearray(), 0
        steps = Cursor(cursor.string())
        while steps:
            new += steps.string()
            start = steps.delta(place)
            place = start + steps.varint()
            require(place <= len(old), "a copy passes the end of the old text")
            new += old[start:place]
            require(len(new) <= room, "its files are too large")
        room -= len(new)
        files.append((name, bytes(new)))
    return Snapshot(number, "series", time, files)


def add_piece(dumps: list[Dump], number: int, content: bytes, arguments: list[int]) -> None:
    """A dump is there only once its content has its size."""
    owner, start, end, size = arguments
    cursor = Cursor(content)
    name = text(cursor.string())
    piece = content[cursor.at:]
    require(len(piece) == end - start, "it differs from its name")
    if start == 0:
        dumps.append(Dump(owner, size, name, bytearray(piece), number))
    elif dumps and (dump := dumps[-1]).last_number + 1 == number and start < size and (
            (dump.owner, dump.size, len(dump.content)) == (owner, size, start)):
        dump.content += piece
        dump.last_number = number
