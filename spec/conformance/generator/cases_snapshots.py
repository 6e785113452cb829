"""Series and dumps: sections 3.8 and 3.9."""

from builder import SALVAGED, WHOLE, Capture, Case, Member, case, spoil
from wire import Json, strings, varints, zigzags


def step(new: str = "", move: int = 0, length: int = 0) -> bytes:
    return strings(new) + zigzags(move) + varints(length)


def add_series(capture: Capture, time: int, base: Member | None, **edits: bytes) -> Member:
    content = b"".join(strings(name, edit) for name, edit in edits.items())
    return capture.add(f"series-{time}-{int(base.name[:8]) if base else 0}.zst", content)


def add_piece(capture: Capture, owner: int, name: str, whole: bytes, start: int,
              end: int) -> Member:
    return capture.add(f"dump-{owner}-{start}-{end}-{len(whole)}.zst",
                       strings(name) + whole[start:end])


def shown(time: int, phase: str = "series", **files: str) -> Json:
    return {"phase": phase, "time_ns": time,
            "files": [{"name": name, "text": text} for name, text in files.items()]}


def ended(capture: Capture, status: int, *snapshots: Json, **imported: str) -> Case:
    result = capture.ended(status)
    assert result.output is not None
    result.output["snapshots"] = snapshots
    result.output["imported"] = [{"name": name, "text": text} for name, text in imported.items()]
    return result


@case("valid/")
def series() -> Case:
    """3.8: each file is an edit of the file of that name in the member before."""
    capture = Capture()
    first = add_series(capture, 10, None, meminfo=step("MemFree: 100 kB\n"), vmstat=step("a 1\n"))
    capture.add_json("snapshot", {"phase": "end", "time_ns": 25})
    second = add_series(capture, 20, first, cgroups=step("new\n"),
                        meminfo=step(length=9) + step("99", 3, 4))
    add_series(capture, 20, second, vmstat=b"",
               meminfo=step(move=9, length=2) + step(" ", -11, 7) + step("\n"))
    add_series(capture, 30, None, meminfo=step("alone\n"))
    return ended(capture, WHOLE, shown(10, meminfo="MemFree: 100 kB\n", vmstat="a 1\n"),
                 shown(20, cgroups="new\n", meminfo="MemFree: 99 kB\n"),
                 shown(20, vmstat="", meminfo="99 MemFree\n"), shown(25, "end"),
                 shown(30, meminfo="alone\n"))


@case("damaged/")
def series_edits() -> Case:
    """3.8: a bad copy, base or time damages a series member, and those that build on it."""
    capture = Capture()
    first = add_series(capture, 10, None, meminfo=step("abc"))
    add_series(capture, 11, first, meminfo=step(move=1, length=3))
    add_series(capture, 12, first, meminfo=step(move=-1))
    add_series(capture, 13, first, vmstat=step(length=1))
    add_series(capture, 14, first, meminfo=strings("cut"))
    add_series(capture, 9, None, meminfo=step("older"))
    lost = spoil(add_series(capture, 15, first, meminfo=step(length=3)))
    add_series(capture, 16, lost, meminfo=step(length=3))
    add_series(capture, 17, None, meminfo=step("again"))
    add_series(capture, 18, first, meminfo=step(length=3))
    return ended(capture, SALVAGED, shown(10, meminfo="abc"), shown(17, meminfo="again"))


@case("valid/")
def dumps() -> Case:
    """3.9: pieces add up to a snapshot's file or an imported one, or else it is absent."""
    capture = Capture()
    owner = int(add_series(capture, 10, None, meminfo=step("small")).name[:8])
    for start, end in (0, 2), (2, 5):
        add_piece(capture, owner, "vmallocinfo", b"large", start, end)
    add_piece(capture, 0, "empty", b"", 0, 0)
    add_piece(capture, 0, "short", b"abcdef", 0, 3)
    for start, end in (0, 2), (3, 6):
        add_piece(capture, 0, "holed", b"abcdef", start, end)
    add_piece(capture, 0, "dmesg", b"whole", 0, 5)
    return ended(capture, WHOLE, shown(10, meminfo="small", vmallocinfo="large"),
                 empty="", dmesg="whole")


@case("damaged/")
def dump_pieces() -> Case:
    """3.9: no part of a dump is used if a piece fails its checksum or differs from its name."""
    capture = Capture()
    add_piece(capture, 0, "spoiled", b"abcdef", 0, 3)
    spoil(add_piece(capture, 0, "spoiled", b"abcdef", 3, 6))
    capture.add("dump-0-0-3-3.zst", strings("long") + b"abcd")
    add_piece(capture, 0, "good", b"abc", 0, 3)
    return ended(capture, SALVAGED, good="abc")
