"""`kmem-archive redact` on made captures, the examples and the corpus."""

import functools
import json
import os
import random
import re
import resource
import signal

import pytest

import made_capture
from made_capture import SECOND, MadeCapture, chunk, delta, record, string, varint
from redaction import assert_same, contents, found_in, kernel_stacks, numbers, redact, suspects
from support import (CORPUS_NAMES, ROOT, archive, notice_kinds, read_members, report, report_json,
                     script_events, write_members)

EXAMPLES = ROOT / "examples"
HEAP = 0xffff888 << 36
KERNEL_HALF = 0xffff8 << 44


def real_addresses(path):
    """Those of an x86-64 kernel, but for the small negative numbers that fields may be."""
    return {number for number in numbers(path) if KERNEL_HALF <= number < 2**64 - 4096}


def with_members(made, *members):
    """They go before the end member."""
    for name, content in members:
        made.add(name, content)
        made.members.insert(-1, made.members.pop())
    return made


def snapshot(phase, time_ns, **files):
    return "snapshot.json.zst", {"phase": phase, "time_ns": time_ns, "files": [
        {"name": name, "text": text} for name, text in files.items()]}


def files_of(path):
    return {file["name"]: file["text"] for name, content in contents(path).items()
            if "-snapshot." in name for file in json.loads(content)["files"]}


SECRETS = {
    "id": "SECRET-id", "source": "SECRET-source", "clock": "SECRET-clock", "future": "SECRET-key",
    "command_line": ["SECRET-recorder"], "header": [{"name": "SECRET-header", "text": "x"}],
    "scope": {"system_wide": True, "command": ["SECRET-argument"], "filter": "SECRET-filter",
              "cgroup": "/SECRET-scope"},
    "notices": [{"kind": "throttled", "message": "SECRET-notice"},
                {"kind": "SECRET-kind", "message": "x"}],
    "blind_spots": [{"name": "kfree_rcu", "reason": "SECRET-reason", "missed": 3},
                    {"name": "SECRET-spot", "reason": "x"}]}
SECRET_FILES = {
    "kernel_log": "[1.000000] SECRET-log invoked oom-killer\n", "SECRET-file": "1\n",
    "modules": "SECRET-module 4096 0 - Live 0xffffffffc0000000\n",
    "iomem": "01000000-01ffffff : SECRET-iomem\n",
    "meminfo": "MemTotal: 1000 kB\nroot@SECRET-prompt:~$ cat /proc/meminfo\n",
    "cgroup_v2": "/\nkernel 9\n/SECRET-a\nkernel 8\n/SECRET-a/b\nSECRET-rest\nkernel 7\n",
    "removed_cgroups": "2000000000 /SECRET-gone\n",
    "missing": "allocinfo denied /SECRET-path: no\n",
    "slabinfo": "dentry(12:SECRET-memcg a.service) 1 1\nnf_conntrack_ffffffff81cd2e80 12345678 1\n",
    "allocinfo": "  4096  1 /home/SECRET-builder/driver.c:7 [driver] func:probe\n",
    "page_owner_stacks": " keep+0x10/0x20 [driver]\n 0xffffffffc0100000\nnr_base_pages: 3\n\n",
    "vmallocinfo": "0xffffc90000000000-0xffffc90000002000 8192 keep+0x10/0x20 "
                   "pages=1 vmalloc N0=1\n"
                   "0xffffc90000004000-0xffffc90000006000 8192 0xffffffffc0100000 "
                   "phys=0x00000000fed00000 ioremap\n"}


@pytest.fixture
def secret_capture(tiny_program, tmp_path):
    made = MadeCapture(tiny_program, **SECRETS)
    made.facts["target"] |= {"hostname": "SECRET-host", "boot_id": "SECRET-boot",
                             "kernel_command_line": "driver.key=SECRET-parameter",
                             "text_anchor": {"symbol": "_text", "address": "0xffffffff81000000"}}
    end = json.loads(made.members.pop()[1]) | {"facts": made.facts, "history_members": 2}
    end["schemas"].append({"id": 99, "name": "SECRET-group:probe", "fields": [
        {"name": "SECRET-field", "kind": "string"}]})
    made.add("end.json.zst", end)
    task = record(1, delta(7), delta(7), string("SECRET-task"), varint(0), string("/SECRET-a/b"),
                  after_ns=2 * SECOND)
    return with_members(
        made, ("history.zst", varint(1) + task), snapshot("end", 5 * SECOND, **SECRET_FILES),
        ("future.zst", b"SECRET-member"), ("dump-0-0-15-15.zst", string("x") + b"SECRET-imported"),
    ).save(tmp_path / "secret.kmem")


