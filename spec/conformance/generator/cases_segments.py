"""Several files that are read as one: section 10."""

from typing import Any, Sequence

from builder import (NOTE, REFUSED, SALVAGED, SITE, WHOLE, Capture, Case, case, layout, note,
                     output, site, spoil)
from cases_counting import KFREE, KMALLOC, PAGE_ALLOC, page, slab
from cases_objects import APP, APP_ID, START, described, mapped
from events import Event, Frame
from wire import BLOCK, Json, checkpoint, loss, name, task_exit


def segment(number: int | None, *schemas: Json, recording: str = "one") -> Capture:
    return Capture(*schemas, facts={"target": {"page_size": 4096},
                                    "recording": {"id": recording, "segment": number}})


def named_segment(number: int) -> Capture:
    """One event, at 100 * number + 10. A record follows it, so no gap can come before it."""
    capture, start = segment(number), 100 * number
    capture.add_history(checkpoint(start), name(start, 42, 42, f"s{number}"),
                        task_exit(start + 20, 7, 7))
    capture.add_chunk(note(start + 10, comm=f"s{number}"))
    return capture


def whole(capture: Capture) -> bytes:
    capture.add_end()
    return capture.tar()


def together(status: int, files: list[bytes], captures: Sequence[Capture], exact: bool = True,
             **figures: Any) -> Case:
    """`captures` are those whose events a reader must show, in that order."""
    events = [event for capture in captures for event in capture.expected]
    return Case(files, status, {**output(events, **figures), "lost_is_exact": exact})


@case("segments/")
def lifetimes() -> Case:
    """10: segments go by their numbers, and objects and pages live on from one to the next."""
    first, second = (segment(number, KMALLOC, KFREE, PAGE_ALLOC) for number in (9, 10))
    first.add_history(checkpoint(0), name(0, 42, 42, "old"), name(0, 7, 7, "gone"), loss(0, 0, 2))
    first.add_chunk(Event(1, KMALLOC, [0xA0, 8, 8, 0], comm="old"),
                    Event(2, KMALLOC, [0xB0, 10, 16, 0], tid=7, comm="gone"),
                    Event(3, PAGE_ALLOC, [16, 1], pfn=16, comm="old"))
    second.add_history(checkpoint(10), name(10, 42, 42, "new"), loss(10, 0, 3))
    second.add_chunk(Event(11, KFREE, [0xA0], tid=7),  # Frees 8.
                     Event(12, PAGE_ALLOC, [17, 0], pfn=17, comm="new"))  # Infers a free of 17.
    return together(WHOLE, [whole(second), whole(first)], [first, second], lost=5,
                    slab=slab(2, 18, 24, 8), page=page(2, 3, 1))


@case("segments/")
def elf_shared() -> Case:
    """10: schemas, listings, objects and the last layout serve every segment."""
    first, second = segment(0, NOTE, PAGE_ALLOC), segment(1, NOTE, SITE)
    first.add_json("layout", layout(64, (0, 16, 0x1000)))
    first.add_symbols("c100 T vfs_read", "c200 T _etext")
    first.add_history(checkpoint(0), mapped(0, 42, APP_ID))
    first.add_chunk(note(1, user=[Frame(START + 0x110, "main", 0x10)]),
                    Event(2, PAGE_ALLOC, [1, 0], pfn=1, page=0x2040))
    second.add_json("layout", layout(64, (0, 16, 0x2000)))
    second.add_whole_object(described(APP_ID), APP)
    second.add_history(checkpoint(10))
    second.add_chunk(site(11, 0xC110, "vfs_read+0x10"), note(12, user=[Frame(START + 0x110)]))
    return together(WHOLE, [whole(first), whole(second)], [first, second], page=page(1, 1, 0))


@case("segments/")
def missing() -> Case:
    """10: a segment that was not given is a loss of unknown size, and no damage."""
    captures = [named_segment(0), named_segment(2)]
    return together(WHOLE, [whole(capture) for capture in captures], captures, exact=False)


@case("segments/")
def cut_first() -> Case:
    """10: a segment that is cut short before another is a loss of unknown size."""
    first, second = named_segment(0), named_segment(1)
    return together(SALVAGED, [first.tar(), whole(second)], [first, second], exact=False)


@case("segments/")
def cut_last() -> Case:
    """10: the last segment may be cut short with no loss."""
    first, second = named_segment(0), named_segment(1)
    return together(SALVAGED, [whole(first), second.tar()], [first, second])


@case("segments/")
def damaged_end() -> Case:
    """3.7, 10: a segment whose end member is damaged is cut short."""
    first, second = named_segment(0), named_segment(1)
    spoil(first.add_end())
    return together(SALVAGED, [first.tar(), whole(second)], [first, second], exact=False)


@case("segments/")
def damaged_history() -> Case:
    """10: names do not go on into a segment that has lost its history."""
    first, second = named_segment(0), segment(1)
    spoil(second.add_history(checkpoint(100), name(100, 42, 42, "lost")))
    second.add_chunk(note(110))
    return together(SALVAGED, [whole(first), whole(second)], [first, second])


@case("segments/")
def barely_begun() -> Case:
    """10: a file that ends before its facts do is left out."""
    first, second = named_segment(0), named_segment(1)
    begun = second.tar()[:second.offset_of(second.members[1]) + BLOCK + 10]
    return together(SALVAGED, [whole(first), begun], [first])


def refused_after_first(capture: Capture) -> Case:
    return Case([whole(segment(0)), whole(capture)], REFUSED)


@case("segments/")
def other_recording() -> Case:
    """10: segments of different recordings are refused."""
    return refused_after_first(segment(1, recording="two"))


@case("segments/")
def number_twice() -> Case:
    """10: two segments with one number are refused."""
    return refused_after_first(segment(0))


@case("segments/")
def no_number() -> Case:
    """10: a capture that is no segment is refused among others."""
    return refused_after_first(segment(None))


@case("segments/")
def other_schema() -> Case:
    """10: segments that give one id two schemas are refused."""
    return refused_after_first(segment(1, {**NOTE, "name": "test:other"}))
