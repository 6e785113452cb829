"""Random kmem events, and the ways in which tracers print them and people pass them on.

The layouts follow the kernel's trace_output.c and trace_functions_graph.c, and the output of
trace-cmd 3 and perf 6.
"""

import json
import quopri
import textwrap
import zlib
from collections import namedtuple

Event = namedtuple("Event", "time_us cpu tid comm name site module fields stack")
# `keeps` is what the form tells beside the event: any of time, cpu, tid, comm and stack.
Form = namedtuple("Form", "title header body keeps comm_width", defaults=[15])

TASKS = {0: "<idle>", 7: "sh", 88: "kworker/u8:1", 2140: "Web Content", 2177: "tmux: server",
         31999: "irq/9-acpi", 4194303: "a-b [c] (2)", 612: "Thread 12", 613: "[mpegts]"}
SITES = [("tile_open+0x4c", None), ("add+0x4", None), ("fat_fill.isra.0+0x1a2", "fat"),
         ("__d_alloc+0x2d", None)]
GFP = {"GFP_KERNEL": 0xcc0, "GFP_KERNEL_ACCOUNT|__GFP_ZERO": 0x400dc0, "GFP_ATOMIC": 0x820}
FLAGS = [".....", "d..1.", "dNh2.", "b.s..", "....", "d...1.."]


def random_events(random, count):
    time_us = random.choice([0, 9_999_900, 512_300_000, 123_456_000_000])
    events = []
    for _ in range(count):
        time_us += random.choice([1, 35, 1200, 2_000_000])
        tid = random.choice(list(TASKS))
        pointer = 0xffff9a41c0000000 + 64 * random.randrange(1 << 20)
        pfn, order = random.randrange(1, 1 << 18) * 8, random.randrange(4)
        pfn += random.randrange(8 >> order) << order
        size = random.choice([8, 192, 4096])
        flags = random.choice(list(GFP))
        sizes = {"bytes_req": random.randint(1, size), "bytes_alloc": size, "gfp_flags": flags,
                 "node": random.choice([-1, 0]), "accounted": random.randrange(2)}
        name, fields = random.choice([
            ("kmalloc", {"ptr": pointer, **sizes}), ("kmem_cache_alloc", {"ptr": pointer, **sizes}),
            ("kfree", {"ptr": random.choice([pointer, pointer, 0])}),
            ("kmem_cache_free", {"ptr": pointer, "name": "anon_vma_chain"}),
            ("mm_page_alloc", {"pfn": pfn, "order": order, "migratetype": 0, "gfp_flags": flags}),
            ("mm_page_free", {"pfn": pfn, "order": order})])
        site, module = random.choice(SITES) if "ptr" in fields else (None, None)
        stack = random.sample(SITES, random.choice([0, 0, 2, 3]))
        events.append(Event(time_us, random.choice([0, 1, 117]), tid, TASKS[tid], name, site,
                            module, fields, stack))
    return events


def kernel_place(site, module):
    return f"{site}/0x200" + (f" [{module}]" if module else "")


def printed(event, site, pointer, page):
    def spell(name, value):
        if name == "accounted":
            return str(bool(value)).lower()
        return {"ptr": pointer, "pfn": hex}.get(name, str)(value)

    first = f"call_site={site}" if event.site else f"page={page(event.fields['pfn'])}"
    return first + "".join(f" {name}={spell(name, value)}" for name, value in event.fields.items())


def kernel_body(event):
    return printed(event, kernel_place(event.site, event.module), "{:016x}".format,
                   lambda pfn: f"{0xffffea0000000000 + 64 * pfn:016x}")


def tool_body(event):
    return printed(event, event.site, lambda value: hex(value) if value else "(nil)",
                   lambda pfn: hex(0xffffffff9cf27698 + pfn))


def raw_values(event):
    return [(name, GFP.get(value, value)) for name, value in event.fields.items()]


def raw_body(event):
    site = [f"call_site={event.site} (0xffffffff9bb40ed6)"] if event.site else []
    return " ".join(site + [f"{name}={hex(value) if name in ('ptr', 'pfn') else value}"
                            for name, value in raw_values(event)])


