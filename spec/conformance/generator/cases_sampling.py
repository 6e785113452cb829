"""Samples of addresses: section 9.1. The weights are worked out in the comments.

With 3 bits and a seed that ends in 5, cell C keeps its frame 5 XOR C XOR (C >> 4), modulo 8:

    cell    0   1   2   3   4   5   6   7   16
    frame   5  12  23  30  33  40  51  58  132
"""

from typing import Any

from builder import MARK, REFUSED, SALVAGED, WHOLE, Capture, Case, case, layout, note
from cases_counting import (KFREE, KMALLOC, OLD_ALLOC, OLD_FREE, PAGE, PAGE_ALLOC, PAGE_FREE, PTR,
                            SIZES, alloc, free, old_pages, page, pages, slab)
from cases_probes import (ARRAY, BULK_ALLOC, BULK_FREE, KFREE_RCU, PERCPU, VFREE, VMALLOC, move,
                          placed)
from cases_segments import together, whole
from events import Event, field, schema
from wire import ALL_ONES, BLOCK, Json, checkpoint

SAMPLING: Json = {"bits": 3, "seed": "0x105"}
SAMPLED_MARK: Json = {**MARK, "requires": ["sampling"]}
OTHER: Json = {"pid": -1, "tid": -1, "task_flags": 1}


def sample_of(events: list[Event], sampling: Json = SAMPLING, mark: Json = SAMPLED_MARK,
              **target: Any) -> Capture:
    """Gives the events their times, in order."""
    for time, event in enumerate(events, 1):
        event.time = time
    capture = Capture(*{event.schema["id"]: event.schema for event in events}.values(), mark=mark,
                      facts={"target": {"page_size": PAGE, **target},
                             "recording": {"sampling": sampling}})
    capture.add_chunk(*events)
    return capture


@case("valid/")
def sampled_objects() -> Case:
    """9.1: a slab event counts by its weight, or not at all. A failure counts once."""
    on_node = schema(8, "kmem:kmalloc_node", PTR, *SIZES, field("node", "signed", size=4))
    return sample_of([
        alloc(0x5040, 5, 8), free(0x5040, cpu=1),  # 8 times, as ping-pong.
        alloc(0x5000, 10, 16), alloc(0x5000, 20, 32),  # 8 times each; 8 inferred frees.
        alloc(0x6040, 500, 512), alloc(0x6040, 500, 512), free(0x7040),  # Not kept.
        free(0xC080),  # 8 unmatched.
        alloc(0x84040, 60, 64), alloc(0x85040, 1000, 1024),  # Frame 132 is kept, and 133 is not.
        Event(0, on_node, [0xFFFF888000017080, 100, 128, 1]),  # As frame 23: 8 times, cross-node.
        alloc(0x21040, 8, 8, **OTHER), free(0x21040),  # Matched.
        alloc(0, 8, 8), alloc(0x10, 0, 0), free(0), free(0x10),
    ], nodes=[{"id": 0, "cpus": [0, 1]}, {"id": 1}]).ended(slab=slab(
        40, 8 * 195, 8 * 248, 8 * 24, failures=1, inferred_frees=8, unmatched_frees=8, pingpong=8,
        cross_node=8))


@case("valid/")
def sampled_aligned_objects() -> Case:
    """9.1: a pointer's trailing zeros give its order, in units of 4,096 whatever the page size."""
    return sample_of([
        alloc(0xC040, 8, 8),  # Order 0: 8 times.
        alloc(0x16000, 16, 16),  # Order 1, and frames 22 and 23: 4 times.
        alloc(0x14000, 64, 64), free(0x14000),  # Order 2, and frames 20 to 23: twice.
        alloc(0x18000, 256, 256), alloc(0x100000, 512, 512),  # Orders 3 and 8: once.
        alloc(0x16800, 2048, 2048), alloc(0x12000, 2048, 2048), alloc(0x24000, 2048, 2048),  # None.
        free(0x1C000), free(0x20000), free(0x1A000),  # Unmatched twice, once, and not kept.
    ], page_size=65536).ended(slab=slab(16, 1024, 1024, 128, unmatched_frees=3))


