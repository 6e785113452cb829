"""Schemas and event chunks: sections 3.3, 4, 12 and 13."""

from builder import NO_PAGE_SIZE, NOTE, WHOLE, Capture, Case, case, note
from events import (CONTEXT, FRESH, HEAD, REUSE, SHAPE, SHAPES, STACKS, STEP, STRINGS, TASKS, TIME,
                    Event, Frame, columns, field, replaced, schema, stack_column)
from wire import ALL_ONES, UNKNOWN_CPU, Json, name, strings, task_exit, varints, zigzags

POINTER = schema(1, "test:pointer", field("n"), field("ptr", pointer=True), address_field=1)


@case("")
def example() -> Case:
    """13: the worked example."""
    site, ptr = field("call_site", pointer=True), field("ptr", pointer=True)
    kmalloc = schema(0, "kmem:kmalloc", site, ptr, field("bytes_req"), field("bytes_alloc"),
                     address_field=1)
    kfree = schema(1, "kmem:kfree", ptr, address_field=0)
    capture = Capture(kmalloc, kfree)
    capture.add_symbols("c100 T vfs_read", "c200 T _etext")
    capture.add_history(name(0, 42, 42, "cat"))
    stack = [Frame(0xC110, "vfs_read", 0x10), Frame(0xC120, "vfs_read", 0x20)]
    events = [*(Event(time, kmalloc, [0xC110, address, 24, 32], cpu=cpu, kernel=stack, comm="cat",
                      callsite="vfs_read+0x10")
                for time, cpu, address in [(1000, 0, 0x1000), (1300, 1, 0x1020)]),
              Event(2000, kfree, [0x1000], comm="cat")]
    capture.add_chunk(*events, content=[column for column in columns(events) if column[1]])
    return capture.ended(slab={"allocations": 2, "bytes_requested": 48, "bytes_allocated": 64,
                               "bytes_wasted": 16, "bytes_freed": 32, "bytes_outstanding": 32})


@case("valid/")
def field_kinds() -> Case:
    """3.3: every kind of field at its extremes. A shape's base is the last of its own schema."""
    kinds = schema(7, "test:kinds", field("u"), field("s", "signed"), field("s8", "signed", size=1),
                   field("p", pointer=True), field("text", "string"), field("raw", "bytes"),
                   field("us", "unsigned_array", size=2), field("ss", "signed_array", size=4))
    bare = schema(3, "test:bare")
    capture = Capture(kinds, NOTE, bare)
    capture.add_chunk(
        Event(1, kinds, [ALL_ONES, -2**63, -128, ALL_ONES, "naïve \"✓\"\n", b"\0\xff\x10",
                         [1, 65535], [-1, 2**31 - 1]]),
        note(2, "between"), Event(3, bare, []),
        Event(4, kinds, [2**53 + 1, 2**63 - 1, 127, 0, b"a\xffb", b"", [], [-2**31]]),
        Event(5, kinds, [0, -1, 0, 2**63, "", b"between", [0], []]))
    return capture.ended()


@case("valid/")
def schemas_add_up() -> Case:
    """3.3: later members add schemas, and several ids may have one name."""
    wider = schema(9, "test:note", field("n"), field("text", "string"))
    capture = Capture(NOTE, schema(2, "test:unused"))
    capture.add_chunk(note(1))
    capture.add_schemas(wider, NOTE)
    capture.add_chunk(Event(2, wider, [5, "wider"]), note(3))
    capture.schemas.pop()
    return capture.ended()


@case("valid/")
def flag_names() -> Case:
    """3.3: the text of a value, by its field's table."""
    def flags(number: int, *entries: tuple[int, str], **keys: object) -> Json:
        table = {"entries": [{"value": hex(value), "name": text} for value, text in entries]}
        return schema(number, "test:flags", field("gfp_flags", names={**table, **keys}))

    masks = flags(0, (6, "BOTH"), (2, "TWO"), (4, "FOUR"), (12, "LATE"), (2**63, "TOP"),
                  zero="none")
    commas = flags(1, (1, "A"), (0, "NOTHING"), (2, "B"), separator=", ")
    values = flags(2, (1, "ONE"), (1, "AGAIN"), (2, "TWO"), flags=False, zero="unused")
    plain = schema(3, "test:flags", field("gfp_flags"))
    capture = Capture(masks, commas, values, plain)
    capture.add_chunk(*(Event(1, table, [value], gfp=text) for table, value, text in [
        (masks, 0, "none"), (masks, 6, "BOTH"), (masks, 12, "FOUR|0x8"), (masks, 0x31, "0x31"),
        (masks, 2**63 + 2, "TWO|TOP"), (commas, 0, ""), (commas, 1, "A"),
        (commas, 7, "A, NOTHING, B, 0x4"), (values, 1, "ONE"), (values, 3, "0x3"),
        (values, 0, "0x0"), (plain, 0xCC0, "0xcc0")]))
    return capture.ended()


@case("valid/")
def lanes() -> Case:
    """4: one to five lanes, in no order of CPU. Some have no events, or no addresses."""
    capture = Capture(NOTE, POINTER)
    for start, cpus in enumerate([[3], [1, 0], [UNKNOWN_CPU, 5, 2], [0, 1, 2, 3], [9, 8, 7, 6, 5]]):
        time = start * 10_000
        events = [Event(time, POINTER, [1, 0x1000], cpu=cpus[-1]), note(time + 777, cpu=cpus[0]),
                  Event(time + 5000, POINTER, [2, 0x2000], cpu=cpus[-1])]
        capture.add_chunk(*events, content=columns(events, cpus))
    return capture.ended()


