"""Opens a capture: its container (section 1), history (5), objects (6) and damage (11)."""

import bisect
import contextlib
import re
import tarfile
from collections import defaultdict
from typing import Any, Generic, Iterator, NamedTuple, TypeVar

import zstandard

import kmem_members as members
from kmem_members import Damaged, Elf, Event, Json, Record, Schema, Symbol, checked, require, text

BLOCK = 512
MAX_MEMBER = 64 * 2**20
GAP = Record("gap", 0, ())  # At time 0, it takes effect at the latest time of any record before it.
ARGUMENT_COUNTS = {"kmem": 0, "facts": 0, "schemas": 0, "layout": 0, "symbols": 1, "snapshot": 0,
                   "history": 0, "events": 3, "object": 0, "part": 3, "end": 0}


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
        if len(arguments) < count or any(argument > members.MASK for argument in arguments):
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
    return checked(members.parse_json(content_of(member)), rule)


class Capture:
    """One file. Chunks are decoded by `events`, so `faults` is final only after that."""

    def __init__(self, data: bytes) -> None:
        self.members = find_members(data)
        self.facts: Json = {}
        self.schemas: dict[int, Schema] = {}
        self.layout: Json | None = None
        self.end: Json | None = None
        self.symbols: list[Symbol] = []
        self.history: list[Record] = []
        self.damaged: dict[int, str] = {}  # The fault, by member number.
        self._objects: dict[int, tuple[Json, bytearray]] = {}
        self._next_sequence = 0
        self._last_history: int | None = None
        for member in self.members:
            try:
                self._read(member)
            except Damaged as fault:
                self.damaged[member.number] = str(fault)
        if self._history_may_be_missing():
            self.history.append(GAP)

    def faults(self) -> list[str]:
        """What the user must be told. It is empty if the capture is whole."""
        faults = [f"member {number} is damaged: {fault}"
                  for number, fault in sorted(self.damaged.items())]
        if missing := self.members[-1].number + 1 - len(self.members):
            faults.append(f"members missing: {missing}")
        if self.members[-1].kind != "end":
            faults.append("the capture is cut short")
        return faults

    def events(self) -> Iterator[Event]:
        for member in self.members:
            if member.kind == "events":
                try:
                    yield from members.parse_chunk(content_of(member), self.schemas,
                                                   member.arguments)
                except Damaged as fault:
                    self.damaged[member.number] = str(fault)

    def elf_files(self, key: str, value: str) -> list[Elf]:
        """The objects with this value for a key, if they are whole and are what their id says."""
        files = []
        for about, content in self._objects.values():
            if about[key] == value and len(content) == about.get("size"):
                with contextlib.suppress(Damaged):
                    elf = Elf(bytes(content))
                    build_id = elf.build_id or about["id"]
                    if about["id"] in (build_id, build_id[:40].ljust(40, "0")):
                        files.append(elf)
        return files

    def _read(self, member: Member) -> None:
        match member.kind:
            case "kmem":
                check_mark(json_of(member, dict))
            case "facts":
                self.facts = json_of(member, members.FACTS)
            case "schemas":
                self._add_schemas(json_of(member, members.SCHEMAS)["schemas"])
            case "layout":
                self.layout = json_of(member, members.LAYOUT)
            case "symbols":
                self.symbols += members.parse_symbols(content_of(member), member.arguments[0])
            case "snapshot":
                json_of(member, members.SNAPSHOT)  # Only checked: no number here rests on it.
            case "history":
                sequence, records = members.parse_history(content_of(member))
                self.history += [GAP] * (sequence != self._next_sequence) + records
                self._next_sequence, self._last_history = sequence + 1, member.number
            case "object":
                self._objects[member.number] = json_of(member, members.OBJECT), bytearray()
            case "part":
                self._add_part(content_of(member), *member.arguments)
            case "end":
                end = json_of(member, members.END)
                self._add_schemas(end["schemas"])
                self.end, self.facts = end, end["facts"]
                self.layout = end.get("page_layout", self.layout)

    def _add_schemas(self, listed: list[Json]) -> None:
        self.schemas |= {schema["id"]: members.parse_schema(schema) for schema in listed}

    def _add_part(self, part: bytes, number: int, start: int, end: int) -> None:
        require(len(part) == end - start, "it differs from its name")
        if number in self._objects and start == len(content := self._objects[number][1]):
            content += part

    def _history_may_be_missing(self) -> bool:
        last = self._last_history
        if last is None:
            return False
        later = [member for member in self.members if member.number > last]
        if not any(member.kind == "events" for member in later):
            return False
        if self.end is not None:
            return bool(self.end["history_members"] != self._next_sequence)
        return (later[-1].number - last != len(later)
                or any(member.kind == "history" for member in later))


