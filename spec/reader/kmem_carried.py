"""The allocations that were outstanding when the first segment began: section 10.1."""

from typing import Iterator

from kmem_counting import MAX_ORDER
from kmem_encodings import Json
from kmem_history import History
from kmem_recording import Recording, joined_history
from kmem_replay import Explained, explain, integer
from kmem_sampling import sample_of

KINDS = {f"{kind} allocation": kind for kind in ("slab", "page", "vmalloc", "percpu")} | {
    "range taken": "vmalloc"}


def weight_of(explained: Explained, stated: Json) -> int:
    """0 if it is no allocation, or is not kept."""
    event, kind = explained.event, KINDS.get(explained.meaning)
    if kind is None or (sample := sample_of(stated, f"{kind}_bits")) is None:
        return 0
    if kind != "page":
        ptr = integer(event, "addr" if explained.meaning == "range taken" else "ptr")
        return sample.of_object(ptr) if ptr else 0
    order = integer(event, "order") or 0
    if not 0 <= order <= MAX_ORDER:
        return 0
    if explained.pfn is None:
        return int(explained.page is not None and not sample.bits)
    return sample.of_block(explained.pfn, order)


def carried(recording: Recording) -> Iterator[tuple[Explained, int]]:
    """Each with the number of allocations that it stands for."""
    first = recording.captures[0]
    if (stated := recording.facts.get("recording", {}).get("carried")) is None:
        return
    history = History(first.prehistory + joined_history(recording.captures))
    for explained in explain(first.events(recording.schemas, "carried"), recording, history):
        if weight := weight_of(explained, stated):
            yield explained, weight
