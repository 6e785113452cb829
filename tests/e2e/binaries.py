"""Builds binaries for any lab architecture, asks binutils about them, and makes up recordings."""

import re
import shutil
from pathlib import Path

import pytest

from foreign_files import CONTEXT_KERNEL, CONTEXT_USER, Format, PerfData, Target
from support import WORKLOADS, run

TOUCHER = WORKLOADS / "toucher.c"
TOUCHED_PAGES = 37


def source_line(path, marker):
    lines = Path(path).read_text().splitlines()
    return next(number for number, line in enumerate(lines, 1) if marker in line)


class Toolchain:
    def __init__(self, triplet="", *flags):
        self.prefix = triplet and f"{triplet}-"
        self.flags = flags

    def __repr__(self):
        return self.prefix + "".join(self.flags)

    def tool(self, name, *arguments, **options):
        if not shutil.which(self.prefix + name):
            pytest.skip(f"{self.prefix}{name} is not installed")
        return run(self.prefix + name, *arguments, **options).stdout

    def build(self, output, source, *flags):
        """`source` is a path, or C text."""
        output.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(source, str):
            output.with_suffix(".c").write_text(source)
            source = output.with_suffix(".c")
        self.tool("gcc", "-g", "-O1", "-fno-omit-frame-pointer", "-Wl,--build-id", *self.flags,
                  "-o", output, source, *flags)
        return output

    def symbols(self, binary, *flags):
        lines = map(str.split, self.tool("nm", "--defined-only", *flags, binary).splitlines())
        return {name: int(address, 16) for address, _, name in lines}

    def addr2line(self, binary, addresses, *flags):
        """For each address, (function, file, line) from the innermost frame on."""
        text = self.tool("addr2line", "-afiC", "-e", binary, *flags, *map(hex, addresses))
        return [[(function, file, int(line)) for function, file, line
                 in re.findall(r"^(.+)\n(.+?):(\d+)", block, re.M)]
                for block in re.split(r"^0x[0-9a-f]+\n", text, flags=re.M)[1:]]

    def objdump(self, binary, function):
        """(address, mnemonic, operands) of each instruction."""
        text = self.tool("objdump", f"--disassemble={function}", "-z", "--no-show-raw-insn", binary)
        return [(int(address, 16), mnemonic, operands) for address, mnemonic, operands
                in re.findall(r"^ *([0-9a-f]+):\t(\S+)[ \t]*(.*)$", text, re.M)]


NATIVE = Toolchain()
TOOLCHAINS = [
    Toolchain("x86_64-linux-gnu"), Toolchain("i686-linux-gnu"), Toolchain("aarch64-linux-gnu"),
    Toolchain("arm-linux-gnueabihf", "-mthumb"), Toolchain("arm-linux-gnueabihf", "-marm"),
    Toolchain("powerpc-linux-gnu"), Toolchain("powerpc64le-linux-gnu"),
    Toolchain("powerpc64le-linux-gnu", "-mbig-endian", "-mabi=elfv1"),
    Toolchain("s390x-linux-gnu"), Toolchain("mipsel-linux-gnu"),
    Toolchain("mips64el-linux-gnuabi64"),
]


def build_id(binary):
    return re.search(r"Build ID: (\w+)", run("readelf", "-n", binary).stdout)[1]


def frames_of(source):
    return [(frame["function"], frame["file"], frame["line"]) for frame in source or []]


def stored_objects(info):
    return {each["path"]: (each["build_id"], each["stored"]) for each in info["objects"]}


class MadeRecording:
    """A perf.data of process 7, in which any address can allocate or touch data."""

    KERNEL = Target().kernel
    MODULE = 0xffffffffc0100000
    RELEASE = "6.1.0-made-up"

    def __init__(self):
        self.target = Target()
        self.kmalloc = Format(self.target, 10, "kmalloc", [
            "unsigned long call_site", "const void * ptr", "size_t bytes_req", "size_t bytes_alloc",
            "unsigned long gfp_flags", "int node"])
        self.data = PerfData(self.target, [self.kmalloc], release=self.RELEASE)
        self.time = 0

    def now(self):
        self.time += 1000
        return self.time

    def map(self, path, start, size, offset=0, identity="", protection=5, pid=7):
        identity = bytes.fromhex(identity)
        body = (self.target.pack("iiQQQB3x", pid, pid, start, size, offset, len(identity))
                + identity.ljust(20, b"\0") + self.target.pack("II", protection, 2)
                + str(path).encode() + b"\0")
        self.data.side(10, body, time=self.now(),
                       misc=(1 if pid == -1 else 2) | (1 << 14 if identity else 0))

    def map_kernel(self, path, start, size, offset=0, identity=""):
        self.map(path, start, size, offset, identity, pid=-1)

    def load(self, binary, path, base=0x55550000, identity=None):
        """Maps the segments as the kernel would, and returns what was added to their addresses."""
        headers = run("readelf", "-hlW", binary).stdout
        bias = 0 if re.search(r"Type: +EXEC", headers) else base
        identity = build_id(binary) if identity is None else identity
        for *numbers, flags in re.findall(r"LOAD +(\w+) (\w+) \w+ (\w+) (\w+) (...)", headers):
            offset, address, in_file, in_memory = (int(number, 16) for number in numbers)
            start, end = (bias + address) & -4096, (bias + address + in_file + 4095) & -4096
            self.map(path, start, end - start, offset & -4096, identity, 5 if "E" in flags else 3)
            if bias + address + in_memory > end:
                size = (bias + address + in_memory - end + 4095) & -4096
                self.map("//anon", end, size, protection=3)
        return bias

    def allocate(self, call_site=KERNEL + 16, user_stack=(), size=32):
        stack = [CONTEXT_KERNEL, self.KERNEL, CONTEXT_USER, *user_stack] if user_stack else []
        time = self.now()
        self.data.event(self.kmalloc, time, stack=stack, call_site=call_site,
                        ptr=0xffff888000000000 + 64 * time, bytes_req=size, bytes_alloc=size)

    def touch(self, address, **where):
        self.data.memory_sample(self.now(), address, (1, 0, 0), 0, **where)

    def save(self, folder):
        (folder / "perf.data").write_bytes(self.data.file())
        return folder / "perf.data"