def check_mark(mark: Json) -> None:
    # A later version may have other keys, so the version is judged before the rest.
    version = checked(mark.get("version"), int, "version")
    if mark.get("format") == "kmem-capture" and version != 1:
        raise Refused(f"it has format version {version}; use a newer reader")
    if features := checked(mark, members.MARK)["requires"]:
        raise Refused(f"it requires the features {features}; use a newer reader")


T = TypeVar("T")


class Timeline(Generic[T]):
    """A value that changes with time. Late events need to look back, so all of it is kept."""

    def __init__(self) -> None:
        self.times: list[int] = []
        self.values: list[T | None] = [None]

    def set(self, time: int, value: T | None) -> None:
        self.times.append(time)
        self.values.append(value)

    def at(self, time: int) -> T | None:
        return self.values[bisect.bisect_right(self.times, time)]


class Mapping(NamedTuple):
    start: int
    length: int
    offset: int
    path: str
    object_id: str


class History:
    """Thread names, the mappings of processes (newest first), modules and losses."""

    def __init__(self, records: list[Record]) -> None:
        self.names: dict[int, Timeline[str]] = defaultdict(Timeline)
        self.mappings: dict[int, Timeline[tuple[Mapping, ...]]] = defaultdict(Timeline)
        self.modules: Timeline[dict[str, range]] = Timeline()
        self.ever_loaded: set[str] = set()
        self.losses: list[int | None] = []
        now = 0
        for record in records:
            now = max(now, record.time)
            loaded = self.modules.at(now) or {}
            match record.type, record.fields:
                case "name", (pid, tid, comm, is_exec):
                    self.names[tid].set(now, text(comm))
                    if is_exec:
                        self.mappings[pid].set(now, None)
                case "fork", (pid, tid, parent_pid, parent_tid):
                    self.names[tid].set(now, self.names[parent_tid].at(now))
                    if pid == tid:
                        self.mappings[pid].set(now, self.mappings[parent_pid].at(now))
                case "mapping", (pid, start, length, offset, _, path, object_id, _, _):
                    mapping = Mapping(start, length, offset, text(path), text(object_id))
                    self.mappings[pid].set(now, (mapping, *(self.mappings[pid].at(now) or ())))
                case "module load", (name, start, size, _, _):
                    self.ever_loaded.add(text(name))
                    kept = {other: span for other, span in loaded.items()
                            if span.stop <= start or start + size <= span.start}
                    self.modules.set(now, kept | {text(name): range(start, start + size)})
                case "module unload", (name,):
                    self.modules.set(now, {other: span for other, span in loaded.items()
                                           if other != text(name)})
                case "loss", (_, count):
                    self.losses.append(count - 1 if count else None)
                case "checkpoint" | "gap", _:
                    self._forget(now)

    def _forget(self, now: int) -> None:
        timelines: list[Timeline[Any]] = [*self.names.values(), *self.mappings.values()]
        for timeline in *timelines, self.modules:
            if timeline.at(now) is not None:
                timeline.set(now, None)
