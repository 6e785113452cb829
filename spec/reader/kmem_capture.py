"""Puts the members of one file together, and keeps account of damage: section 11."""

from typing import Iterator, NamedTuple

from kmem_chunks import Event, parse_chunk
from kmem_container import Member, Refused, content_of, find_members, json_of
from kmem_description import (END, FACTS, LAYOUT, MARK, OBJECT, SCHEMAS, SNAPSHOT, Listing, Schema,
                              parse_schema, parse_symbols)
from kmem_encodings import Damaged, Json, checked, require
from kmem_history import GAP, Record, parse_history
from kmem_scan import Finding, parse_scan
from kmem_snapshots import Dump, Snapshot, add_piece, parse_series

FEATURES = {"sampling"}


class StoredObject(NamedTuple):
    description: Json
    content: bytearray


class Capture:
    """One file. Chunks are decoded by `events`, so `faults` is final only after that."""

    def __init__(self, data: bytes) -> None:
        self.members = find_members(data)
        self.requires: list[str] = []
        self.facts: Json | None = None
        self.schemas: dict[int, Schema] = {}
        self.layout: Json | None = None
        self.end: Json | None = None
        self.listings: list[Listing] = []
        self.history: list[Record] = []
        self.prehistory: list[Record] = []
        self.findings: list[Finding] = []
        self.objects: dict[int, StoredObject] = {}  # By member number.
        self._snapshots: list[Snapshot] = []
        self._last_of_series: Snapshot | None = None
        self._dumps: list[Dump] = []
        self.damaged: dict[int, str] = {}  # The fault, by member number.
        self._next_sequence = 0
        self._last_history: int | None = None
        for member in self.members:
            try:
                self._read(member)
            except Damaged as fault:
                self.damaged[member.number] = str(fault)
                if member.kind == "prehistory":
                    self.prehistory.append(GAP)
        if self._history_may_be_missing():
            self.history.append(GAP)

    def is_cut_short(self) -> bool:
        last = self.members[-1]
        return last.kind != "end" or last.number in self.damaged

    def faults(self) -> list[str]:
        """What the user must be told. It is empty if the capture is whole."""
        faults = [f"member {number} is damaged: {fault}"
                  for number, fault in sorted(self.damaged.items())]
        if missing := self.members[-1].number + 1 - len(self.members):
            faults.append(f"members missing: {missing}")
        if self.is_cut_short():
            faults.append("the capture is cut short")
        return faults

    def events(self, schemas: dict[int, Schema], kind: str = "events") -> Iterator[Event]:
        """Those of the chunks of one kind, `events` or `carried`."""
        for member in self.members:
            if member.kind == kind:
                try:
                    yield from parse_chunk(content_of(member), schemas, member.arguments)
                except Damaged as fault:
                    self.damaged[member.number] = str(fault)

    def snapshots(self) -> list[Snapshot]:
        """In time order, each with its dumps."""
        return [one._replace(files=one.files + self.dumps(one.number))
                for one in sorted(self._snapshots, key=lambda one: one.time)]

    def dumps(self, owner: int) -> list[tuple[str, bytes]]:
        return [(dump.name, bytes(dump.content)) for dump in self._dumps
                if dump.owner == owner and len(dump.content) == dump.size]

    def _read(self, member: Member) -> None:
        match member.kind:
            case "kmem":
                self.requires = required_features(json_of(member, dict))
            case "facts":
                self.facts = json_of(member, FACTS)
            case "schemas":
                self._add_schemas(json_of(member, SCHEMAS)["schemas"])
            case "layout":
                self.layout = json_of(member, LAYOUT)
            case "symbols":
                symbols = parse_symbols(content_of(member))
                self.listings.append(Listing(member.arguments[0], symbols))
            case "snapshot":
                stated = json_of(member, SNAPSHOT)
                self._snapshots.append(Snapshot(
                    member.number, stated["phase"], stated["time_ns"],
                    [(file["name"], file["text"].encode(errors="replace"))
                     for file in stated.get("files", [])]))
            case "series":
                time, base = member.arguments
                self._last_of_series = parse_series(member.number, content_of(member), time, base,
                                                    self._last_of_series)
                self._snapshots.append(self._last_of_series)
            case "dump":
                add_piece(self._dumps, member.number, content_of(member), member.arguments)
            case "history":
                sequence, records = parse_history(content_of(member))
                if sequence != self._next_sequence:
                    self.history.append(GAP)
                self.history += records
                self._next_sequence, self._last_history = sequence + 1, member.number
            case "prehistory":
                self.prehistory += parse_history(content_of(member))[1]
            case "scan":
                self.findings += parse_scan(content_of(member))
            case "object":
                self.objects[member.number] = StoredObject(json_of(member, OBJECT), bytearray())
            case "part":
                self._add_part(content_of(member), *member.arguments)
            case "end":
                end = json_of(member, END)
                self._add_schemas(end["schemas"])
                self.end, self.facts = end, end["facts"]
                self.layout = end.get("page_layout", self.layout)

    def _add_schemas(self, listed: list[Json]) -> None:
        self.schemas |= {schema["id"]: parse_schema(schema) for schema in listed}

    def _add_part(self, part: bytes, number: int, start: int, end: int) -> None:
        require(len(part) == end - start, "it differs from its name")
        if number in self.objects and start == len(self.objects[number].content):
            self.objects[number].content.extend(part)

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


def required_features(mark: Json) -> list[str]:
    # A later version may have other keys, so the version is judged before the rest.
    version = checked(mark.get("version"), int, "version")
    if mark.get("format") == "kmem-capture" and version != 1:
        raise Refused(f"it has format version {version}; use a newer reader")
    features: list[str] = checked(mark, MARK)["requires"]
    if unknown := sorted(set(features) - FEATURES):
        raise Refused(f"it requires the features {unknown}; use a newer reader")
    return features
