"""seeds.py FOLDER: writes the first inputs of each fuzz target into FOLDER/TARGET.

They are made afresh, so that they follow the format: some here, some by importing those, and some
from the bundled capture.
"""

import gzip
import io
import json
import lzma
import struct
import sys
import tarfile
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "e2e"))

import foreign_files as foreign  # noqa: E402
from kernel_files import Machine  # noqa: E402
from support import ROOT, archive, read_members, run, unzstd, zstd  # noqa: E402

VIEWS = 32  # At least as many as the report target has.
JSON_KINDS = ["kmem", "facts", "schemas", "layout", "snapshot", "object", "end"]
FIELD_KINDS = ["unsigned", "signed", "string", "bytes", "unsigned_array", "signed_array"]

KALLSYMS = ("ffffffff81000000 T _text\nffffffff81000000 T _stext\nffffffff81000010 T allocate\n"
            "ffffffff81000100 t __alloc_pages\nffffffff81000200 T _etext\n"
            "ffffffffc0000000 t fat_alloc\t[fat]\n")
GFP = ('(REC->gfp_flags) ? __print_flags(REC->gfp_flags, "|", {(unsigned long)(( gfp_t)0x40u | '
       '( gfp_t)0x80u), "GFP_KERNEL"}, {( gfp_t)(1UL << (___GFP_ZERO_BIT)), "ZERO"}) : "none"')
FTRACE_TEXT = """\
# tracer: nop
# entries-in-buffer/entries-written: 5/7   #P:2
  sh-7 [001] ..... 4.000001: kmalloc: call_site=allocate+0x8/0x20 ptr=ffff888000001000 \
bytes_req=100 bytes_alloc=128 gfp_flags=GFP_KERNEL|__GFP_ZERO node=-1 accounted=false
  sh-7 [001] ..... 4.000002: <stack trace>
 => __kmalloc+0x10/0x80
 => fat_alloc [fat]
CPU:0 [LOST 2 EVENTS]
  a b-8 (      7) [000] d..1 4.000003: kfree: call_site=ffffffff81000018 ptr=00000000deadbeef
  sh-7 [000] ..... 4.000004: kmem_cache_free: call_site=f+0x4/0x8 ptr=(null) name=dentry
  sh-7 [000] ..... 4.000005: free: (free_unref_page+0x0/0x90) page=0xffffea0000004000
""" + "".join(f"  sh-7 [000] ..... 4.1: mm_page_{event}: page={0xffffea0000000000 + 64 * pfn:x} "
              f"pfn={pfn:#x} order=0{more}\n" for pfn in (256, 257, 300, 4000)
              for event, more in [("free", ""), ("alloc", " migratetype=1 gfp_flags=GFP_USER")])
PROGRAM = """
int counts[64];
static inline __attribute__((always_inline)) int twice(int n) { return counts[n] * 2; }
__attribute__((noinline)) int _text(int n) { return counts[n]++; }
int allocate(int n) { while (n < 9) n += _text(twice(n)); return n; }
"""
TEXTS = {
    "kallsyms": [KALLSYMS, KALLSYMS.encode("utf-16"), gzip.compress(KALLSYMS.encode(), mtime=0)],
    "modules": ["fat 86016 1 vfat, Live 0xffffffffc0000000 (OE)\n"],
    "proc_files": [
        "slabinfo - version: 2.1\nkmalloc-cg-64 10 64 64 64 1 : tunables 0 0 0 : slabdata 1 1 0\n",
        "0xffffc90000000000-0xffffc90000005000 20480 f+0x8/0x20 [fat] pages=4 vmalloc N0=4\n",
        "allocinfo - version: 1.0\n 4096 1 fs/a.c:10 [fat] func:f\n", "Slab:  100 kB\n",
        "Node 0, zone Normal 1 2 3\n  spanned 100\n  present 90\n  start_pfn: 4\n",
        "00400000-00401000 r-xp 00001000 08:01 77  /bin/a b (deleted)"],
    "suppressions": ["# known\nsite:alloc*\nstack:a?c\ncache:dentry\nmodule:fat\ntask:sh\n"],
    "option_values": ["0x1f", "1.5MiB", "12.000000001", "0,2-3"],
    "expression": ["((gfp_t)(1UL << (___GFP_DMA_BIT)) | ~0x40u) ? -7 / 2 % 3 : sizeof(long) >= 8"],
    "demangle": ["_ZNSt6vectorIiSaIiEE9push_backERKi"],
    "ftrace_text": [FTRACE_TEXT],
    "page_pairs": [FTRACE_TEXT, FTRACE_TEXT.replace("page=0x", "p=")],
}


