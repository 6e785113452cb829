"""What all reports share: options, exit codes, terminals, pipes, and independence of the host."""

import contextlib
import csv
import fcntl
import io
import os
import pty
import signal
import struct
import subprocess
import termios

import pytest

from support import REPORT, report, report_json, run, script_events

VIEWS = [["overview"], ["info"], ["verify"], ["stat"], ["script"], ["pfn", "0x10"]]
TRACE = (
    b"# tracer: nop\n"
    b"  =1+1\x1b[2J\xff-7 [000] ..... 1.000001: kmalloc: call_site=pipe_write+0x1a/0x90 [fat] "
    b"ptr=ffff888000001000 bytes_req=24 bytes_alloc=32 gfp_flags=GFP_KERNEL node=-1\n"
    b"CPU:1 [LOST 12 EVENTS]\n"
    b"  cat-8 [001] ..... 1.000003: kfree: call_site=pipe_read+0x2/0x40 ptr=ffff888000001000\n")


@pytest.fixture
def trace(tmp_path):
    path = tmp_path / "trace.txt"
    path.write_bytes(TRACE)
    return path


def on_terminal(columns, *arguments):
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 50, columns, 0, 0))
    with subprocess.Popen([REPORT, *arguments], stdout=theirs) as process:
        os.close(theirs)
        text = b""
        with contextlib.suppress(OSError):  # A terminal ends with EIO.
            while piece := os.read(ours, 65536):
                text += piece
    os.close(ours)
    assert process.returncode == 0
    return text.decode().splitlines()


def test_options_count_before_and_after_the_view(corpus_capture):
    capture, options = corpus_capture("s390x-6.1"), "--slab --caller -s hit -l 3 --json".split()
    after = report("stat", capture, *options).stdout
    assert report(*options, "-i", capture, "stat").stdout == after
    assert report(*options[:2], "stat", *options[2:], capture).stdout == after


@pytest.mark.parametrize("arguments", [
    "--no-such-option", "stat --slab -s order", "stat -s hit,nonsense", "stat -l many", "stat -s",
    "stat --json --csv", "script --time 2,1", "pfn", "pfn capture.kmem", "pfn --pfn --phys 1"])
def test_wrong_usage_gets_one_line_and_exit_2(arguments, tmp_path):
    done = report(*arguments.split(), status=2, cwd=tmp_path)
    assert (done.stdout, len(done.stderr.splitlines())) == ("", 1)


@pytest.mark.parametrize("view", VIEWS)
def test_a_cut_file_is_reported_with_a_warning_on_top_and_exit_3(corpus_capture, view, tmp_path):
    cut = tmp_path / "cut.kmem"
    cut.write_bytes(corpus_capture("s390x-6.1").read_bytes()[:-12000])
    assert report(*view, "-i", cut, status=3).stdout.lstrip("# ").startswith("Warning: ")


@pytest.mark.parametrize("view", VIEWS)
def test_loss_is_on_top_and_fails_only_when_strict(trace, view):
    first = report(*view, "-i", trace).stdout.splitlines()[0]
    assert "Warning: " in first and "12" in first
    report(*view, "-i", trace, "--strict", status=3)


def test_script_text_reads_like_the_kernels_trace(trace):
    lines = [line for line in report("script", trace).stdout.splitlines() if line[0] != "#"]
    assert [" ".join(line.split()) for line in lines] == [
        r"=1+1\x1b[2J\xff-7 [000] 1.000001000: kmalloc: call_site=pipe_write+0x1a [fat] "
        "ptr=ffff888000001000 bytes_req=24 bytes_alloc=32 gfp_flags=GFP_KERNEL node=-1",
        "CPU:1 [LOST 12 EVENTS]",
        "cat-8 [001] 1.000003000: kfree: call_site=pipe_read+0x2 ptr=ffff888000001000"]


def test_names_stay_text_in_json_and_csv(trace):
    assert script_events(trace)[0]["comm"] == "=1+1\x1b[2J\ufffd"
    rows = csv.DictReader(io.StringIO(report("script", "--csv", trace).stdout))
    assert next(rows)["comm"] == r"'=1+1\x1b[2J\xff"


def test_a_site_that_is_only_a_name_gets_no_address(trace):
    event = script_events(trace)[0]
    assert (event["callsite"], event["fields"]["call_site"]) == ("pipe_write+0x1a", None)
    row = report_json("stat", "--raw-ip", trace)["slab"]["callers"][0]
    assert (row["callsite"], row["callsite_address"]) == ("pipe_write+0x1a", None)


@pytest.mark.parametrize("columns", [80, 120])
@pytest.mark.parametrize("view", [["overview"], ["info"], ["stat"], ["pfn", "0x6935"]])
def test_tables_fit_the_terminal(corpus_capture, view, columns):
    lines = on_terminal(columns, *view, "-i", corpus_capture("amd64-6.1"))
    assert len(lines) > 5 and max(map(len, lines)) <= columns


@pytest.mark.parametrize("arguments", ["overview", "stat --json", "script", "info --csv"])
def test_a_full_disk_fails(trace, arguments):
    with open("/dev/full", "w") as full:
        done = report(*arguments.split(), trace, stdout=full, status=1)
    assert len(done.stderr.splitlines()) == 1 and "No space left" in done.stderr


@pytest.mark.parametrize("view", ["stat", "script"])
@pytest.mark.parametrize("sigpipe_ignored", [False, True])
def test_a_closed_pipe_ends_quietly(trace, view, sigpipe_ignored):
    reader, writer = os.pipe()
    os.close(reader)
    done = report(view, trace, stdout=writer, restore_signals=not sigpipe_ignored, status=None)
    os.close(writer)
    assert done.stderr == "" and done.returncode in (0, -signal.SIGPIPE)


@pytest.mark.parametrize("view", VIEWS)
def test_the_report_is_the_same_with_the_host_hidden(corpus_capture, view, tmp_path):
    hide = ["unshare", "--map-root-user", "--mount", "sh", "-c",
            'mount -t tmpfs none /proc && mount -t tmpfs none /sys && exec "$@"', "sh"]
    if run(*hide, "true", status=None).returncode != 0:
        pytest.skip("no private mount namespace can be made here")
    arguments = [*view, "-i", corpus_capture("amd64-6.1")]
    elsewhere = {"PATH": os.environ["PATH"], "HOME": str(tmp_path / "none"), "COLUMNS": "20",
                 "LC_ALL": "de_DE.UTF-8", "TZ": "XYZ-9"}
    if b"libasan" in REPORT.read_bytes():
        pytest.skip("the sanitizers need /proc")
    assert run(*hide, REPORT, *arguments, env=elsewhere).stdout == report(*arguments).stdout
