#!/usr/bin/env python3
"""A reader of kmem captures, written from ../FORMAT.md and sharing nothing with the C++ one.

usage: kmem_reader.py FILE

It prints the events and their summaries as the JSON document that ../conformance/README.md
defines. It exits with 3 if the capture is cut short or damaged, and with 1 if it is refused.

It reads one file, which it holds in memory. It names code from the symbol listings and from the
ELF symbols of kernel and user objects, but gives no source lines and no names for data addresses.
It needs Python 3.11 and zstandard.

This file gives events their meaning: pages (section 7), symbols (8) and counting (9).
"""

import bisect
import functools
import json
import re
import sys
from collections import Counter
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Iterable, Iterator, NamedTuple

from kmem_capture import Capture, History, Mapping, Refused
from kmem_members import INTEGER_KINDS, MASK, Elf, Event, Json, Schema, Symbol, value_text


def hex_or_none(address: int | None) -> str | None:
    return None if address is None else hex(address)


def is_stand_in(address: int) -> bool:
    return address >> 48 == 0x7ffe


class Place(NamedTuple):
    address: int | None  # None for a stand-in.
    symbol: Symbol | None = None
    offset: int | None = None

    def text(self) -> str | None:
        if self.symbol is None:
            return hex_or_none(self.address)
        return self.symbol.name + ("" if self.offset is None else f"+{self.offset:#x}")


class KernelSymbols:
    ASSEMBLER_MARK = re.compile(r"\$|\.L")
    END_MARK = re.compile(r"_etext|_einittext|_edata|_end|__init_end|__bss_stop|_\w*_text_end"
                          r"|__init_scratch_end|__per_cpu_end|__end_rodata\w*")
    MAX_CODE_OFFSET = 256 * 1024

    def __init__(self, symbols: list[Symbol], history: History) -> None:
        self.history = history
        # Among aliases, a walk downwards meets the preferred one first and an end mark last.
        self.symbols = sorted((symbol for symbol in reversed(symbols)
                               if not self.ASSEMBLER_MARK.match(symbol.name)),
                              key=lambda symbol: (symbol.address,
                                                  not self.ends(symbol)))
        self.addresses = [symbol.address for symbol in self.symbols]
        self.cache: dict[tuple[int, bool, int], Place] = {}

    def ends(self, symbol: Symbol) -> bool:
        return symbol.type in "Aa" or self.END_MARK.fullmatch(symbol.name) is not None

    def place(self, address: int, time: int, is_return: bool = False) -> Place:
        key = address, is_return, bisect.bisect_right(self.history.modules.times, time)
        if key not in self.cache:
            self.cache[key] = self._place(address, time, is_return)
        return self.cache[key]

    def _place(self, address: int, time: int, is_return: bool) -> Place:
        if is_stand_in(address):
            offset = address & 0xffffff
            symbol = self._holder(address - offset, time)
            exact = symbol is not None and symbol.address == address - offset
            return Place(None, symbol if exact else None, None if offset == 0xffffff else offset)
        symbol = self._holder(address - is_return, time)
        if symbol is None or self.ends(symbol) or (
                symbol.type in "tTwW" and address - symbol.address >= self.MAX_CODE_OFFSET):
            return Place(address)
        return Place(address, symbol, address - symbol.address)

    def _holder(self, address: int, time: int) -> Symbol | None:
        loaded = self.history.modules.at(time) or {}
        above = bisect.bisect_right(self.addresses, address)
        # Outside a module, a lower symbol must not inherit the place of one that was unloaded.
        floor = next((span.start for span in loaded.values() if address in span),
                     self.addresses[above - 1] if above else 0)
        for index in reversed(range(bisect.bisect_left(self.addresses, floor), above)):
            symbol = self.symbols[index]
            if symbol.module is None or symbol.module not in self.history.ever_loaded:
                return symbol
            then = (self.history.modules.at(symbol.time) or {}).get(symbol.module)
            if then and (span := loaded.get(symbol.module)) and span.start == then.start:
                return symbol
        return None


