"""Areas, per-CPU objects and probe events: section 3.10, and rules 13 to 15 of section 9."""

from builder import Case, case, layout
from cases_counting import (CACHE_ALLOC, ORDER, PAGE, PAGE_ALLOC, PAGE_FREE, PFN, PTR, SIZES,
                            STRUCT_PAGE, alloc, capture_of, free, page, pages, slab)
from events import Event, Frame, field, schema
from wire import Json

ARRAY = 0xFFFFEA0000000000
VMALLOC = schema(10, "kmem_probe:vmalloc", PTR, *SIZES, field("call_site"), address_field=0)
VFREE = schema(11, "kmem_probe:vfree", PTR, address_field=0)
KFREE_RCU = {**VFREE, "id": 12, "name": "kmem_probe:kfree_rcu"}
BULK_ALLOC = {**VMALLOC, "id": 13, "name": "kmem_probe:slab_alloc_bulk"}
BULK_FREE = {**VFREE, "id": 14, "name": "kmem_probe:slab_free_bulk"}
BULK_PAGE = schema(15, "kmem_probe:page_alloc_bulk", STRUCT_PAGE, ORDER, address_field=0)
CONTIG = schema(16, "kmem_probe:page_alloc_contig", PFN, ORDER, address_field=0)
MOVE = schema(17, "kmem_probe:page_move", STRUCT_PAGE, field("new_page", pointer=True),
              address_field=0)
PERCPU = schema(18, "percpu:percpu_alloc_percpu", PTR, field("size"), field("bytes_alloc"),
                address_field=0)
OLD_PERCPU = schema(19, "percpu:percpu_alloc_percpu", PTR, field("size"), address_field=0)
PERCPU_FREE = {**VFREE, "id": 20, "name": "percpu:percpu_free_percpu"}


def placed(kind: Json, pfn: int, order: int) -> Event:
    return pages(kind, pfn, order, page=ARRAY + 64 * pfn)


def move(old: int, new: int) -> Event:
    return Event(0, MOVE, [ARRAY + 64 * old, ARRAY + 64 * new], pfn=old, page=ARRAY + 64 * old)


@case("valid/")
def areas() -> Case:
    """9, rule 13: areas are followed apart from slab objects, even at one address."""
    return capture_of([
        alloc(0xA000, 5000, 8192, kind=VMALLOC), alloc(0xA000, 5, 8), free(0xA000),
        alloc(0xD000, 1, PAGE, kind=VMALLOC), free(0xD000, VFREE), free(0xD000, VFREE),
        alloc(0, 9000, 3 * PAGE, kind=VMALLOC),
    ]).ended(slab=slab(1, 5, 8, 8),
             vmalloc=slab(2, 5001, 3 * PAGE, PAGE, failures=1, unmatched_frees=1))


@case("valid/")
def percpu_objects() -> Case:
    """9, rule 13: a size counts for each possible CPU, and the stack can give the call site."""
    stack = [Frame(0x1010, "pcpu_alloc", 0x10), Frame(0x1110, "__alloc_percpu", 0x10),
             Frame(0x1210, "port_new", 0x10)]
    capture = capture_of([
        Event(0, PERCPU, [0x100, 8, 80]),  # Asks for 64.
        Event(0, OLD_PERCPU, [0x200, 16], kernel=stack, callsite="port_new+0x10"),  # 128.
        free(0x100, PERCPU_FREE),
    ], cpus=[0, 1], possible_cpus=8)
    capture.add_symbols("1000 T pcpu_alloc", "1100 T __alloc_percpu", "1200 T port_new",
                        "1300 T _etext")
    return capture.ended(percpu=slab(2, 192, 208, 80))


@case("valid/")
def bulk_and_deferred_frees() -> Case:
    """9, rule 14: kfree_rcu ends a lifetime, and one real free may follow."""
    return capture_of([
        alloc(0xA000, 5, 8), free(0xA000, KFREE_RCU), free(0xA000, BULK_FREE),
        free(0xA000),  # Unmatched.
        alloc(0xB000, 10, 16), free(0xB000, KFREE_RCU),
        alloc(0xB000, 20, 32, kind=CACHE_ALLOC),  # Infers no free, and stays.
        free(0xC000, KFREE_RCU),  # Nothing.
        alloc(0xD000, 64, 64, kind=BULK_ALLOC), alloc(0xD040, 64, 64, kind=BULK_ALLOC),
        free(0xD000, BULK_FREE),
        alloc(0xE000, PAGE, PAGE, kind=VMALLOC), free(0xE000, KFREE_RCU), free(0xE000, VFREE),
    ]).ended(slab=slab(5, 163, 184, 88, unmatched_frees=1),
             vmalloc=slab(1, PAGE, PAGE, PAGE, unmatched_frees=0))


@case("valid/")
def moved_pages() -> Case:
    """9, rule 15: a moved folio stays outstanding until it is freed at its new place."""
    capture = capture_of([
        placed(PAGE_ALLOC, 1, 0), move(1, 2), placed(PAGE_FREE, 1, 0),  # Stays, at 2.
        placed(PAGE_ALLOC, 8, 2), placed(PAGE_ALLOC, 16, 2), move(8, 16),
        placed(PAGE_FREE, 8, 2),  # The block from 8 is at 16, and the one that was there is freed.
        placed(PAGE_FREE, 18, 1),  # Frees 2 of it.
        placed(PAGE_FREE, 8, 0),  # Unmatched.
        move(40, 41), placed(PAGE_FREE, 40, 0),  # From before the recording.
        placed(CONTIG, 64, 3), placed(PAGE_FREE, 65, 0),
        Event(0, BULK_PAGE, [ARRAY + 64 * 99, 0], pfn=99, page=ARRAY + 64 * 99),
        Event(0, BULK_PAGE, [0x40, 0], page=0x40),  # It has no pfn.
    ])
    capture.add_json("layout", layout(64, (0, 128, ARRAY)))
    return capture.ended(page=page(5, 18, 7, frees=6, unmatched_frees=1))


@case("valid/")
def vmalloc_ranges() -> Case:
    """9, rule 16: without probe events, a range is an area unless it failed or is a mapping."""
    taken = schema(0, "vmalloc:alloc_vmap_area", field("addr"), field("size"), field("failed"))
    released = schema(1, "vmalloc:free_vmap_area_noflush", field("va_start"))
    names = ["alloc_vmap_area", "__get_vm_area_node", "__vmalloc_node_range_noprof", "vzalloc",
             "table_new", "ioremap", "_etext"]

    def stack(*frames: int) -> list[Frame]:
        return [Frame(0x1010 + 0x100 * frame, names[frame], 0x10) for frame in frames]

    capture = capture_of([
        Event(0, taken, [0xA000, 3 * PAGE, 0], kernel=stack(0, 1, 2, 3, 4),
              callsite="table_new+0x10"),
        Event(0, taken, [0xF000, 9 * PAGE, 0], kernel=stack(0, 1, 5, 4)),
        Event(0, taken, [0x20000, 2 * PAGE, 1]), Event(0, taken, [0x30000, 2 * PAGE, 0]),
        Event(0, released, [0x30000]), Event(0, released, [0xF000]),
    ])
    capture.add_symbols(*(f"{0x1000 + 0x100 * at:x} T {name}" for at, name in enumerate(names)))
    return capture.ended(vmalloc=slab(2, 3 * PAGE, 3 * PAGE, PAGE, failures=0, unmatched_frees=1))
