"""The content of each kind of member: sections 2 to 6 of ../FORMAT.md, within section 12."""

import json
import re
import struct
from collections import defaultdict
from dataclasses import dataclass
from typing import Any, Iterator, NamedTuple

Json = dict[str, Any]
Value = int | str | bytes | list[int]
Stack = tuple[int, ...]

MASK = 2**64 - 1
UNKNOWN_CPU = 2**32 - 1
MAX_CPU = 65535
MAX_ENTRIES = 2**20
MAX_VALUES = 2**22


class Damaged(Exception):
    """No part of this member may be used."""


def require(condition: object, fault: str) -> None:
    if not condition:
        raise Damaged(fault)


def signed(value: int) -> int:
    return value - 2**64 if value >> 63 else value


def text(data: bytes) -> str:
    return re.sub("[\udc80-\udcff]", "\ufffd", data.decode(errors="surrogateescape"))


class Cursor:
    """Reads the encodings of section 2. It is true while bytes are left."""

    def __init__(self, data: bytes) -> None:
        self.data = data
        self.at = 0

    def __bool__(self) -> bool:
        return self.at < len(self.data)

    def byte(self) -> int:
        if self.at >= len(self.data):
            raise Damaged("it ends inside a value")
        self.at += 1
        return self.data[self.at - 1]

    def varint(self) -> int:
        if self.at < len(self.data) and (byte := self.data[self.at]) < 0x80:  # Most are this short.
            self.at += 1
            return byte
        value = shift = 0
        while (byte := self.byte()) & 0x80:
            value |= (byte & 0x7f) << shift
            shift += 7
            require(shift < 70, "a varint has over 10 bytes")
        value |= byte << shift
        require(value <= MASK, "a varint has over 64 bits")
        return value

    def delta(self, base: int) -> int:
        value = self.varint()
        return (base + ((value >> 1) ^ -(value & 1))) & MASK

    def string(self) -> bytes:
        length = self.varint()
        self.at += length
        require(self.at <= len(self.data), "it ends inside a string")
        return self.data[self.at - length:self.at]

    def task_id(self, base: int = 0) -> int:
        value = signed(self.delta(base))
        require(-2**31 <= value < 2**31, "a process or thread id has over 32 bits")
        return value

    def cpu(self, highest: int = UNKNOWN_CPU) -> int | None:
        value = self.varint()
        require(value <= highest or value == UNKNOWN_CPU, "a CPU number is too high")
        return None if value == UNKNOWN_CPU else value


# Sections 3 and 6. A dict is an object, whose keys are required if they end in "!"; a list is an
# array; a range or a set holds the values allowed; and a pattern must match a whole string.
U64 = range(2**64)
HEX = re.compile("0x0*[0-9a-f]{1,16}")
CPUS = [range(MAX_CPU + 1)]
INTEGER_KINDS = {"unsigned", "signed"}
NEVER_ADDRESS_FIELDS = "call_site bytes_req bytes_alloc gfp_flags node order migratetype".split()
MARK = {"format!": {"kmem-capture"}, "version!": int, "requires!": [str]}
FACTS = {
    "target": {
        "hostname": str, "release": str, "arch": str, "byte_order": {"little", "big"},
        "word_bits": {32, 64}, "page_size": {2**bits for bits in range(31)},
        "pageblock_order": range(32), "memory_bytes": U64, "kernel_command_line": str,
        "boot_id": str, "kernel_build_id": re.compile("[0-9a-f]*"),
        "text_anchor": {"symbol!": {"_text", "_stext"}, "address!": HEX}, "cpus": CPUS,
        "nodes": [{"id!": int, "cpus": CPUS}], "migrate_types": [str], "assumed": [str],
    },
    "recording": {
        "id": str, "segment": U64, "tool": str, "command_line": [str], "source": str,
        "clock": str, "wall_clock": {"time_ns!": U64, "unix_ns!": int},
        "start_ns": U64, "end_ns": U64, "hashed_pointers": bool,
        "scope": {"system_wide": bool, "pids": [range(-2**31, 2**31)], "command": [str],
                  "cpus": CPUS, "other_tasks": bool, "filter": str},
        "header": [{"name!": str, "text!": str}], "notices": [{"kind!": str, "message!": str}],
    },
}
FIELD = {
    "name!": str, "size": U64, "type": str, "pointer": bool,
    "kind!": INTEGER_KINDS | {"string", "bytes", "unsigned_array", "signed_array"},
    "names": {"flags": bool, "separator": str, "zero": str,
              "entries": [{"value!": HEX, "name!": str}]},
}
SCHEMA = {"id!": range(65536), "name!": str, "tracepoint": bool, "fields!": [FIELD],
          "address_field": U64}