def kernel_object_symbols(capture: Capture) -> list[Symbol]:
    anchor = capture.facts.get("target", {}).get("text_anchor")
    for elf in capture.elf_files("kind", "kernel") if anchor else ():
        for start, _, name in elf.symbols:
            if name == anchor["symbol"]:
                slide = int(anchor["address"], 16) - start
                places = [(value, name) for value, _, name in elf.symbols]
                # An end mark after each symbol with a size keeps the padding unnamed.
                places += [(value + size, "_end") for value, size, _ in elf.symbols if size]
                return [Symbol(value + slide, "T", name, None, 0) for value, name in places]
    return []


class UserSymbols:
    def __init__(self, capture: Capture, history: History) -> None:
        self.history = history
        self.elf_files = functools.cache(lambda object_id: capture.elf_files("id", object_id))
        self.place_in = functools.cache(self._place_in)

    def place(self, address: int, event: Event, is_return: bool = False) -> Place:
        for mapping in self.history.mappings[event.task.pid].at(event.time) or ():
            if 0 <= address - is_return - mapping.start < mapping.length:
                return self.place_in(mapping, address, is_return)
        return Place(address)

    def _place_in(self, mapping: Mapping, address: int, is_return: bool) -> Place:
        for elf in self.elf_files(mapping.object_id):
            if (bias := bias_of(mapping, elf)) is not None:
                for value, size, name in elf.symbols:
                    if 0 <= address - is_return - bias - value < size:
                        symbol = Symbol(value + bias, "T", name, None, 0)
                        return Place(address, symbol, address - symbol.address)
        return Place(address)


def bias_of(mapping: Mapping, elf: Elf) -> int | None:
    for segment in elf.segments:
        if mapping.path == "[vdso]":
            return mapping.start - segment.address
        if segment.executable and -segment.size < segment.offset - mapping.offset < mapping.length:
            return mapping.start - mapping.offset + segment.offset - segment.address
    return None


def page_to_pfn(layout: Json | None, page: int) -> int | None:
    if layout:
        for span in layout["ranges"]:
            index, rest = divmod(page - int(span["address"], 16), layout["struct_page_size"])
            if rest == 0 and 0 <= index < span["count"]:
                return int(span["first_pfn"] + index)
    return None


def pfn_to_page(layout: Json | None, pfn: int) -> int | None:
    if layout:
        for span in layout["ranges"]:
            if 0 <= (index := pfn - span["first_pfn"]) < span["count"]:
                return int(int(span["address"], 16) + index * layout["struct_page_size"])
    return None


MEANINGS = {f"kmem:{name}": meaning for meaning, names in {
    "slab allocation": "kmalloc kmalloc_node kmem_cache_alloc kmem_cache_alloc_node",
    "slab free": "kfree kmem_cache_free",
    "page allocation": "mm_page_alloc",
    "page free": "mm_page_free mm_page_free_direct",
    "page repeat": "mm_page_free_batched mm_pagevec_free",
    "page fallback": "mm_page_alloc_extfrag",
}.items() for name in names.split()}
NEEDED = {"slab allocation": {"ptr", "bytes_req", "bytes_alloc"}, "slab free": {"ptr"},
          "page allocation": {"order"}, "page free": {"order"}}
ALLOCATORS = """
    alloc_pages alloc_pages_* alloc_page alloc_page_interleave alloc_page_vma alloc_frozen_pages*
    try_alloc_pages folio_alloc folio_alloc_mpol folio_alloc_node vma_alloc_folio get_free_page
    get_free_pages get_zeroed_page get_page_from_freelist
    rmqueue rmqueue_* steal_suitable_fallback try_to_claim_block
    allocate_slab alloc_slab_page new_slab new_slab_objects slab_alloc slab_alloc_node
    kmem_cache_alloc* kmem_cache_zalloc kmem_cache_prefill_sheaf kmem_cache_refill_sheaf kmalloc
    kmalloc_array* kmalloc_cache* kmalloc_flags kmalloc_large* kmalloc_node* kmalloc_nolock
    kmalloc_order* kmalloc_trace kmalloc_track_caller do_kmalloc* kzalloc* kcalloc* krealloc
    krealloc_node_align do_krealloc kvmalloc* kvrealloc* refill_objects* refill_sheaf
    prefill_sheaf_pfmemalloc alloc_empty_sheaf alloc_full_sheaf alloc_from_pcs* alloc_from_new_slab
    pcs_replace_empty_main alloc_slab_obj_exts memcg_alloc_slab_cgroups memcg_alloc_page_obj_cgroups
    memcg_slab_post_alloc_hook slab_post_alloc_hook kmem_getpages cache_grow* cache_alloc
    cache_alloc_node cache_alloc_refill do_cache_alloc fallback_alloc alternate_node_alloc
    slob_alloc* slob_new_pages"""
