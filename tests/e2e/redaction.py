"""What the tests of `kmem-archive redact` share: all that a capture holds, and reports that can be
compared although their addresses differ."""

import json
import re
import sys

from support import ROOT, archive, read_members, report_json, script_events, unzstd

sys.path.insert(0, str(ROOT / "spec/reader"))
import kmem_chunks  # noqa: E402
import kmem_description  # noqa: E402
import kmem_history  # noqa: E402
from kmem_encodings import Cursor  # noqa: E402


def redact(original, folder, *options, **keywords):
    """`original` is a path, or a list of segments."""
    output = folder / f"public{len(list(folder.glob('public*')))}.kmem"
    inputs = original if isinstance(original, list) else [original]
    archive("redact", *inputs, "-o", output, *options, **keywords)
    return output


def contents(path):
    return {name: unzstd(stored) if name.endswith(".zst") else stored
            for name, stored in read_members(path).items()}


def found_in(path, markers):
    """Those that are anywhere in the file, or in its unpacked members."""
    everything = path.read_bytes() + b"".join(contents(path).values())
    return {marker for marker in markers if marker.encode() in everything}


def chunk_numbers(name, content, schemas):
    """With every stack and shape of its tables, whether or not an event has it."""
    named = [int(word) for word in name.split(".")[0].split("-")[2:5]]
    for event in kmem_chunks.parse_chunk(content, schemas, named):
        yield from event.fields.values()
    columns, cursor = {}, Cursor(content)
    while cursor:
        columns.setdefault(cursor.varint(), Cursor(cursor.string()))
    strings = []
    while columns.get(kmem_chunks.STRINGS):
        strings.append(columns[kmem_chunks.STRINGS].string())
    stacks = kmem_chunks.parse_stacks(columns.get(kmem_chunks.STACKS, Cursor(b"")))
    yield from (frame for stack in stacks for frame in stack)
    for shape in kmem_chunks.parse_shapes(columns[kmem_chunks.SHAPES], schemas, stacks, strings):
        yield from shape.fields.values()


def scan_numbers(content):
    cursor = Cursor(content)
    for _ in range(cursor.varint()):
        yield from (cursor.string(), cursor.string(), cursor.string(), cursor.varint(),
                    cursor.varint())
    address = 0
    while cursor:
        state, kind = divmod(cursor.varint(), 4)
        address = cursor.delta(address)
        yield address
        for _ in range((kind == 1) + (state == 2)):
            yield cursor.varint()


def numbers(path):
    """Every number that a capture holds: in columns, records and scans, and as text."""
    members = contents(path)
    end = json.loads(next(content for name, content in members.items() if "-end." in name))
    schemas = {schema["id"]: kmem_description.Schema(
        schema["name"], schema.get("tracepoint", True), schema["fields"],
        schema.get("address_field")) for schema in end["schemas"]}
    values = []
    for name, content in members.items():
        kind = name.split(".")[0].split("-")[1]
        if kind in ("events", "carried"):
            values += chunk_numbers(name, content, schemas)
        elif kind in ("history", "prehistory"):
            values += (field for record in kmem_history.parse_history(content)[1]
                       for field in record[2])
        elif kind == "scan":
            values += scan_numbers(content)
        elif kind != "part":
            values.append(content)
    found = {value % 2**64 for value in values if isinstance(value, int)}
    for text in {value for value in values if isinstance(value, (str, bytes))}:
        text = text.encode() if isinstance(text, str) else text
        for word in set(re.findall(rb"[0-9a-f]{8,}", text)):
            found |= {int(word, 16), int(word) if word.isdigit() else 0}
    return found


def without_addresses(value):
    """A report's JSON, less what must differ. Rows that tie may change places, so it sorts them."""
    if isinstance(value, dict):
        return {key: without_addresses(inner) for key, inner in value.items()
                if key not in ("notices", "callsite_address")}
    if isinstance(value, list):
        rows = [without_addresses(inner) for inner in value]
        of_objects = all(isinstance(row, dict) for row in rows)
        return sorted(rows, key=json.dumps) if of_objects else rows
    if isinstance(value, str):
        return re.sub(r"(?<!\+)0x[0-9a-f]{6,}", "ADDRESS", value)
    return value


def assert_same(view, original, public, *options):
    inputs = original if isinstance(original, list) else [original]
    before = without_addresses(report_json(view, *inputs, *options))
    assert without_addresses(report_json(view, public, *options)) == before
    return before


def suspects(*arguments):
    return {(row["function"], row["module"]): (row["bytes"], row["objects"], row["kinds"])
            for row in without_addresses(report_json("leaks", *arguments)["suspects"])}


def kernel_stacks(path):
    """Of each event: its time, its call site, and the place and module of each kernel frame."""
    def in_kernel(frame):  # A user frame's object is a path, "[vdso]" or unknown.
        return frame["object"] == "[kernel]" or re.fullmatch(r"\w+", frame["object"] or "")

    return [(event["time_ns"], [without_addresses(event["callsite"]), event["module"], *(
        (frame["symbol"], frame["offset"], frame["object"])
        for frame in event["stack"] if in_kernel(frame))]) for event in script_events(path)]
