"""The Python reader, written from the specification alone, against the suite and kmem-report."""

import gc
import sys

import pytest

from support import CORPUS_NAMES, ROOT, SANITIZED, needs_shared, report_json, run, script_events

READER = ROOT / "spec/reader"
sys.path.insert(0, str(READER))
import kmem_reader  # noqa: E402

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
    run(sys.executable, ROOT / "spec/conformance/run.py", "--",
        sys.executable, READER / "kmem_reader.py")


def compared(event):
    stack = [(frame["address"], frame["symbol"], frame["offset"]) for frame in event["stack"]]
    return {key: event[key] for key in EVENT_KEYS} | {"stack": stack}


@needs_shared
@pytest.mark.parametrize("name, recording",
                         [(name, "perf.data") for name in CORPUS_NAMES] + OTHER_RECORDINGS)
def test_agrees_with_kmem_report(corpus_capture, name, recording):
    path = corpus_capture(name, recording)
    capture = kmem_reader.Capture(path.read_bytes())
    document = kmem_reader.document(capture)
    assert capture.faults() == []

    if recording != "faults.data":
        stat = report_json("stat", path)
        for allocator in "slab", "page":
            summary = document[allocator]["summary"]
            assert summary["allocations"] > 0
            assert summary == {key: stat[allocator]["summary"][key] for key in summary}

    events = script_events(path)
    assert len(document["events"]) == len(events) > 0
    for index, (ours, theirs) in enumerate(zip(document["events"], events)):
        assert compared(ours) == compared(theirs), f"event {index}"
