"""Scans, carried allocations and cgroups: sections 3.11, 10.1 and 5."""

from typing import Any, NamedTuple, Sequence

from builder import SALVAGED, WHOLE, Capture, Case, Member, case, note, spoil
from cases_counting import (KFREE, KMALLOC, PAGE, PAGE_ALLOC, PAGE_FREE, alloc, capture_of, free,
                            page, pages, slab)
from cases_probes import PERCPU, VMALLOC
from cases_sampling import OTHER, sample_of
from cases_segments import segment, together, whole
from events import Event, chunk_bytes, columns
from wire import (Json, Record, checkpoint, fork, gap, history_bytes, name, strings, task_exit,
                  varints, zigzags)

SLAB, PAGES, AREA, PER_CPU = range(4)
UNKNOWN, FREED, REFERENCED, UNREFERENCED = range(4)
CARRIED: Json = {"since_ns": 1, "seed": "0x5"}


class Finding(NamedTuple):
    state: int
    kind: int
    address: int
    more: Sequence[int] = ()  # The count of frames and the referrer, where it has them.


def referrer(place: str = "symbol", kind: int = SLAB, address: int = 0) -> bytes:
    return strings(place, "table", "") + varints(kind, address)


def scan(*findings: Finding, referrers: Sequence[bytes] = ()) -> bytes:
    bases = [0, *(finding.address for finding in findings)]
    return varints(len(referrers)) + b"".join(referrers) + b"".join(
        varints(state * 4 + kind) + zigzags(address - base) + varints(*more)
        for base, (state, kind, address, more) in zip(bases, findings))


@case("valid/")
def scan_objects() -> Case:
    """3.11: a finding of state 1 is an inferred free of that kind, and no other ends anything."""
    high = 0xFFFF888000001000
    capture = capture_of([
        alloc(0xA000, 8, 8), alloc(0xB000, 16, 16), alloc(0xC000, 32, 32), alloc(0xD000, 64, 64),
        alloc(high, 128, 128, cpu=1), alloc(0xE000, 256, 256, **OTHER),
        alloc(0xF000, 512, 512), free(0xF000),
        alloc(0xA000, PAGE, PAGE, kind=VMALLOC), alloc(0xB000, 2 * PAGE, 2 * PAGE, kind=VMALLOC),
        Event(0, PERCPU, [0xA000, 8, 8]), Event(0, PERCPU, [0xC000, 16, 16]),
    ], possible_cpus=1)
    capture.add("scan.zst", scan(
        Finding(FREED, SLAB, high), Finding(REFERENCED, SLAB, 0xB000, [2]),  # Frees 128.
        Finding(UNREFERENCED, SLAB, 0xC000), Finding(UNKNOWN, SLAB, 0xD000),
        Finding(REFERENCED, AREA, 0xA000, [0]), Finding(FREED, AREA, 0xB000),  # Frees 2 pages.
        referrers=[referrer(), referrer("a later word", AREA, 0xA000)]))
    capture.add("scan.zst", scan())
    capture.add("scan.zst", scan(
        Finding(FREED, SLAB, 0xA000), Finding(FREED, PER_CPU, 0xC000),  # Free 8 and 16.
        *(Finding(FREED, SLAB, ptr) for ptr in (0xA000, 0xB008, 0xE000, 0xF000, 0))))  # Nothing.
    return capture.ended(slab=slab(6, 760, 760, 512 + 128 + 8, inferred_frees=2),
                         vmalloc=slab(2, 3 * PAGE, 3 * PAGE, 2 * PAGE, inferred_frees=1),
                         percpu=slab(2, 24, 24, 16, inferred_frees=1))


@case("valid/")
def scan_pages() -> Case:
    """3.11: a finding frees its own frames of any blocks, and is no free event."""
    capture = capture_of([pages(PAGE_ALLOC, 8, 3), pages(PAGE_ALLOC, 16, 2),
                          pages(PAGE_ALLOC, 32, 1), pages(PAGE_ALLOC, 2**18 + 63, 0),
                          pages(PAGE_ALLOC, 2**18 + 64, 0), pages(PAGE_ALLOC, 40, 0, **OTHER)])
    capture.add("scan.zst", scan(
        Finding(FREED, PAGES, 9, [3]), Finding(FREED, PAGES, 15, [3]),  # 3; 1 and 2.
        Finding(FREED, PAGES, 10, [3]),  # Only frame 12 is left of those.
        Finding(REFERENCED, PAGES, 32, [1, 1]), Finding(UNREFERENCED, PAGES, 33, [1]),
        Finding(FREED, PAGES, 19, [0]), Finding(FREED, PAGES, 40, [1]),  # Nothing.
        Finding(FREED, PAGES, 64, [2**18]),  # 1.
        referrers=[referrer("page_struct")]))
    return capture.ended(page=page(5, 16, 8))


