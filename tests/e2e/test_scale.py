"""Memory follows the answer: not the number of processes, segments or symbols."""

import functools
import gzip
import random
import resource
import shutil

import pytest

from made_capture import (KERNEL, MODULE, SECOND, MadeCapture, chunk, delta, record, string, varint,
                          VIEWS, view_arguments)
from support import REPORT, SANITIZED, report, report_json, run, script_events

MB = 10**6
BPF = MODULE + 0x100000
needs_plain_build = pytest.mark.skipif(SANITIZED or not shutil.which("time"),
                                       reason="it needs GNU time, and no sanitizer")


def peak_bytes(folder, *arguments):
    """GNU time's figure. A child of this process would start with Python's own peak."""
    run("time", "-f", "%M", "-o", folder / "peak", REPORT, *arguments)
    return 1024 * int((folder / "peak").read_text())


def with_members(made, replacements):
    """Puts a list of (name, content) in place of the first member whose name starts so."""
    for start, members in replacements.items():
        at = next(n for n, (name, _) in enumerate(made.members) if name.startswith(start))
        made.members[at] = members[0]
        made.members[-1:-1] = members[1:]
    return made


def allocations(sites, first_ns):
    return chunk([("kmem:kmalloc", [site, first_ns + 64 * n, 8, 8, 1], [], [])
                  for n, site in enumerate(sites)], first_ns)


@functools.lru_cache(maxsize=None)
def many_functions(count):
    return "".join(f"{KERNEL + 0x100 * n:x} t function_{n}\n" for n in range(count))


def save_segments(program, folder, count, listing, sites):
    """Segment N has `listing(N)`, and one allocation at each of `sites(N)`."""
    paths = []
    for n in range(count):
        made = with_members(MadeCapture(program, [0], id="one", segment=n), {
            "symbols": [(f"symbols-{(n + 1) * SECOND}.txt.zst", listing(n).encode())],
            "events": [allocations(sites(n), (n + 1) * SECOND)]})
        paths.append(made.save(folder / f"s.{n:04}.kmem"))
    return paths


@needs_plain_build
def test_processes_cost_no_memory_unless_they_are_asked_about(tiny_program, tmp_path):
    """Reading all 200,000 mappings as they are stored takes over 50 MB."""
    path = string("/usr/lib/x86_64-linux-gnu/libmade-up.so.1") + string("a" * 40) + bytes(2)
    mappings = b"".join(record(4, delta(8), *map(varint, [n << 14, 1 << 14, 0, 5]), path)
                        for n in range(20))
    process = record(1, delta(8), delta(8), string("job"), varint(1)) + mappings
    made = MadeCapture(tiny_program)
    small = made.save(tmp_path / "small.kmem")
    made.members[-1:-1] = [("history.zst", varint(n) + process * 1000) for n in range(1, 11)]
    name, end = made.members[-1]
    made.members[-1] = name, end.replace(b'"history_members": 1', b'"history_members": 11')
    large = made.save(tmp_path / "large.kmem")
    for view, most in [("info", 6 * MB), ("stat", 6 * MB), ("script", 25 * MB)]:
        assert peak_bytes(tmp_path, view, large) - peak_bytes(tmp_path, view, small) < most, view
    assert script_events(large) == script_events(small)


@needs_plain_build
def test_what_segments_share_is_held_once(tiny_program, tmp_path):
    """Their 100 listings of 600 KB differ by one BPF program each."""
    paths = save_segments(
        tiny_program, tmp_path, 100,
        lambda n: many_functions(20_000) + f"{BPF + 64 * n:x} t bpf_prog_{n}\t[bpf]\n",
        lambda n: [KERNEL + 0x100 * n + 4, BPF + 64 * n + 4])
    for view in ("info", "stat"):
        # At this rate, 2,000 segments take 50 MB.
        assert peak_bytes(tmp_path, view, *paths) - peak_bytes(tmp_path, view, *paths[:20]) < 2 * MB
    assert report_json("info", *paths)["kernel_symbols"] == 20_100
    assert [event["callsite"] for event in script_events(*paths)] == [
        f"{name}_{n}+0x4" for n in range(100) for name in ("function", "bpf_prog")]


