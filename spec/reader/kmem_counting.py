"""The counting rules: section 9, with the weights of 9.1 and the freed findings of 3.11."""

import bisect
from collections import Counter
from typing import Iterable, NamedTuple

from kmem_chunks import Event
from kmem_encodings import Json
from kmem_replay import Explained, integer, page_to_pfn
from kmem_sampling import Sample

ZERO_SIZE_PTR = 0x10
MAX_ORDER = 18


class ObjectCounter:
    """Rules 1 to 3, 6, 9, 13 and 14, for slab objects or for areas."""

    def __init__(self, nodes: list[Json], page_size: int | None,
                 sample: Sample | None = None) -> None:
        self.sample = sample
        self.large = 2 * (page_size or 4096)
        self.node_of = {cpu: node["id"] for node in nodes for cpu in node.get("cpus", [])}
        self.totals: Counter[str] = Counter()
        self.live: dict[int, Event] = {}  # The allocation, by pointer.
        self.deferred: set[int] = set()  # Pointers that await their real free.
        self.unpaired: dict[int, Event] = {}  # The kmalloc that may fire again, by pointer.

    def allocate(self, event: Event) -> None:
        ptr, counts = integer(event, "ptr"), not event.task.other
        if not ptr or ptr == ZERO_SIZE_PTR:
            self.totals["failures"] += counts and not ptr
            return
        if not self._weight(ptr):
            return
        self.deferred.discard(ptr)
        first = self.unpaired.pop(ptr, None)
        is_large = (counts and event.schema.name.startswith("kmem:kmalloc")
                    and (integer(event, "bytes_alloc") or 0) > self.large)
        if (is_large and first and first.task.tid == event.task.tid
                and first.fields["bytes_alloc"] == event.fields["bytes_alloc"]
                and first.fields.get("call_site") != event.fields.get("call_site")):
            self.totals.subtract(self._counts(first, ptr))
        else:
            if is_large:
                self.unpaired[ptr] = event
            self.infer_free(ptr)
        if counts:
            self.totals.update(self._counts(event, ptr))
        self.live[ptr] = event

    def free(self, event: Event) -> None:
        ptr = integer(event, "ptr")
        if not ptr or ptr == ZERO_SIZE_PTR:
            return
        if event.schema.name != "kmem:kmem_cache_free":
            self.unpaired.pop(ptr, None)
        allocation = self.live.get(ptr)
        if allocation is None and ptr in self.deferred:
            self.deferred.remove(ptr)
        elif allocation is None:
            self.totals["unmatched_frees"] += 0 if event.task.other else self._weight(ptr)
        elif self._end(ptr) and event.cpu is not None and allocation.cpu not in (None, event.cpu):
            self.totals["pingpong"] += self._weight(ptr)

    def infer_free(self, ptr: int) -> None:
        self.totals["inferred_frees"] += self._end(ptr)

    def defer(self, event: Event) -> None:
        if (ptr := integer(event, "ptr")) in self.live:
            self.free(event)
            self.deferred.add(ptr or 0)

    def bytes_of(self, event: Event) -> tuple[int, int]:
        """Requested and allocated."""
        return integer(event, "bytes_req") or 0, integer(event, "bytes_alloc") or 0

    def _weight(self, ptr: int) -> int:
        return 1 if self.sample is None else self.sample.of_object(ptr)

    def _end(self, ptr: int) -> int:
        """Ends a lifetime, and returns for how many of tasks in scope it stands."""
        allocation = self.live.pop(ptr, None)
        if allocation is None or allocation.task.other:
            return 0
        self.totals["bytes_freed"] += self.bytes_of(allocation)[1] * self._weight(ptr)
        return self._weight(ptr)

    def _counts(self, event: Event, ptr: int) -> dict[str, int]:
        node, home = integer(event, "node"), self.node_of.get(event.cpu)
        requested, allocated = self.bytes_of(event)
        once = {"allocations": 1, "bytes_requested": requested, "bytes_allocated": allocated,
                "cross_node": home is not None and node not in (None, -1, home)}
        return {key: count * self._weight(ptr) for key, count in once.items()}

    def summary(self) -> Json:
        totals = self.totals
        keys = ("allocations bytes_requested bytes_allocated bytes_freed failures inferred_frees "
                "unmatched_frees pingpong")
        return {key: int(totals[key]) for key in keys.split()} | {
            "bytes_wasted": totals["bytes_allocated"] - totals["bytes_requested"],
            "bytes_outstanding": sum(self.bytes_of(event)[1] * self._weight(ptr)
                                     for ptr, event in self.live.items() if not event.task.other),
            "cross_node": int(totals["cross_node"]) if self.node_of else None}