@case("valid/")
def scan_before_chunk() -> Case:
    """3.11: findings apply after the last event, wherever their member is."""
    capture = Capture(KMALLOC)
    capture.add("scan.zst", scan(Finding(FREED, SLAB, 0xA0)))
    capture.add_chunk(alloc(0xA0, 8, 8))
    return capture.ended(slab=slab(1, 8, 8, 8, inferred_frees=1))


@case("valid/")
def scan_sampled() -> Case:
    """3.11, 9.1: what a finding frees counts with its weight. A finding frees no cell."""
    capture = sample_of([alloc(0x5040, 8, 8), alloc(0xC000, 16, 16), alloc(0x6040, 32, 32),
                         pages(PAGE_ALLOC, 20, 2), pages(PAGE_ALLOC, 32, 3)])
    capture.add("scan.zst", scan(
        Finding(FREED, SLAB, 0x5040), Finding(FREED, SLAB, 0x6040),  # 8 times; it was not kept.
        Finding(FREED, PAGES, 20, [1]), Finding(FREED, PAGES, 33, [1])))  # Twice; once.
    return capture.ended(slab=slab(10, 96, 96, 64, inferred_frees=8), page=page(3, 16, 3))


@case("damaged/")
def scans() -> Case:
    """3.11, 12: no finding of a malformed scan member is used."""
    sizes = [8 << index for index in range(10)]  # So `bytes_freed` shows which were used.
    capture = capture_of([alloc(size << 8, size, size) for size in sizes])
    freed = [Finding(FREED, SLAB, size << 8) for size in sizes]
    for content in [
        scan(freed[0]),  # The good one.
        scan(freed[1], Finding(4, SLAB, 0)),
        scan(freed[2], referrers=[referrer(kind=4, address=0xA0)]),
        scan(freed[3], Finding(REFERENCED, SLAB, 0, [2]), referrers=[referrer()]),
        scan(freed[4], Finding(REFERENCED, SLAB, 0)),  # It ends before the referrer.
        scan(freed[5], Finding(FREED, PAGES, 0)),  # It ends before the frames.
        scan(freed[6], Finding(UNKNOWN, PAGES, 0, [2**18 + 1])),
        scan(freed[7], referrers=[referrer()] * 65537),
        scan(freed[8]) + bytes(2 * 2**20),  # 2^20 findings more.
    ]:
        capture.add("scan.zst", content)
    spoil(capture.add("scan.zst", scan(freed[9])))
    return capture.ended(SALVAGED, slab=slab(10, 8184, 8184, 8, inferred_frees=1))


@case("damaged/")
def scan_empty() -> Case:
    """3.11: a scan member without its count of referrers is malformed."""
    capture = capture_of([note(0)])
    capture.add("scan.zst", b"")
    return capture.ended(SALVAGED)


@case("segments/")
def last_scan() -> Case:
    """3.11: only the last segment's scan applies, and it does to what any segment allocated."""
    first, second = segment(0, KMALLOC), segment(1, KMALLOC)
    first.add_history(checkpoint(0))
    first.add_chunk(Event(1, KMALLOC, [0xA0, 8, 8, 0]), Event(2, KMALLOC, [0xB0, 16, 16, 0]))
    first.add("scan.zst", scan(Finding(FREED, SLAB, 0xA0)))
    second.add_history(checkpoint(10))
    second.add_chunk(Event(11, KMALLOC, [0xC0, 32, 32, 0]))
    second.add("scan.zst", scan(Finding(FREED, SLAB, 0xB0)))
    return together(WHOLE, [whole(second), whole(first)], [first, second],
                    slab=slab(3, 56, 56, 16, inferred_frees=1))


def add_carried(capture: Capture, *events: Event, tail: bytes = b"") -> Member:
    return capture.add(f"carried-{len(events)}-{events[0].time}-{events[-1].time}.zst",
                       chunk_bytes(columns(events)) + tail)


def carrier(prehistory: bytes = b"", chunk: bytes = b"") -> Capture:
    """Segment 1, which carries two objects and a block. The bytes end the members of that kind."""
    capture = Capture(KMALLOC, KFREE, PAGE_ALLOC, PAGE_FREE, facts={
        "target": {"page_size": PAGE},
        "recording": {"id": "one", "segment": 1, "carried": CARRIED}})
    capture.add("prehistory.zst", history_bytes(0, [name(1, 42, 42, "old")]) + prehistory)
    capture.add("prehistory.zst", history_bytes(0, [name(2, 7, 7, "gone")]))
    add_carried(capture, Event(1, KMALLOC, [0xA0, 8, 8, 0]),
                Event(2, KMALLOC, [0xB0, 16, 16, 0], pid=7, tid=7), tail=chunk)
    add_carried(capture, Event(3, PAGE_ALLOC, [16, 1]))
    capture.add_history(checkpoint(10), name(10, 42, 42, "new"))
    capture.add_chunk(Event(11, KFREE, [0xA0], comm="new"),
                      Event(12, KMALLOC, [0xC0, 32, 32, 0], pid=7, tid=7),
                      Event(13, PAGE_FREE, [16, 0], pfn=16, comm="new"))
    return capture


