"""Pages and the counting rules: sections 7 and 9. The sums are worked out in the comments."""

from typing import Any

from builder import NO_PAGE_SIZE, Capture, Case, case, layout
from events import Event, Frame, field, schema
from wire import ALL_ONES, UNKNOWN_CPU, Json

PAGE = 4096
PTR, PFN, STRUCT_PAGE = field("ptr", pointer=True), field("pfn"), field("page", pointer=True)
SIZES, ORDER = (field("bytes_req"), field("bytes_alloc")), field("order", size=4)
KMALLOC = schema(0, "kmem:kmalloc", PTR, *SIZES, field("call_site"), address_field=0)
KFREE = schema(1, "kmem:kfree", PTR, address_field=0)
CACHE_ALLOC = {**KMALLOC, "id": 2, "name": "kmem:kmem_cache_alloc"}
CACHE_FREE = {**KFREE, "id": 3, "name": "kmem:kmem_cache_free"}
PAGE_ALLOC = schema(4, "kmem:mm_page_alloc", PFN, ORDER, address_field=0)
PAGE_FREE = {**PAGE_ALLOC, "id": 5, "name": "kmem:mm_page_free"}
OLD_ALLOC = schema(6, "kmem:mm_page_alloc", STRUCT_PAGE, ORDER, address_field=0)
OLD_FREE = {**OLD_ALLOC, "id": 7, "name": "kmem:mm_page_free_direct"}


def alloc(ptr: int, requested: int, allocated: int, site: int = 0xC100, kind: Json = KMALLOC,
          **keys: Any) -> Event:
    return Event(0, kind, [ptr, requested, allocated, site], callsite=hex(site), **keys)


def free(ptr: int, kind: Json = KFREE, **keys: Any) -> Event:
    return Event(0, kind, [ptr], **keys)


def pages(kind: Json, pfn: int, order: int, **keys: Any) -> Event:
    return Event(0, kind, [pfn, order], pfn=pfn, **keys)


def old_pages(kind: Json, page: int, order: int, pfn: int | None = None) -> Event:
    return Event(0, kind, [page, order], page=page or None, pfn=pfn)


def capture_of(*chunks: list[Event], **target: Any) -> Capture:
    """Gives the events their times, in order."""
    events = [event for chunk in chunks for event in chunk]
    for time, event in enumerate(events, 1):
        event.time = time
    capture = Capture(*{event.schema["id"]: event.schema for event in events}.values(),
                      facts={"target": {"page_size": PAGE, **target}})
    for chunk in chunks:
        capture.add_chunk(*chunk)
    return capture


def slab(allocations: int, requested: int, allocated: int, freed: int, **more: int) -> Json:
    return {"allocations": allocations, "bytes_requested": requested, "bytes_allocated": allocated,
            "bytes_wasted": allocated - requested, "bytes_freed": freed,
            "bytes_outstanding": allocated - freed, **more}


def page(allocations: int, allocated: int, freed: int, size: int = PAGE, **more: int) -> Json:
    """`allocated` and `freed` count frames."""
    return {"allocations": allocations, "bytes_allocated": allocated * size,
            "bytes_freed": freed * size, "bytes_outstanding": (allocated - freed) * size, **more}


@case("valid/")
def slab_lifetimes() -> Case:
    """9, rules 1 and 2: failures, zero sizes, inferred frees and unmatched frees."""
    return capture_of([
        alloc(0, 1000, 1024), alloc(0x10, 0, 0), alloc(0x10, 0, 0), free(0), free(0x10),
        free(0xA000),  # Unmatched.
        alloc(0xA000, 5, 8), alloc(0xB000, 10, 16, kind=CACHE_ALLOC), alloc(0xC000, 20, 32),
    ], [
        free(0xA000, CACHE_FREE), free(0xA000),  # Frees 8; unmatched.
        alloc(0xB000, 50, 64), free(0xB000),  # Infers a free of 16; frees 64.
    ]).ended(slab=slab(4, 85, 120, 88, failures=1, inferred_frees=1, unmatched_frees=2))


