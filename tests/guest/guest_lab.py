"""Runs shell steps under real kernels, through tests/lab, and reads what they leave.

A boot costs seconds, so a module-scoped fixture runs many steps in one and tests share it:

    @pytest.fixture(scope="module")
    def boot(lab):
        return lab.run(Machine("s390x"), {"plain": "kmem-archive record -o a.kmem -- true"})

    def test_names_the_architecture(boot):
        boot.output("plain")  # Fails unless the step succeeded.
        assert report_json("info", boot.out / "a.kmem")["target"]["arch"] == "s390x"

KMEM_GUESTS     the architectures to test, separated by blanks; all that are built by default
KMEM_CROSS_DIR  holds ARCH/bin/kmem-archive; build/ by default
KMEM_BIN_DIR    holds the native programs; build/native/bin by default
"""

import dataclasses
import itertools
import os
import shutil
import subprocess
from pathlib import Path
from typing import Mapping, Optional, Sequence, Union

import pytest

import oracle
from support import ROOT, script_events

LAB = ROOT / "tests/lab"
WITH_ORACLE = ROOT / "tests/guest/with-oracle"
BACKENDS = ("perf", "tracefs")
TOP = "/sys/kernel/tracing"
IN_INTERRUPT = 0x18  # The hard and soft interrupt bits of common_flags.

TRIPLETS = {
    "s390x": "s390x-linux-gnu",
    "armhf": "arm-linux-gnueabihf",
    "amd64": "x86_64-linux-gnu",
    "arm64": "aarch64-linux-gnu",
    "i386": "i686-linux-gnu",
    "ppc64el": "powerpc64le-linux-gnu",
    "mipsel": "mipsel-linux-gnu",
    "mips64el": "mips64el-linux-gnuabi64",
}


def leading_interrupts(events: Sequence[dict]) -> int:
    """How many events of `script --json` precede the first that is not an interrupt's."""
    return next(index for index, event in enumerate(events)
                if not event["fields"].get("common_flags", 0) & IN_INTERRUPT)


@dataclasses.dataclass(frozen=True)
class Machine:
    """A kernel to boot, and the architecture of the programs that run under it."""

    arch: str
    suite: str = ""  # A Debian suite, or "legacy" for the kernel with the old page events.
    userland: str = ""  # `arch` if empty.

    @property
    def program_arch(self) -> str:
        return self.userland or self.arch

    def __str__(self) -> str:
        return "-".join(filter(None, (self.arch, self.suite, self.userland)))


# Where the BPF backend works, and is the default.
BPF_MACHINES = [Machine("amd64"), Machine("amd64", "bullseye"), Machine("amd64", "sid"),
                Machine("arm64")]


@dataclasses.dataclass(frozen=True)
class Boot:
    """What came back from a guest: `out` is its working directory."""

    machine: Machine
    out: Path

    def status(self, step: str) -> int:
        return int((self.out / f"{step}.status").read_text())

    def output(self, step: str, status: Optional[int] = 0) -> str:
        """Both output streams of a step, which must have exited with `status` unless None."""
        text = (self.out / f"{step}.log").read_text(errors="replace")
        assert status in (None, self.status(step)), f"{step} gave {self.status(step)}:\n{text}"
        return text

    def kernel_text(self, step: str) -> list[oracle.KernelEvent]:
        """The events of a step that ran `with-oracle STEP.txt`, from the command's first own.

        The oracle starts when exec has copied the new name. The rename event comes just before
        that and perf's record just after, so an interrupt in between is seen by one side alone.
        """
        self.output(step)
        events = oracle.parse_trace((self.out / f"{step}.txt").read_text())
        return list(itertools.dropwhile(lambda event: event.in_interrupt, events))

    def beside_kernel_text(self, step: str) -> tuple[Path, str, str]:
        """Arguments for a report on STEP.kmem that starts where kernel_text does."""
        capture = self.capture(step)
        events = script_events(capture)
        start = events[leading_interrupts(events)]["time_ns"]
        return capture, "--time", f"{start // 10**9}.{start % 10**9:09},"

    def capture(self, step: str) -> Path:
        """What a step recorded as STEP.kmem."""
        self.output(step)
        return self.out / f"{step}.kmem"


def lab_directory(*arguments: str) -> Path:
    """Where `guest kernel` or `guest sysroot` has unpacked its packages."""
    return Path(subprocess.check_output([LAB / "guest", *arguments], text=True).strip())


def build_module(directory: Path, source: str, name: str = "", flags: str = "",
                 machine: Machine = Machine("amd64")) -> Path:
    """module/SOURCE.c for a guest, whose headers are unpacked and not installed."""
    name = name or source
    kernel = lab_directory("kernel", machine.arch, machine.suite)
    headers = f"linux-headers-{next((kernel / 'lib/modules').iterdir()).name}"
    shutil.copy(ROOT / f"tests/guest/module/{source}.c", directory / f"{name}.c")
    (directory / "Kbuild").write_text(
        f"obj-m := {name}.o\nccflags-y := -std=gnu11 -Wno-declaration-after-statement {flags}\n")
    if machine.suite:
        make_in_suite(directory, machine.suite, headers)
    else:
        make_here(directory, machine.arch, headers)
    return directory / f"{name}.ko"


