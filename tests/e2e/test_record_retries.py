"""No later try, restart or rotation costs what an earlier recording has saved."""

import resource
import signal

import pytest

from recording import COUNTED_ONLY, counted_events, record, recorder, wait_until
from support import ARCHIVE, needs_root, notice_kinds, report_json, run

pytestmark = needs_root

QUICK = ("--own-only", "--objects", "none", "--page-layout-way", "none", *COUNTED_ONLY)
ENDLESS = 'while "$0" 2000; do sleep 0.02; done'


@pytest.fixture
def capture(tmp_path):
    return tmp_path / "a.kmem"


@pytest.fixture
def counted(workload):
    return workload("counted")


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def record_until_full(capture, room, *arguments):
    """A try whose file cannot pass `room` bytes."""
    def limit():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))

    return record(capture, *QUICK, *arguments, preexec_fn=limit, restore_signals=False, status=125)


@pytest.mark.parametrize("rotate", [(), ("--rotate", "50M")], ids=["whole", "rotated"])
def test_retries_on_a_full_disk_change_no_file(tmp_path, counted, rotate):
    (tmp_path / "small").mkdir()
    script = """mount -t tmpfs -o size=16M none small && cd small && "$@" && "$@" || exit
        cp -r . ../before; cat /dev/zero >filler
        "$@" && exit 1; "$@" && exit 1; rm filler; cp -r . ../after"""
    done = run("unshare", "-m", "sh", "-c", script, "sh", ARCHIVE, "record", "-o", "a.kmem",
               *rotate, *QUICK, counted, 10, cwd=tmp_path)
    assert done.stderr.count("a.kmem: No space left") + done.stderr.count("0.kmem: No space") == 2
    assert len(contents(tmp_path / "before")) == 2
    assert contents(tmp_path / "after") == contents(tmp_path / "before")


def test_a_try_that_fails_before_its_first_event_changes_no_file(capture, tmp_path, counted):
    capture.write_text("earlier")
    capture.with_name("a.kmem.old").write_text("earliest")
    before = contents(tmp_path)
    assert "no events were saved" in record_until_full(capture, 20_000, counted, 1).stderr
    assert contents(tmp_path) == before


def test_tries_that_are_cut_short_displace_nothing(capture, tmp_path, counted):
    record(capture, *QUICK, counted, 10)
    first = capture.read_bytes()
    saved = []
    for _ in range(2):
        done = record_until_full(capture, len(first) + 150_000, "sh", "-c", ENDLESS, counted)
        assert "and kmem-report can read them" in done.stderr
        saved.append(capture.read_bytes())
    assert "kept as" in done.stderr
    assert contents(tmp_path) == {"a.kmem.old": first, "a.kmem.old.1": saved[0], "a.kmem": saved[1]}


def test_tries_without_events_displace_nothing(capture, tmp_path, counted):
    record(capture, *QUICK, counted, 10)
    first = capture.read_bytes()
    for _ in range(2):
        record(capture, *QUICK, "true")
    assert contents(tmp_path)["a.kmem.old"] == first


def test_only_a_whole_recording_ends_the_oldest_file(capture, tmp_path, counted):
    capture.write_text("earlier")
    capture.with_name("a.kmem.old").write_text("earliest")
    record(capture, *QUICK, counted, 10)
    assert sorted(contents(tmp_path)) == ["a.kmem", "a.kmem.old"]
    whole = capture.read_bytes()
    record_until_full(capture, len(whole) + 150_000, "sh", "-c", ENDLESS, counted)
    after = contents(tmp_path)
    assert (after["a.kmem.old"], after["a.kmem.old.1"]) == (whole, b"earlier")


def test_each_restart_of_a_rotation_stays_one_recording(capture, tmp_path, counted):
    (tmp_path / "a.b.kmem.txt").write_text("not ours")
    rounds = {".old": 3, ".old.1": 2, "": 1}
    for count in rounds.values():
        script = "; sleep 1; ".join(['"$0" 10'] * count)
        done = record(capture, "--rotate", "1K", *QUICK, "sh", "-c", script, counted)
    assert "a.*.kmem.old.1" in done.stderr and (tmp_path / "a.b.kmem.txt").exists()
    for ending, count in rounds.items():
        segments = sorted(tmp_path.glob(f"a.*.kmem{ending}"))
        assert len(segments) >= count and len(counted_events(*segments)) == 40 * count
        assert "segment_gap" not in notice_kinds(report_json("stat", *segments))


def test_a_rotation_that_still_runs_is_left_alone(capture, tmp_path):
    with recorder(capture, "--rotate", "50M", *QUICK, "sh", "-c", "echo; read go") as process:
        process.stdout.readline()
        done = record(capture, "--rotate", "50M", *QUICK, "true", status=125)
        assert "another recorder is writing it" in done.stderr
        assert list(contents(tmp_path)) == ["a.0000.kmem"]


def test_the_last_segment_stays_until_the_next_has_events(capture, tmp_path, counted):
    script = '"$0" 10; read go; "$0" 10'
    with recorder(capture, "--rotate", "1K", "--keep", "1", *QUICK, "sh", "-c", script,
                  counted) as process:
        first = tmp_path / "a.0000.kmem"
        wait_until(lambda: first.exists() and b"-events" in first.read_bytes())
        (tmp_path / "a.0001.kmem").symlink_to("/dev/full")
        process.communicate("\n")
        assert process.returncode == 125
    assert counted_events(first)


def test_a_size_that_the_symbols_nearly_fill_gets_a_warning(capture, tmp_path):
    assert "warning: --rotate" not in record(capture, "--rotate", "50M", *QUICK, "true").stderr
    size = (tmp_path / "a.0000.kmem").stat().st_size
    for asked, room in ((size // 10, "no room"), (size * 6 // 5, "little room")):
        warning = record(capture, "-q", "--rotate", asked, *QUICK, "true").stderr
        assert warning.count("warning: --rotate") == 1 and room in warning
