"""What `record` takes, and how it treats its command."""

import collections
import os
import pty
import shutil
import signal
import stat
import tempfile
from pathlib import Path

import pytest

from recording import (COUNTED_ONLY, counted_events, event_counts, record, recorder, started,
                       summary, wait_until)
from support import ARCHIVE, archive, needs_root, report, report_json, run, script_events


@pytest.fixture
def capture(tmp_path):
    return tmp_path / "a.kmem"


@pytest.fixture(scope="module")
def beside_a_twin(tmp_path_factory, workload):
    """A default recording of `counted 500`, while a stranger makes the same allocations."""
    path = tmp_path_factory.mktemp("twin") / "a.kmem"
    with recorder(path, "--grace", "0", "--", workload("counted"), 500, "wait") as process:
        assert process.stdout.readline() == "ready\n"
        run(workload("counted"), 300)
        _, stderr = process.communicate("")
    assert process.returncode == 0, stderr
    return path, stderr


@needs_root
class TestDefaultRecording:
    def test_finds_exactly_the_known_allocations(self, beside_a_twin):
        events = counted_events(beside_a_twin[0])
        assert list(collections.Counter(event["tid"] for event in events).values()) == [500] * 4
        assert len({event["pid"] for event in events}) == 2
        assert {event["comm"] for event in events} == {"counted"}
        assert all("iov" in event["callsite"] for event in events)

    def test_takes_other_tasks_once_and_anonymously(self, beside_a_twin):
        events = counted_events(beside_a_twin[0], "--other-tasks")
        assert len({(event["time_ns"], event["cpu"]) for event in events}) == len(events)
        others = [event for event in events if event["pid"] is None]
        assert len(events) - len(others) == 2000
        assert len(others) >= 1200  # Tests that run at the same time may add theirs.
        pages = script_events(beside_a_twin[0], "--other-tasks", "-e", "mm_page_alloc")
        assert {(event["pid"] is None, bool(event["stack"])) for event in pages} == {
            (True, False), (False, True)}

    def test_nothing_before_the_exec_is_in_scope(self, beside_a_twin):
        # A task has no pid left during its last few frees.
        assert {event["comm"] for event in script_events(beside_a_twin[0])} == {"counted"}

    def test_closing_line_agrees_with_the_capture(self, beside_a_twin):
        path, stderr = beside_a_twin
        counts = event_counts(path)
        assert summary(stderr) == (counts["total"], counts["lost"])
        assert stderr.rstrip().endswith(f"kmem-report {path}")

    def test_describes_this_machine(self, beside_a_twin):
        info = report_json("info", beside_a_twin[0])
        machine = os.uname()
        assert info["complete"]
        assert [info["target"][key] for key in ("hostname", "release", "arch", "page_size")] == [
            machine.nodename, machine.release, machine.machine, os.sysconf("SC_PAGESIZE")]
        assert info["recording"]["clock"] == "monotonic"
        assert stat.S_IMODE(beside_a_twin[0].stat().st_mode) == 0o600


@needs_root
def test_files_left_behind_are_counted_though_others_free(capture, tmp_path, workload):
    """The command ends right after its unlinks, and RCU frees the inodes later and elsewhere."""
    script = ("import os; os.chdir('files'); names = [str(i) for i in range(1000)]\n"
              "for name in names: os.close(os.open(name, os.O_CREAT))\n"
              "for name in names[200:]: os.unlink(name)")
    (tmp_path / "files").mkdir()
    run("unshare", "-m", "sh", "-c", 'mount -t tmpfs none files && exec "$@"', "sh", ARCHIVE,
        "record", "-o", capture, "--slab", "-m", "32M", "--", "/usr/bin/python3", "-Sc", script,
        cwd=tmp_path)
    rows = report_json("leaks", capture)["slab"]
    assert sum(row["objects"] for row in rows if "shmem_alloc_inode" in row["callsite"]) == 200