SCHEMAS = {"schemas!": [SCHEMA]}
LAYOUT = {"struct_page_size!": range(1, 2**64), "source": str,
          "ranges!": [{"first_pfn!": U64, "count!": U64, "address!": HEX}]}
SNAPSHOT = {"phase!": {"start", "end"}, "time_ns!": U64, "files": [{"name!": str, "text!": str}]}
END = {
    "facts!": FACTS, "schemas!": [SCHEMA], "page_layout": LAYOUT, "history_members!": U64,
    "totals!": {"by_schema!": [{"schema!": U64, "count!": U64}], "other_tasks": U64, "late": U64,
                "first_ns": U64, "last_ns": U64},
}
OBJECT = {"id!": str, "path": str, "kind!": {"user", "vdso", "module", "kernel"},
          "content!": {"none", "symbols", "full", "debug"}, "size": range(2**31 + 1)}


def checked(value: Any, rule: Any, name: str = "the content") -> Any:
    """Returns the value without its null and unknown keys, if it keeps to the rule."""
    fault = f"{name} is absent, or has the wrong type or range"
    if isinstance(rule, dict):
        require(isinstance(value, dict), fault)
        return {key: checked(value.get(key), inner, key) for marked, inner in rule.items()
                if value.get(key := marked.rstrip("!")) is not None or key != marked}
    if isinstance(rule, list):
        require(isinstance(value, list), fault)
        return [checked(element, rule[0], name) for element in value]
    if isinstance(rule, re.Pattern):
        require(isinstance(value, str) and rule.fullmatch(value), fault)
    elif isinstance(rule, type):
        require(type(value) is rule, fault)
    else:
        kind = type(next(iter(rule)))
        require(type(value) is kind and value in rule, fault)
    return value


def parse_json(content: bytes) -> Any:
    bare = re.sub(rb'"(?:[^"\\]++|\\.)*+"?', b"", content)
    require(bare.count(b",") <= 2**20, "its JSON has too many commas")
    depth = 0
    for bracket in re.finditer(rb"[][{}]", bare):
        depth += 1 if bracket[0] in b"[{" else -1
        require(depth <= 32, "its JSON is nested too deeply")
    try:
        return json.loads(content.decode(),
                          parse_constant=lambda word: require(False, f"{word} is not JSON"))
    except ValueError as error:
        raise Damaged(f"it is not JSON: {error}") from error


@dataclass
class Schema:
    name: str
    tracepoint: bool
    fields: dict[str, Json]
    kinds: list[tuple[str, str]]  # Each field's name and kind, in order.
    address_field: int | None


def parse_schema(schema: Json) -> Schema:
    fields = [{"size": 8} | field for field in schema["fields"]]
    require(len(fields) <= 1024, "a schema has too many fields")
    integers = [index for index, field in enumerate(fields) if field["kind"] in INTEGER_KINDS]
    require(all(1 <= fields[index]["size"] <= 8 for index in integers), "an integer's size is bad")
    require(schema.get("address_field") in [None, *integers], "the address field is no integer")
    require("address_field" not in schema
            or fields[schema["address_field"]]["name"] not in NEVER_ADDRESS_FIELDS,
            "the address field is one that belongs in the shape")
    return Schema(schema["name"], schema.get("tracepoint", True),
                  {field["name"]: field for field in fields},
                  [(field["name"], field["kind"]) for field in fields], schema.get("address_field"))


