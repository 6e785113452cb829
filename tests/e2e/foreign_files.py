"""Writes small perf.data and trace.dat files as any target would."""

import re
import struct

IP, TID, TIME, ADDR, CALLCHAIN, CPU, PERIOD, RAW = (1 << n for n in (0, 1, 2, 3, 5, 7, 8, 10))
WEIGHT, DATA_SRC, IDENTIFIER, WEIGHT_STRUCT = (1 << n for n in (14, 15, 16, 24))
CONTEXT_KERNEL, CONTEXT_USER, CONTEXT_DEFERRED = 2**64 - 128, 2**64 - 512, 2**64 - 640
COMMON = ["unsigned short common_type", "unsigned char common_flags",
          "unsigned char common_preempt_count", "int common_pid"]


class Target:
    def __init__(self, order="little", word=8):
        self.order, self.word = order, word
        self.kernel = 0xffffffff81000000 if word == 8 else 0xc1000000
        self.arch = {("little", 8): "x86_64", ("little", 4): "i686",
                     ("big", 8): "s390x", ("big", 4): "ppc"}[order, word]

    def pack(self, layout, *values):
        return struct.pack((">" if self.order == "big" else "<") + layout, *values)

    def integer(self, value, size):
        return (value % 256**size).to_bytes(size, self.order)

    def tracing_data(self, version, formats, page=4096):
        """The start of a trace.dat, through its event formats."""
        def sized(text):
            return self.pack("Q", len(text)) + text.encode()

        def listed(system):
            texts = [sized(each.text) for each in formats if each.system == system]
            return self.pack("I", len(texts)) + b"".join(texts)

        data_at = 8 + self.word
        header_page = (
            "\tfield: u64 timestamp;\toffset:0;\tsize:8;\tsigned:0;\n"
            f"\tfield: local_t commit;\toffset:8;\tsize:{self.word};\tsigned:1;\n"
            "\tfield: int overwrite;\toffset:8;\tsize:1;\tsigned:1;\n"
            f"\tfield: char data;\toffset:{data_at};\tsize:{page - data_at};\tsigned:0;\n")
        return (b"\x17\x08\x44tracing" + version + b"\0" + bytes([self.order == "big", self.word])
                + self.pack("I", page) + b"header_page\0" + sized(header_page)
                + b"header_event\0" + sized("") + listed("ftrace")
                + self.pack("I", 1) + b"kmem\0" + listed("kmem"))


TARGETS = [Target(order, word) for order in ("little", "big") for word in (4, 8)]


