"""Event chunks: section 4."""

import struct
from collections import defaultdict
from typing import Iterator, NamedTuple

from kmem_description import INTEGER_KINDS, Schema
from kmem_encodings import MASK, Cursor, Damaged, require, signed, text

Value = int | str | bytes | list[int]
Stack = tuple[int, ...]

HEAD, STRINGS, STACKS, TASKS, SHAPES, TIME, STEP, SHAPE, CONTEXT, REUSE, FRESH = range(1, 12)
MAX_CPU = 65535
MAX_LANES = 65537
MAX_DEPTH = 8192
MAX_ENTRIES = 2**20
MAX_VALUES = 2**22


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
        require(depth <= MAX_DEPTH and total <= MAX_VALUES, "it has too many frames")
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
        total += len(schema.fields)
        require(total <= MAX_VALUES, "it has too many field values")
        stack = column.delta(stack)
        numbers = last[schema_id] = [
            0 if index == schema.address_field else column.delta(base)
            for index, base in enumerate(last.get(schema_id, [0] * len(schema.fields)))]
        shapes.append(Shape(schema, stacks[stack], {
            field["name"]: field_value(field["kind"], number, strings)
            for field, number in zip(schema.fields, numbers)}))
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
    """`named` is the count and the two times from the member's name."""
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

    head, string_column, times, steps = map(column, (HEAD, STRINGS, TIME, STEP))
    count, time, lane_count = head.varint(), head.varint(), head.varint()
    require(1 <= count <= MAX_ENTRIES and 1 <= lane_count <= MAX_LANES, "its head is bad")
    lanes = [Lane(head.cpu(MAX_CPU),
                  [column(number, lane) for number in (SHAPE, CONTEXT, REUSE, FRESH)])
             for lane in range(lane_count)]
    strings = [string_column.string() for _ in entries(string_column, "strings")]
    stacks = parse_stacks(column(STACKS))
    tasks = parse_tasks(column(TASKS))
    shapes = parse_shapes(column(SHAPES), schemas, stacks, strings)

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
            field = schema.fields[schema.address_field]
            address = lane.next_address(shape, last_fresh)
            fields = fields | {field["name"]: field_value(field["kind"], address, strings)}
        events.append(Event(time, lane.cpu, tasks[lane.task], schema, fields, stack,
                            stacks[lane.user_stack]))
    require(not (times or steps or any(lane.left_in_run or any(lane.columns) for lane in lanes)),
            "a column or a run is not used up")
    return events
