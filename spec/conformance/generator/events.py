"""Events with what a reader must say of them, and the chunks of section 4 that hold them."""

from collections import defaultdict
from dataclasses import KW_ONLY, dataclass
from itertools import groupby
from typing import Any, NamedTuple, Sequence, TypeVar

from wire import ALL_ONES, UNKNOWN_CPU, Json, strings, varints, zigzags

Key = TypeVar("Key")
Columns = list[tuple[int, bytes]]
HEAD, STRINGS, STACKS, TASKS, SHAPES, TIME, STEP, SHAPE, CONTEXT, REUSE, FRESH = range(1, 12)


class Frame(NamedTuple):
    address: int
    symbol: str | None = None
    offset: int | None = None


@dataclass
class Event:
    time: int
    schema: Json
    values: Sequence[Any]
    _: KW_ONLY
    cpu: int = 0
    pid: int = 42
    tid: int = 42
    task_flags: int = 0
    kernel: Sequence[Frame] = ()
    user: Sequence[Frame] = ()
    # Each case states these, and the frames' names: working them out would take a reader.
    comm: str | None = None
    callsite: str | None = None
    gfp: str | None = None
    pfn: int | None = None
    page: int | None = None
    more: Json | None = None  # Keys that only some cases expect.

    def expected(self) -> Json:
        return {
            "time_ns": self.time, "cpu": None if self.cpu == UNKNOWN_CPU else self.cpu,
            "pid": None if self.pid == -1 else self.pid,
            "tid": None if self.tid == -1 else self.tid,
            "comm": self.comm, "other_task": bool(self.task_flags & 1),
            "event": self.schema["name"],
            "fields": {spec["name"]: shown(spec, value)
                       for spec, value in zip(self.schema["fields"], self.values, strict=True)},
            "callsite": self.callsite, "gfp": self.gfp, "pfn": self.pfn,
            "page": None if self.page is None else hex(self.page),
            "stack": [{**frame._asdict(), "address": shown_address(frame.address)}
                      for frame in (*self.kernel, *self.user)],
            **(self.more or {})}


def field(name: str, kind: str = "unsigned", **keys: Any) -> Json:
    return {"name": name, "kind": kind, **keys}


def schema(number: int, name: str, *fields: Json, **keys: Any) -> Json:
    return {"id": number, "name": name, "fields": list(fields), **keys}


def shown_address(address: int) -> str | None:
    return None if address >> 48 == 0x7FFE else hex(address)


def shown(spec: Json, value: Any) -> Any:
    if isinstance(value, bytes):
        return value.hex() if spec["kind"] == "bytes" else value.decode(errors="replace")
    if spec.get("pointer") or spec["name"] == "call_site":
        return shown_address(value)
    return value


def number_in(table: dict[Key, int], key: Key) -> int:
    return table.setdefault(key, len(table))


def stored(value: Any, texts: dict[bytes, int]) -> int:
    if isinstance(value, int):
        return value & ALL_ONES
    if isinstance(value, list):
        value = b"".join((element & ALL_ONES).to_bytes(8, "little") for element in value)
    return number_in(texts, value.encode() if isinstance(value, str) else value)


def stack_column(stacks: Sequence[Sequence[int]]) -> bytes:
    out, first = b"", 0
    for frames in stacks:
        out += varints(len(frames)) + zigzags(*(b - a for a, b in zip([first, *frames], frames)))
        first = frames[0] if frames else first
    return out


def task_column(tasks: Sequence[tuple[int, int, int]]) -> bytes:
    bases = [0, *(pid for pid, _, _ in tasks)]
    return b"".join(zigzags(pid - base, tid - pid) + varints(flags)
                    for base, (pid, tid, flags) in zip(bases, tasks))


def shape_column(shapes: Sequence[tuple[int, int, tuple[int, ...]]]) -> bytes:
    out, last_stack = b"", 0
    last: dict[int, tuple[int, ...]] = {}
    for number, stack, values in shapes:
        bases = last.get(number, (0,) * len(values))
        out += varints(number) + zigzags(stack - last_stack,
                                         *(value - base for value, base in zip(values, bases)))
        last[number], last_stack = values, stack
    return out


def columns(events: Sequence[Event], cpus: Sequence[int] = ()) -> Columns:
    """Lanes are those of `cpus`, or else in order of first use. Empty columns are there too."""
    cpus = cpus or list(dict.fromkeys(event.cpu for event in events))
    bits = (len(cpus) - 1).bit_length()
    texts: dict[bytes, int] = {}
    stacks: dict[tuple[int, ...], int] = {(): 0}
    tasks: dict[tuple[int, int, int], int] = {}
    shapes: dict[tuple[int, int, tuple[int, ...]], int] = {}
    numbers: dict[tuple[int, int], list[int]] = defaultdict(list)  # By column and lane.
    contexts: dict[int, list[tuple[int, int]]] = defaultdict(list)
    addresses: dict[int, list[int]] = defaultdict(list)
    last_fresh: dict[int, int] = defaultdict(int)
    low_bytes, steps, time = [], [], events[0].time

    for event in events:
        lane = cpus.index(event.cpu)
        low_bytes.append((event.time - time) & 0xFF)
        steps.append((event.time - time) >> 8 << bits | lane)
        time = event.time
        values = [stored(value, texts) for value in event.values]
        apart = event.schema.get("address_field")
        address = None if apart is None else values.pop(apart)
        kernel, user = (number_in(stacks, tuple(frame.address for frame in frames))
                        for frames in (event.kernel, event.user))
        shape = number_in(shapes, (event.schema["id"], kernel, tuple(values)))
        numbers[SHAPE, lane].append(shape)
        contexts[lane].append((number_in(tasks, (event.pid, event.tid, event.task_flags)), user))
        if address is None:
            continue
        if address == 0:
            code = 1
        elif address in addresses[lane]:
            code = addresses[lane][::-1].index(address) + 2
        else:
            code = 0
            numbers[FRESH, lane].append(address - last_fresh[shape])
            last_fresh[shape] = address
        numbers[REUSE, lane].append(code)
        addresses[lane].append(address)

    for lane, context in contexts.items():
        for (task, user), run in groupby(context):
            numbers[CONTEXT, lane] += [len(list(run)) - 1, task, user]
    return [(HEAD, varints(len(events), events[0].time, len(cpus), *cpus)),
            (STRINGS, strings(*texts)), (STACKS, stack_column(list(stacks)[1:])),
            (TASKS, task_column(list(tasks))), (SHAPES, shape_column(list(shapes))),
            (TIME, bytes(low_bytes)), (STEP, varints(*steps)),
            *((column, (zigzags if column == FRESH else varints)(*numbers[column, lane]))
              for column in (SHAPE, CONTEXT, REUSE, FRESH) for lane in range(len(cpus)))]


def chunk_bytes(chunk: Columns) -> bytes:
    return b"".join(varints(number) + strings(content) for number, content in chunk)


def replaced(chunk: Columns, changes: dict[int, bytes]) -> Columns:
    return [(number, changes.get(number, content)) for number, content in chunk]