@case("valid/")
def large_kmallocs() -> Case:
    """9, rule 3: a kmalloc of over two pages that fires twice counts once, as the second."""
    big, two = 4 * PAGE, 2 * PAGE
    return capture_of([
        alloc(0x10000, big, big, 0xC100), alloc(0xF000, 8, 8, tid=43),
    ], [
        alloc(0x10000, 9000, big, 0xC200),  # A pair, across chunks.
        alloc(0x10000, big, big, 0xC300),  # Not of that pair: inferred free 1.
        alloc(0x20000, big, big, 0xC100), alloc(0x20000, big, big, 0xC100),  # One site: 2.
        alloc(0x30000, big, big, 0xC100), alloc(0x30000, big, big, 0xC200, tid=43),  # 3.
        alloc(0x40000, two, two, 0xC100), alloc(0x40000, two, two, 0xC200),  # Too small: 4.
        alloc(0x50000, big, big, 0xC100), free(0x50000), alloc(0x50000, big, big, 0xC200),
        alloc(0x60000, big, big, 0xC100), alloc(0x60000, big, 2 * big, 0xC200),  # Sizes: 5.
        alloc(0x70000, big, big, 0xC100, CACHE_ALLOC),
        alloc(0x70000, big, big, 0xC200, CACHE_ALLOC),  # No kmalloc: 6.
    ]).ended(slab=slab(15, 8 + 9000 + 11 * big + 2 * two, 8 + 13 * big + 2 * two, 6 * big + two,
                       inferred_frees=6))


@case("valid/")
def large_pages() -> Case:
    """9: sizes follow the target's page size, both of pages and of a large kmalloc."""
    size = 65536
    return capture_of([
        alloc(0x100000, size, size, 0xC100), alloc(0x100000, size, size, 0xC200),
        alloc(0x200000, 4 * size, 4 * size, 0xC100), alloc(0x200000, 4 * size, 4 * size, 0xC200),
        pages(PAGE_ALLOC, 8, 1),
    ], page_size=size).ended(slab=slab(3, 6 * size, 6 * size, size, inferred_frees=1),
                             page=page(1, 2, 0, size))


@case("valid/")
def address_field() -> Case:
    """3.3: the choice of the address field, or of none, changes only the encoding."""
    kmalloc, kfree, page_alloc = ({**kind, "address_field": None}
                                  for kind in (KMALLOC, KFREE, PAGE_ALLOC))
    by_page = schema(8, "kmem:mm_page_alloc", STRUCT_PAGE, PFN, ORDER, address_field=0)
    big = 4 * PAGE
    return capture_of([
        alloc(0xA000, 5, 8, kind=kmalloc), alloc(0xB000, 5, 16, kind=kmalloc),
        alloc(0xA000, 5, 32, kind=kmalloc), free(0xB000, kfree),  # Infers 8; frees 16.
        alloc(0x10000, big, big, 0xC100, kmalloc), alloc(0x10000, big, big, 0xC200, kmalloc),
        alloc(0x20000, big, big, 0xC100, kmalloc), free(0x20000, kfree),
        alloc(0x20000, big, big, 0xC200, kmalloc),
        pages(page_alloc, 8, 0), Event(0, by_page, [0x1234, 8, 2], pfn=8, page=0x1234),
        Event(0, by_page, [0, 8, 0]),
    ]).ended(slab=slab(6, 15 + 3 * big, 56 + 3 * big, 24 + big, inferred_frees=1),
             page=page(2, 5, 1, failures=1))


@case("valid/")
def cpus_and_nodes() -> Case:
    """9, rule 9: ping-pong and cross-node allocations. What is unknown counts as neither."""
    kinds = [schema(number, name, PTR, *SIZES, field("node", "signed", size=4), address_field=0)
             for number, name in [(8, "kmem:kmalloc_node"), (9, "kmem:kmem_cache_alloc_node")]]
    return capture_of([
        *(Event(0, kinds[cpu % 2], [ptr, 8, 8, node], cpu=cpu) for ptr, cpu, node in [
            (0xA0, 0, -1), (0xB0, 0, 0), (0xC0, 0, 2), (0xD0, 5, 2), (0xE0, 5, 0), (0xF0, 7, 0),
            (0x100, UNKNOWN_CPU, 2)]),  # 0xc0 and 0xe0 cross.
        free(0xA0, cpu=1), free(0xB0), free(0xC0, cpu=UNKNOWN_CPU), free(0x100),  # One ping-pong.
        alloc(0xD0, 8, 8),  # An inferred free is no free event.
    ], nodes=[{"id": 2, "cpus": [5]}, {"id": 0, "cpus": [0, 1]}]).ended(
        slab=slab(8, 64, 64, 40, inferred_frees=1, pingpong=1, cross_node=2))