TRACER = """
    perf_trace_* trace_event_raw_event_* traceiter_* ftrace_raw_event_* trace_event_buffer_commit
    trace_buffer_unlock_commit* ftrace_trace_stack trace_stack stacktrace_trigger
    event_triggers_*call trace_mm_page_alloc trace_kmalloc trace_kmem_cache_alloc"""


@functools.cache
def is_among(name: str, patterns: str) -> bool:
    bare = name.lstrip("_.").partition(".")[0].removesuffix("_noprof")
    return any(fnmatchcase(bare, pattern) for pattern in patterns.split())


def meaning_of(schema: Schema) -> str:
    meaning = MEANINGS.get(schema.name, "")
    integers = {name for name, kind in schema.kinds if kind in INTEGER_KINDS}
    if meaning.startswith("page") and not integers & {"pfn", "page"}:
        return ""
    return meaning if NEEDED.get(meaning, set()) <= integers else ""


def integer(event: Event, name: str) -> int | None:
    value = event.fields.get(name)
    return value if isinstance(value, int) else None


def gfp_text(event: Event) -> str | None:
    value = event.fields.get("gfp_flags")
    if isinstance(value, int):
        names = event.schema.fields["gfp_flags"].get("names")
        return hex(value) if names is None else value_text(value, names)
    return value if isinstance(value, str) and value else None


def has_no_page(event: Event) -> bool:
    """Rule 1, for page events."""
    pfn = integer(event, "pfn")
    if pfn is not None and ~pfn % 256 ** event.schema.fields["pfn"]["size"] == 0:
        return True
    return integer(event, "page") == 0


class Explained(NamedTuple):
    """An event with all that the capture says about it."""
    event: Event
    meaning: str
    comm: str | None
    stack: list[Place]  # Kernel frames, then user frames.
    callsite: Place | None
    gfp: str | None
    pfn: int | None
    page: int | None


def page_caller(stack: list[Place]) -> Place | None:
    """Rule 7."""
    for depth, place in enumerate(stack):
        if not place.symbol or not is_among(place.symbol.name, ALLOCATORS):
            return place if depth else None
    return None


def replay(capture: Capture, history: History) -> Iterator[Explained]:
    symbols = KernelSymbols(capture.symbols + kernel_object_symbols(capture), history)
    user = UserSymbols(capture, history)
    meanings = {id(schema): meaning_of(schema) for schema in capture.schemas.values()}
    for event in capture.events():
        meaning = meanings[id(event.schema)]
        stack = [symbols.place(address, event.time, depth > 0)
                 for depth, address in enumerate(event.kernel_stack)]
        while stack and (symbol := stack[0].symbol) and is_among(symbol.name, TRACER):
            del stack[0]
        callsite = pfn = page = None
        if address := integer(event, "call_site"):
            callsite = symbols.place(address, event.time)
        elif meaning == "page allocation":
            callsite = page_caller(stack)
        elif not event.schema.tracepoint and (address := integer(event, "ip")):
            in_user = integer(event, "cpumode") == 2
            callsite = user.place(address, event) if in_user else symbols.place(address, event.time)
        stack += [user.place(address, event, depth > 0)
                  for depth, address in enumerate(event.user_stack)]
        if not has_no_page(event):
            pfn, page = integer(event, "pfn"), integer(event, "page")
            if pfn is not None:
                page = pfn_to_page(capture.layout, pfn) or page
            elif page is not None:
                pfn = page_to_pfn(capture.layout, page)
        yield Explained(event, meaning, history.names[event.task.tid].at(event.time), stack,
                        callsite, gfp_text(event), pfn, page)


