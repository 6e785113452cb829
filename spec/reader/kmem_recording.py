"""Takes one capture, or the segments of one recording, as a whole: section 10."""

from itertools import pairwise
from pathlib import Path
from typing import Any, Iterator, Sequence

from kmem_capture import Capture, StoredObject
from kmem_chunks import Event
from kmem_container import Refused
from kmem_description import Listing, Schema
from kmem_encodings import Json
from kmem_history import GAP, UNKNOWN_LOSS, History, Record
from kmem_sampling import Sample, sample_of


class Recording:
    """Chunks are decoded by `events`, so `faults` is final only after that."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self.files = {path: open_capture(path) for path in paths}
        if len(self.files) < len(paths):
            raise Refused("a file is given twice; name each once")
        self.captures = list(self.files.values()) if len(paths) == 1 else in_order(self.files)
        self.facts: Json = self.captures[0].facts or {}
        self.sample = common_sample(self.captures)
        self.findings = self.captures[-1].findings
        self.layout: Json | None = None
        self.schemas: dict[int, Schema] = {}
        self.listings: list[Listing] = []
        self.objects: list[StoredObject] = []
        for capture in self.captures:
            for number, schema in capture.schemas.items():
                if self.schemas.setdefault(number, schema) != schema:
                    raise Refused(f"the segments differ on schema {number}; read each by itself")
            self.layout = capture.layout or self.layout
            self.listings += capture.listings
            self.objects += capture.objects.values()
        self.history = History(joined_history(self.captures))
        for capture in self.captures:
            for _ in capture.events(self.schemas, "carried"):
                pass  # Their damage is told even where they are not used.

    def events(self) -> Iterator[Event]:
        for capture in self.captures:
            yield from capture.events(self.schemas)

    def faults(self) -> list[str]:
        faults = []
        for path, capture in self.files.items():
            faults += [f"{path}: {fault}" for fault in capture.faults()]
            if capture not in self.captures:
                faults.append(f"{path}: is left out, since it does not say which segment it is")
        return faults


def open_capture(path: Path) -> Capture:
    try:
        return Capture(path.read_bytes())
    except Refused as refusal:
        raise Refused(f"{path}: {refusal}") from refusal


def recording_fact(capture: Capture, key: str) -> Any:
    return (capture.facts or {}).get("recording", {}).get(key)


def in_order(files: dict[Path, Capture]) -> list[Capture]:
    """The segments that can be placed."""
    segments: dict[int, Capture] = {}
    for path, capture in files.items():
        if capture.facts is None:
            continue
        number = recording_fact(capture, "segment")
        if number is None:
            raise Refused(f"{path}: it is no segment; read it by itself")
        if segments.setdefault(number, capture) is not capture:
            raise Refused(f"{path}: segment {number} is given twice; name each once")
    if len({recording_fact(capture, "id") for capture in segments.values()}) != 1:
        raise Refused("the files are not the segments of one recording; read each by itself")
    return [segments[number] for number in sorted(segments)]


def common_sample(captures: list[Capture]) -> Sample | None:
    """Section 9.1."""
    samples = [sample_of(recording_fact(capture, "sampling")) for capture in captures]
    if any(sample is None and "sampling" in capture.requires
           for capture, sample in zip(captures, samples)):
        raise Refused("the events are a sample, but the facts do not say which; record again")
    if len(set(samples)) > 1:
        raise Refused("the segments differ on their sampling; read each by itself")
    return samples[0]


def joined_history(captures: list[Capture]) -> list[Record]:
    records = list(captures[0].history)
    for earlier, later in pairwise(captures):
        if (earlier.is_cut_short()
                or recording_fact(later, "segment") != recording_fact(earlier, "segment") + 1):
            records += [UNKNOWN_LOSS, GAP]
        records += later.history or [GAP]
    return records