def test_no_name_or_address_is_left(secret_capture, tmp_path):
    planted = {"SECRET-host", "SECRET-task", "SECRET-parameter", "SECRET-member", "SECRET-imported",
               "SECRET-field", "SECRET-log", "SECRET-notice", "/bin/program", "worker", "caller"}
    assert found_in(secret_capture, planted) == planted
    assert {made_capture.KERNEL, made_capture.MODULE, HEAP, 0xffffea0000000000, 0xffffc90000000000,
            0xffffffff81cd2e80} <= real_addresses(secret_capture)
    public = redact(secret_capture, tmp_path)
    assert found_in(public, {"SECRET", "fed00000", "_etext", *planted}) == set()
    assert real_addresses(public) == set()
    report("verify", public)
    assert suspects(public) == suspects(secret_capture) != {}
    assert {"throttled", "redacted"} <= set(notice_kinds(report_json("leaks", public)))


def test_stand_ins_keep_things_apart(secret_capture, tmp_path):
    public = redact(secret_capture, tmp_path)
    events = script_events(public)
    assert [event["comm"] for event in events] == ["task1"] * 9 + ["task2"] * 27
    assert events[8]["event"] == "page-faults" and events[8]["fields"] == {}
    below = [report_json("stat", path, "--slab", "--by", "cgroup", "--cgroup", cgroup)["rows"]
             for path, cgroup in [(secret_capture, "/SECRET-a"), (public, "/cgroup2")]]
    assert [(row["cgroup"], row["hits"]) for rows in below for row in rows] == [
        ("/SECRET-a/b", 9), ("/cgroup2/cgroup3", 9)]
    files = files_of(public)
    assert files["cgroup_v2"] == "/\nkernel 9\n/cgroup2\nkernel 8\n/cgroup2/cgroup3\nkernel 7\n"
    assert files["slabinfo"] == "dentry(group1) 1 1\nnf_conntrack_id1 12345678 1\n"
    assert files["allocinfo"] == "4096 1 driver.c:7 [driver] func:probe\n"
    hidden = "0x0000000000000000-0x0000000000000000 8192"
    assert files["vmallocinfo"] == (f"{hidden} keep+0x10/0x20 pages=1 vmalloc N0=1\n"
                                    f"{hidden} 0x7ffc000000000010 ioremap\n")


def test_it_lists_what_went_and_what_stays(secret_capture, tmp_path):
    told = archive("redact", secret_capture, "-o", tmp_path / "out", "--keep", "tasks").stderr
    removed, remains = told.split("Replaced:")[0], told.split("Remains:")[1]
    for what in ("the host name", "the boot id", "user stacks", "binaries", "imported files"):
        assert what in removed
    assert "task names" in remains and "36 events" in remains
    assert "SECRET" not in told


@pytest.mark.parametrize("keep, kept", [
    ("hostname", {"SECRET-host"}), ("tasks", {"SECRET-task"}), ("cgroups", {"SECRET-a"}),
    ("paths", {"/bin/program"}), ("binaries", {"caller"}),
    ("hostname,paths", {"SECRET-host", "/bin/program"})])
def test_keep_lets_through_that_alone(secret_capture, tmp_path, keep, kept):
    public = redact(secret_capture, tmp_path, "--keep", keep)
    assert found_in(public, {"SECRET-host", "SECRET-task", "SECRET-a/b", "/bin/program", "caller",
                             "SECRET-argument", "SECRET-boot"}) == {
        marker.replace("SECRET-a", "SECRET-a/b") for marker in kept}
    assert real_addresses(public) == set()


def test_boots_that_differ_only_in_kaslr_give_the_same_file(tiny_program, tmp_path, monkeypatch):
    def boot(text, module, heap):
        monkeypatch.setattr(made_capture, "KERNEL", text)
        monkeypatch.setattr(made_capture, "MODULE", module)

        class Moved(MadeCapture):
            def events(self, n):
                return [(name, [values[0], values[1] + heap, *values[2:]]
                         if "ptr" in made_capture.EVENTS[name] else values, *stacks)
                        for name, values, *stacks in super().events(n)]

        return Moved(tiny_program).save(tmp_path / f"{text:x}.kmem")

    one = boot(0xffffffff81000000, 0xffffffffc0000000, 0)
    other = boot(0xffffffffa7e00000, 0xffffffffc0317000, 0x1234 << 30)
    assert contents(one) != contents(other)
    assert contents(redact(one, tmp_path)) == contents(redact(other, tmp_path))


