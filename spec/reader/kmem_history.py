"""History records, and what they say of any moment: section 5."""

import bisect
from collections import defaultdict
from typing import Any, Generic, NamedTuple, TypeVar

from kmem_encodings import MASK, Cursor, Damaged, require, text


class Record(NamedTuple):
    type: str
    time: int
    fields: tuple[Any, ...]


GAP = Record("gap", 0, ())  # At time 0, it takes effect at the latest time of any record before it.
UNKNOWN_LOSS = Record("loss", 0, (None, 0))


def optional_string(cursor: Cursor) -> bytes:
    """Empty unless a whole string follows, since a record may end in bytes of unknown meaning."""
    try:
        return cursor.string()
    except Damaged:
        return b""


_ID, _NUMBER, _STRING = Cursor.task_id, Cursor.varint, Cursor.string
RECORDS: dict[int, tuple[str, list[Any]]] = {
    1: ("name", [_ID, _ID, _STRING, _NUMBER, optional_string]),
    2: ("fork", [_ID] * 4),
    3: ("exit", [_ID] * 2),
    4: ("mapping", [_ID] + [_NUMBER] * 4 + [_STRING] * 2 + [_NUMBER] * 2),
    5: ("module load", [_STRING, _NUMBER, _NUMBER, _STRING, _STRING]),
    6: ("module unload", [_STRING]),
    7: ("loss", [Cursor.cpu, _NUMBER]),
    8: ("checkpoint", []),
    9: ("gap", []),
}


def parse_history(content: bytes) -> tuple[int, list[Record]]:
    """Returns the member's sequence, and its records of known types."""
    cursor = Cursor(content)
    sequence = cursor.varint()
    records = []
    time = count = 0
    while cursor:
        count += 1
        require(count <= 65536, "it has too many records")
        number, time, body = cursor.varint(), cursor.delta(time), Cursor(cursor.string())
        if number in RECORDS:
            name, readers = RECORDS[number]
            records.append(Record(name, time, tuple(read(body) for read in readers)))
    return sequence, records


T = TypeVar("T")


class Timeline(Generic[T]):
    """A value that changes with time. Late events need to look back, so all of it is kept."""

    def __init__(self) -> None:
        self.times: list[int] = []
        self.values: list[T | None] = [None]

    def set(self, time: int, value: T | None) -> None:
        self.times.append(time)
        self.values.append(value)

    def era(self, time: int) -> int:
        """The index of the value that holds at this time."""
        return bisect.bisect_right(self.times, time)

    def at(self, time: int) -> T | None:
        return self.values[self.era(time)]


class Mapping(NamedTuple):
    start: int
    length: int
    offset: int
    path: str
    object_id: str


class Module(NamedTuple):
    name: str
    span: range
    object_id: str


class History:
    """Thread names, the cgroups and mappings (newest first) of processes, modules and losses."""

    def __init__(self, records: list[Record]) -> None:
        self.names: dict[int, Timeline[str]] = defaultdict(Timeline)
        self.cgroups: dict[int, Timeline[str]] = defaultdict(Timeline)
        self.mappings: dict[int, Timeline[tuple[Mapping, ...]]] = defaultdict(Timeline)
        self.modules: Timeline[dict[str, Module]] = Timeline()
        self.losses: list[int | None] = []
        now = 0
        for record in records:
            now = max(now, record.time)
            self._apply(record, now)

    def comm(self, tid: int, time: int) -> str | None:
        return None if tid == -1 else self.names[tid].at(time)

    def cgroup(self, pid: int, time: int) -> str | None:
        return None if pid == -1 else self.cgroups[pid].at(time)

    def nearest_load(self, name: str, time: int) -> Module | None:
        """The load of a module that held at this time, or else the one nearest to it."""
        nearest, least = None, MASK
        starts, stops = [0, *self.modules.times], [*self.modules.times, MASK]
        for start, stop, loaded in zip(starts, stops, self.modules.values):
            distance = max(start - time, time - stop + 1, 0)
            if loaded and name in loaded and start < stop and distance <= least:
                nearest, least = loaded[name], distance
        return nearest

    def _apply(self, record: Record, now: int) -> None:
        loaded = self.modules.at(now) or {}
        match record.type, record.fields:
            case "name", (pid, tid, comm, is_exec, cgroup):
                self.names[tid].set(now, text(comm))
                if cgroup:
                    self.cgroups[pid].set(now, text(cgroup))
                if is_exec:
                    self.mappings[pid].set(now, None)
            case "fork", (pid, tid, parent_pid, parent_tid):
                self.names[tid].set(now, self.comm(parent_tid, now))
                if pid == tid:
                    self.cgroups[pid].set(now, self.cgroup(parent_pid, now))
                    self.mappings[pid].set(now, self.mappings[parent_pid].at(now))
            case "mapping", (pid, start, length, offset, _, path, object_id, _, _):
                mapping = Mapping(start, length, offset, text(path), text(object_id))
                self.mappings[pid].set(now, (mapping, *(self.mappings[pid].at(now) or ())))
            case "module load", (name, start, size, _, object_id):
                module = Module(text(name), range(start, start + size), text(object_id))
                kept = {other.name: other for other in loaded.values()
                        if other.span.stop <= start or start + size <= other.span.start}
                self.modules.set(now, kept | {module.name: module})
            case "module unload", (name,):
                self.modules.set(now, {other.name: other for other in loaded.values()
                                       if other.name != text(name)})
            case "loss", (_, count):
                self.losses.append(count - 1 if count else None)
            case "checkpoint" | "gap", _:
                self._forget(now)

    def _forget(self, now: int) -> None:
        timelines: list[Timeline[Any]] = [*self.names.values(), *self.cgroups.values(),
                                          *self.mappings.values()]
        for timeline in *timelines, self.modules:
            if timeline.at(now) is not None:
                timeline.set(now, None)
