"""The Python reader, written from the specification alone, against the suite and kmem-report."""

import gc
import re
import sys

import pytest

from support import CORPUS_NAMES, ROOT, SANITIZED, needs_shared, report_json, run, script_events

SUITE = ROOT / "spec/conformance"
READER = ROOT / "spec/reader"
sys.path.insert(0, str(READER))
from kmem_objects import binaries  # noqa: E402
from kmem_reader import document  # noqa: E402
from kmem_recording import Recording  # noqa: E402
from kmem_replay import ALLOCATORS, TRACER  # noqa: E402

pytestmark = pytest.mark.skipif(SANITIZED, reason="the sanitizers cannot see into Python")
EVENT_KEYS = "time_ns cpu pid tid comm event fields callsite gfp pfn page".split()

# What the perf.data files lack: page layouts, stand-ins, flags as text, and samples.
OTHER_RECORDINGS = [("ppc32-legacy", "trace.txt"), ("armhf-6.1", "trace-hash-ptr-off.txt"),
                    ("s390x-6.1", "trace-hash-ptr-off.txt"), ("s390x-6.1", "faults.data")]


@pytest.fixture(autouse=True)
def no_collector():
    """It would spend much of the time on millions of frames that hold no cycle."""
    gc.disable()
    yield
    gc.enable()


def test_passes_the_conformance_suite():
    run(sys.executable, SUITE / "run.py", "--segments", "--",
        sys.executable, READER / "kmem_reader.py")


@pytest.mark.parametrize("name, patterns", [("allocators", ALLOCATORS), ("tracer", TRACER)],
                         ids=["allocators", "tracer"])
def test_looks_through_the_frames_that_the_text_lists(name, patterns):
    text = (ROOT / "spec/FORMAT.md").read_text()
    listed = re.search(rf"<!-- names: {name} -->\s*```(.*?)```", text, re.S)[1]
    assert patterns.split() == listed.split()


def test_a_modules_sections_lie_where_the_kernel_put_them():
    recording = Recording([SUITE / "recorded/amd64-live.kmem"])
    [listing] = recording.listings
    module = recording.history.nearest_load("uinput", listing.time)
    binary = binaries(recording.objects)[module.object_id]
    listed = {symbol.address for symbol in listing.symbols
              if symbol.type in "tT" and symbol.address in module.span}
    found = [binary.in_module(address, module.span.start) for address in listed]
    assert {(symbol.address, symbol.name) for symbol in found} <= {
        (symbol.address, symbol.name) for symbol in listing.symbols}
    assert {symbol.address for symbol in found} == listed
    assert {"uinput_open", "cleanup_module"} <= {
        symbol.name for symbol in listing.symbols if symbol.address in listed}


def test_offers_what_the_first_segment_carries():
    def carried(*paths):
        return [(event["time_ns"], event["comm"], event["weight"])
                for event in document(Recording(paths))["carried"]]

    assert carried(SUITE / "valid/carried.kmem") == [(1, "old", 1), (2, "gone", 1), (3, "old", 1)]
    assert carried(SUITE / "damaged/carried-chunk.kmem") == [(3, "old", 1)]
    assert carried(*SUITE.glob("segments/carried-later.*.kmem")) == []


def test_offers_what_the_scan_found():
    findings = document(Recording([SUITE / "valid/scan-objects.kmem"]))["findings"]
    assert findings[1] == {"state": "referenced", "kind": "slab", "ptr": "0xb000", "referrer": {
        "place": "a later word", "name": "table", "module": "", "kind": "vmalloc",
        "address": "0xa000"}}


def compared(event):
    stack = [(frame["address"], frame["symbol"], frame["offset"]) for frame in event["stack"]]
    return {key: event[key] for key in EVENT_KEYS} | {"stack": stack}


def assert_agrees_with_kmem_report(*paths, allocators):
    recording = Recording(paths)
    ours = document(recording)
    assert recording.faults() == []

    stat = report_json("stat", *paths) if allocators else {}
    for allocator in allocators:
        summary = ours[allocator]["summary"]
        assert summary["allocations"] > 0
        assert summary == {key: stat[allocator]["summary"][key] for key in summary}

    events = script_events(*paths, "--whole-stacks")
    assert len(ours["events"]) == len(events) > 0
    for index, (our_event, event) in enumerate(zip(ours["events"], events)):
        assert compared(our_event) == compared(event), f"event {index}"


@needs_shared
@pytest.mark.parametrize("name, recording",
                         [(name, "perf.data") for name in CORPUS_NAMES] + OTHER_RECORDINGS)
def test_agrees_on_imports(corpus_capture, name, recording):
    allocators = [] if recording == "faults.data" else ["slab", "page"]
    assert_agrees_with_kmem_report(corpus_capture(name, recording), allocators=allocators)


# Their cases expect no stacks, because the kernel's text has none.
@pytest.mark.parametrize("name", ["amd64-live", "amd64-rotated"])
def test_agrees_on_recordings(name):
    assert_agrees_with_kmem_report(*SUITE.glob(f"recorded/{name}*.kmem"), allocators=["slab"])
