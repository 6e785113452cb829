"""What a scan of memory found: section 3.11."""

from typing import NamedTuple

from kmem_encodings import Cursor, require, text

KINDS = "slab", "page", "vmalloc", "percpu"
STATES = "unknown", "freed", "referenced", "unreferenced"
MAX_REFERRERS = 65536
MAX_FINDINGS = 2**20
MAX_FRAMES = 2**18


class Referrer(NamedTuple):
    place: str
    name: str
    module: str
    kind: str
    address: int  # Of the allocation that holds the pointer; 0 if there is none.


class Finding(NamedTuple):
    state: str
    kind: str
    address: int  # For pages, the first pfn.
    frames: int | None
    referrer: Referrer | None


def parse_referrer(cursor: Cursor) -> Referrer:
    place, name, module = (text(cursor.string()) for _ in range(3))
    kind, address = cursor.varint(), cursor.varint()
    require(kind < len(KINDS), "a referrer's kind is unknown")
    return Referrer(place, name, module, KINDS[kind], address)


def parse_scan(content: bytes) -> list[Finding]:
    cursor = Cursor(content)
    count = cursor.varint()
    require(count <= MAX_REFERRERS, "it has too many referrers")
    referrers = [None, *(parse_referrer(cursor) for _ in range(count))]
    findings: list[Finding] = []
    address = 0
    while cursor:
        require(len(findings) < MAX_FINDINGS, "it has too many findings")
        state, kind = divmod(cursor.varint(), 4)
        require(state < len(STATES), "a finding's state is unknown")
        address = cursor.delta(address)
        frames = cursor.varint() if KINDS[kind] == "page" else None
        require((frames or 0) <= MAX_FRAMES, "a finding has too many frames")
        number = cursor.varint() if STATES[state] == "referenced" else 0
        require(number <= count, "a finding names a referrer that is not there")
        findings.append(Finding(STATES[state], KINDS[kind], address, frames, referrers[number]))
    return findings
