"""Captures for the tests of the HTML page."""

from made_capture import (EVENTS, KERNEL, SECOND, MadeCapture, chunk, columns, json_text, varint)
from support import ROOT

EXAMPLES = ROOT / "examples"
LEAKING = EXAMPLES / "leaking.kmem"
LOSSY = ROOT / "tests/e2e/captures/lossy.kmem"  # The kernel's buffers overflowed twice.

WIDE_SITES = 2600
WASTER = "function_2990"
THIN = f"function_{WIDE_SITES - 1}"


def place(function, offset=0x1a):
    return KERNEL + 0x100 * (function + 2) + offset


def wide_events():
    """More sites than a table keeps, more stacks than a flame graph does, and 16 GiB of blocks.

    The site that wastes most allocates least. In each pageblock two sites hold a page each."""
    def kmalloc(n, requested, allocated):
        callers = [place(2600 + n % 79), place(2700 + n % 97), place(2800 + n % 89),
                   place(2900 + n % 83), place(2999)]
        return ("kmem:kmalloc", [place(n), (1 << 40) + (n << 16), requested, allocated, 1],
                [place(n), *callers], [])

    events = [kmalloc(n, 1016 + 2 * n, 1024 + 2 * n) for n in range(WIDE_SITES)]
    events.append(kmalloc(2990, 8, 512))
    for block in range(8192):
        for page, site in enumerate([40 - block % 37, 50 + block % 3 - block % 2 * 50]):
            events.append(("kmem:mm_page_alloc", [512 * block + page, 0, 1, 0],
                           [KERNEL + 0x110, place(site, 0x2b)], []))
    return events


def churn_chunks(count, first_ns):
    """`count` chunks of 10,000 events. They differ only in their time, and so are quick to make."""
    events = []
    for n in range(5000):
        events += [("kmem:kmalloc", [place(n % 50), 64 * n + 64, 60, 64, 1], [], []),
                   ("kmem:kfree", [place(0), 64 * n + 64], [], [])]

    def heading(time_ns):
        return columns({1: varint(len(events)) + varint(time_ns) + varint(1) + varint(0)})

    rest = chunk(events, first_ns)[1].removeprefix(heading(first_ns))
    for start in range(first_ns, first_ns + count * 10**6, 10**6):
        yield f"events-{len(events)}-{start}-{start + 100 * (len(events) - 1)}.zst", (
            heading(start) + rest)


def save_wide(program, path, more_chunks=0):
    made = MadeCapture(program, [0])
    names = ["_text", "__alloc_pages", *(f"function_{n}" for n in range(3000)), "_etext"]
    listing = "".join(f"{KERNEL + 0x100 * n:x} T {name}\n" for n, name in enumerate(names))
    events = wide_events()
    counts = {name: sum(event[0] == name for event in events) for name in EVENTS}
    for name in "kmem:kmalloc", "kmem:kfree":
        counts[name] += 5000 * more_chunks
    end = {"facts": made.facts, "schemas": made.schemas(), "history_members": 1, "totals": {
        "by_schema": [{"schema": n, "count": counts[name]} for n, name in enumerate(EVENTS)]}}
    replacements = {
        "symbols": [("symbols-0.txt.zst", listing.encode())],
        "events": [chunk(events, SECOND), *churn_chunks(more_chunks, SECOND + 10**7)],
        "end.json.zst": [("end.json.zst", json_text(end))]}
    made.members = [new for old in made.members
                    for new in replacements.get(old[0].split("-")[0], [old])]
    return made.save(path)