class SlabCounter:
    """Rules 1 to 3, 6 and 9."""

    def __init__(self, nodes: list[Json], page_size: int | None) -> None:
        self.large = 2 * (page_size or 4096)
        self.node_of = {cpu: node["id"] for node in nodes for cpu in node.get("cpus", [])}
        self.totals: Counter[str] = Counter()
        self.live: dict[int, Event] = {}  # The allocation, by pointer.
        self.unpaired: dict[int, Event] = {}  # The kmalloc that may fire again, by pointer.

    def allocate(self, event: Event) -> None:
        ptr, counts = integer(event, "ptr"), not event.task.other
        if not ptr or ptr == 0x10:
            self.totals["failures"] += counts and not ptr
            return
        first = self.unpaired.pop(ptr, None)
        is_large = (counts and event.schema.name.startswith("kmem:kmalloc")
                    and (integer(event, "bytes_alloc") or 0) > self.large)
        if (is_large and first and first.task.tid == event.task.tid
                and first.fields["bytes_alloc"] == event.fields["bytes_alloc"]
                and first.fields.get("call_site") != event.fields.get("call_site")):
            self.totals.subtract(self._counts(first))
        else:
            if is_large:
                self.unpaired[ptr] = event
            self.totals["inferred_frees"] += self._end(ptr)
        if counts:
            self.totals.update(self._counts(event))
        self.live[ptr] = event

    def free(self, event: Event) -> None:
        ptr = integer(event, "ptr")
        if not ptr or ptr == 0x10:
            return
        if event.schema.name == "kmem:kfree":
            self.unpaired.pop(ptr, None)
        allocation = self.live.get(ptr)
        if allocation is None:
            self.totals["unmatched_frees"] += not event.task.other
        elif self._end(ptr) and event.cpu is not None and allocation.cpu not in (None, event.cpu):
            self.totals["pingpong"] += 1

    def _end(self, ptr: int) -> bool:
        """Ends a lifetime, and says whether it was one of a task in scope."""
        allocation = self.live.pop(ptr, None)
        if allocation is None or allocation.task.other:
            return False
        self.totals["bytes_freed"] += integer(allocation, "bytes_alloc") or 0
        return True

    def _counts(self, event: Event) -> dict[str, int]:
        node, home = integer(event, "node"), self.node_of.get(event.cpu)
        return {"allocations": 1, "bytes_requested": integer(event, "bytes_req") or 0,
                "bytes_allocated": integer(event, "bytes_alloc") or 0,
                "cross_node": home is not None and node not in (None, -1, home)}

    def summary(self) -> Json:
        totals = self.totals
        keys = ("allocations bytes_requested bytes_allocated bytes_freed failures inferred_frees "
                "unmatched_frees pingpong")
        return {key: int(totals[key]) for key in keys.split()} | {
            "bytes_wasted": totals["bytes_allocated"] - totals["bytes_requested"],
            "bytes_outstanding": sum(integer(event, "bytes_alloc") or 0
                                     for event in self.live.values() if not event.task.other),
            "cross_node": int(totals["cross_node"]) if self.node_of else None}


class Span(NamedTuple):
    """Outstanding frames, from `start` to `stop` - 1."""
    start: int
    stop: int
    counts: bool  # False if another task allocated them.


def counted_frames(spans: Iterable[Span]) -> int:
    return sum(span.stop - span.start for span in spans if span.counts)