@case("valid/")
def column_order() -> Case:
    """4: columns come in any order, and one that is absent is empty."""
    capture = Capture(NOTE, POINTER)
    events = [Event(1, POINTER, [1, 0x1000]), note(2, cpu=1), note(3, "again")]
    present = [column for column in columns(events) if column[1]]
    capture.add_chunk(*events, content=sorted(present, key=lambda column: -column[0]))
    return capture.ended()


@case("valid/")
def reuse_codes() -> Case:
    """4: a lane's list takes every address. A fresh one's base is its shape's, in any lane."""
    steps = [  # Shape, lane, code, fresh delta, address.
        (0, 0, 0, 0x1000, 0x1000), (1, 0, 0, 0x9000, 0x9000), (0, 1, 0, 0x40, 0x1040),
        (0, 0, 1, 0, 0), (1, 0, 4, 0, 0x1000), (0, 0, 3, 0, 0), (0, 0, 5, 0, 0x9000),
        (0, 1, 2, 0, 0x1040), (0, 0, 0, -0x1048, ALL_ONES - 7), (1, 1, 0, 0, 0x9000),
        (0, 0, 0, 8, 0), (0, 1, 0, 0x20, 0x20)]
    events = [Event(1, POINTER, [shape, address], cpu=lane) for shape, lane, _, _, address in steps]
    content = [column for column in columns(events) if column[0] not in (REUSE, FRESH)]
    for cpu in (0, 1):
        own = [(code, fresh) for _, lane, code, fresh, _ in steps if lane == cpu]
        content += [(REUSE, varints(*(code for code, _ in own))),
                    (FRESH, zigzags(*(fresh for code, fresh in own if code == 0)))]
    capture = Capture(POINTER)
    capture.add_chunk(*events, content=content)
    capture.add_chunk(Event(2, POINTER, [0, 0x500]))
    return capture.ended()


@case("valid/")
def times() -> Case:
    """4: exact times up to 2^64. Replay order is that of the chunks, even for a late event."""
    capture = Capture()
    capture.add_chunk(*(note(time, cpu=cpu) for time, cpu in [
        (0, 1), (0, 0), (255, 2), (511, 0), (511 + 2**54 - 1, 1)]))
    capture.add_chunk(note(300, "late"))
    capture.add_chunk(note(ALL_ONES - 1), note(ALL_ONES))
    return capture.ended()


@case("valid/")
def tasks_and_stacks() -> Case:
    """4: runs of tasks and user stacks. An empty stack in the table is no base."""
    high, low, user = [0xFFFFFFFF81000010, 0xFFFFFFFF80000020], [0xC0000010], [0x400100, 0x10]
    kernel = [[Frame(address) for address in stack] for stack in (high, low)]
    frames = [Frame(address) for address in user]
    events = [note(1, pid=2**31 - 1, tid=5, kernel=kernel[1], user=frames),
              note(2, pid=2**31 - 1, tid=5, kernel=kernel[0], user=frames),
              note(3, pid=-1, tid=-1, task_flags=1), note(4, pid=0, tid=0, user=frames),
              note(5, pid=-1, tid=7)]
    capture = Capture()
    capture.add_chunk(*events, content=replaced(columns(events), {
        STACKS: stack_column([high, [], low, user]),
        SHAPES: b"".join(varints(0) + zigzags(stack, 0) for stack in (3, -2, 1)),
        CONTEXT: varints(1, 0, 4, 0, 1, 0, 0, 2, 4, 0, 3, 2)}))
    return capture.ended()


@case("valid/")
def long_varints() -> Case:
    """2: a varint may be longer than it needs to be, up to 10 bytes."""
    capture = Capture()
    capture.add_chunk(note(5), content=[
        (HEAD, b"\x81\x00" + b"\x85" + b"\x80" * 8 + b"\x00" + varints(1, 0)),
        (STRINGS, b"\x84\x00good"), (TASKS, zigzags(42, 0, 0)), (SHAPES, bytes(3)),
        (TIME, b"\0"), (STEP, b"\x80\x00"), (SHAPE, b"\0"), (CONTEXT, bytes(3))])
    return capture.ended()


@case("valid/")
def at_limits() -> Case:
    """12: what is just at a limit is allowed."""
    nested: object = 0
    for _ in range(31):
        nested = [nested]
    last = {**NOTE, "id": 65535}
    widest = schema(1, "test:wide", *(field(f"f{number}") for number in range(1024)))
    capture = Capture(last, widest, facts={"target": {"page_size": 2**30}})
    capture.add_json("snapshot", {"phase": "start", "time_ns": 0, "new": nested,
                                  "text": ",[" * (2**20 + 1)})
    capture.add_history(*[task_exit(0, 1, 1)] * 65535, name(0, 42, 42, "cat"))
    event = Event(1, last, ["good"], cpu=65535, comm="cat")
    capture.add_chunk(event, content=replaced(columns([event]), {
        STACKS: stack_column([range(1, 8193)]), STRINGS: strings("good") + bytes(2**20 - 1)}))
    return capture.ended()


@case("valid/")
def facts_replace() -> Case:
    """1: the last facts replace the others whole, and the end member's are the last."""
    capture = Capture(facts={"target": {"page_size": 4096, "nodes": [{"id": 0, "cpus": [0]}]}})
    capture.add_chunk(note(1))
    capture.add_end(facts={"target": {"hostname": "board"}})
    return capture.case(WHOLE, page=NO_PAGE_SIZE)
