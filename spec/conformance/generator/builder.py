"""Puts members together into a capture, and keeps what a reader must make of it."""

from collections import Counter
from dataclasses import dataclass
from typing import Any, Callable, Sequence

from events import Columns, Event, chunk_bytes, columns, field, schema
from wire import END_MARK, Json, Record, frame, history_bytes, json_bytes, tar_entry

WHOLE, REFUSED, SALVAGED = 0, 1, 3
MARK: Json = {"format": "kmem-capture", "version": 1, "requires": []}
FACTS: Json = {"target": {"page_size": 4096}}
EMPTY_SLAB: Json = {
    "allocations": 0, "bytes_requested": 0, "bytes_allocated": 0, "bytes_wasted": 0,
    "bytes_freed": 0, "bytes_outstanding": 0, "failures": 0, "inferred_frees": 0,
    "unmatched_frees": 0, "pingpong": 0, "cross_node": None}
EMPTY_PAGE: Json = {"allocations": 0, "bytes_allocated": 0, "bytes_freed": 0,
                    "bytes_outstanding": 0, "frees": 0, "unmatched_frees": 0, "failures": 0}
NO_PAGE_SIZE: Json = {"bytes_allocated": None, "bytes_freed": None, "bytes_outstanding": None}

# An event that counts for nothing. Its text says why it is there, or why it must not be.
NOTE = schema(0, "test:note", field("text", "string"))
# Another, which has only a place in the kernel.
SITE = schema(1, "test:site", field("call_site"))
TEXT = 0xFFFFFFFF81000000
MODULES = 0xFFFFFFFFC0000000


def note(time: int, text: str = "good", **keys: Any) -> Event:
    return Event(time, NOTE, [text], **keys)


def site(time: int, address: int, place: str | None = None) -> Event:
    """With no `place`, the address has no name."""
    return Event(time, SITE, [address], callsite=place or hex(address))


def layout(size: int, *ranges: tuple[int, int, int]) -> Json:
    return {"struct_page_size": size,
            "ranges": [{"first_pfn": first, "count": count, "address": hex(address)}
                       for first, count, address in ranges]}


@dataclass
class Member:
    name: str
    stored: bytes

    def entry(self) -> bytes:
        return tar_entry(self.name, self.stored)


@dataclass
class Case:
    content: bytes | list[bytes]  # A list holds several files, in the order that a reader gets.
    status: int
    output: Json | None = None


CASES: dict[str, Callable[[], Case]] = {}


def case(folder: str) -> Callable[[Callable[[], Case]], Callable[[], Case]]:
    """Lists a function as a case. Its docstring is the rule that the runner shows."""
    def listed(make: Callable[[], Case]) -> Callable[[], Case]:
        CASES[folder + make.__name__.replace("_", "-")] = make
        return make
    return listed


def output(events: Sequence[Event], lost: int = 0, slab: Json | None = None,
           page: Json | None = None) -> Json:
    """The summaries hold zeros but for the figures given."""
    return {"events": [event.expected() for event in events], "lost": lost,
            "slab": {"summary": {**EMPTY_SLAB, **(slab or {})}},
            "page": {"summary": {**EMPTY_PAGE, **(page or {})}}}


class Capture:
    def __init__(self, *schemas: Json, facts: Json = FACTS, mark: Json = MARK) -> None:
        self.members = [Member("00000000-kmem.json", json_bytes(mark))]
        self.facts = facts
        self.schemas: list[Json] = []
        self.written: list[Event] = []
        self.expected: list[Event] = []
        self.late = 0
        self.history_members = 0
        self.add_json("facts", facts)
        self.add_schemas(*schemas or [NOTE])

    def add(self, name: str, content: bytes) -> Member:
        self.members.append(Member(f"{len(self.members):08}-{name}", frame(content)))
        return self.members[-1]

    def add_json(self, kind: str, document: Json) -> Member:
        return self.add(f"{kind}.json.zst", json_bytes(document))

    def add_schemas(self, *schemas: Json) -> Member:
        self.schemas += schemas
        return self.add_json("schemas", {"schemas": schemas})

    def add_symbols(self, *lines: str, time: int = 0) -> Member:
        return self.add(f"symbols-{time}.txt.zst", "".join(f"{line}\n" for line in lines).encode())

    def add_history(self, *records: Record, tail: bytes = b"") -> Member:
        self.history_members += 1
        return self.add("history.zst", history_bytes(self.history_members - 1, records) + tail)

    def add_chunk(self, *events: Event, content: Columns | bytes | None = None,
                  good: bool = True) -> Member:
        """`content` replaces the usual encoding. A reader must drop a chunk that is not `good`."""
        latest = max((event.time for event in self.written), default=0)
        self.late += sum(event.time < latest for event in events)
        self.written += events
        self.expected += events if good else ()
        content = columns(events) if content is None else content
        return self.add(f"events-{len(events)}-{events[0].time}-{events[-1].time}.zst",
                        content if isinstance(content, bytes) else chunk_bytes(content))

    def add_object(self, description: Json, content: bytes) -> int:
        """Returns the number by which its parts name it."""
        self.add_json("object", {**description, "size": len(content)})
        return len(self.members) - 1

    def add_part(self, number: int, content: bytes, start: int = 0,
                 end: int | None = None) -> Member:
        end = len(content) if end is None else end
        return self.add(f"part-{number}-{start}-{end}.zst", content[start:end])

    def add_whole_object(self, description: Json, content: bytes) -> None:
        self.add_part(self.add_object(description, content), content)

    def add_end(self, **keys: Any) -> Member:
        counts = Counter(event.schema["id"] for event in self.written if not event.task_flags & 1)
        totals = {"by_schema": [{"schema": key, "count": n} for key, n in counts.items()],
                  "other_tasks": len(self.written) - counts.total(), "late": self.late}
        return self.add_json("end", {"facts": self.facts, "schemas": self.schemas, "totals": totals,
                                     "history_members": self.history_members, **keys})

    def tar(self, without: Sequence[Member] = ()) -> bytes:
        return b"".join(one.entry() for one in self.members if one not in without) + END_MARK

    def offset_of(self, member: Member) -> int:
        return sum(len(one.entry()) for one in self.members[:self.members.index(member)])

    def case(self, status: int, content: bytes | None = None, lost: int = 0,
             slab: Json | None = None, page: Json | None = None, **kinds: Json) -> Case:
        summaries = {kind: {"summary": summary} for kind, summary in kinds.items()}
        return Case(self.tar() if content is None else content, status,
                    output(self.expected, lost, slab, page) | summaries)

    def ended(self, status: int = WHOLE, **figures: Any) -> Case:
        self.add_end()
        return self.case(status, **figures)


def spoil(member: Member) -> Member:
    """Changes only the checksum, so that nothing else gives the damage away."""
    member.stored = member.stored[:-1] + bytes([member.stored[-1] ^ 1])
    return member


def two_chunks() -> Capture:
    """A whole capture of six members, for cases that are about the container."""
    capture = Capture()
    capture.add_chunk(note(100, "first"))
    capture.add_chunk(note(200, "second"))
    capture.add_end()
    return capture