@pytest.mark.parametrize("name", ["leaking", "pin", "s390x"])
def test_the_reports_of_an_example_stay(name, tmp_path):
    original = EXAMPLES / f"{name}.kmem"
    public = redact(original, tmp_path)
    assert assert_same("leaks", original, public)["suspects"]
    for view in ("stat", "caches", "pagemap", "timeline", "account"):
        assert_same(view, original, public)
    if name == "leaking":
        assert real_addresses(original) and not real_addresses(public)


def test_each_event_keeps_its_kernel_stack(tmp_path):
    original = EXAMPLES / "pin.kmem"
    stacks = kernel_stacks(original)
    assert max(len(places) for _, places in stacks) > 5
    assert kernel_stacks(redact(original, tmp_path)) == stacks


def test_an_address_is_named_by_the_module_of_its_time(tiny_program, tmp_path):
    """Within one chunk, a module without symbols takes the place of another, and then a gap
    forgets it and the task's name."""
    site = made_capture.MODULE + 0x10

    class Reloaded(MadeCapture):
        def history(self, lost, start_ns):
            other = record(5, string("other"), varint(made_capture.MODULE), varint(4096), bytes(2),
                           after_ns=start_ns + 50)
            return super().history(lost, start_ns) + other + record(9, after_ns=100)

        def events(self, n):
            return [("kmem:kmalloc", [site, HEAP + 64 * n, 8, 8, 1], [site], []) for n in range(3)]

    original = Reloaded(tiny_program, [0]).save(tmp_path / "reloaded.kmem")
    public = redact(original, tmp_path)
    events = script_events(public)
    assert [(event["comm"], event["module"]) for event in events] == [
        ("task1", "driver"), ("task1", "other"), (None, None)]
    assert events[0]["callsite"] == "probe+0x10" and events[1]["callsite"].endswith("010")
    assert_same("leaks", original, public)
    assert real_addresses(public) == set()


@pytest.mark.parametrize("name", ["after", "series"])
def test_account_keeps_its_balance_sheet(name, tmp_path):
    original = EXAMPLES / f"{name}.kmem"
    assert assert_same("account", original, redact(original, tmp_path))["lines"]


@pytest.mark.parametrize("name", CORPUS_NAMES)
def test_the_reports_of_the_corpus_stay(corpus_capture, name, tmp_path):
    original = corpus_capture(name)
    public = redact(original, tmp_path)
    assert assert_same("leaks", original, public)["suspects"]
    assert_same("stat", original, public)


def seconds(time_ns):
    return f"{time_ns // SECOND}.{time_ns % SECOND:09}"


@functools.lru_cache(maxsize=None)
def times_of(path):
    return [int(time) for time in re.findall(r'^{"time_ns":(\d+)',
                                             report("script", path, "--json").stdout, re.M)]


@pytest.mark.parametrize("start, stop", [(0.4, 0.6), (0.7, None), (None, 0.3)])
def test_a_piece_has_what_was_outstanding_at_its_start(tmp_path, start, stop):
    original = EXAMPLES / "leaking.kmem"
    times = times_of(original)
    first, last = (times[int(part * len(times))] if part else None for part in (start, stop))
    ends = [seconds(end) if end else "" for end in (first, last)]
    public = redact(original, tmp_path, "--time", ",".join(ends))
    assert times_of(public) == [
        time for time in times if (first or 0) <= time <= (last or time)]
    assert suspects(public) == suspects(original, "--time", f",{ends[1]}")
    assert not first or suspects(public) != suspects(original, "--time", ",".join(ends))
    assert real_addresses(public) == set()


def test_segments_become_one_capture(tiny_program, tmp_path):
    segments = [MadeCapture(tiny_program, [2 * n, 2 * n + 1], id="r", segment=n).save(
        tmp_path / f"r.{n:04}.kmem") for n in range(4)]
    assert assert_same("leaks", segments, redact(segments[::-1], tmp_path))["suspects"]
    with_gap = [segments[1], segments[3]]
    kinds = notice_kinds(report_json("leaks", redact(with_gap, tmp_path)))
    assert {"lost", "segment_gap", "earlier_segments"} <= set(kinds)