def fields_body(event):
    def spell(name, value):
        if name in ("name", "accounted"):
            return value if name == "name" else f"({value})"
        if name == "node":
            return f"{value & 0xffffffff:#x} ({value})"
        return f"{value:#x} ({value - (value >> 63 << 64)})"

    place = kernel_place(event.site, event.module)
    site = [f"call_site={place} (-1902286544)"] if event.site else []
    return " ".join(site + [f"{name}={spell(name, value)}" for name, value in raw_values(event)])


def seconds(e):
    return f"{e.time_us // 10**6:5}.{e.time_us % 10**6:06}"


def task(e):
    return f"{e.comm:>16}-{e.tid:<7}"


def short_task(e):
    return f"{e.comm[:8]:>8}-{e.tid:<7}"


def graph_task(e):
    return f"{e.comm[:7]}-{e.tid}".center(14)


def flags(e):
    return FLAGS[(e.time_us + e.cpu) % len(FLAGS)]


def usual_header(e):
    return f"{task(e)} [{e.cpu:03}] {flags(e)} {seconds(e)}: "


def old_header(e):
    return f"{task(e)} [{e.cpu:03}] {seconds(e)}: "


ALL = "time cpu tid comm stack"
NOP = "# tracer: nop\n#\n"
GRAPH = "# tracer: function_graph\n#\n"
CPUS = "cpus=118\n"
FORMS = {
    "plain": Form(NOP, usual_header, kernel_body, ALL),
    "2.6.32": Form(NOP, old_header, kernel_body, ALL),
    "tgid": Form("TRACE:\n" + NOP, lambda e: f"{task(e)} ({e.tid or '-------':>7}) [{e.cpu:03}] "
                 f"{flags(e)} {seconds(e)}: ", kernel_body, ALL),
    "counter": Form("", lambda e: f"{task(e)} [{e.cpu:03}] {flags(e)} {e.time_us * 1000:12}: ",
                    kernel_body, ALL),
    "fields": Form(NOP, usual_header, fields_body, ALL),
    "no context": Form(NOP, lambda e: "", kernel_body, ""),
    "latency": Form(NOP, lambda e: f"{short_task(e)} {e.cpu:3}{flags(e)} {e.time_us:4}us"
                    f"{' +!#*@$'[e.time_us % 7]}: ", kernel_body, ALL, 8),
    "verbose": Form(NOP, lambda e: f"{e.comm:>16} {e.tid:7} {e.cpu:3} 1 00000001 0000002a "
                    f"[{e.time_us:08x}] 1.250ms (+0.035ms): ", kernel_body, ALL),
    "graph": Form(GRAPH, lambda e: f" {e.cpu:3})               |    /* ", kernel_body, "cpu"),
    "graph, all columns": Form(
        GRAPH, lambda e: f"{seconds(e)} |  {e.time_us % 1000:9} us |   {e.cpu}) {graph_task(e)} |  "
        f"{flags(e)} |               |  /* ", kernel_body, "time cpu tid comm", 7),
    "trace-cmd": Form(CPUS, old_header, tool_body, ALL),
    "trace-cmd -t --ts-diff": Form(CPUS, lambda e: f"{task(e)} [{e.cpu:03}] {flags(e)} "
                                   f"{seconds(e)}000: (+35)    ", tool_body, ALL),
    "trace-cmd -l, instance": Form(CPUS, lambda e: f"mem:  {short_task(e)} {e.cpu:3}{flags(e)} "
                                   f"{seconds(e)}: ", tool_body, ALL, 8),
    "trace-cmd -R, instance": Form(CPUS, lambda e: f"a.dat: mem: {task(e)} [{e.cpu:03}]-0x1 "
                                   f"{seconds(e)}: ", raw_body, ALL),
    "perf": Form("", lambda e: f"{e.comm:>16} {e.tid:7} [{e.cpu:03}] {seconds(e)}:    kmem:",
                 tool_body, ALL),
    "perf, more columns": Form(
        "# ========\n", lambda e: f"{e.comm} {e.tid:5}/{e.tid:<5} [{e.cpu:03}] K     "
        f"{seconds(e)}000:          1 kmem:", tool_body, ALL),
    "perf, fewer columns": Form("", lambda e: f"{e.tid:5} [{e.cpu:03}]    kmem:", tool_body,
                                "cpu tid stack"),
}