def own_figures(capture: Capture, status: int) -> Case:
    """What `carrier` gives without its carried members."""
    return capture.ended(status, slab=slab(1, 32, 32, 0, unmatched_frees=1),
                         page=page(0, 0, 0, frees=1, unmatched_frees=1))


@case("valid/")
def carried() -> Case:
    """10.1: carried allocations are not the segment's events, nor is prehistory its history."""
    return own_figures(carrier(), WHOLE)


@case("damaged/")
def carried_chunk() -> Case:
    """4, 10.1: a carried member is malformed where a chunk would be."""
    return own_figures(carrier(chunk=varints(99, 1)), SALVAGED)


@case("damaged/")
def prehistory() -> Case:
    """5, 10.1: a prehistory member is malformed where history would be. The history holds."""
    lacks_fields = varints(1) + zigzags(0) + strings(zigzags(42, 42))
    return own_figures(carrier(prehistory=lacks_fields), SALVAGED)


@case("damaged/")
def carried_facts() -> Case:
    """3.2, 10.1: facts with a bad `carried`, or a bad cgroup in `scope`, are not used."""
    capture = Capture()
    faults: list[Any] = [
        {"since_ns": 1}, {"seed": "0x0"}, {**CARRIED, "seed": 5}, {**CARRIED, "lost": 1}, True,
        *({**CARRIED, f"{kind}_bits": 25} for kind in ("slab", "page", "vmalloc", "percpu"))]
    for recording in [*({"carried": fault} for fault in faults), {"scope": {"cgroup": 1}}]:
        # With `nodes`, `cross_node` would be 0.
        capture.add_json("facts", {"target": {"nodes": [{"id": 0, "cpus": [0]}]},
                                   "recording": recording})
    capture.add_chunk(note(100))
    return capture.case(SALVAGED)


@case("segments/")
def carried_later() -> Case:
    """10.1: what a later segment carries is not counted a second time."""
    first, second = segment(0, KMALLOC, PAGE_ALLOC), carrier()
    first.add_history(checkpoint(0), name(0, 42, 42, "old"), name(0, 7, 7, "gone"))
    first.add_chunk(Event(1, KMALLOC, [0xA0, 8, 8, 0], comm="old"),
                    Event(2, KMALLOC, [0xB0, 16, 16, 0], pid=7, tid=7, comm="gone"),
                    Event(3, PAGE_ALLOC, [16, 1], pfn=16, comm="old"))
    return together(WHOLE, [whole(first), whole(second)], [first, second],
                    slab=slab(3, 56, 56, 8), page=page(1, 2, 1, frees=1))


def in_cgroup(record: Record, path: str, tail: bytes = b"") -> Record:
    return record._replace(fields=record.fields + strings(path) + tail)


@case("valid/")
def cgroups() -> Case:
    """5: a name record puts its process in a cgroup, and a new process is in its parent's."""
    capture = Capture(facts={"target": {"page_size": PAGE},
                             "recording": {"scope": {"cgroup": "/"}}})
    capture.add_history(
        in_cgroup(name(10, 42, 43, "a"), "/a.slice/a b"),
        name(20, 42, 42, "b", execs=1), in_cgroup(name(20, 42, 43, "c"), ""),
        fork(30, (50, 50), (42, 42)), in_cgroup(name(40, 42, 42, "d"), "/d", b"\xff\x80"),
        task_exit(40, 50, 50), fork(50, (50, 50), (9, 9)),
        checkpoint(60), in_cgroup(name(60, 7, 7, "e"), "/"), gap(70))
    expected = [(9, 42, 42, None, None), (10, 42, 42, None, "/a.slice/a b"),
                (10, 43, 43, "a", None), (20, 42, 43, "c", "/a.slice/a b"),
                (40, 42, 43, "c", "/d"), (40, 50, 50, "b", "/a.slice/a b"),
                (50, 50, 50, None, None), (60, 42, 42, None, None), (60, 7, 7, "e", "/"),
                (70, 7, 7, None, None)]
    capture.add_chunk(*(note(time, pid=pid, tid=tid, comm=comm, more={"cgroup": cgroup})
                        for time, pid, tid, comm, cgroup in expected))
    return capture.ended()