@pytest.mark.parametrize("bits, carried_bits", [(3, 3), (0, 4), (2, 9)])
def test_a_sample_keeps_its_estimates(tiny_program, tmp_path, bits, carried_bits):
    """The pointers have every alignment, and a size that tells each apart in the sums."""
    seed, chance = 0x1234567812345678, random.Random(bits)
    site = made_capture.KERNEL + 0x210

    def allocations():
        return [("kmem:kmalloc", [site, HEAP + (chance.getrandbits(20) << chance.randrange(6, 24)),
                                  8 + n, 8 + n, 1], [site], []) for n in range(3000)]

    class Sampled(MadeCapture):
        def events(self, n):
            return allocations()

    facts = {"segment": 1, "id": "r", "carried": {
        "since_ns": 1, "seed": hex(seed), "slab_bits": carried_bits, "page_bits": bits}}
    facts |= {"sampling": {"bits": bits, "seed": hex(seed)}} if bits else {}
    name, carried = chunk(allocations(), 1000)
    made = with_members(Sampled(tiny_program, [0, 1], **facts),
                        (name.replace("events", "carried"), carried))
    original = made.save(tmp_path / "sampled.kmem")
    public = redact(original, tmp_path)
    assert assert_same("leaks", original, public)["suspects"][0]["bytes_error"] > 0
    assert_same("stat", original, public)
    assert seed in numbers(original) and seed not in numbers(public)
    # A piece can be no fuller than what the original carried.
    piece = report_json("leaks", redact(original, tmp_path, "--time", "1.5,"))["suspects"][0]
    whole = report_json("leaks", original)["suspects"][0]
    assert abs(piece["bytes"] - whole["bytes"]) <= 2 * piece["bytes_error"]


def test_a_scan_follows_its_objects(tiny_program, tmp_path):
    referrer = string("symbol") + string("hoard") + string("driver") + varint(0) + varint(HEAP)
    scan = varint(1) + referrer + varint(12) + delta(HEAP) + varint(8) + delta(4096) + varint(1)
    original = with_members(MadeCapture(tiny_program), ("scan.zst", scan)).save(tmp_path / "s.kmem")
    public = redact(original, tmp_path)
    first = assert_same("leaks", original, public)["suspects"]
    assert [(row["scan"]["unreferenced"], row["scan"]["referenced"]) for row in first] == [(1, 1)]
    assert real_addresses(public) == set()
    assert not [name for name in read_members(redact(original, tmp_path, "--time", ",3"))
                if "scan" in name]


@pytest.mark.parametrize("lacking", ["events", "end"])
def test_damage_does_not_come_out_as_a_clean_capture(small_capture, tmp_path, lacking):
    members = read_members(small_capture)
    del members[next(name for name in members if f"-{lacking}" in name)]
    damaged = write_members(tmp_path / "SECRET.kmem", members)
    public = redact(damaged, tmp_path, status=3)
    before, after = (report_json("leaks", path, status=3) for path in (damaged, public))
    assert "input_damaged" in notice_kinds(after) and found_in(public, {"SECRET"}) == set()
    assert [row["trust"] for row in after["slab"]] == [row["trust"] for row in before["slab"]]


def test_the_input_is_never_replaced(small_capture, tmp_path):
    content = small_capture.read_bytes()
    os.link(small_capture, tmp_path / "hard")
    os.link(small_capture, tmp_path / "earlier.old")
    (tmp_path / "earlier").write_bytes(content)
    (tmp_path / "soft").symlink_to(small_capture)
    for name in (small_capture.name, "hard", "soft", "earlier"):
        refusal = archive("redact", small_capture, "-o", tmp_path / name, status=2).stderr
        assert "choose another name" in refusal
    assert "give -o FILE" in archive("redact", small_capture, status=2).stderr
    assert small_capture.read_bytes() == content


def test_a_failure_leaves_no_output(small_capture, tmp_path):
    def with_little_room():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))

    folder = tmp_path / "out"
    folder.mkdir()
    archive("import", EXAMPLES / "proc.txt", "-o", tmp_path / "text.kmem")
    for arguments, status, words, keywords in [
            ([small_capture], 1, "public.kmem", {"preexec_fn": with_little_room}),
            ([small_capture, "--time", "70,80"], 1, "runs from 1.0", {}),
            ([small_capture, "--keep", "all"], 2, "hostname, tasks", {}),
            ([EXAMPLES / "board.data"], 1, "kmem-archive import", {}),
            ([tmp_path / "text.kmem"], 1, "kmem-archive snapshot", {})]:
        done = archive("redact", *arguments, "-o", folder / "public.kmem", status=status,
                       **keywords)
        assert words in done.stderr
        assert list(folder.iterdir()) == []
