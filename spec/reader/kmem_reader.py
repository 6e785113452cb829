#!/usr/bin/env python3
"""A reader of kmem captures, written from ../FORMAT.md and sharing nothing with the C++ one.

usage: kmem_reader.py FILE...

It prints the events and their summaries as the JSON document that ../conformance/README.md
defines. It exits with 3 if the capture is cut short or damaged, and with 1 if it is refused.
Beyond that protocol, `findings` lists what the scan found, and `carried` the allocations that the
first segment carries, each with its `weight`. Those enter no summary.

Several files are the segments of one recording. It holds them in memory. It names code, but gives
no source lines and no names for data addresses. It needs Python 3.11 and zstandard.

Each module beside this one names the sections that it follows.
"""

import json
import sys
from pathlib import Path

from kmem_carried import carried
from kmem_chunks import Event
from kmem_container import Refused
from kmem_counting import ObjectCounter, PageCounter, PercpuCounter, area_of_range
from kmem_encodings import MASK, Json, text
from kmem_recording import Recording
from kmem_replay import Explained, meaning_of, replay
from kmem_scan import Finding
from kmem_symbols import hex_or_none, is_stand_in


def fields_json(event: Event) -> Json:
    fields: Json = {}
    for name, value in event.fields.items():
        if isinstance(value, bytes):
            fields[name] = value.hex()
        elif isinstance(value, int) and (event.schema.by_name[name].get("pointer")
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
        "comm": explained.comm, "cgroup": explained.cgroup, "other_task": task.other,
        "event": event.schema.name,
        "fields": fields_json(event), "callsite": explained.callsite and explained.callsite.text(),
        "gfp": explained.gfp, "pfn": explained.pfn, "page": hex_or_none(explained.page),
        "stack": [{"address": hex_or_none(address), "symbol": symbol and symbol.name,
                   "offset": offset} for address, symbol, offset in explained.stack]}


def finding_json(finding: Finding) -> Json:
    referrer = finding.referrer
    place: Json = ({"pfn": finding.address, "frames": finding.frames} if finding.kind == "page"
                   else {"ptr": hex(finding.address)})
    return {"state": finding.state, "kind": finding.kind, **place,
            "referrer": referrer and referrer._asdict() | {
                "address": hex_or_none(referrer.address or None)}}


def files_json(files: list[tuple[str, bytes]]) -> list[Json]:
    return [{"name": name, "text": text(content)} for name, content in files]


def document(recording: Recording) -> Json:
    """Reads all of a recording."""
    target = recording.facts.get("target", {})
    losses = recording.history.losses
    objects = {kind: ObjectCounter(target.get("nodes", []), target.get("page_size"), sample)
               for kind, sample in (("slab", recording.sample), ("vmalloc", None))}
    objects["percpu"] = PercpuCounter(target)
    pages = PageCounter(target.get("page_size"), recording.sample)
    meanings = {"slab allocation", *map(meaning_of, recording.schemas.values())}
    by_ranges = "range taken" in meanings and not any(
        schema.name == "kmem_probe:vmalloc" for schema in recording.schemas.values())
    events = []
    for explained in replay(recording):
        events.append(event_json(explained))
        match explained.meaning.split():
            case ["page", "allocation" | "free"]:
                pages.add(explained)
            case ["page", "move"]:
                pages.move(explained, recording.layout)
            case ["deferred", "free"]:
                objects["slab"].defer(explained.event)
                objects["vmalloc"].defer(explained.event)
            case ["range", what] if by_ranges:
                apply = objects["vmalloc"].allocate if what == "taken" else objects["vmalloc"].free
                apply(area_of_range(explained.event, target.get("page_size")))
            case [kind, "allocation"]:
                objects[kind].allocate(explained.event)
            case [kind, "free"]:
                objects[kind].free(explained.event)
    for finding in recording.findings:
        match finding.state, finding.kind:
            case "freed", "page":
                pages.infer_free(finding.address, finding.frames or 0)
            case "freed", kind:
                objects[kind].infer_free(finding.address)
    notices = [notice["message"]
               for notice in recording.facts.get("recording", {}).get("notices", [])]
    notices += recording.faults()
    if recording.sample:
        notices.append(f"the figures of slab objects and pages are estimates, from about one "
                       f"address in {2**recording.sample.bits}")
    if losses or recording.faults():
        notices.append("events may be missing, so what is outstanding is unreliable")
    return {"events": events, "lost": sum(count or 0 for count in losses),
            "lost_is_exact": None not in losses,
            "page": {"summary": pages.summary()},
            **{kind: {"summary": counter.summary()} for kind, counter in objects.items()
               if f"{kind} allocation" in meanings or (kind == "vmalloc" and by_ranges)},
            "findings": [finding_json(finding) for finding in recording.findings],
            "carried": [event_json(explained) | {"weight": weight}
                        for explained, weight in carried(recording)],
            "snapshots": [{"phase": one.phase, "time_ns": one.time, "files": files_json(one.files)}
                          for capture in recording.captures for one in capture.snapshots()],
            "imported": [file for capture in recording.captures
                         for file in files_json(capture.dumps(0))],
            "notices": notices}


def main(arguments: list[str]) -> int:
    if not arguments or any(argument.startswith("-") for argument in arguments):
        print(__doc__, file=sys.stderr)
        return 2
    try:
        recording = Recording([Path(argument) for argument in arguments])
    except OSError as error:
        print(f"{error.filename}: {error.strerror}; give a file that can be read", file=sys.stderr)
        return 1
    except Refused as refusal:
        print(refusal, file=sys.stderr)
        return 1
    result = document(recording)
    print(json.dumps(result))
    for notice in result["notices"]:
        print(notice, file=sys.stderr)
    return 3 if recording.faults() else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