def test_a_symbol_does_not_reach_over_those_that_an_earlier_segment_listed(tiny_program, tmp_path):
    """The third address is in neither program, though it lies between the two."""
    def listing(n):
        return (many_functions(3) + f"{BPF:x} t before_{n}\t[bpf]\n" * n
                + f"{BPF + 0x1000:x} t shared\t[other]\n"
                + f"{BPF + 0x9000:x} t after\t[bpf]\n" * n)

    sites = [BPF + 4, BPF + 0x1004, BPF + 0x3000, BPF + 0x9004]
    paths = save_segments(tiny_program, tmp_path, 2, listing, lambda n: sites)
    assert [event["callsite"] for event in script_events(*paths)[4:]] == [
        "before_1+0x4", "shared+0x4", hex(BPF + 0x3000), "after+0x4"]
    assert report_json("info", *paths)["kernel_symbols"] == 6


@pytest.mark.parametrize("pack", [bytes, gzip.compress], ids=["plain", "gzip"])
def test_more_segments_than_descriptors_are_read(tiny_program, tmp_path, pack):
    paths = save_segments(tiny_program, tmp_path, 40, lambda n: many_functions(50),
                          lambda n: [KERNEL + 0x100 * n])
    for path in paths:
        path.write_bytes(pack(path.read_bytes()))
    events = script_events(
        *paths, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (24, 24)))
    assert [event["callsite"] for event in events] == [f"function_{n}+0x0" for n in range(40)]


def test_growth_is_from_the_first_segments_start_to_the_last_ones_end(tiny_program, tmp_path):
    paths = []
    for n in range(3):
        made = MadeCapture(tiny_program, [n], id="one", segment=n)
        made.members = [(name, content.replace(b"dentry 10 10", b"dentry %d 999" % (10 + n))
                         .replace(b"dentry 500 500", b"dentry %d 999" % (500 + 100 * n)))
                        for name, content in made.members]
        paths.append(made.save(tmp_path / f"s.{n:04}.kmem"))
    assert len(report_json("info", *paths)["snapshots"]) == 6
    assert [row["objects_change"] for row in report_json("leaks", *paths)["slabinfo"]
            if row["cache"] == "dentry"] == [700 - 10]


@pytest.mark.parametrize("view", [view for view in VIEWS if not view.startswith("extract")])
def test_every_view_says_that_earlier_segments_are_gone(tiny_program, tmp_path, view):
    path = MadeCapture(tiny_program, id="one", segment=2).save(tmp_path / "s.0002.kmem")
    output = ["-o", tmp_path / "out"] if view.startswith(("export", "html")) else []
    done = report(*view_arguments(view, path), *output, cwd=tmp_path, status=None)
    page = (tmp_path / "out").read_text() if view == "html" else ""
    assert "earlier segments are gone" in done.stdout + done.stderr + page


@pytest.mark.parametrize("order", ["sorted", "shuffled"])
@pytest.mark.parametrize("time_ns", [0, 5])
def test_the_first_addresses_of_a_large_listing_are_named_as_the_later_ones(tiny_program, tmp_path,
                                                                            order, time_ns):
    """The first are found without parsing it all. Many aliases or marks may lie at a function."""
    dice = random.Random(1)
    lines, names = [], {}
    for n in range(12_000):
        start, tag = (KERNEL + 0x100 * n, "") if n < 11_950 else (MODULE + 64 * (n - 11_950),
                                                                  "\t[driver]")
        lines.append([f"{start:x} t f{n}{tag}\n"])
        lines[-1] += [f"{start:x} t alias_{n}_{k}{tag}\n" for k in range(30 if n == 500 else n % 2)]
        lines[-1] += [f"{start + k:x} t $x{tag}\n" for k in range(30 if n == 600 else n % 3)]
        names[start + 40] = f"f{n}+0x28"
    if order == "shuffled":
        dice.shuffle(lines)
    hard = [KERNEL + 0x100 * 500 + 40, KERNEL + 0x100 * 600 + 40]
    usual = dice.sample(sorted(set(names) - set(hard)), 150) + [min(names), MODULE + 40, max(names)]
    for last in hard:
        made = with_members(MadeCapture(tiny_program, [0]), {
            "symbols": [(f"symbols-{time_ns}.txt.zst", "".join(map("".join, lines)).encode())],
            "events": [allocations([*usual, last], SECOND)]})
        events = script_events(made.save(tmp_path / "c.kmem"))
        assert [event["callsite"] for event in events] == [names[site] for site in [*usual, last]]