def value_text(value: int, names: Json) -> str:
    """Section 3.3: the text of an integer by its field's table of names."""
    entries = [(int(entry["value"], 16), str(entry["name"])) for entry in names.get("entries", [])]
    if not names.get("flags", True):
        return next((name for number, name in entries if number == value), hex(value))
    if value == 0:
        return str(names.get("zero", ""))
    listed = []
    for mask, name in entries:
        if value and value & mask == mask:
            listed.append(name)
            value &= ~mask
    return str(names.get("separator", "|")).join(listed + [hex(value)] * bool(value))


class Symbol(NamedTuple):
    address: int
    type: str
    name: str
    module: str | None
    time: int  # Of its listing.


def parse_symbols(content: bytes, time: int) -> list[Symbol]:
    lines = re.findall(r"^([0-9a-fA-F]{1,16}) (\S) ([^\t\n]+)(?:\t\[(.*)\])?\n", text(content),
                       re.MULTILINE)
    require(len(lines) == content.count(b"\n") and content[-1:] in b"\n", "a line is no symbol")
    return [Symbol(int(address, 16), letter, name, module or None, time)
            for address, letter, name, module in lines]


class Task(NamedTuple):
    pid: int
    tid: int
    other: bool


class Event(NamedTuple):
    time: int
    cpu: int | None
    task: Task
    schema: Schema
    fields: dict[str, Value]
    kernel_stack: Stack
    user_stack: Stack


class Shape(NamedTuple):
    schema: Schema
    stack: Stack
    fields: dict[str, Value]


def entries(column: Cursor, what: str) -> Iterator[None]:
    """Yields once for each entry of a table that fills a column."""
    for _ in range(MAX_ENTRIES):
        if not column:
            return
        yield None
    require(not column, f"it has too many {what}")


def parse_stacks(column: Cursor) -> list[Stack]:
    stacks: list[Stack] = [()]
    first = total = 0
    for _ in entries(column, "stacks"):
        depth = column.varint()
        total += depth
        require(depth <= 8192 and total <= MAX_VALUES, "it has too many frames")
        frames = [first]
        for _ in range(depth):
            frames.append(column.delta(frames[-1]))
        stack = tuple(frames[1:])
        stacks.append(stack)
        first = stack[0] if stack else first
    return stacks


def parse_tasks(column: Cursor) -> list[Task]:
    tasks = []
    pid = 0
    for _ in entries(column, "tasks"):
        pid = column.task_id(pid)
        tasks.append(Task(pid, column.task_id(pid), bool(column.varint() & 1)))
    return tasks


def field_value(kind: str, number: int, strings: list[bytes]) -> Value:
    if kind in INTEGER_KINDS:
        return signed(number) if kind == "signed" else number
    data = strings[number]
    if kind in ("string", "bytes"):
        return text(data) if kind == "string" else data
    require(len(data) % 8 == 0, "an array's length is no multiple of 8")
    return list(struct.unpack(f"<{len(data) // 8}{'q' if kind == 'signed_array' else 'Q'}", data))


def parse_shapes(column: Cursor, schemas: dict[int, Schema], stacks: list[Stack],
                 strings: list[bytes]) -> list[Shape]:
    shapes = []
    last: dict[int, list[int]] = {}
    stack = total = 0
    for _ in entries(column, "shapes"):
        schema_id = column.varint()
        schema = schemas[schema_id]
        total += len(schema.kinds)
        require(total <= MAX_VALUES, "it has too many field values")
        stack = column.delta(stack)
        numbers = last[schema_id] = [
            0 if index == schema.address_field else column.delta(base)
            for index, base in enumerate(last.get(schema_id, [0] * len(schema.kinds)))]
        shapes.append(Shape(schema, stacks[stack], {
            name: field_value(kind, number, strings)
            for (name, kind), number in zip(schema.kinds, numbers)}))
    return shapes