@case("valid/")
def sampled_large_kmalloc() -> Case:
    """9.1, and 9, rule 3: a pair of events counts as one event does."""
    return sample_of([
        alloc(0x1C000, 4 * PAGE, 4 * PAGE, 0xC100), alloc(0x1C000, 9000, 4 * PAGE, 0xC200),  # 2.
    ]).ended(slab=slab(2, 18000, 8 * PAGE, 0))


@case("valid/")
def sampled_pages() -> Case:
    """9.1: a block is kept if it covers a kept frame, and one of a whole cell counts once."""
    return sample_of([
        pages(PAGE_ALLOC, 5, 0), pages(PAGE_FREE, 5, 0),  # 8 times 1 frame; 8 frees.
        pages(PAGE_ALLOC, 6, 0), pages(PAGE_FREE, 7, 0), pages(PAGE_ALLOC, 18, 1),  # Not kept.
        pages(PAGE_FREE, 12, 0),  # 8 frees, unmatched.
        pages(PAGE_ALLOC, 22, 1), pages(PAGE_FREE, 22, 0),  # 4 times 2; that free is not kept.
        pages(PAGE_ALLOC, 28, 2), pages(PAGE_FREE, 28, 2),  # Twice 4; 2 frees.
        pages(PAGE_ALLOC, 64, 3), pages(PAGE_ALLOC, 128, 5),  # Once 8, and once 32.
        pages(PAGE_ALLOC, 2**19, 19),
        old_pages(OLD_ALLOC, 0x5000, 4), old_pages(OLD_FREE, 0x6000, 4),  # They have no pfn.
        Event(0, PAGE_ALLOC, [ALL_ONES, 0]), old_pages(OLD_ALLOC, 0, 0),  # A failure each.
    ]).ended(page=page(16, 64, 16, frees=18, unmatched_frees=8, failures=2))


@case("valid/")
def sampled_cells() -> Case:
    """9.1: an event with a weight above 1 frees its cell. A frame has its allocation's weight."""
    return sample_of([
        pages(PAGE_ALLOC, 0, 4), pages(PAGE_FREE, 4, 0),  # Once 16 frames; not kept.
        pages(PAGE_FREE, 5, 0),  # 8 frees, of frames 0 to 7, once each.
        pages(PAGE_ALLOC, 12, 0),  # Frees 8 to 15, and takes 8 times 1.
        pages(PAGE_ALLOC, 20, 2), pages(PAGE_FREE, 23, 0),  # Twice 4; 8 frees, of all that.
        pages(PAGE_FREE, 22, 1),  # 4 frees, unmatched.
        pages(PAGE_ALLOC, 30, 0), pages(PAGE_FREE, 24, 3),  # 8 times 1; 1 free, of all that.
        pages(PAGE_ALLOC, 33, 0), pages(PAGE_ALLOC, 32, 3),  # 8 times 1; frees it, and takes 8.
        pages(PAGE_ALLOC, 40, 1), pages(PAGE_FREE, 40, 0, **OTHER),  # 4 times 2, all freed.
        pages(PAGE_ALLOC, 51, 0, **OTHER), pages(PAGE_FREE, 51, 0),  # 8 frees, matched.
    ]).ended(page=page(32, 64, 48, frees=29, unmatched_frees=4))


@case("valid/")
def sampled_probes() -> Case:
    """9.1: areas and per-CPU objects are not sampled, and moves count for nothing."""
    capture = sample_of([
        alloc(0x5000, PAGE, PAGE, kind=VMALLOC), alloc(0x7000, 2 * PAGE, 2 * PAGE, kind=VMALLOC),
        free(0x7000, KFREE_RCU), free(0x7000, VFREE),  # No slab event would be kept there.
        Event(0, PERCPU, [0x5040, 8, 8]), Event(0, PERCPU, [0x6040, 16, 16]),
        alloc(0xC040, 32, 32, kind=BULK_ALLOC), free(0xC040, KFREE_RCU),  # 8 times.
        free(0xC040, BULK_FREE), alloc(0xD040, 64, 64, kind=BULK_ALLOC),  # Matched; not kept.
        placed(PAGE_ALLOC, 5, 0), move(5, 12), placed(PAGE_FREE, 5, 0),  # 8 times, and freed.
        placed(PAGE_FREE, 12, 0),  # 8 frees, unmatched.
    ], possible_cpus=1)
    capture.add_json("layout", layout(64, (0, 128, ARRAY)))
    return capture.ended(slab=slab(8, 256, 256, 256), percpu=slab(2, 24, 24, 0),
                         vmalloc=slab(2, 3 * PAGE, 3 * PAGE, 2 * PAGE, unmatched_frees=0),
                         page=page(8, 8, 8, frees=16, unmatched_frees=8))


