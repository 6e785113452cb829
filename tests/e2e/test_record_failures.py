"""A recording survives kills, full disks, closed pipes and overload, and can be rotated."""

import concurrent.futures
import random
import re
import signal
import time

import pytest

from recording import COUNTED_ONLY, counted_events, event_counts, record, recorder, summary
from support import ARCHIVE, needs_root, notice_kinds, report, report_json, run

pytestmark = needs_root

ENDLESS = 'while "$0" 2000; do sleep 0.02; done'


@pytest.fixture
def capture(tmp_path):
    return tmp_path / "a.kmem"


def test_an_earlier_capture_is_kept(capture):
    capture.write_text("earlier")
    record(capture, "--own-only", *COUNTED_ONLY, "true")
    assert capture.with_name("a.kmem.old").read_text() == "earlier"


def test_twenty_sigkills_leave_usable_captures(tmp_path, workload):
    counted = workload("counted")

    def kill_once(seed):
        path = tmp_path / f"{seed}.kmem"
        script = 'while "$0" 5; do echo; sleep 0.2; done'
        with recorder(path, "--own-only", "--slab", "sh", "-c", script, counted) as process:
            process.stdout.readline()
            rounds = [time.monotonic()]
            deadline = rounds[0] + random.Random(seed).uniform(0, 3)
            while time.monotonic() < deadline - 0.25:
                process.stdout.readline()
                rounds.append(time.monotonic())
            time.sleep(max(0, deadline - time.monotonic()))
            due = sum(moment < time.monotonic() - 2 for moment in rounds)
            process.kill()
            process.wait()
        info = report_json("info", path, status=3)
        assert not info["complete"] and info["bytes"]["symbols"] > 0
        assert "cut" in notice_kinds(info)
        events = counted_events(path, status=3)
        assert len(events) >= 20 * due
        assert all("iov" in event["callsite"] for event in events)
        return due

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert any(list(pool.map(kill_once, range(20))))


def test_a_full_disk_keeps_what_fitted_and_says_so(capture, tmp_path, workload):
    record(capture, "--own-only", "--objects", "none", "--slab", "true")
    (tmp_path / "small").mkdir()
    script = (f"mount -t tmpfs -o size={capture.stat().st_size + 600_000} none small || exit; "
              '"$@"; status=$?; cp small/a.kmem .; exit $status')
    done = run("unshare", "-m", "sh", "-c", script, "sh", ARCHIVE, "record", "-o", "small/a.kmem",
               "--own-only", "--objects", "none", "--slab", "sh", "-c", ENDLESS,
               workload("counted"), cwd=tmp_path, status=125)
    saved = re.search(r"No space left.* (\d+) events \(.*\) were saved", done.stderr)
    assert saved, done.stderr
    assert event_counts(capture, status=3)["total"] == int(saved[1]) > 0


def test_a_closed_pipe_ends_the_recording_with_a_message(capture, workload):
    with recorder("-", "--own-only", "--slab", "sh", "-c", ENDLESS, workload("counted"),
                  text=False) as process:
        taken = b""
        while taken.count(b"-events") < 2:
            taken += process.stdout.read1()
        process.stdout.close()
        assert process.wait(60) == 125
        assert re.search(rb"Broken pipe.*were saved", process.stderr.read())
    capture.write_bytes(taken)
    assert counted_events(capture, status=3)


def test_kept_and_lost_add_up_when_the_buffer_stays_full(capture, workload):
    """The recorder is stopped while the command runs, so the kernel never reports the loss."""
    script = 'echo; read go; "$0" 5000; echo'
    with recorder(capture, "--own-only", "-m", "4K", *COUNTED_ONLY, "sh", "-c", script,
                  workload("counted")) as process:
        process.stdout.readline()
        process.send_signal(signal.SIGSTOP)
        process.stdin.write("\n")
        process.stdin.flush()
        process.stdout.readline()
        process.send_signal(signal.SIGCONT)
        kept, lost = summary(process.communicate()[1])
    assert lost > 19_000 and kept + lost == 20_000
    counts = event_counts(capture)
    assert (counts["total"], counts["lost"]) == (kept, lost)
    assert all(loss["cpu"] is not None for loss in counts["losses"])
    assert "lost" in notice_kinds(report_json("leaks", capture))
    warning = report("stat", capture).stdout.splitlines()[0]
    assert f"{lost} events were lost" in warning and "outstanding bytes are unreliable" in warning
    report("stat", capture, "--strict", status=3)


def test_kept_and_lost_add_up_under_overload(capture, workload):
    record(capture, "--own-only", "-m", "4K", *COUNTED_ONLY, workload("counted"), 50_000)
    counts = event_counts(capture)
    assert counts["lost"] > 0 and counts["total"] + counts["lost"] == 200_000


def test_names_return_after_task_records_were_lost(capture, workload):
    script = ("echo; read go; i=0; while [ $i -lt 3000 ]; do echo x >/proc/$$/comm; i=$((i+1)); "
              'done; echo; exec "$0" 10 wait')
    cpu_zero = ("taskset", "-c", "0")
    with recorder(capture, "--own-only", "-m", "64K", *COUNTED_ONLY, *cpu_zero, "sh", "-c", script,
                  workload("counted")) as process:
        process.stdout.readline()
        process.send_signal(signal.SIGSTOP)
        process.stdin.write("\n")
        process.stdin.flush()
        process.stdout.readline()
        assert process.stdout.readline() == "ready\n"
        process.send_signal(signal.SIGCONT)
        time.sleep(1)
        process.communicate("")
    assert [event["comm"] for event in counted_events(capture)] == ["counted"] * 40
    assert "task_records_lost" in notice_kinds(report_json("info", capture))


def test_segments_are_whole_captures_and_add_up(capture, tmp_path, workload):
    script = '"$0" 100; sleep 1; "$0" 100; sleep 1; "$0" 100'
    record(capture, "--own-only", "--rotate", "1K", "-g", *COUNTED_ONLY, "sh", "-c", script,
           workload("counted"))
    segments = sorted(tmp_path.iterdir())
    assert len(segments) >= 3
    assert [path.name for path in segments] == [f"a.{n:04}.kmem" for n in range(len(segments))]
    for segment in segments:
        events = counted_events(segment)
        assert {event["comm"] for event in events} == {"counted"}
        assert "iov" in events[0]["callsite"]
        assert any("libc" in entry["path"] and entry["stored"] == "full"
                   for entry in report_json("info", segment)["objects"])
    assert len(counted_events(*segments)) == 1200
    assert "segment_gap" not in notice_kinds(report_json("stat", *segments))
    assert "segment_gap" in notice_kinds(report_json("stat", segments[0], segments[2], status=None))


def test_only_the_newest_segments_are_kept(capture, tmp_path, workload):
    script = '"$0" 1; sleep 1; "$0" 1; sleep 1; "$0" 1'
    done = record(capture, "--own-only", "--rotate", "1K", "--keep", "2", *COUNTED_ONLY, "sh", "-c",
                  script, workload("counted"))
    written = int(re.search(r"(\d+) segments", done.stderr)[1])
    assert written >= 3
    assert sorted(path.name for path in tmp_path.iterdir()) == [
        f"a.{n:04}.kmem" for n in (written - 2, written - 1)]
