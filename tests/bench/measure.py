"""Runs commands and measures what they cost."""

import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

Command = Sequence[str | Path]


class Failure(Exception):
    """A measurement could not be made."""


@dataclass(frozen=True)
class Cost:
    cpu_s: float  # User and system, with every child.
    wall_s: float
    peak_bytes: float


def describe(command: Command) -> str:
    return " ".join(map(str, command))


def output_of(command: Command) -> str:
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode != 0:
        raise Failure(f"{describe(command)}: {done.stderr.strip() or done.stdout.strip()}")
    return done.stdout


def cost_of(command: Command) -> Cost:
    # A child's peak memory starts at its parent's size, so a small parent reads it: GNU time.
    with tempfile.NamedTemporaryFile("r") as peak, tempfile.TemporaryFile("w+") as errors:
        start = time.monotonic()
        child = subprocess.Popen(["/usr/bin/time", "-o", peak.name, "-f", "%M", *command],
                                 stdout=subprocess.DEVNULL, stderr=errors)
        _, child.returncode, usage = os.wait4(child.pid, 0)
        wall_s = time.monotonic() - start
        if child.returncode != 0:
            errors.seek(0)
            raise Failure(f"{describe(command)}: {errors.read().strip()}")
        return Cost(usage.ru_utime + usage.ru_stime, wall_s, 1024 * int(peak.read()))


def median_costs(runs: int, commands: Sequence[Command],
                 prepare: Callable[[], None] = lambda: None) -> list[Cost]:
    """The commands take turns, so that a drift in the machine's speed touches them alike."""
    samples: list[list[Cost]] = [[] for _ in commands]
    for _ in range(runs):
        for command, costs in zip(commands, samples):
            prepare()
            costs.append(cost_of(command))
    return [Cost(statistics.median(cost.cpu_s for cost in costs),
                 statistics.median(cost.wall_s for cost in costs),
                 statistics.median(cost.peak_bytes for cost in costs)) for costs in samples]


def resident_bytes(pid: int) -> int:
    """A process's resident memory, without the kernel's ring buffers that it has mapped."""
    total, counted = 0, True
    for line in Path(f"/proc/{pid}/smaps").read_text().splitlines():
        key, *rest = line.split()
        if not key.endswith(":"):
            counted = "[perf_event]" not in line and "bpf-map" not in line
        elif key == "Rss:" and counted:
            total += 1024 * int(rest[0])
    return total


def memory_over_time(command: Command, interval_s: float) -> list[int]:
    samples = []
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as child:
        while child.poll() is None:
            try:
                samples.append(resident_bytes(child.pid))
            except ProcessLookupError:  # It has just ended.
                break
            time.sleep(interval_s)
    if child.returncode != 0:
        raise Failure(f"{describe(command)}: exit status {child.returncode}")
    return samples