def events_of(target):
    """(format, field values) for a little of everything. 32-bit targets have old page events."""
    site = {"call_site": target.kernel + 0x18, "ptr": 0x1000}
    sizes = {"bytes_req": 100, "bytes_alloc": 128, "gfp_flags": 0xc0}
    slab = ["unsigned long call_site", "const void * ptr"]
    alloc = slab + ["size_t bytes_req", "size_t bytes_alloc", "gfp_t gfp_flags", "int node"]
    page = ["unsigned long pfn" if target.word == 8 else "struct page * page", "unsigned int order"]
    block = {"pfn": 0x100, "page": 0xd0004000, "order": 2, "gfp_flags": 0xc0}
    return [(foreign.Format(target, number, name, fields, f'"%s", {GFP}'), values)
            for number, (name, fields, values) in enumerate([
                ("kmalloc", alloc, site | sizes), ("kfree", slab, site),
                ("kmem_cache_alloc", alloc, site | sizes | {"ptr": 0x2000}),
                ("kmem_cache_free", slab + ["__data_loc char[] name"], site),
                ("mm_page_alloc", page + ["gfp_t gfp_flags", "int migratetype"], block),
                ("mm_page_free", page, block | {"order": 0})], 1)]


def perf_data(target):
    events = events_of(target)
    perf = foreign.PerfData(target, [each for each, _ in events])
    perf.kernel_map("[kernel.kallsyms]_text", target.kernel, 0x1000, target.kernel)
    perf.comm(7, "sh")
    stack = [foreign.CONTEXT_KERNEL, target.kernel + 0x108, target.kernel + 0x18,
             foreign.CONTEXT_USER, 0x401000]
    for time, (each, values) in enumerate(events * 2, 1):
        perf.event(each, 1000 * time, cpu=time & 2, stack=stack, **values)
    perf.side(2, target.pack("QQ", 101, 5), time=20000)  # Lost events.
    perf.memory_sample(21000, 0x601040, (70, 3, 4), 0x10268100142)
    return perf


def perf_files(target):
    perf = perf_data(target)
    yield from (perf.file(), perf.pipe())
    packed, perf.records = zstd(b"".join(perf.records)), []
    perf.add(81, packed)
    yield perf.file()


def trace_dat_7(target, formats, page, compressed):
    """Sections, each found through an option, and the one CPU's pages in a section of their own."""
    def block(content):
        packed = zstd(content)
        return target.pack("II", len(packed), len(content)) + packed if compressed else content

    def section(kind, stored):
        offset = len(start) + 8 + len(body)
        body.extend(target.pack("HHIQ", kind, compressed, 0, len(stored)) + stored)
        return offset

    def option(kind, content):
        return target.pack("HI", kind, len(content)) + content

    preamble, mark, rest = target.tracing_data(b"7", formats).partition(b"header_page\0")
    start, body = preamble + (b"zstd\0" if compressed else b"none\0") + b"1\0", bytearray()
    parts = {16: mark + rest, 18: rest[rest.index(b"kmem\0") - 4:],
             19: target.pack("I", len(KALLSYMS)) + KALLSYMS.encode()}
    options = b"".join(option(kind, target.pack("Q", section(kind, block(content))))
                       for kind, content in parts.items())
    pages = (target.pack("I", 1) if compressed else b"") + block(page)
    at = section(3, pages)
    options += option(3, target.pack("Q", at) + b"\0local\0"
                      + target.pack("IIIQQ", 4096, 1, 0, at + 16, len(pages)))
    first = section(0, block(options + option(0, bytes(8))))
    return start + target.pack("Q", first) + bytes(body)


def trace_dats(target):
    events = events_of(target)
    formats = [each for each, _ in events]
    page = foreign.ring_page(target, 1000, [(9, each.payload(**values)) for each, values in events],
                             missed=3)
    yield foreign.trace_dat(target, formats, [page], KALLSYMS)
    yield from (trace_dat_7(target, formats, page, compressed) for compressed in (False, True))


def binaries(scratch):
    """A program first, and then files like kernel modules."""
    (scratch / "a.c").write_text(PROGRAM)
    for flags in ["-nostdlib -static -fPIE -Wl,-Ttext=0xffffffff81000000,-e,_text,--build-id,-N",
                  "-c -gdwarf-4", "-c -gz"]:
        run("cc", "-O2", "-g", f"-ffile-prefix-map={scratch}=.", *flags.split(), "a.c", "-o", "a",
            cwd=scratch)
        yield (scratch / "a").read_bytes()


def btf(order):
    names = b"\0page\0gfp\0___GFP_DMA_BIT\0"
    types = struct.pack(f"{order}11I", 1, 4 << 24 | 1, 64, 6, 2, 0, 6, 6 << 24 | 1, 4, 10, 3)
    return struct.pack(f"{order}HBB5I", 0xeb9f, 1, 0, 24, 0, len(types), len(types),
                       len(names)) + types + names


def kcore():
    text = b"SYMBOL(mem_section)=1000\nSIZE(page)=64\n\0"
    note = struct.pack("=III12s", 11, len(text), 0, b"VMCOREINFO") + text
    ident = b"\x7fELF" + bytes([2, 1 if sys.byteorder == "little" else 2, 1])
    return (struct.pack("=16sHHIQQQI6H", ident, 4, 62, 1, 0, 64, 0, 0, 64, 56, 2, 0, 0, 0)
            + struct.pack("=II6Q", 4, 0, 176, 0, 0, len(note), 0, 0)
            + struct.pack("=II6Q", 1, 7, 0, 0x1000, 0, 176, 176, 0) + note)


