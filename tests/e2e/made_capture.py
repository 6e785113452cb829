"""Writes small captures from spec/FORMAT.md alone, so that a test can put anything in them."""

import json
import os
import re

from binaries import NATIVE, build_id
from support import report, run, write_members, zstd

KERNEL, MODULE, USER = 0xffffffff81000000, 0xffffffffc0000000, 0x400000
SECOND = 10**9
SLAB = "call_site ptr bytes_req bytes_alloc gfp_flags"
EVENTS = {
    "kmem:kmalloc": SLAB, "kmem:kmem_cache_alloc": SLAB, "kmem:kfree": "call_site ptr",
    "kmem:kmem_cache_free": "call_site ptr name",
    "kmem:mm_page_alloc": "pfn order gfp_flags migratetype", "kmem:mm_page_free": "pfn order",
    "page-faults": "ip cpumode addr"}

# Each view, with what it needs beside a file. `extract` writes below the working directory.
VIEWS = ["overview", "info", "verify", "stat", "script", "leaks", "caches", "timeline", "callgraph",
         "pagemap", "pfn 0x100", "check", "diff", "mem", "annotate work", "extract",
         "export --format folded", "export --format jsonl", "export --format pprof", "html"]
TABLE_VIEWS = [view for view in VIEWS if not view.startswith(("script", "export", "html"))]


def view_arguments(view, path):
    words = view.split()
    return [*words, *["-i", path] * (2 if words[0] == "diff" else 1)]


def show(view, path, *options, **keywords):
    """Runs a view in the folder of its file."""
    return report(*view_arguments(view, path.name), *options, cwd=path.parent, **keywords)


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def delta(number, base=0):
    signed = (number - base + 2**63) % 2**64 - 2**63
    return varint(2 * signed if signed >= 0 else -2 * signed - 1)


def string(text):
    data = os.fsencode(text)
    return varint(len(data)) + data


def columns(by_number):
    return b"".join(varint(number) + string(data) for number, data in by_number.items())


def record(kind, *fields, after_ns=0):
    return varint(kind) + delta(after_ns) + string(b"".join(fields))


def json_text(document):
    """JSON members hold U+FFFD where a name was not UTF-8."""
    return re.sub("[\udc80-\udcff]", "\ufffd", json.dumps(document, ensure_ascii=False)).encode()


def chunk(events, first_ns, cpu=0):
    """Events of task 7, 100 ns apart, each as (name, values, kernel stack, user stack)."""
    strings, stacks, shapes, context, last = [], b"", b"", b"", {}
    first_frame = 0
    for index, (name, values, *both_stacks) in enumerate(events):
        for stack in both_stacks:
            stacks += varint(len(stack)) + b"".join(map(delta, stack, [first_frame, *stack]))
            first_frame = stack[0] if stack else first_frame
        if isinstance(values[-1], str):
            strings.append(values[-1])
            values = [*values[:-1], len(strings) - 1]
        shapes += varint(list(EVENTS).index(name)) + delta(2 if index else 1)
        shapes += b"".join(map(delta, values, last.get(name, [0] * len(values))))
        last[name] = values
        context += varint(0) + varint(0) + varint(2 * index + 2)
    count = len(events)
    return f"events-{count}-{first_ns}-{first_ns + 100 * (count - 1)}.zst", columns({
        1: varint(count) + varint(first_ns) + varint(1) + varint(cpu),
        2: b"".join(map(string, strings)), 3: stacks, 4: delta(7) + delta(0) + varint(0), 5: shapes,
        6: bytes([0] + [100] * (count - 1)), 7: bytes(count),
        8: b"".join(map(varint, range(count))), 9: context})


class Program:
    """A tiny executable, whose function `work` is called by one that may have any name."""

    def __init__(self, folder, prefix=""):
        source_name = "".join(f"\\{byte:03o}" for byte in os.fsencode(prefix + "source.c"))
        path = NATIVE.build(folder / "program", f"""#line 1 "{source_name}"
            int counter;
            __attribute__((noinline)) void work(void) {{ ++counter; }}
            void caller(void) {{ work(); work(); }}""", "-nostdlib", "-static", "-Wl,-e,caller",
                            f"-Wl,-Ttext-segment={USER:#x},-z,noseparate-code,-z,norelro")
        self.symbols = NATIVE.symbols(path)
        for name in ("caller", "counter"):
            run("objcopy", "--redefine-sym", f"{name}={prefix.replace('=', '+')}{name}", path)
        self.id, self.content = build_id(path), path.read_bytes()