class PercpuCounter(ObjectCounter):
    """Rule 13."""

    def __init__(self, target: Json) -> None:
        super().__init__(target.get("nodes", []), None)
        self.is_exact = "possible_cpus" in target
        self.copies = max(target.get("possible_cpus", 0), len(target.get("cpus", [])), 1)

    def bytes_of(self, event: Event) -> tuple[int, int]:
        copied, stated = (integer(event, "size") or 0) * self.copies, integer(event, "bytes_alloc")
        allocated = copied if stated is None else stated
        return min(copied, allocated) if self.is_exact else allocated, allocated


def area_of_range(event: Event, page_size: int | None) -> Event:
    """Rule 16: the event as `vmalloc` or `vfree` would have it."""
    size = max((integer(event, "size") or 0) - (page_size or 4096), 0)
    ptr = integer(event, "addr" if "addr" in event.fields else "va_start") or 0
    return event._replace(fields={"ptr": ptr, "bytes_req": size, "bytes_alloc": size})


class Span(NamedTuple):
    """Outstanding frames, from `start` to `stop` - 1."""
    start: int
    stop: int
    weight: int  # 0 if another task allocated them.


def counted_frames(spans: Iterable[Span]) -> int:
    return sum((span.stop - span.start) * span.weight for span in spans)


class PageCounter:
    """Rules 1, 4, 6 and 15, in frames."""

    def __init__(self, page_size: int | None, sample: Sample | None = None) -> None:
        self.page_size = page_size
        self.sample = sample
        self.totals: Counter[str] = Counter()
        self.spans: list[Span] = []  # Sorted, and without overlap.
        self.blocks: dict[int, Span] = {}  # By `page`, where the pfn is unknown.
        self.moves: dict[int, int] = {}  # From an old pfn to the new one.

    def add(self, explained: Explained) -> None:
        event, pfn, page = explained.event, explained.pfn, explained.page
        allocates, counts = explained.meaning == "page allocation", not event.task.other
        order = integer(event, "order") or 0
        if pfn is None and page is None:
            self.totals["failures"] += allocates and counts
            return
        if not 0 <= order <= MAX_ORDER:
            return
        if pfn is None and event.schema.name.startswith("kmem_probe:"):
            return
        if not (weight := self._weight(pfn, order)):
            return
        times = weight if counts else 0
        ended = []
        new_pfn = None if pfn is None else self.moves.pop(pfn, None)
        if pfn is not None and new_pfn is not None and not allocates:
            self._move(pfn + 1, new_pfn + 1, 2**order - 1)
            self.totals["frees"] += counts
            return
        if pfn is not None:
            start, stop = (self.sample.cell(pfn) if self.sample and weight > 1
                           else (pfn, pfn + 2**order))
            ended = self._cut(start, stop)
            if allocates:
                bisect.insort(self.spans, Span(pfn, pfn + 2**order, times))
        elif page is not None:
            if page in self.blocks:
                ended = [self.blocks.pop(page)]
            if allocates:
                self.blocks[page] = Span(0, 2**order, times)
        self.totals["freed"] += counted_frames(ended)
        if allocates:
            self.totals.update(allocations=times, allocated=times * 2**order)
        else:
            self.totals.update(frees=times, unmatched_frees=0 if ended else times)

    def infer_free(self, pfn: int, count: int) -> None:
        if count:
            self.totals["freed"] += counted_frames(self._cut(pfn, pfn + count))

    def move(self, explained: Explained, layout: Json | None) -> None:
        old, new = explained.pfn, page_to_pfn(layout, integer(explained.event, "new_page") or 0)
        if self.sample is None and old is not None and new is not None and old != new:
            self._move(old, new, 1)
            self.moves[old] = new

    def _weight(self, pfn: int | None, order: int) -> int:
        if self.sample is None:
            return 1
        return 0 if pfn is None else self.sample.of_block(pfn, order)

    def _move(self, old: int, new: int, count: int) -> None:
        if count:
            self.infer_free(new, count)
            for start, stop, weight in self._cut(old, old + count):
                bisect.insort(self.spans, Span(start - old + new, stop - old + new, weight))

    def _cut(self, start: int, stop: int) -> list[Span]:
        """Ends the lifetime of these frames, and returns those that were outstanding."""
        first = bisect.bisect_right(self.spans, start, key=lambda span: span.stop)
        last = bisect.bisect_left(self.spans, stop, key=lambda span: span.start)
        hit = self.spans[first:last]
        if hit:
            rests = hit[0]._replace(stop=start), hit[-1]._replace(start=stop)
            self.spans[first:last] = [rest for rest in rests if rest.start < rest.stop]
        return [Span(max(span.start, start), min(span.stop, stop), span.weight) for span in hit]

    def summary(self) -> Json:
        frames = {"allocated": self.totals["allocated"], "freed": self.totals["freed"],
                  "outstanding": counted_frames([*self.spans, *self.blocks.values()])}
        keys = "allocations failures frees unmatched_frees"
        return {key: self.totals[key] for key in keys.split()} | {
            f"bytes_{key}": self.page_size and count * self.page_size
            for key, count in frames.items()}