class Format:
    """A tracepoint's format file, and its payloads."""

    def __init__(self, target, number, name, declarations, print_format='""', system="kmem"):
        self.target, self.number, self.system = target, number, system
        self.fields = {}
        lines, end = [], 0
        for declaration in COMMON + declarations:
            size = next((size for word, size in [("*", target.word), ("long", target.word),
                                                 ("size_t", target.word), ("short", 2), ("char", 1)]
                         if word in declaration), 4)
            offset = -(-end // size) * size
            end = offset + size
            self.fields[declaration.split()[-1]] = offset, size
            lines.append(f"\tfield:{declaration};\toffset:{offset};\tsize:{size};"
                         f"\tsigned:{int(declaration.startswith('int'))};\n")
        self.text = (f"name: {name}\nID: {number}\nformat:\n{''.join(lines[:4])}\n"
                     f"{''.join(lines[4:])}\nprint fmt: {print_format}\n")

    @classmethod
    def from_text(cls, target, text):
        made = cls(target, int(re.search(r"ID: (\d+)", text)[1]), "", [])
        made.text = text
        made.fields = {name: (int(offset), int(size)) for name, offset, size
                       in re.findall(r"(\w+);\toffset:(\d+);\tsize:(\d+)", text)}
        return made

    def payload(self, tid=7, **values):
        values.update(common_type=self.number, common_pid=tid)
        data = bytearray(max(offset + size for offset, size in self.fields.values()))
        for name, (offset, size) in self.fields.items():
            data[offset:offset + size] = self.target.integer(values.get(name, 0), size)
        return bytes(data)


def padded(data, unit):
    return data + bytes(-len(data) % unit)


class PerfData:
    """Event 0 takes memory samples; the others are the tracepoints of `formats`."""

    BASE = IDENTIFIER | IP | TID | TIME | CPU | PERIOD | CALLCHAIN

    def __init__(self, target, formats, weight=WEIGHT_STRUCT, release="6.1.0", attr_size=128,
                 overwrite=False):
        self.target, self.formats, self.release = target, list(formats), release
        self.attr_size, self.overwrite = attr_size, overwrite
        self.attrs = [self.attr(1, 2, ADDR | weight | DATA_SRC)] + [
            self.attr(2, each.number, RAW) for each in self.formats]
        self.records = []

    def attr(self, kind, config, sample_type):
        # sample_id_all and write_backward. Big-endian compilers fill each byte from the top.
        flags = bytearray(8)
        for bit in [18, 27] if self.overwrite else [18]:
            flags[bit // 8] |= 0x80 >> bit % 8 if self.target.order == "big" else 1 << bit % 8
        start = self.target.pack("IIQQQQ", kind, self.attr_size, config, 1,
                                 self.BASE | sample_type, 0)
        return (start + bytes(flags)).ljust(self.attr_size, b"\0")

    def add(self, kind, body, misc=0):
        self.records.append(self.target.pack("IHH", kind, misc, 8 + len(body)) + body)

    def side(self, kind, body, time=0, cpu=0, event_id=100, misc=0):
        trailer = self.target.pack("IIQIIQ", 7, 7, time, cpu, 0, event_id)
        self.add(kind, padded(body, 8) + trailer, misc)

    def comm(self, tid, name, **where):
        self.side(3, self.target.pack("II", tid, tid) + name.encode() + b"\0", **where)

    def id_index(self, cpus, tids):
        """What every event was opened for, where -1 is any."""
        entries = [self.target.pack("QQqq", 100 + n, 0, cpu, tid)
                   for n in range(len(self.attrs)) for cpu in cpus for tid in tids]
        self.add(69, self.target.pack("Q", len(entries)) + b"".join(entries))

    def deferred_stack(self, cookie, frames, **where):
        self.side(22, self.target.pack(f"QQ{len(frames)}Q", cookie, len(frames), *frames), **where)

    def kernel_map(self, name, start, size, offset=0, **where):
        body = self.target.pack("iIQQQ", -1, 0, start, size, offset) + name.encode() + b"\0"
        self.side(1, body, misc=1, **where)

    def event(self, tracepoint, time, cpu=0, tid=7, stack=(), **values):
        raw = padded(bytes(4) + tracepoint.payload(tid, **values), 8)[4:]
        self.add(9, self.target.pack(f"QQIIQIIQQ{len(stack)}QI",
                                     101 + self.formats.index(tracepoint), self.target.kernel,
                                     tid, tid, time, cpu, 0, 1, len(stack), *stack, len(raw))
                 + raw, misc=1)

    def memory_sample(self, time, address, weights, data_src, ip=0x401000, stack=()):
        weight = weights[0] | weights[1] << 32 | weights[2] << 48
        self.add(9, self.target.pack(f"QQIIQQIIQQ{len(stack)}QQQ", 100, ip, 7, 7, time, address,
                                     0, 0, 1, len(stack), *stack, weight, data_src),
                 misc=1 if ip >= self.target.kernel else 2)

    def string(self, text):
        data = padded(text.encode() + b"\0", 64)
        return self.target.pack("I", len(data)) + data

    def tracing_data(self):
        return self.target.tracing_data(b"0.6", self.formats) + bytes(16)

    def file(self, command_line=("perf", "record", "-a"), threads=False):
        pack, word = self.target.pack, self.target.word
        nodes = b"".join(pack("IQQ", node, 1024, 512) + self.string(cpus)
                         for node, cpus in enumerate(["0", "2-3"]))
        features = {
            1: self.tracing_data(), 3: self.string("board"), 4: self.string(self.release),
            6: self.string(self.target.arch), 7: pack("II", 4, 3),
            11: pack("I", len(command_line)) + b"".join(map(self.string, command_line)),
            13: pack("I", 1) + self.string("0,2-3"), 14: pack("I", 2) + nodes,
            **({24: pack("Q", 1)} if threads else {}),
        }
        ids = b"".join(pack("Q", 100 + n) for n in range(len(self.attrs)))
        attrs = b"".join(attr + pack("QQ", 104 + 8 * n, 8) for n, attr in enumerate(self.attrs))
        data = b"".join(self.records)
        data_at = 104 + len(ids) + len(attrs)
        bitmap = self.target.integer(sum(1 << n for n in features), word).ljust(32, b"\0")
        table, at = b"", data_at + len(data) + 16 * len(features)
        for section in features.values():
            table += pack("QQ", at, len(section))
            at += len(section)
        header = self.magic() + pack("8Q", 104, self.attr_size + 16, 104 + len(ids), len(attrs),
                                     data_at, len(data), 0, 0) + bitmap
        return header + ids + attrs + data + table + b"".join(features.values())

    def pipe(self):
        pack = self.target.pack
        tracing = padded(self.tracing_data(), 8)
        attrs = b"".join(pack("IHH", 64, 0, 16 + len(attr)) + attr + pack("Q", 100 + n)
                         for n, attr in enumerate(self.attrs))
        return (self.magic() + pack("Q", 16) + attrs + pack("IHHII", 66, 0, 16, len(tracing), 0)
                + tracing + b"".join(self.records))

    def magic(self):
        return b"2ELIFREP" if self.target.order == "big" else b"PERFILE2"


def ring_page(target, time, entries, missed=None, page=4096):
    """`entries` are (nanoseconds after the one before, payload)."""
    def header(kind, delta):
        return target.pack("I", kind << 27 | delta if target.order == "big" else delta << 5 | kind)

    data = b""
    for delta, payload in entries:
        payload = padded(payload, 4)
        if delta >> 27:
            data += header(30, delta % 2**27) + target.pack("I", delta >> 27)
            delta = 0
        if len(payload) > 112:
            data += header(0, delta) + target.pack("I", len(payload) + 4) + payload
        else:
            data += header(len(payload) // 4, delta) + payload
    commit = len(data)
    if missed == "uncounted":
        commit |= 1 << 31
    elif missed is not None:
        commit |= 3 << 30
        data += target.integer(missed, target.word)
    return (target.pack("Q", time) + target.integer(commit, target.word) + data).ljust(page, b"\0")


def trace_dat(target, formats, cpus, kallsyms="", page=4096, uname=None, stats=(), instance=None):
    """Version 6. `cpus` has each CPU's pages, which are those of `instance` if one is named."""
    def option(number, data):
        return target.pack("HI", number, len(data)) + data

    names = b"7 worker\n"
    start = (target.tracing_data(b"6", formats, page) + target.pack("I", len(kallsyms))
             + kallsyms.encode() + target.pack("IQ", 0, len(names)) + names
             + target.pack("I", len(cpus)))
    if uname:
        texts = [(5, uname)] + [(2, text) for text in stats]
        start += b"options  \0" + b"".join(option(n, text.encode() + b"\0") for n, text in texts)
        top = b"flyrecord\0" + bytes(16 * len(cpus)) if instance else b""
        if instance:
            name = instance.encode() + b"\0"
            start += option(3, target.pack("Q", len(start) + 16 + len(name) + len(top)) + name)
        start += bytes(2) + top
    start += b"flyrecord\0"
    at = len(padded(start + bytes(16 * len(cpus)), page))
    for pages in cpus:
        start += target.pack("QQ", at, len(pages))
        at += len(pages)
    return padded(start, page) + b"".join(cpus)
