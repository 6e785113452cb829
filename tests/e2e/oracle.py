"""Reads the kernel's own text of kmem events, and holds a capture's reports against it.

It shares no code with the programs, so that they cannot agree with it by making the same mistake.
"""

import collections
import functools
import re

from support import CORPUS, read_shared, report_json, script_events

LINE = re.compile(r"\s*(?P<comm>.*)-(?P<tid>\d+)\s+\[(?P<cpu>\d+)\] (?P<flags>\S+)\s+"
                  r"(?P<time>[\d.]+): (?P<name>\w+): (?P<body>.*)")
SITE = re.compile(r"call_site=([^+\s]+)\+0x(\w+)/0x\w+(?: \[(\w+)\])?")
SLAB_ALLOCATIONS = ("kmalloc", "kmalloc_node", "kmem_cache_alloc", "kmem_cache_alloc_node")
NUMBERS = ("bytes_req", "bytes_alloc", "node", "order", "migratetype", "alloc_order",
           "fallback_order")

KernelEvent = collections.namedtuple(
    "KernelEvent", "name comm tid cpu seconds fields function offset module in_interrupt")


def parse_trace(text):
    """The events of tracefs's `trace`, with their fields as printed."""
    events = []
    for line in filter(None, map(LINE.fullmatch, text.splitlines())):
        site = SITE.search(line["body"])
        function, offset, module = site.groups() if site else (None, "0", None)
        events.append(KernelEvent(line["name"], line["comm"], int(line["tid"]), int(line["cpu"]),
                                  float(line["time"]),
                                  dict(re.findall(r"(\w+)=(\S*)", line["body"])),
                                  function, int(offset, 16), module, line["flags"][2] != "."))
    return events


@functools.lru_cache(maxsize=None)
def corpus_events(name, *event_names):
    """The events in the text of a corpus recording: those with these names, or else all."""
    if event_names:
        return [event for event in corpus_events(name) if event.name in event_names]
    return parse_trace(read_shared(CORPUS / name / "trace.txt").decode())


class Aliases:
    """Gives one name to functions that share an address, since any of theirs is right."""

    def __init__(self, kallsyms=""):
        self.same_as = {}
        first_at = {}
        for line in kallsyms.splitlines():
            address, _, name = line.split()[:3]
            first = first_at.setdefault(address, name)
            if first != name and self.name(first) != self.name(name):
                self.same_as[self.name(name)] = self.name(first)

    def name(self, function):
        while function in self.same_as:
            function = self.same_as[function]
        return function

    def kernel_site(self, event):
        return event.function and (self.name(event.function), event.offset)

    def reported_site(self, callsite):
        function, _, offset = (callsite or "").partition("+")
        return (self.name(function), int(offset or "0", 16)) if callsite else None


def page_and_pfn(event):
    """Both are None for a failed allocation, which prints zeros."""
    page = int(event.fields.get("page", "0"), 16)
    return (page, int(event.fields["pfn"], 0)) if page else (None, None)


def slab_allocations(events, page_size):
    """Those that count: no failures, no zero sizes, and a large kmalloc once, for its caller."""
    counted = []
    large = {}
    for event in events:
        pointer = int(event.fields.get("ptr", "0"), 16)
        if event.name in ("kfree", "kmem_cache_free"):
            large.pop(pointer, None)
        if event.name not in SLAB_ALLOCATIONS or pointer in (0, 0x10):
            continue
        earlier = large.pop(pointer, None)
        if earlier is not None and counted[earlier].tid == event.tid:
            counted[earlier] = event
            continue
        if int(event.fields["bytes_alloc"]) > 2 * page_size:
            large[pointer] = len(counted)
        counted.append(event)
    return counted


def assert_same(expected, reported):
    missing, extra = expected - reported, reported - expected
    assert not missing and not extra, (
        f"{missing.total()} only in the kernel's text: {list(missing)[:3]}; "
        f"{extra.total()} only in the report: {list(extra)[:3]}")


def beside_migrations(events):
    """On Linux 7.2 a task can change CPUs between one tracer's note of an event and the next's."""
    last = {}
    for event in events:
        if last.setdefault(event.tid, event).cpu != event.cpu:
            yield from (last[event.tid], event)
        last[event.tid] = event


def assert_events_agree(events, *report_arguments, aliases=None, pages=True):
    """`script` shows exactly these events: task, call site, GFP names, pointer, sizes and page.

    Each tracer takes its own timestamps, so order is not compared. With pages=False the capture
    need not have a page layout.
    """
    aliases = aliases or Aliases()
    printed = {event.name: event.fields for event in events}

    def kernel_key(event):
        fields = event.fields
        return (event.name, event.cpu, event.tid, aliases.kernel_site(event),
                fields.get("gfp_flags"), int(fields.get("ptr", "0"), 16), fields.get("name"),
                tuple(int(fields[name]) for name in NUMBERS if name in fields),
                pages and page_and_pfn(event))

    def reported_key(event):
        name = event["event"].removeprefix("kmem:")
        fields = event["fields"]
        shown = printed.get(name, {})
        page = event.get("page")
        return (name, event["cpu"], event["tid"],
                aliases.reported_site(event["callsite"]) if "call_site" in fields else None,
                event.get("gfp"), int(fields.get("ptr", "0"), 16), fields.get("name"),
                # mm_page_free_batched prints an order that it does not store.
                tuple(fields.get(name, 0) for name in NUMBERS if name in shown),
                pages and (page and int(page, 16), event.get("pfn")))

    def without_cpu(key):
        return key[:1] + key[2:]

    def count(keys):
        return collections.Counter(without_cpu(key) if without_cpu(key) in moving else key
                                   for key in keys)

    moving = {without_cpu(kernel_key(event)) for event in beside_migrations(events)}
    assert_same(count(map(kernel_key, events)),
                count(map(reported_key, script_events(*report_arguments))))


def assert_totals_agree(events, *report_arguments, page_size, aliases=None):
    """`stat` has the kernel's hits and bytes for each slab call site, and its page totals."""
    aliases = aliases or Aliases()
    stat = report_json("stat", *report_arguments)

    expected, reported = collections.Counter(), collections.Counter()
    for event in slab_allocations(events, page_size):
        site = aliases.kernel_site(event), event.module
        expected[site, "hits"] += 1
        expected[site, "bytes_requested"] += int(event.fields["bytes_req"])
        expected[site, "bytes_allocated"] += int(event.fields["bytes_alloc"])
    for row in stat["slab"]["callers"]:
        for key in ("hits", "bytes_requested", "bytes_allocated"):
            reported[(aliases.reported_site(row["callsite"]), row["module"]), key] += row[key]
    assert_same(expected, reported)

    requests = [event for event in events if event.name == "mm_page_alloc"]
    granted = [event for event in requests if page_and_pfn(event)[0]]
    totals = {
        "allocations": len(granted),
        "bytes_allocated": sum(page_size << int(event.fields["order"]) for event in granted),
        "frees": sum(event.name == "mm_page_free" for event in events),
        "failures": len(requests) - len(granted),
    }
    summary = {key: stat["page"]["summary"][key] for key in totals}
    assert summary == totals, (summary, totals)
    return stat