def imported(target, scratch, program):
    for name, content in [("perf.data", perf_data(target).file()), ("vmlinux", program),
                          ("kallsyms", KALLSYMS.encode())]:
        (scratch / name).write_bytes(content)
    sources = (["--kallsyms", "kallsyms", "-k", "vmlinux"] if target.arch == "x86_64" else [])
    archive("import", "perf.data", "-o", "a.kmem", "--page-layout", "64,0,d0000000", *sources,
            cwd=scratch)
    return scratch / "a.kmem"


def loose_members(capture):
    """Name to content. A real capture is cut down, since a long seed makes every run slow."""
    members = {}
    for name, stored in read_members(capture).items():
        content = unzstd(stored) if name.endswith(".zst") else stored
        if "-symbols-" in name:
            content = b"".join(content.splitlines(keepends=True)[:50])
        has_room = sum(map(len, members.values())) < 30000 or "-scan." in name  # It comes last.
        if len(content) < 20000 and has_room:
            members[name] = content
    return members


def member_seeds(members):
    packed = b"".join(b"%s\n%s\n@@" % (name.encode(), data) for name, data in members.items())
    yield from (("report", bytes([view]) + packed) for view in range(VIEWS))
    schemas = []
    for name, content in members.items():
        kind = name.split(".")[0].split("-")[1]
        if kind in JSON_KINDS:
            yield "json", bytes([JSON_KINDS.index(kind)]) + content
        if kind == "schemas":
            schemas += [bytes([each["id"], each.get("address_field", 255), len(each["fields"]),
                               *(FIELD_KINDS.index(field["kind"]) for field in each["fields"])])
                        for each in json.loads(content)["schemas"]]
        if kind == "events":
            yield "chunk", bytes([len(schemas)]) + b"".join(schemas) + content
        if kind in ("history", "scan"):
            yield kind, content


def account_seeds():
    texts = Machine(1).texts
    names = {"page_owner_sort": "page_owner", "show_stacks": "page_owner_stacks",
             "alloc_calls": "alloc_traces:dentry"}
    for kind, text in texts.items():
        yield "saved_text", text
        yield "saved_text", f"# cat /sys/fs/cgroup/a/{kind}\n{text}> [ 1.5] " + text[:200]
        yield "snapshot_file", f"{names.get(kind, kind)}\n{text}"
    yield "saved_text", ("== dumpstate: 1\n------ A (/proc/meminfo) ------\n" + texts["meminfo"]
                         + texts["slabinfo"] + texts["zoneinfo"] + texts["vmallocinfo"])
    yield from (("snapshot_file", text) for text in [
        f"cgroup_v2\n/\nkernel 9\n/a\n{texts['memory.stat']}", "slab_aliases\na b c\n",
        "dma_buffers\n4096 1 a b\n", "missing\nslabinfo denied run it as root\n",
        "net/sockstat\nTCP: inuse 3 mem 1\n", "kpageflags\n0x0 0 12\n0x400 0 7\n"])
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w", format=tarfile.USTAR_FORMAT) as tar:
        header = tarfile.TarInfo("a/proc/buddyinfo")
        header.size = len(texts["buddyinfo"])
        tar.addfile(header, io.BytesIO(texts["buddyinfo"].encode()))
    yield "saved_text", packed.getvalue()[:2048]


def all_seeds(scratch):
    yield from account_seeds()
    yield from (("kernel_log", log.read_bytes())
                for log in sorted((ROOT / "tests/e2e/logs").glob("*.txt")))
    yield from ((target, seed) for target, seeds in TEXTS.items() for seed in seeds)
    programs = list(binaries(scratch))
    yield from ((target, program) for target in ("elf", "dwarf") for program in programs)
    yield from (("disassembly", bytes([kind]) + programs[1][64:128]) for kind in range(64))
    yield from [("btf", btf("<")), ("btf", btf(">")), ("kcore", kcore())]
    yield from member_seeds(loose_members(ROOT / "examples/s390x.kmem"))
    for name in ("scanned", "hunt"):
        yield from member_seeds(loose_members(ROOT / f"examples/{name}.kmem"))
    for target in foreign.TARGETS:
        yield from (("perf_data", seed) for seed in perf_files(target))
        yield from (("trace_dat", seed) for seed in trace_dats(target))
        choice = bytes([(target.order == "big") + 2 * (target.word == 4)])
        for each, values in events_of(target):
            yield "format", choice + each.text.encode() + b"\0" + each.payload(**values)
        capture = imported(target, scratch, programs[0])
        for pack in (bytes, zstd, lzma.compress, lambda data: gzip.compress(data, mtime=0)):
            yield "container", pack(capture.read_bytes())
        yield from member_seeds(loose_members(capture))


def main(folder):
    with tempfile.TemporaryDirectory() as scratch:
        for number, (target, seed) in enumerate(all_seeds(Path(scratch))):
            (folder / target).mkdir(parents=True, exist_ok=True)
            (folder / target / str(number)).write_bytes(
                seed.encode() if isinstance(seed, str) else seed)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
