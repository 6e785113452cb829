"""Finds the members in a tar, even a damaged one, and unpacks them: sections 1 and 11."""

import re
import tarfile
from typing import Any, Iterator, NamedTuple

import zstandard

from kmem_encodings import MASK, Damaged, checked, parse_json, require, text

BLOCK = 512
MAX_MEMBER = 64 * 2**20
ARGUMENT_COUNTS = {"kmem": 0, "facts": 0, "schemas": 0, "layout": 0, "symbols": 1, "snapshot": 0,
                   "history": 0, "events": 3, "object": 0, "part": 3, "end": 0, "series": 2,
                   "dump": 4, "prehistory": 0, "carried": 3, "scan": 0}


class Refused(Exception):
    """The file cannot be read as a capture at all."""


class Member(NamedTuple):
    number: int
    kind: str
    arguments: list[int]
    stored: memoryview | None  # None if the file ends inside it.


def header_at(data: bytes, at: int) -> tarfile.TarInfo | None:
    try:
        header = tarfile.TarInfo.frombuf(data[at:at + BLOCK], "utf-8", "replace")
    except tarfile.HeaderError:
        return None
    return header if header.size >= 0 else None


def tar_files(data: bytes) -> Iterator[tuple[str, memoryview | None]]:
    """The name and content of each regular file, searching on wherever a header is not good."""
    at = search_from = 0
    long_name = None
    while True:
        while (header := header_at(data, at)) is None:
            long_name = None
            at = data.find(b"ustar", search_from + 257) - 257
            if at < 0:
                return
            search_from = at + 1
        start = search_from = at + BLOCK
        content = memoryview(data)[start:start + header.size]
        at = start + header.size + -header.size % BLOCK
        if header.type == tarfile.GNUTYPE_LONGNAME:
            long_name = text(bytes(content).rstrip(b"\0"))
        elif header.type == tarfile.XHDTYPE:
            if path := re.search(rb"^\d+ path=(.*)$", content, re.MULTILINE):
                long_name = text(path[1])
        else:
            if header.isreg():
                yield long_name or header.name, content if len(content) == header.size else None
            long_name = None


def find_members(data: bytes) -> list[Member]:
    found: dict[int, Member] = {}
    for name, stored in tar_files(data):
        stem = name.rpartition("/")[2].partition(".")[0]
        if not re.match("[0-9]{8}-[^-]", stem):
            continue
        number, kind, *words = stem.split("-")
        count = ARGUMENT_COUNTS.get(kind, 0)
        arguments = [int(word) for word in words[:count] if re.fullmatch("[0-9]{1,99}", word)]
        if len(arguments) < count or any(argument > MASK for argument in arguments):
            continue
        if int(number) in found:
            raise Refused(f"two members have the number {int(number)}; "
                          "if captures were concatenated, read each by itself")
        found[int(number)] = Member(int(number), kind, arguments, stored)
        if len(found) > 2**21:
            raise Refused("it has more members than a capture may; record it in segments")
    if not any(member.kind in ARGUMENT_COUNTS for member in found.values()):
        raise Refused("it has no member of a capture; give a .kmem file")
    return [found[number] for number in sorted(found)]


def content_of(member: Member) -> bytes:
    stored = member.stored
    if stored is None:
        raise Damaged("the file ends inside it")
    require(len(stored) <= MAX_MEMBER, "it is too large")
    if member.kind == "kmem":
        return bytes(stored)
    content = bytearray()
    try:
        require(stored[:4] == zstandard.FRAME_HEADER, "it is no zstd frame")
        require(zstandard.get_frame_parameters(stored).has_checksum, "it has no checksum")
        frame = zstandard.ZstdDecompressor().decompressobj()
        # Four bytes can stand for 128 KiB, so small steps keep the limit from being far passed.
        for at in range(0, len(stored), BLOCK):
            require(not frame.eof, "bytes follow its zstd frame")
            content += frame.decompress(stored[at:at + BLOCK])
            require(len(content) <= MAX_MEMBER, "its content is too large")
    except zstandard.ZstdError as error:
        raise Damaged(str(error)) from error
    require(frame.eof and not frame.unused_data, "it is not exactly one zstd frame")
    return bytes(content)


def json_of(member: Member, rule: Any) -> Any:
    return checked(parse_json(content_of(member)), rule)
