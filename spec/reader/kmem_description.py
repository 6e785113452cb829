"""The JSON members, and the listings of kernel symbols: sections 3 and 6."""

import functools
import re
from dataclasses import dataclass
from typing import NamedTuple

from kmem_encodings import Json, require, text

# These are rules for `checked`.
U32 = range(2**32)
U64 = range(2**64)
HEX = re.compile("0x0*[0-9a-f]{1,16}")
CPUS = [U32]
BITS = range(25)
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
        "nodes": [{"id!": U32, "cpus": CPUS}], "migrate_types": [str], "assumed": [str],
        "possible_cpus": U32,
    },
    "recording": {
        "id": str, "segment": U32, "tool": str, "command_line": [str], "source": str,
        "clock": str, "wall_clock": {"time_ns!": U64, "unix_ns!": U64},
        "start_ns": U64, "end_ns": U64, "grace_start_ns": U64, "hashed_pointers": bool,
        "scope": {"system_wide": bool, "pids": [range(-2**31, 2**31)], "command": [str],
                  "cpus": CPUS, "other_tasks": bool, "filter": str, "cgroup": str},
        "header": [{"name!": str, "text!": str}], "notices": [{"kind!": str, "message!": str}],
        "blind_spots": [{"name!": str, "reason!": str, "missed": U64}],
        "sampling": {"bits!": set(range(1, 25)), "seed!": HEX},
        "carried": {"since_ns!": U64, "lost": bool, "seed!": HEX, "slab_bits": BITS,
                    "page_bits": BITS, "vmalloc_bits": BITS, "percpu_bits": BITS},
    },
}
FIELD = {
    "name!": str, "size": U32, "type": str, "pointer": bool,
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


@dataclass
class Schema:
    name: str
    tracepoint: bool
    fields: list[Json]
    address_field: int | None

    @functools.cached_property
    def by_name(self) -> dict[str, Json]:
        return {field["name"]: field for field in self.fields}


def parse_schema(schema: Json) -> Schema:
    fields = [{"size": 8} | field for field in schema["fields"]]
    require(len(fields) <= 1024, "a schema has too many fields")
    integers = [index for index, field in enumerate(fields) if field["kind"] in INTEGER_KINDS]
    require(all(1 <= fields[index]["size"] <= 8 for index in integers), "an integer's size is bad")
    require(schema.get("address_field") in [None, *integers], "the address field is no integer")
    require("address_field" not in schema
            or fields[schema["address_field"]]["name"] not in NEVER_ADDRESS_FIELDS,
            "the address field is one that belongs in the shape")
    return Schema(schema["name"], schema.get("tracepoint", True), fields,
                  schema.get("address_field"))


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
    name: str
    type: str = "T"
    module: str | None = None


class Listing(NamedTuple):
    time: int  # 0 if it is unknown.
    symbols: list[Symbol]


def parse_symbols(content: bytes) -> list[Symbol]:
    lines = re.findall(r"^([0-9a-fA-F]{1,16}) (\S) ([^\t\n]+)(?:\t\[(.*)\])?\n", text(content),
                       re.MULTILINE)
    require(len(lines) == content.count(b"\n") and content[-1:] in (b"", b"\n"),
            "a line is no symbol")
    return [Symbol(int(address, 16), name, letter, module or None)
            for address, letter, name, module in lines]
