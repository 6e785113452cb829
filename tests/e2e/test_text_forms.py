"""The same events come out of trace text whatever its form, and a garbled line gives none."""

import json
import os
import re
from random import Random

import pytest

from support import REPORT, SHARED, needs_shared, notice_kinds, report, report_json, run
from trace_forms import CARRIERS, FORMS, GFP, PREFIXES, random_events, render

ROUNDS = int(os.environ.get("KMEM_FORM_ROUNDS", "1"))
SHARED_FORMS = sorted((SHARED / "faults/text").glob("*.txt.zst"))
SHARED_CASES = sorted(path.parent for path in SHARED.glob("cases/*/case.json")
                      if json.loads(path.read_text())["group"] == "trace")


def expected_event(event, form):
    fields = {**event.fields}
    if "ptr" in fields:
        fields["ptr"] = hex(fields["ptr"])
    if "gfp_flags" in fields:
        fields["gfp_flags"] = GFP[fields["gfp_flags"]]
    told = {"time": event.time_us * 1000, "cpu": event.cpu, "tid": event.tid,
            "comm": event.comm[:form.comm_width].split(),
            "stack": [site for site, _ in event.stack]}
    return {"event": f"kmem:{event.name}", "site": event.site, **fields,
            **{key: told[key] for key in form.keeps.split()}}


def found_event(event, form):
    fields = {name: value for name, value in event["fields"].items() if name != "call_site"}
    if "gfp_flags" in fields:
        fields["gfp_flags"] = GFP.get(event["gfp"]) or int(event["gfp"], 16)
    told = {"time": event["time_ns"], "cpu": event["cpu"], "tid": event["tid"],
            "comm": (event["comm"] or "").split(),
            "stack": [f"{frame['symbol']}+{frame['offset']:#x}" for frame in event["stack"]]}
    return {"event": event["event"], "site": event["callsite"] if "ptr" in fields else None,
            **fields, **{key: told[key] for key in form.keeps.split()}}


def check_events(path, name, events, status=0):
    form = FORMS[name]
    lines = report("script", path, "--json", status=status).stdout.splitlines()
    assert [found_event(json.loads(line), form) for line in lines] == [
        expected_event(event, form) for event in events], path


@pytest.mark.parametrize("carrier", CARRIERS)
@pytest.mark.parametrize("name", FORMS)
def test_every_form_gives_the_same_events(tmp_path, name, carrier):
    for seed in range(ROUNDS):
        random = Random(f"{name} {carrier} {seed}")
        prefix = random.choice(["none", random.choice(list(PREFIXES))])
        if "wrapped" in carrier:
            # A longer one can push the break into a task's name.
            prefix = random.choice(["none", "dmesg"])
        if not FORMS[name].keeps:
            prefix = "none"  # The log's times would be taken for the events'.
        events = random_events(random, 24)
        lines = [PREFIXES[prefix](n) + line for n, line in enumerate(render(name, events))]
        path = tmp_path / f"{seed} {prefix}"
        path.write_bytes(CARRIERS[carrier](lines, random))
        check_events(path, name, events)


BOOT_LINES = """[    0.021000] percpu: Embedded 62 pages/cpu s217088 r8192 d28672 u1048576
[    1.806402] HugeTLB: registered 2.00 MiB page size, pre-allocated 0 pages
[    1.806547] HugeTLB: 28 KiB vmemmap can be freed for a 2.00 MiB page
"""
CHATTER = "[    2.000000] eth0: link is up\n" * 4000


@pytest.mark.parametrize("lead", [BOOT_LINES, "MemTotal: 1000 kB\nMemFree: 500 kB\n"],
                         ids=["boot log", "meminfo"])
def test_a_trace_is_found_long_after_other_text(tmp_path, lead):
    events = random_events(Random(1), 24)
    path = tmp_path / "console"
    path.write_text(lead + CHATTER + "\n".join(render("plain", events)) + "\n")
    check_events(path, "plain", events)


def test_a_boot_log_is_not_taken_for_meminfo(tmp_path):
    path = tmp_path / "dmesg"
    path.write_text(BOOT_LINES)
    assert report("account", path, status=1).stdout == ""


def lose_a_character(line, random, after):
    at = re.search(after, line).end() + random.randrange(3)
    return line[:at] + line[at + 1:]


def place(line, random, first, last):
    return random.randrange(re.search(first, line).start(), re.search(last, line).start())


GARBLINGS = {
    "cut": lambda line, random: line[:place(line, random, "call_site", "accounted")],
    "start lost": lambda line, random: line[place(line, random, "malloc", "bytes_alloc"):],
    "fused": lambda line, random: (line[:place(line, random, "ptr=", "$")]
                                   + line[place(line, random, "^", "call_site"):]),
    "log within": lambda line, random: line.replace("tes_req", "[ 12.345678] eth0: up\ntes_req"),
    "pointer": lambda line, random: lose_a_character(line, random, "ptr=(0x)?ffff"),
    "event's name": lambda line, random: lose_a_character(line, random, "kmal"),
    "field's name": lambda line, random: lose_a_character(
        line, random, random.choice([" bytes_", " n", " gfp"])),
}


@pytest.mark.parametrize("garbling", GARBLINGS)
@pytest.mark.parametrize("name", ["plain", "fields", "latency", "graph", "trace-cmd", "perf"])
def test_a_garbled_line_is_reported_and_left_out_whole(tmp_path, name, garbling):
    for seed in range(ROUNDS):
        random = Random(f"{name} {garbling} {seed}")
        events = [event._replace(stack=[]) for event in random_events(random, 120)
                  if event.name == "kmalloc"]
        lines = render(name, events)
        index = random.randrange(len(events))
        at = len(lines) - len(events) + index
        lines[at] = GARBLINGS[garbling](lines[at], random)
        path = tmp_path / str(seed)
        path.write_text("\n".join(lines) + "\n")
        check_events(path, name, events[:index] + events[index + 1:], status=3)


@needs_shared
@pytest.mark.parametrize("path", SHARED_FORMS, ids=lambda path: path.name)
def test_one_real_trace_in_every_form(path):
    stat = report_json("stat", path, "--kallsyms", path.with_name("kallsyms-prompt.zst"))
    slab, page = stat["slab"]["summary"], stat["page"]["summary"]
    assert (slab["allocations"], slab["bytes_allocated"]) == (577, 328_568)
    assert page["allocations"] == 223
    assert "hashed_pointers" not in notice_kinds(stat)
    assert ("times_unknown" in notice_kinds(stat)) == (path.name == "function-graph.txt.zst")


@needs_shared
@pytest.mark.parametrize("folder", SHARED_CASES, ids=lambda path: path.name)
def test_shared_case_holds(folder):
    done = run(folder.parent / "check", REPORT, folder, status=None)
    assert done.returncode == 0, done.stdout + done.stderr
