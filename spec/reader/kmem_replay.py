"""Gives each event its names, its page and its meaning: sections 7 to 9."""

import functools
from fnmatch import fnmatchcase
from typing import Iterable, Iterator, NamedTuple

from kmem_chunks import Event
from kmem_description import INTEGER_KINDS, Schema, value_text
from kmem_encodings import Json
from kmem_history import History
from kmem_recording import Recording
from kmem_symbols import Place, Symbols

MEANINGS = {f"kmem:{name}": meaning for meaning, names in {
    "slab allocation": "kmalloc kmalloc_node kmem_cache_alloc kmem_cache_alloc_node",
    "slab free": "kfree kmem_cache_free",
    "page allocation": "mm_page_alloc",
    "page free": "mm_page_free mm_page_free_direct",
    "page repeat": "mm_page_free_batched mm_pagevec_free",
    "page fallback": "mm_page_alloc_extfrag",
}.items() for name in names.split()} | {
    "percpu:percpu_alloc_percpu": "percpu allocation",
    "percpu:percpu_free_percpu": "percpu free",
    "vmalloc:alloc_vmap_area": "range taken",
    "vmalloc:free_vmap_area_noflush": "range released",
    "kmem_probe:vmalloc": "vmalloc allocation",
    "kmem_probe:vfree": "vmalloc free",
    "kmem_probe:kfree_rcu": "deferred free",
    "kmem_probe:slab_alloc_bulk": "slab allocation",
    "kmem_probe:slab_free_bulk": "slab free",
    "kmem_probe:page_alloc_bulk": "page allocation",
    "kmem_probe:page_alloc_contig": "page allocation",
    "kmem_probe:page_move": "page move",
}
NEEDED = {"slab allocation": {"ptr", "bytes_req", "bytes_alloc"}, "slab free": {"ptr"},
          "page allocation": {"order"}, "page free": {"order"}, "page move": {"page", "new_page"},
          "vmalloc allocation": {"ptr", "bytes_req", "bytes_alloc"}, "vmalloc free": {"ptr"},
          "percpu allocation": {"ptr", "size"}, "percpu free": {"ptr"}, "deferred free": {"ptr"},
          "range taken": {"addr", "size"}, "range released": {"va_start"}}
ALLOCATORS = """
    alloc_pages alloc_pages_* alloc_page alloc_page_interleave alloc_page_vma
    alloc_frozen_pages* try_alloc_pages folio_alloc folio_alloc_mpol folio_alloc_node
    vma_alloc_folio get_free_page get_free_pages get_zeroed_page get_page_from_freelist rmqueue
    rmqueue_* steal_suitable_fallback try_to_claim_block prep_new_page post_alloc_hook
    alloc_contig_* alloc_frozen_contig_* split_free_pages split_map_pages allocate_slab
    alloc_slab_page new_slab new_slab_objects slab_alloc slab_alloc_node kmem_cache_alloc*
    kmem_cache_zalloc kmem_cache_charge kmem_cache_prefill_sheaf kmem_cache_refill_sheaf kmalloc
    kmalloc_array* kmalloc_cache* kmalloc_flags kmalloc_large* kmalloc_node* kmalloc_nolock
    kmalloc_order* kmalloc_trace kmalloc_track_caller do_kmalloc* kzalloc* kcalloc* krealloc
    krealloc_node_align do_krealloc kvmalloc* kvrealloc* refill_objects* refill_sheaf
    prefill_sheaf_pfmemalloc alloc_empty_sheaf alloc_full_sheaf alloc_from_pcs*
    alloc_from_new_slab pcs_replace_empty_main alloc_slab_obj_exts memcg_alloc_slab_cgroups
    memcg_alloc_page_obj_cgroups memcg_slab_post_alloc_hook slab_post_alloc_hook kmem_getpages
    cache_grow* cache_alloc cache_alloc_node cache_alloc_refill do_cache_alloc fallback_alloc
    alternate_node_alloc slob_alloc* slob_new_pages"""
PERCPU_ALLOCATORS = "pcpu_alloc alloc_percpu* alloc_reserved_percpu"
RANGE_TAKERS = "alloc_vmap_area get_vm_area_node"
PAGE_GIVERS = "vmalloc* vzalloc* vcalloc vrealloc* kvmalloc* kvrealloc*"
TRACER = """
    perf_trace_* trace_event_raw_event_* traceiter_* ftrace_raw_event_*
    trace_event_buffer_commit trace_buffer_unlock_commit* ftrace_trace_stack trace_stack
    stacktrace_trigger event_triggers_*call trace_mm_page_alloc trace_kmalloc
    trace_kmem_cache_alloc set_page_owner* save_stack save_stack_trace* stack_trace_save*
    arch_stack_walk kmemleak_alloc* kmemleak_vmalloc create_object set_track*
    alloc_debug_processing kasan_* kfence_alloc kfence_guarded_alloc"""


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