class MadeCapture:
    """Every kind of member. Chunk N, at N + 1 seconds, leaves 16 << N slab bytes outstanding, so
    a total tells which chunks were counted. `prefix` goes before every name."""

    CHUNK_EVENTS = 9

    def __init__(self, program, chunks=range(4), prefix="", lost=0, vdso=False, **recording):
        self.program, self.prefix = program, prefix
        self.path = "[vdso]" if vdso else f"/bin/{prefix}program"
        # As much of the prefix as a file of lines and words can hold.
        self.word = re.sub(r"\s", "", prefix, flags=re.ASCII)
        self.module = self.word.replace("[", "") + "driver"
        start_ns, end_ns = (chunks[0] + 1) * SECOND, (chunks[-1] + 2) * SECOND
        self.facts = {
            "target": {"hostname": prefix + "board", "release": prefix + "6.1.0", "arch": "x86_64",
                       "byte_order": "little", "word_bits": 64, "page_size": 4096, "cpus": [0, 1],
                       "kernel_command_line": prefix + "quiet",
                       "migrate_types": ["UNMOVABLE", prefix + "MOVABLE"]},
            "recording": {"start_ns": start_ns, "end_ns": end_ns, "tool": prefix + "tool",
                          "command_line": [prefix + "record"], "scope": {"system_wide": True},
                          "header": [{"name": prefix + "header", "text": prefix + "text"}],
                          **recording}}
        layout = {"struct_page_size": 64, "source": prefix + "kcore", "ranges": [
            {"first_pfn": 0, "count": 4096, "address": "0xffffea0000000000"}]}
        self.members = []
        self.add("kmem.json", {"format": "kmem-capture", "version": 1, "requires": []})
        self.add("facts.json.zst", self.facts)
        self.add("schemas.json.zst", {"schemas": self.schemas()})
        self.add("layout.json.zst", layout)
        self.add("symbols-0.txt.zst", os.fsencode(self.kallsyms()))
        self.add_snapshot("start", start_ns, 10)
        self.add("history.zst", varint(0) + self.history(lost, start_ns))
        number = self.add("object.json.zst", {
            "id": program.id, "path": self.path, "kind": "vdso" if vdso else "user",
            "content": "full", "size": len(program.content)})
        for start, end in [(0, 1000), (1000, len(program.content))]:
            self.add(f"part-{number}-{start}-{end}.zst", program.content[start:end])
        for n in chunks:
            self.add(*chunk(self.events(n), (n + 1) * SECOND))
        self.add_snapshot("end", end_ns, 500)
        names = [event[0] for n in chunks for event in self.events(n)]
        self.add("end.json.zst", {
            "facts": self.facts, "schemas": self.schemas(), "page_layout": layout,
            "history_members": 1, "totals": {"by_schema": [
                {"schema": n, "count": names.count(name)} for n, name in enumerate(EVENTS)]}})

    def add(self, name, content):
        self.members.append((name, json_text(content) if isinstance(content, dict) else content))
        return len(self.members) - 1

    def add_snapshot(self, phase, time_ns, objects):
        slabinfo = (f"slabinfo - version: 2.1\n{self.word}dentry {objects} {objects} 192 21 1 : "
                    f"tunables 0 0 0 : slabdata {objects // 21 + 1} {objects // 21 + 1} 0\n")
        self.add("snapshot.json.zst", {"phase": phase, "time_ns": time_ns,
                                       "files": [{"name": "slabinfo", "text": slabinfo}]})

    def kallsyms(self):
        names = ["_text", "__alloc_pages", self.word + "keep", self.word + "churn", "_etext"]
        return ("".join(f"{KERNEL + 0x100 * n:x} T {name}\n" for n, name in enumerate(names))
                + f"{MODULE:x} t {self.word}probe\t[{self.module}]\n")

    def schemas(self):
        special = {
            "name": {"kind": "string"}, "call_site": {"pointer": True}, "ptr": {"pointer": True},
            "gfp_flags": {"names": {"entries": [{"value": "0x1", "name": self.prefix + "GFP"}]}}}
        return [{"id": n, "name": name, "tracepoint": ":" in name, "fields": [
            {"name": field, "kind": "unsigned", **special.get(field, {})}
            for field in fields.split()]} for n, (name, fields) in enumerate(EVENTS.items())]

    def history(self, lost, start_ns):
        task = record(1, delta(7), delta(7), string(self.prefix + "worker"), varint(1))
        mapping = record(4, delta(7), *map(varint, [USER, 2**20, 0, 5]),
                         string(self.path), string(self.program.id), bytes(2))
        module = record(5, string(self.module), varint(MODULE), varint(4096), bytes(2))
        loss = record(7, varint(1), varint(lost + 1), after_ns=start_ns + 50)
        return task + mapping + module + (loss if lost else b"")

    def events(self, n):
        keep, churn, probe, heap = KERNEL + 0x210, KERNEL + 0x310, MODULE + 0x10, 0xffff888 << 36
        symbols = self.program.symbols
        user = [symbols["work"] + 1, symbols["caller"] + 5]
        return [
            ("kmem:kmalloc", [keep, heap + 4096 * n, 9 << n, 16 << n, 1], [keep, churn], user),
            ("kmem:kmalloc", [probe, heap + 512, 33, 64, 1], [probe], user),
            ("kmem:kfree", [churn, heap + 512], [], []),
            ("kmem:kmem_cache_alloc", [churn, heap + 1024, 192, 192, 1], [churn], user),
            ("kmem:kmem_cache_free", [churn, heap + 1024, self.prefix + "dentry"], [], []),
            ("kmem:mm_page_alloc", [0x100 + n, 0, 1, 0], [KERNEL + 0x110, keep], user),
            ("kmem:mm_page_alloc", [0x200, 1, 1, 1], [KERNEL + 0x110, probe], user),
            ("kmem:mm_page_free", [0x200, 1], [], []),
            ("page-faults", [symbols["work"], 2, symbols["counter"]], [], user)]

    def stored(self):
        return {f"{number:08}-{name}": zstd(content) if name.endswith(".zst") else content
                for number, (name, content) in enumerate(self.members)}

    def save(self, path):
        return write_members(path, self.stored())