def make_in_suite(directory: Path, suite: str, headers: str) -> None:
    """Another suite's amd64 kernel needs that suite's compiler, and so its C library."""
    root = lab_directory("sysroot", "amd64", "--suite", suite, headers, "base-files", "binutils",
                         "coreutils", "dash", "findutils", "grep", "make", "mawk", "sed")
    script = """for folder in /dev /proc; do mount --rbind $folder "$1$folder"; done
        mount --bind "$2" "$1/tmp"
        PATH=/usr/bin:/bin:/usr/sbin chroot "$1" make -s -C "/usr/src/$3" AWK=mawk M=/tmp modules"""
    subprocess.run(["unshare", "--map-root-user", "--mount", "sh", "-ec", script, "sh", root,
                    directory, headers], check=True)


def make_here(directory: Path, arch: str, headers: str) -> None:
    sources = lab_directory("sysroot", arch, headers) / "usr/src"
    tree = sources / headers
    if arch != "amd64":
        # The programs of the build must be this machine's.
        release = next((lab_directory("kernel", "amd64") / "lib/modules").iterdir()).name
        native = lab_directory("sysroot", "amd64", f"linux-headers-{release}")
        tree = shutil.copytree(tree, directory / "headers", symlinks=True)
        for folder in ("scripts", "tools"):
            (tree / folder).unlink()
            (tree / folder).symlink_to(native / f"usr/src/linux-headers-{release}" / folder)
    subprocess.run(["make", "-s", "-C", tree, "-f", next(sources.glob("*-common")) / "Makefile",
                    f"CROSS_COMPILE={TRIPLETS[arch]}-", f"M={directory}", "modules"], check=True)


def steps_script(steps: Mapping[str, str], directory: Path, guest_directory: str) -> str:
    """Each step runs in a shell of its own, which stops at the first command that fails."""
    lines = []
    for name, text in steps.items():
        (directory / f"{name}.step").write_text(text + "\n")
        lines.append(f"sh -e {guest_directory}/{name}.step >{name}.log 2>&1")
        lines.append(f"echo $? >{name}.status")
    return "\n".join(lines) + "\n"


class Lab:
    def __init__(self, temporary: pytest.TempPathFactory) -> None:
        self.temporary = temporary
        self.cross = Path(os.environ.get("KMEM_CROSS_DIR", ROOT / "build"))
        self.chosen = os.environ.get("KMEM_GUESTS", "").split()
        self.compiled: dict[tuple[str, Path, tuple[str, ...]], Path] = {}

    def program(self, arch: str, name: str = "kmem-archive") -> Path:
        """A static program for `arch`. Skips the test if that is not chosen or not built."""
        if self.chosen and arch not in self.chosen:
            pytest.skip(f"{arch} is not in KMEM_GUESTS")
        path = self.cross / arch / "bin" / name
        if not path.exists():
            pytest.skip(f"{path} is not built: run ./dev cross {arch}")
        return path

    def compile(self, arch: str, source: Path, name: str = "", flags: Sequence[str] = ()) -> Path:
        """A static C program for `arch`, with frame pointers."""
        self.program(arch)
        key = (arch, source, (name, *flags))
        if key not in self.compiled:
            output = self.temporary.mktemp("program") / (name or source.stem)
            subprocess.run([f"{TRIPLETS[arch]}-gcc", "-O1", "-static", "-fno-omit-frame-pointer",
                            "-Wl,--build-id", "-o", output, source, *flags], check=True)
            self.compiled[key] = output
        return self.compiled[key]

    def run(self, machine: Machine, steps: Mapping[str, str], *, put: Sequence[Path] = (),
            options: Sequence[str] = ()) -> Boot:
        """Boots once and runs `steps` in order, as root under BusyBox.

        kmem-archive and the files of `put` are on the PATH. `options` are those of tests/lab/guest,
        such as --append, --memory, --module and --with.
        """
        if self.chosen and machine.arch not in self.chosen:
            pytest.skip(f"{machine.arch} is not in KMEM_GUESTS")
        files = [self.program(machine.program_arch), *put]
        directory = self.temporary.mktemp(str(machine))
        out, inputs = directory / "out", directory / "steps"
        out.mkdir()
        inputs.mkdir()
        if machine.suite == "legacy":
            command = legacy_command(machine, steps, files, out)
        else:
            (inputs / "all").write_text(steps_script(steps, inputs, "/in/steps"))
            command = [LAB / "guest", machine.arch, "--out", out, *options]
            command += ["--suite", machine.suite] if machine.suite else []
            for file in (inputs, *files):
                command += ["--put", file]
            command += ["--", "sh /in/steps/all"]
        result = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT,
                                text=True, errors="replace", check=False)
        assert result.returncode == 0, f"the guest failed:\n{result.stdout}"
        return Boot(machine, out)


def legacy_command(machine: Machine, steps: Mapping[str, str], files: Sequence[Path],
                   out: Path) -> list[Union[str, Path]]:
    """That guest has no shell of its own, and shares `out` with this machine as /host."""
    cache = Path(os.environ.get("LEGACY_CACHE", Path.home() / ".cache/legacy-kernel"))
    if not (cache / machine.arch / "kernel/vmlinux").exists():
        pytest.skip(f"no legacy kernel: run tests/lab/legacy-kernel build {machine.arch}")
    sysroot = lab_directory("sysroot", machine.arch, "busybox-static")
    (out / "in").mkdir()
    for file in (sysroot / "bin/busybox", *files):
        shutil.copy(file, out / "in")
    setup = "in/busybox cp -r in /in; /in/busybox --install -s /bin; export PATH=/in:/bin\n"
    (out / "in/all").write_text(setup + steps_script(steps, out / "in", "/host/in"))
    return [LAB / "legacy-kernel", "run", machine.arch, out, "in/busybox", "sh", "in/all"]