@needs_root
@pytest.mark.parametrize("scope", [(), ("--own-only",)])
def test_a_pid_brings_its_threads_and_later_children(capture, workload, scope):
    with started(workload("counted"), 250, "wait") as target:
        assert target.stdout.readline() == "ready\n"
        with recorder(capture, "-p", target.pid, "--grace", "0", *scope, *COUNTED_ONLY) as process:
            # The draining thread is the third, and a tick later the first records are on disk.
            wait_until(lambda: capture.exists() and b"history" in capture.read_bytes())
            wait_until(lambda: "poll" in waiting_in(process.pid))
            target.stdin.close()
            assert process.wait(60) == 0
    events = counted_events(capture)
    assert list(collections.Counter(event["tid"] for event in events).values()) == [250] * 4
    assert {event["comm"] for event in events} == {"counted"}


def waiting_in(pid):
    return " ".join(path.read_text() for path in Path(f"/proc/{pid}/task").glob("*/wchan"))


@needs_root
def test_a_filter_narrows_allocations_and_keeps_every_free(capture, workload):
    record(capture, "--own-only", "--slab", "-g", *COUNTED_ONLY[2:], "--", workload("counted"), 100)
    allocations = counted_events(capture)
    counts = event_counts(capture)["by_name"]
    assert counts["kmem:kmalloc"] == len(allocations) == 400
    assert counts["kmem:kfree"] >= 400 and counts["kmem:kmem_cache_free"] > 0
    assert all(any("writev" in (frame["symbol"] or "") for frame in event["stack"])
               for event in allocations)
    assert not any(event["stack"] for event in script_events(capture, "-e", "kfree"))


@needs_root
def test_a_cpu_list_takes_only_those_cpus(capture, workload):
    cpus = sorted(os.sched_getaffinity(0))
    if len(cpus) < 2:
        pytest.skip("needs two CPUs")
    both = 'taskset -c "$1" "$0" 10; taskset -c "$2" "$0" 25'
    record(capture, "--own-only", "-C", cpus[1], *COUNTED_ONLY, "--", "sh", "-c", both,
           workload("counted"), *cpus[:2])
    assert [event["cpu"] for event in counted_events(capture)] == [cpus[1]] * 100


@needs_root
def test_any_tracepoint_can_be_taken(capture):
    record(capture, "-e", "sched:sched_process_e*", "--", "sh", "-c", "/bin/true; /bin/true; :")
    assert event_counts(capture)["by_name"]["sched:sched_process_exit"] == 3


@needs_root
def test_faults_carry_their_addresses(capture, workload):
    regions = record(capture, "--faults", "--", workload("faults")).stdout
    addresses = {int(event["fields"]["addr"], 16) for event in script_events(capture)}
    for line in regions.splitlines():
        _, start, pages = line.split()
        assert {int(start, 16) + 4096 * page + 8 for page in range(int(pages))} <= addresses


@needs_root
def test_works_in_a_pid_namespace(capture, workload):
    run("unshare", "--pid", "--fork", "--mount-proc", ARCHIVE, "record", "-o", capture, "--grace",
        "0", *COUNTED_ONLY, "--", workload("counted"), 50)
    events = counted_events(capture)
    assert len(events) == 200
    assert max(event["pid"] for event in events) < 20