def stack_lines(name, header, stack):
    if name.startswith("perf"):
        binaries = {None: "[kernel.kallsyms]", "fat": "/lib/modules/fat.ko.xz"}
        return [f"\tffffffff8a2f41d6 {site} ({binaries[module]})" for site, module in stack] + [""]
    if name.startswith("trace-cmd"):
        return [header + "kernel_stack:  <stack trace >",
                *(f"=> {site} (ffffffff8a2f41d6)" for site, _ in stack)]
    return [header + "<stack trace>", *(f" => {kernel_place(*place)}" for place in stack)]


def render(name, events):
    form = FORMS[name]
    lines = form.title.splitlines()
    for event in events:
        header = form.header(event)
        end = " */" if "/*" in header else ""
        lines.append(f"{header}{event.name}: {form.body(event)}{end}")
        if event.stack and "stack" in form.keeps:
            lines += stack_lines(name, header, event.stack)
    return lines


PREFIXES = {
    "none": lambda n: "",
    "quoted": lambda n: "> > ",
    "dmesg": lambda n: f"[{530 + n / 64:12.6f}] ",
    "raw dmesg with caller": lambda n: f"<0>[{530 + n / 64:12.6f}][ T{n}] ",
    "dmesg -xT": lambda n: f"kern  :emerg : [Tue Dec 29 03:18:{n % 60:02} 2026] ",
    "kmsg": lambda n: f"0,{n},{530_000_000 + n},-;",
    "syslog": lambda n: f"Dec  9 03:18:{n % 60:02} board-2 kernel: [{530 + n / 64:12.6f}] ",
    "journal": lambda n: f"2026-12-29T03:18:{n % 60:02}+01:00 board-2 kernel: ",
    "logread": lambda n: f"Tue Dec 29 03:18:{n % 60:02} 2026 kern.emerg kernel: ",
    "logcat": lambda n: f"12-29 03:18:{n % 60:02}.123     0     0 F         : ",
    "terminal's clock": lambda n: f"[2026-12-29 03:18:{n % 60:02}.{n % 1000:03}] ",
    "grep -n": lambda n: f"{n + 1}:",
}


def each_line(change):
    return lambda lines, random: "".join(f"{piece}\n" for line in lines
                                         for piece in change(line)).encode()


def wrapped_at_words(lines, random):
    width = random.choice([72, 76, 78, 100])
    return each_line(lambda line: textwrap.wrap(line, width, break_long_words=False,
                                                break_on_hyphens=False))(lines, random)


def wrapped_anywhere(lines, random):
    width = random.choice([80, 100, 132])
    return each_line(lambda line: [line[at:at + width]
                                   for at in range(0, len(line), width)])(lines, random)


as_it_is = each_line(lambda line: [line])
CARRIERS = {
    "as it is": as_it_is,
    "serial log": lambda lines, random: b"\0\0\xfe\x1b[1mroot@board:~#\x1b[0m cat trace\r\r\n"
    + each_line(lambda line: [line + "\r\r"])(lines, random) + b"root@board:~# ",
    "web page": each_line(lambda line: [line.replace("  ", " \u00a0")]),
    "wrapped at words": wrapped_at_words,
    "wrapped, then quoted": lambda lines, random: b"".join(
        b"> " + line for line in wrapped_at_words(lines, random).splitlines(keepends=True)),
    "wrapped anywhere": wrapped_anywhere,
    "quoted-printable": lambda lines, random: b"Subject: leak\n\n"
    + quopri.encodestring(as_it_is(lines, random)),
    "atrace -z": lambda lines, random: b"TRACE:\n" + zlib.compress(as_it_is(lines, random)),
    "json": lambda lines, random: json.dumps(
        {"traceEvents": [], "systemTraceEvents": "\n".join(lines) + "\n"}).encode(),
}