class PageCounter:
    """Rules 1, 4 and 6, in frames."""

    def __init__(self, page_size: int | None) -> None:
        self.page_size = page_size
        self.totals: Counter[str] = Counter()
        self.spans: list[Span] = []  # Sorted, and without overlap.
        self.blocks: dict[int, Span] = {}  # By `page`, where the pfn is unknown.

    def add(self, explained: Explained) -> None:
        event, pfn, page = explained.event, explained.pfn, explained.page
        allocates, counts = explained.meaning == "page allocation", not event.task.other
        order = integer(event, "order") or 0
        if not 0 <= order <= 18:
            return
        if pfn is not None:
            ended = self._cut(pfn, pfn + 2**order)
            if allocates:
                bisect.insort(self.spans, Span(pfn, pfn + 2**order, counts))
        elif page is not None:
            ended = [self.blocks.pop(page)] if page in self.blocks else []
            if allocates:
                self.blocks[page] = Span(0, 2**order, counts)
        else:
            self.totals["failures"] += allocates and counts
            return
        self.totals["freed"] += counted_frames(ended)
        if counts and allocates:
            self.totals.update(allocations=1, allocated=2**order)
        elif counts:
            self.totals["frees"] += 1
            self.totals["unmatched_frees"] += not ended

    def _cut(self, start: int, stop: int) -> list[Span]:
        """Ends the lifetime of these frames, and returns those that were outstanding."""
        first = bisect.bisect_right(self.spans, start, key=lambda span: span.stop)
        last = bisect.bisect_left(self.spans, stop, key=lambda span: span.start)
        hit = self.spans[first:last]
        if hit:
            rests = hit[0]._replace(stop=start), hit[-1]._replace(start=stop)
            self.spans[first:last] = [rest for rest in rests if rest.start < rest.stop]
        return [Span(max(span.start, start), min(span.stop, stop), span.counts) for span in hit]

    def summary(self) -> Json:
        frames = {"allocated": self.totals["allocated"], "freed": self.totals["freed"],
                  "outstanding": counted_frames([*self.spans, *self.blocks.values()])}
        keys = "allocations failures frees unmatched_frees"
        return {key: self.totals[key] for key in keys.split()} | {
            f"bytes_{key}": self.page_size and count * self.page_size
            for key, count in frames.items()}


def fields_json(event: Event) -> Json:
    fields: Json = {}
    for name, value in event.fields.items():
        if isinstance(value, bytes):
            fields[name] = value.hex()
        elif isinstance(value, int) and (event.schema.fields[name].get("pointer")
                                         or name == "call_site"):
            fields[name] = None if is_stand_in(value) else hex(value & MASK)
        else:
            fields[name] = value
    return fields


def event_json(explained: Explained) -> Json:
    event, task = explained.event, explained.event.task
    return {
        "time_ns": event.time, "cpu": event.cpu,
        "pid": None if task.pid == -1 else task.pid, "tid": None if task.tid == -1 else task.tid,
        "comm": explained.comm, "other_task": task.other, "event": event.schema.name,
        "fields": fields_json(event), "callsite": explained.callsite and explained.callsite.text(),
        "gfp": explained.gfp, "pfn": explained.pfn, "page": hex_or_none(explained.page),
        "stack": [{"address": hex_or_none(address), "symbol": symbol and symbol.name,
                   "offset": offset} for address, symbol, offset in explained.stack]}


def document(capture: Capture) -> Json:
    """Reads all of a capture."""
    target = capture.facts.get("target", {})
    history = History(capture.history)
    slab = SlabCounter(target.get("nodes", []), target.get("page_size"))
    pages = PageCounter(target.get("page_size"))
    events = []
    for explained in replay(capture, history):
        events.append(event_json(explained))
        match explained.meaning:
            case "slab allocation":
                slab.allocate(explained.event)
            case "slab free":
                slab.free(explained.event)
            case "page allocation" | "page free":
                pages.add(explained)
    notices = [notice["message"]
               for notice in capture.facts.get("recording", {}).get("notices", [])]
    notices += capture.faults()
    if history.losses or capture.faults():
        notices.append("events may be missing, so what is outstanding is unreliable")
    return {"events": events, "lost": sum(count or 0 for count in history.losses),
            "slab": {"summary": slab.summary()}, "page": {"summary": pages.summary()},
            "notices": notices}


def main(arguments: list[str]) -> int:
    if len(arguments) != 1 or arguments[0].startswith("-"):
        print(__doc__, file=sys.stderr)
        return 2
    path = Path(arguments[0])
    try:
        capture = Capture(path.read_bytes())
    except OSError as error:
        print(f"{path}: {error.strerror}; give a file that can be read", file=sys.stderr)
        return 1
    except Refused as refusal:
        print(f"{path}: {refusal}", file=sys.stderr)
        return 1
    result = document(capture)
    print(json.dumps(result))
    for notice in result["notices"]:
        print(f"{path}: {notice}", file=sys.stderr)
    return 3 if capture.faults() else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
