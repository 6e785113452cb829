"""What the tests of `record` share. They record only processes that they start."""

import contextlib
import os
import re
import signal
import subprocess
import time

from support import ARCHIVE, archive, report_json, script_events

COUNTED_BYTES = 187 * 16  # The allocation of workloads/counted.c, in a 64-bit kernel.
COUNTED_ONLY = ("-e", "kmem:kmalloc", "--filter", f"bytes_req == {COUNTED_BYTES}")


def record(capture, *arguments, **options):
    return archive("record", "-o", capture, *arguments, **options)


def counted_events(*captures, **options):
    """The allocations of workloads/counted.c."""
    return [event for event in script_events(*captures, "-e", "kmalloc", **options)
            if event.get("fields", {}).get("bytes_req") == COUNTED_BYTES]


def event_counts(*captures, **options):
    return report_json("info", *captures, **options)["events"]


def summary(stderr):
    """The events and losses of the recorder's closing line."""
    match = re.search(r"(\d+) events.*, (\d+) lost.*next: kmem-report", stderr)
    assert match, stderr
    return int(match[1]), int(match[2])


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.01)


@contextlib.contextmanager
def started(*command, **options):
    """A process with piped streams, in a group of its own that is killed afterwards."""
    for stream in ("stdin", "stdout", "stderr"):
        options.setdefault(stream, subprocess.PIPE)
    with subprocess.Popen([str(word) for word in command], start_new_session=True,
                          text=options.pop("text", True), **options) as process:
        try:
            yield process
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def recorder(capture, *arguments, **options):
    return started(ARCHIVE, "record", "-o", capture, *arguments, **options)
