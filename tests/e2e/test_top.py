"""kmem-archive top, on commands that the tests start. tests/guest has the whole system."""

import json
import os
import pty
import re
import signal
import subprocess

import pytest

from support import ARCHIVE, archive, needs_root


def frames(*arguments, **options):
    lines = archive("top", "--json", *arguments, **options).stdout.splitlines()
    return [json.loads(line) for line in lines]


@needs_root
def test_counts_the_pipes_that_a_command_makes():
    script = "import os\nfor _ in range(300): list(map(os.close, os.pipe()))"
    last = frames("--grace", "0", "--callsite", "alloc_pipe_info*", "--",
                  "/usr/bin/python3", "-S", "-c", script)[-1]
    assert {row["allocations"] for row in last["slab"]} == {300}
    assert sum(row["bytes_allocated"] for row in last["slab"]) == \
        last["summary"]["slab"]["bytes_allocated"]


@needs_root
def test_stops_after_the_count_and_ends_its_command():
    shown = frames("-n", "3", "--interval", "0.05", "--own-only", "--", "sleep", "60", timeout=30)
    assert len(shown) == 3
    assert shown[2]["elapsed_ns"] == sum(frame["interval_ns"] for frame in shown)


@needs_root
def test_gives_the_status_of_its_command_and_keeps_json_apart_from_its_output():
    assert frames("--own-only", "--", "sh", "-c", "echo noise; exit 7", status=7)


@needs_root
def test_follows_a_pid_until_interrupted():
    with subprocess.Popen(["sleep", "60"]) as sleeper:
        try:
            command = [ARCHIVE, "top", "--json", "--own-only", "--interval", "0.05", "-p",
                       str(sleeper.pid)]
            with subprocess.Popen(command, stdout=subprocess.PIPE) as top:
                assert "slab" in json.loads(top.stdout.readline())
                top.send_signal(signal.SIGINT)
                top.communicate(timeout=30)
            assert (top.returncode, sleeper.poll()) == (0, None)
        finally:
            sleeper.kill()


@needs_root
def test_redraws_only_on_a_terminal():
    arguments = ["top", "--own-only", "-l", "3", "--by", "cache", "--", "true"]
    plain = archive(*arguments).stdout
    assert "Cache" in plain and "\x1b" not in plain
    reader, terminal = pty.openpty()
    archive(*arguments, stdout=terminal, env={**os.environ, "TERM": "vt100"})
    assert os.read(reader, 4096).startswith(b"\x1b[H\x1b[J")
    os.close(terminal)
    os.close(reader)


@pytest.mark.parametrize("option", [["-n", "0"], ["--interval", "0"], ["-p", "x"], ["--by", "x"]])
def test_bad_options_are_usage_errors(option):
    assert option[0] in archive("top", *option, "--", "true", status=2).stderr


@needs_root
def test_writes_its_frame_for_prometheus(tmp_path):
    script = "import os\nfor _ in range(300): list(map(os.close, os.pipe()))"
    done = archive("top", "--prometheus", tmp_path / "kmem.prom", "--grace", "0", "--callsite",
                   "alloc_pipe_info*", "--", "/usr/bin/python3", "-S", "-c", script)
    assert (done.stdout, os.listdir(tmp_path)) == ("", ["kmem.prom"])
    assert (tmp_path / "kmem.prom").stat().st_mode & 0o044  # The collector is not root.
    lines = (tmp_path / "kmem.prom").read_text().splitlines()
    samples = [re.fullmatch(r'((\w+)(?:\{\w+="[^"]*"(?:,\w+="[^"]*")*\})?) (-?\d+)', line).groups()
               for line in lines if not line.startswith("#")]
    assert len({series for series, _, _ in samples}) == len(samples)
    assert {name for _, name, _ in samples} == {
        line.split()[2] for line in lines if line.startswith("# TYPE ")}
    assert {value for _, name, value in samples if name == "kmem_site_allocations_total"} == {"300"}