@case("valid/")
def sampled_most_bits() -> Case:
    """9.1: with 24 bits, even the largest block has a weight."""
    # Frame 2^24 folds to 2^24 + 2^21 + 2^17, which this seed cancels.
    return sample_of([
        pages(PAGE_ALLOC, 2**24, 18), pages(PAGE_ALLOC, 0, 18),  # 2^6 times; not kept.
        alloc(2**36 + 8, 8, 8), alloc(2**36 + PAGE, 8, 8),  # 2^24 times; not kept.
    ], {"bits": 24, "seed": "0xffffffffff220000"}).ended(
        slab=slab(2**24, 2**27, 2**27, 0), page=page(64, 2**24, 0))


@case("refused/")
def sampling_unstated() -> Case:
    """9.1: a mark that requires `sampling` with facts that lack it is refused."""
    capture = Capture(mark=SAMPLED_MARK)
    capture.add_chunk(note(100))
    return Case(whole(capture), REFUSED)


@case("refused/")
def sampling_and_more() -> Case:
    """11: an unknown feature is refused beside a known one too."""
    mark = {**MARK, "requires": ["sampling", "never-defined"]}
    return Case(whole(sample_of([note(1)], mark=mark)), REFUSED)


@case("damaged/")
def sampling_facts() -> Case:
    """3.2, 11: facts with a bad `sampling` are not used, so the earlier ones hold."""
    capture = sample_of([alloc(0x5040, 8, 8)])
    faults: list[Any] = [{"bits": 25, "seed": "0x0"}, {"bits": -1, "seed": "0x0"}, {"bits": 1},
                         {"seed": "0x0"}, {"bits": 1, "seed": 5}, {"bits": "1", "seed": "0x0"}, 1]
    for fault in faults:
        capture.add_json("facts", {"recording": {"sampling": fault}})
    return capture.case(SALVAGED, slab=slab(8, 64, 64, 0))


@case("damaged/")
def sampling_mark() -> Case:
    """9.1, 11: the facts make a capture a sample, even if its mark is missing."""
    capture = sample_of([alloc(0x5040, 8, 8)])
    capture.add_end()
    return capture.case(SALVAGED, capture.tar(without=capture.members[:1]), slab=slab(8, 64, 64, 0))


def sampled_segment(number: int, *events: Event) -> Capture:
    capture = Capture(KMALLOC, KFREE, mark=SAMPLED_MARK, facts={
        "target": {"page_size": PAGE},
        "recording": {"id": "one", "segment": number, "sampling": SAMPLING}})
    capture.add_history(checkpoint(100 * number))
    for time, event in enumerate(events, 100 * number + 1):
        event.time = time
    capture.add_chunk(*events)
    return capture


@case("segments/")
def sampled() -> Case:
    """9.1, 10: an allocation keeps its weight from one segment into the next."""
    captures = [sampled_segment(0, alloc(0x5040, 8, 8)),
                sampled_segment(1, free(0x5040), alloc(0xC000, 16, 16))]  # 8 times; twice.
    return together(WHOLE, [whole(one) for one in captures], captures, slab=slab(10, 96, 96, 64))


@case("segments/")
def sampled_barely_begun() -> Case:
    """10: a file that ends before its facts do is left out, even if its mark requires sampling."""
    first, second = sampled_segment(0, alloc(0x5040, 8, 8)), sampled_segment(1, free(0x5040))
    begun = second.tar()[:second.offset_of(second.members[1]) + BLOCK + 10]
    return together(SALVAGED, [whole(first), begun], [first], slab=slab(8, 64, 64, 0))
