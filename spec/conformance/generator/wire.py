"""The encodings of sections 1, 2 and 5 of the format."""

import json
import tarfile
from typing import Any, Iterable, NamedTuple, Sequence

import zstandard

Json = dict[str, Any]
ALL_ONES = 2**64 - 1
UNKNOWN_CPU = 2**32 - 1
BLOCK = 512
END_MARK = bytes(2 * BLOCK)


def varints(*numbers: int) -> bytes:
    out = bytearray()
    for number in numbers:
        while number >= 0x80:
            out.append(number & 0x7F | 0x80)
            number >>= 7
        out.append(number)
    return bytes(out)


def zigzags(*numbers: int) -> bytes:
    """Also deltas: each number is taken modulo 2^64."""
    signed = ((number + 2**63) % 2**64 - 2**63 for number in numbers)
    return varints(*(2 * number if number >= 0 else -2 * number - 1 for number in signed))


def strings(*texts: str | bytes) -> bytes:
    encoded = (text.encode() if isinstance(text, str) else text for text in texts)
    return b"".join(varints(len(text)) + text for text in encoded)


def json_bytes(document: Json) -> bytes:
    return json.dumps(document, ensure_ascii=False, separators=(",", ":")).encode()


def frame(content: bytes, checksum: bool = True, sized: bool = True) -> bytes:
    return zstandard.ZstdCompressor(write_checksum=checksum,
                                    write_content_size=sized).compress(content)


def tar_entry(name: str, content: bytes = b"", kind: bytes = tarfile.REGTYPE,
              dialect: int = tarfile.USTAR_FORMAT, link: str = "") -> bytes:
    header = tarfile.TarInfo(name)
    header.size, header.type, header.linkname = len(content), kind, link
    return header.tobuf(dialect) + content + bytes(-len(content) % BLOCK)


class Record(NamedTuple):
    type: int
    time: int
    fields: bytes = b""


def history_bytes(sequence: int, records: Iterable[Record]) -> bytes:
    parts, last = [varints(sequence)], 0
    for record in records:
        parts.append(varints(record.type) + zigzags(record.time - last) + strings(record.fields))
        last = record.time
    return b"".join(parts)


def name(time: int, pid: int, tid: int, comm: str | bytes, execs: int = 0) -> Record:
    return Record(1, time, zigzags(pid, tid) + strings(comm) + varints(execs))


def fork(time: int, child: Sequence[int], parent: Sequence[int]) -> Record:
    return Record(2, time, zigzags(*child, *parent))


def task_exit(time: int, pid: int, tid: int) -> Record:
    return Record(3, time, zigzags(pid, tid))


def mapping(time: int, pid: int, start: int, length: int, offset: int, path: str,
            object_id: str = "") -> Record:
    read_and_execute = 5
    return Record(4, time, zigzags(pid) + varints(start, length, offset, read_and_execute)
                  + strings(path, object_id) + varints(0, 0))


def load(time: int, module: str, address: int, size: int, object_id: str = "") -> Record:
    return Record(5, time, strings(module) + varints(address, size) + strings("", object_id))


def unload(time: int, module: str) -> Record:
    return Record(6, time, strings(module))


def loss(time: int, cpu: int, count: int | None) -> Record:
    return Record(7, time, varints(cpu, 0 if count is None else count + 1))


def checkpoint(time: int) -> Record:
    return Record(8, time)


def gap(time: int) -> Record:
    return Record(9, time)