@functools.cache
def is_among(name: str, patterns: str) -> bool:
    bare = name.lstrip("_.").partition(".")[0].removesuffix("_noprof")
    return any(fnmatchcase(bare, pattern) for pattern in patterns.split())


def meaning_of(schema: Schema) -> str:
    meaning = MEANINGS.get(schema.name, "")
    integers = {field["name"] for field in schema.fields if field["kind"] in INTEGER_KINDS}
    if meaning.startswith("page") and not integers & {"pfn", "page"}:
        return ""
    if meaning == "page move" and "pfn" in integers:
        return ""
    return meaning if NEEDED.get(meaning, set()) <= integers else ""


def integer(event: Event, name: str) -> int | None:
    value = event.fields.get(name)
    return value if isinstance(value, int) else None


def gfp_text(event: Event) -> str | None:
    value = event.fields.get("gfp_flags")
    if isinstance(value, int):
        names = event.schema.by_name["gfp_flags"].get("names")
        return hex(value) if names is None else value_text(value, names)
    return value if isinstance(value, str) and value else None


def has_no_page(event: Event) -> bool:
    """Rule 1, for page events."""
    pfn = integer(event, "pfn")
    if pfn is not None and ~pfn % 256 ** event.schema.by_name["pfn"]["size"] == 0:
        return True
    return integer(event, "page") == 0


class Explained(NamedTuple):
    """An event with all that the capture says about it."""
    event: Event
    meaning: str
    comm: str | None
    cgroup: str | None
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


def percpu_caller(call_site: Place | None, stack: list[Place]) -> Place | None:
    """Rule 13."""
    def is_inside(place: Place) -> bool:
        return bool(place.symbol and is_among(place.symbol.name, PERCPU_ALLOCATORS))

    if (call_site and not is_inside(call_site)) or not stack or not is_inside(stack[0]):
        return call_site
    return next((place for place in stack if not is_inside(place)), call_site)


def range_caller(stack: list[Place]) -> tuple[Place | None, bool]:
    """Rule 16: the call site, and whether the range is a mapping."""
    has_pages = False
    for depth, place in enumerate(stack):
        name = place.symbol.name if place.symbol else ""
        if is_among(name, PAGE_GIVERS):
            has_pages = True
        elif not is_among(name, RANGE_TAKERS):
            return (place, False) if has_pages else (None, depth > 0)
    return None, False


def pfn_and_page(event: Event, layout: Json | None) -> tuple[int | None, int | None]:
    if has_no_page(event):
        return None, None
    pfn, page = integer(event, "pfn"), integer(event, "page")
    if pfn is not None:
        return pfn, pfn_to_page(layout, pfn) or page
    return None if page is None else page_to_pfn(layout, page), page


def kernel_frames(event: Event, symbols: Symbols) -> list[Place]:
    """Without the tracepoint's own."""
    stack = [symbols.kernel_place(address, event.time, is_return=depth > 0)
             for depth, address in enumerate(event.kernel_stack)]
    while stack and (symbol := stack[0].symbol) and is_among(symbol.name, TRACER):
        del stack[0]
    return stack


def own_place(event: Event, symbols: Symbols) -> Place | None:
    """That of its `call_site`, or of a sample's `ip`."""
    if address := integer(event, "call_site"):
        return symbols.kernel_place(address, event.time)
    if event.schema.tracepoint or not (address := integer(event, "ip")):
        return None
    mode = integer(event, "cpumode") or 0
    if mode == 1:
        return symbols.kernel_place(address, event.time)
    if mode >= 3:
        return Place(address)
    return symbols.user_place(address, event.task.pid, event.time)


def replay(recording: Recording) -> Iterator[Explained]:
    return explain(recording.events(), recording, recording.history)


def explain(events: Iterable[Event], recording: Recording, history: History) -> Iterator[Explained]:
    symbols = Symbols(recording, history)
    meanings = {id(schema): meaning_of(schema) for schema in recording.schemas.values()}
    for event in events:
        meaning = meanings[id(event.schema)]
        kernel = kernel_frames(event, symbols)
        user = [symbols.user_place(address, event.task.pid, event.time, is_return=depth > 0)
                for depth, address in enumerate(event.user_stack)]
        callsite = own_place(event, symbols)
        if callsite is None and meaning == "page allocation":
            callsite = page_caller(kernel)
        if meaning == "percpu allocation":
            callsite = percpu_caller(callsite, kernel)
        if meaning == "range taken":
            callsite, is_mapping = range_caller(kernel)
            meaning = "" if is_mapping or integer(event, "failed") else meaning
        yield Explained(event, meaning, history.comm(event.task.tid, event.time),
                        history.cgroup(event.task.pid, event.time), kernel + user, callsite,
                        gfp_text(event), *pfn_and_page(event, recording.layout))