class Lane:
    """The columns of one CPU, and how far they have been read."""

    def __init__(self, cpu: int | None, columns: list[Cursor]) -> None:
        self.cpu = cpu
        self.columns = columns
        self.shape, self.context, self.reuse, self.fresh = columns
        self.addresses: list[int] = []
        self.left_in_run = self.task = self.user_stack = 0

    def advance_context(self) -> None:
        if not self.left_in_run:
            self.left_in_run = self.context.varint() + 1
            self.task, self.user_stack = self.context.varint(), self.context.varint()
        self.left_in_run -= 1

    def next_address(self, shape: int, last_fresh: dict[int, int]) -> int:
        code = self.reuse.varint()
        if code == 0:
            address = last_fresh[shape] = self.fresh.delta(last_fresh.get(shape, 0))
        else:
            address = 0 if code == 1 else self.addresses[1 - code]
        self.addresses.append(address)
        return address


def parse_chunk(content: bytes, schemas: dict[int, Schema], named: list[int]) -> list[Event]:
    """Section 4. `named` is the count and the two times from the member's name."""
    columns: dict[int, list[Cursor]] = defaultdict(list)
    cursor = Cursor(content)
    while cursor:
        columns[cursor.varint()].append(Cursor(cursor.string()))
    try:
        events = decode_events(columns, schemas)
    except LookupError as error:
        raise Damaged("a number refers to something that is not there") from error
    require([len(events), events[0].time, events[-1].time] == named, "it differs from its name")
    return events


def decode_events(columns: dict[int, list[Cursor]], schemas: dict[int, Schema]) -> list[Event]:
    def column(number: int, lane: int = 0) -> Cursor:
        return columns[number][lane] if lane < len(columns[number]) else Cursor(b"")

    head, string_column, times, steps = column(1), column(2), column(6), column(7)
    count, time, lane_count = head.varint(), head.varint(), head.varint()
    require(1 <= count <= MAX_ENTRIES and 1 <= lane_count <= MAX_ENTRIES, "its head is bad")
    lanes = [Lane(head.cpu(MAX_CPU), [column(number, lane) for number in range(8, 12)])
             for lane in range(lane_count)]
    strings = [string_column.string() for _ in entries(string_column, "strings")]
    stacks = parse_stacks(column(3))
    tasks = parse_tasks(column(4))
    shapes = parse_shapes(column(5), schemas, stacks, strings)

    lane_bits = (lane_count - 1).bit_length()
    last_fresh: dict[int, int] = {}
    events: list[Event] = []
    for _ in range(count):
        step = steps.varint()
        lane = lanes[step & (2**lane_bits - 1)]
        increase = (step >> lane_bits) * 256 + times.byte()
        time += increase
        require(increase < (2**54 if events else 1) and time <= MASK, "a time is out of range")
        shape = lane.shape.varint()
        schema, stack, fields = shapes[shape]
        lane.advance_context()
        if schema.address_field is not None:
            name, kind = schema.kinds[schema.address_field]
            fields = fields | {name: field_value(kind, lane.next_address(shape, last_fresh), [])}
        events.append(Event(time, lane.cpu, tasks[lane.task], schema, fields, stack,
                            stacks[lane.user_stack]))
    require(not (times or steps or any(lane.left_in_run or any(lane.columns) for lane in lanes)),
            "a column or a run is not used up")
    return events


class Record(NamedTuple):
    type: str
    time: int
    fields: tuple[Any, ...]


_ID, _NUMBER, _STRING = Cursor.task_id, Cursor.varint, Cursor.string
RECORDS: dict[int, tuple[str, list[Any]]] = {
    1: ("name", [_ID, _ID, _STRING, _NUMBER]),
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
    """Section 5. Returns the member's sequence, and its records of known types."""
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