@needs_root
class TestCommand:
    QUICK = ("--own-only", "--page-layout-way", "none", *COUNTED_ONLY)

    @pytest.mark.parametrize("script, status", [("exit 7", 7), ("kill -USR1 $$", 138)])
    def test_status_is_passed_on(self, capture, script, status):
        record(capture, *self.QUICK, "--", "sh", "-c", script, status=status)
        assert report_json("info", capture)["complete"]

    def test_one_that_cannot_run_spares_the_earlier_capture(self, capture):
        capture.write_text("earlier")
        assert "not found" in record(capture, "--", "no-such-program", status=127).stderr
        assert "denied" in record(capture, "--", capture, status=126).stderr
        assert capture.read_text() == "earlier"

    def test_our_own_failure_is_125_and_runs_nothing(self, tmp_path):
        done = record(tmp_path / "no/a.kmem", *self.QUICK, "touch", tmp_path / "ran", status=125)
        assert len(done.stderr.splitlines()) == 1
        assert not (tmp_path / "ran").exists()

    def test_inherits_nothing_from_the_recorder(self, capture):
        script = "cd /proc/$$; cat oom_score_adj; ls fd; nice; ulimit -n; grep SigIgn status"
        assert record(capture, *self.QUICK, "sh", "-c", script).stdout == run(
            "sh", "-c", script).stdout

    def test_starts_when_the_description_is_on_disk(self, capture, tmp_path):
        record(capture, *self.QUICK, "cp", capture, tmp_path / "early.kmem")
        info = report_json("info", tmp_path / "early.kmem", status=3)
        assert info["target"]["release"] == os.uname().release
        assert info["bytes"]["symbols"] > 0

    def test_duration_ends_it_without_failure(self, capture):
        record(capture, *self.QUICK, "-d", "0.3", "sleep", "600", timeout=60)
        assert report_json("info", capture)["recording"]["duration_ns"] >= 300_000_000

    @pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
    def test_a_signal_finishes_the_capture_and_reaches_it(self, capture, workload, number):
        script = '"$0" 20; echo done; exec sleep 600'
        with recorder(capture, *self.QUICK, "sh", "-c", script, workload("counted"),
                      preexec_fn=lambda: signal.signal(number, signal.SIG_DFL)) as process:
            assert process.stdout.readline() == "done\n"
            process.send_signal(number)
            assert process.wait(60) == 128 + number
        assert len(counted_events(capture)) == 80

    def test_its_output_stays_out_of_a_piped_capture(self, capture, workload):
        done = record("-", *self.QUICK, "sh", "-c", 'echo hello; "$0" 20', workload("counted"),
                      text=False)
        capture.write_bytes(done.stdout)
        assert len(counted_events(capture)) == 80
        assert b"hello\n" in done.stderr

    def test_a_terminal_gets_a_progress_line_and_its_ctrl_c(self, capture):
        pid, terminal = pty.fork()
        if pid == 0:
            signal.signal(signal.SIGINT, signal.SIG_DFL)
            os.execv(ARCHIVE, [ARCHIVE, "record", "-o", capture, *self.QUICK, "sleep", "60"])
        shown = b""
        while b"recording 1 s" not in shown:
            shown += os.read(terminal, 4096)
        os.write(terminal, b"\x03")
        assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == 130
        os.close(terminal)
        report("verify", capture)


@pytest.mark.parametrize("arguments", [
    "-a -p 1", "--own-only", "--keep 3", "--rotate 1M -o -", "-g --no-stacks", "-p x", "-m 0",
    "--boot --backend perf", "--faults --backend tracefs"])
def test_contradictions_are_refused_in_one_line(tmp_path, arguments):
    done = archive("record", *arguments.split(), status=2, cwd=tmp_path)
    assert len(done.stderr.splitlines()) == 1
    assert not list(tmp_path.iterdir())


@needs_root
@pytest.mark.parametrize("arguments", [
    ("--filter", "no_such_field > 1"), ("--filter", "bytes_req >>> 1"), ("-e", "kmem:nothing"),
    ("-C", "4000")])
def test_what_this_kernel_lacks_is_named(capture, arguments):
    done = record(capture, "--own-only", *arguments, "--", "true", status=2)
    assert arguments[1] in done.stderr
    assert not capture.exists()


def test_an_ordinary_user_is_told_what_to_do():
    with tempfile.TemporaryDirectory() as directory:
        os.chmod(directory, 0o777)
        nobody = {"user": 65534, "group": 65534, "extra_groups": []} if os.geteuid() == 0 else {}
        done = run(shutil.copy(ARCHIVE, directory), "record", "--own-only", "--", "true",
                   cwd=directory, status=None, **nobody)
    if done.returncode == 0:
        pytest.skip("this machine lets ordinary users trace")
    assert done.returncode == 125
    assert len(done.stderr.splitlines()) == 1 and "sudo" in done.stderr