@case("valid/")
def other_tasks() -> Case:
    """9, rule 6: other tasks' events end lifetimes and enter no total."""
    other: Json = {"pid": -1, "tid": -1, "task_flags": 1}
    return capture_of([
        alloc(0xA0, 8, 8), alloc(0xB0, 16, 16), alloc(0xC0, 32, 32),
        free(0xA0, cpu=1, **other), alloc(0xB0, 64, 64, **other),  # Frees 8; infers 16.
        free(0xB0),  # Of another's object, and so matched.
        alloc(0, 8, 8, **other), free(0xF0, **other),
        pages(PAGE_ALLOC, 16, 2), pages(PAGE_FREE, 16, 0, **other),
        pages(PAGE_ALLOC, 18, 0, **other), pages(PAGE_FREE, 18, 0),
        pages(PAGE_FREE, 99, 0, **other),
    ]).ended(slab=slab(3, 56, 56, 24, inferred_frees=1, pingpong=1), page=page(1, 4, 2, frees=1))


@case("valid/")
def no_meaning() -> Case:
    """9: an event with another name, or without a needed field, counts for nothing."""
    return capture_of([
        alloc(0xA0, 8, 8), free(0xA0, {**KFREE, "name": "test:kfree"}),
        Event(0, schema(8, "kmem:kmalloc", PTR, field("bytes_req")), [0xA0, 8]),
        Event(0, schema(9, "kmem:kfree", field("ptr", "string")), ["0xa0"]),
        Event(0, schema(10, "kmem:mm_page_alloc", PFN), [5], pfn=5),
    ]).ended(slab=slab(1, 8, 8, 0))


@case("valid/")
def page_lifetimes() -> Case:
    """9, rules 1 and 4: pages are followed frame by frame, and a failure has its field's width."""
    narrow = schema(8, "kmem:mm_page_alloc", field("pfn", size=4), ORDER, address_field=0)
    repeats = [schema(number, f"kmem:{name}", PFN, ORDER) for number, name in enumerate(
        ["mm_page_free_batched", "mm_pagevec_free", "mm_page_alloc_extfrag"], 9)]
    return capture_of([
        Event(0, PAGE_ALLOC, [ALL_ONES, 9]), Event(0, narrow, [2**32 - 1, 3]),
        Event(0, PAGE_FREE, [ALL_ONES, 0]),
        pages(PAGE_ALLOC, 2**32 - 1, 0), pages(PAGE_ALLOC, 0, 0), pages(PAGE_ALLOC, 16, 3),
        *(pages(kind, 16, 0) for kind in repeats),
        pages(PAGE_FREE, 18, 1), pages(PAGE_FREE, 18, 0),  # Frees 18 and 19; unmatched.
        pages(PAGE_FREE, 16, 2),  # Frees 16 and 17.
        pages(PAGE_ALLOC, 22, 2),  # Infers a free of 22 and 23.
        pages(PAGE_FREE, 21, 1),  # Frees a frame of each of two blocks.
    ]).ended(page=page(4, 14, 8, frees=4, unmatched_frees=1, failures=2))


@case("valid/")
def page_orders() -> Case:
    """9, rule 4: an order above 18 counts only in a failure."""
    return capture_of([
        pages(PAGE_ALLOC, 0, 18), pages(PAGE_ALLOC, 0, 19), pages(PAGE_FREE, 0, 19),
        Event(0, PAGE_ALLOC, [ALL_ONES, 19]),
    ]).ended(page=page(1, 2**18, 0, failures=1))


