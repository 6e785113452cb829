"""The loads, and the recordings of them that several rows share. Each is made when first needed."""

import json
import os
import shlex
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from measure import Command, Failure, output_of

ROOT = Path(__file__).resolve().parents[2]
ARCHIVE = ROOT / "build/native/bin/kmem-archive"
REPORT = ROOT / "build/native/bin/kmem-report"

# This machine's kernel is not ours to patch, and the peers take tracepoints alone.
os.environ["KMEM_NO_PROBES"] = "1"


@dataclass(frozen=True)
class Sizes:
    runs: int
    events: int
    soak_seconds: int
    guest_rounds: int


def report_json(view: str, capture: Path) -> Any:
    return json.loads(output_of([REPORT, view, "--json", capture]))


def event_count(capture: Path) -> int:
    return int(report_json("info", capture)["events"]["total"])


class Work:
    def __init__(self, folder: Path, sizes: Sizes) -> None:
        self.folder = folder
        self.sizes = sizes
        self.tmpfs = folder / "tmpfs"  # The caller mounts it.
        self.tmpfs.mkdir()

    def reset(self) -> None:
        """Gives the next run the same start: no files from churn, and no output to replace."""
        for file in [*self.tmpfs.iterdir(), *self.folder.glob("scratch*")]:
            file.unlink()

    @cached_property
    def churn_program(self) -> Path:
        program = self.folder / "churn"
        output_of(["cc", "-O1", "-fno-omit-frame-pointer", "-o", program,
                   ROOT / "tests/lab/workloads/churn.c"])
        return program

    @cached_property
    def _trial(self) -> tuple[float, list[str]]:
        rounds = 2000
        load: Command = [self.churn_program, str(rounds), self.tmpfs]
        events = report_json("info", self.recorded("trial", "--own-only", load))["events"]
        return events["total"] / rounds, sorted(events["by_name"])

    @property
    def event_options(self) -> list[str]:
        """Asks a peer for the events that we record by default."""
        return [word for name in self._trial[1] for word in ("-e", name)]

    def churn(self, times: int = 1) -> Command:
        rounds = max(1, round(self.sizes.events / self._trial[0]))
        return [self.churn_program, str(times * rounds), self.tmpfs]

    def forks(self) -> Command:
        """tar, find and xargs over /usr/include, with a process for every two files."""
        files = f"find /usr/include -type f | head -n {max(10, self.sizes.events // 1000)}"
        return ["sh", "-c", f"{files} | tar -cPf - -T - | wc -c; {files} | xargs -P2 -n2 cat | wc"]

    def forks_for(self, seconds: int) -> Command:
        return ["bash", "-c",
                f"while ((SECONDS < {seconds})); do {shlex.join(map(str, self.forks()))}; done"]

    def record(self, options: str, load: Command, name: str = "scratch.kmem") -> Command:
        return [ARCHIVE, "record", "-o", self.folder / name, *options.split(), "--", *load]

    def perf_record(self, options: str, load: Command, name: str = "scratch.data") -> Command:
        # perf's default buffer loses events under these loads, which would flatter it.
        return ["perf", "record", "-N", "--no-bpf-event", "-m", "64M", "-o", self.folder / name,
                *self.event_options, *options.split(), "--", *load]

    def _make(self, name: str, command: Callable[[str], Command]) -> Path:
        if not (self.folder / name).exists():
            words = command(name)
            self.reset()
            output_of(words)
        return self.folder / name

    def recorded(self, name: str, options: str, load: Command) -> Path:
        return self._make(f"{name}.kmem", lambda file: self.record(options, load, file))

    def perf_data(self, name: str, options: str, load: Command) -> Path:
        return self._make(f"{name}.data", lambda file: self.perf_record(options, load, file))

    def imported(self, perf_data: Path) -> Path:
        capture = self._make(f"{perf_data.name}.kmem",
                             lambda file: [ARCHIVE, "import", perf_data, "-o", self.folder / file])
        if lost := report_json("info", capture)["events"]["lost"]:
            raise Failure(f"perf lost {lost} events in {perf_data.name}; use an idle machine")
        return capture

    def churn_perf_data(self, stacks: bool) -> Path:
        return self.perf_data(f"churn-stacks-{stacks}", "-g" if stacks else "", self.churn())

    def churn_capture(self, times: int) -> Path:
        return self.recorded(f"churn-{times}", "--own-only --no-stacks", self.churn(times))