@case("valid/")
def page_layout() -> Case:
    """7: both conversions, by the first range that fits of the last layout."""
    low, high = 0xFFFFEA0000000000, 0xC0000000
    both = schema(8, "kmem:mm_page_alloc", STRUCT_PAGE, PFN, ORDER, address_field=1)
    capture = capture_of([
        pages(PAGE_ALLOC, 0x100, 2, page=low), old_pages(OLD_FREE, low + 56, 0, 0x101),
        pages(PAGE_ALLOC, 0x10F, 0, page=low + 15 * 56),
        pages(PAGE_ALLOC, 0x110, 0, page=high + 56),
        pages(PAGE_ALLOC, 0xFF, 0), pages(PAGE_ALLOC, 0x113, 0),
        old_pages(OLD_FREE, high, 0, 0x10F), old_pages(OLD_ALLOC, low + 57, 0),
        old_pages(OLD_ALLOC, low + 16 * 56, 0), old_pages(OLD_ALLOC, low - 56, 0),
        Event(0, both, [0x1234, 0x108, 0], pfn=0x108, page=low + 8 * 56),
        Event(0, both, [0x1234, 0x500, 0], pfn=0x500, page=0x1234), Event(0, both, [0, 0, 9]),
    ])
    capture.add_json("layout", layout(64, (0, 2**20, 0x1000)))
    capture.add_json("layout", layout(56, (0x100, 16, low), (0x10F, 4, high)))
    return capture.ended(page=page(10, 13, 2, frees=2, failures=1))


@case("valid/")
def pages_by_pointer() -> Case:
    """9, rule 4: with no pfn, a block is followed whole by its `page`."""
    return capture_of([
        old_pages(OLD_ALLOC, 0x1000, 2), old_pages(OLD_ALLOC, 0x2000, 1),
        old_pages(OLD_ALLOC, 0, 0), old_pages(OLD_FREE, 0, 0),
        old_pages(OLD_FREE, 0x1020, 0), old_pages(OLD_FREE, 0x1000, 0),  # Unmatched; frees 4.
        old_pages(OLD_ALLOC, 0x2000, 0),  # Infers a free of 2.
        pages(PAGE_FREE, 0x2000, 0),  # A pfn is no pointer: unmatched.
    ]).ended(page=page(3, 7, 6, frees=3, unmatched_frees=2, failures=1))


@case("valid/")
def no_page_size() -> Case:
    """A reader must not take the page size from its own machine. Rule 3 then takes 4096."""
    return capture_of([
        pages(PAGE_ALLOC, 8, 1), pages(PAGE_FREE, 9, 0),
        alloc(0x10000, 9000, 16384, 0xC100), alloc(0x10000, 9000, 16384, 0xC200),
    ], page_size=None).ended(slab=slab(1, 9000, 16384, 0),
                             page={"allocations": 1, "frees": 1, **NO_PAGE_SIZE})


@case("valid/")
def text_import() -> Case:
    """9: in an import from text, `gfp_flags` is a string, and unknown if empty."""
    kind = schema(0, "kmem:kmem_cache_alloc", PTR, *SIZES, field("gfp_flags", "string"),
                  field("name", "string"), address_field=0)
    return capture_of([
        Event(0, kind, [0xA0, 8, 8, "GFP_KERNEL|__GFP_ZERO", "filp"], gfp="GFP_KERNEL|__GFP_ZERO"),
        Event(0, kind, [0xB0, 8, 8, "", ""]),
    ]).ended(slab=slab(2, 16, 16, 0))


@case("valid/")
def page_callers() -> Case:
    """9, rule 7: a page's caller is the first frame outside the allocators."""
    functions = ["__alloc_pages", "alloc_pages_noprof", "__alloc_frozen_pages_noprof",
                 "__folio_alloc", "vma_alloc_folio", "__get_free_pages", "get_zeroed_page",
                 "alloc_page_buffers", "do_fault", "_etext"]
    starts = {name: 0x1000 + 0x100 * index for index, name in enumerate(functions)}

    def called(caller: str | None, *stack: str) -> Event:
        return pages(PAGE_ALLOC, 1, 0, callsite=caller and f"{caller}+0x10",
                     kernel=[Frame(starts[name] + 0x10, name, 0x10) for name in stack])

    capture = capture_of([
        called("do_fault", *functions[:7], "do_fault"),
        called("alloc_page_buffers", "__alloc_pages", "alloc_page_buffers", "do_fault"),
        called("do_fault", "__alloc_pages", "do_fault", "__folio_alloc", "alloc_page_buffers"),
        called(None), called(None, "__alloc_pages", "__folio_alloc"),
        called(None, "do_fault", "__alloc_pages", "alloc_page_buffers"),
        pages(PAGE_ALLOC, 1, 0, callsite="0x900",
              kernel=[Frame(0x1010, "__alloc_pages", 0x10), Frame(0x900)])])
    capture.add_symbols(*(f"{start:x} T {name}" for name, start in starts.items()))
    return capture.ended(page=page(7, 7, 6))
