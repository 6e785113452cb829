"""The size of captures, and the cost of reporting on them."""

from collections.abc import Iterator
from pathlib import Path

from measure import Command, median_costs
from result import Result
from work import REPORT, Work, event_count, report_json

MB = 1e6


def _stat(file: Path, *options: str) -> Command:
    return [REPORT, "stat", "--slab", "--caller", *options, file]


def _views(work: Work, capture: Path) -> dict[str, Command]:
    return {"stat": _stat(capture),
            "leaks": [REPORT, "leaks", capture],
            "callgraph": [REPORT, "callgraph", capture],
            "html": [REPORT, "html", "-o", work.folder / "scratch.html", capture]}


def _outstanding(capture: Path) -> int:
    leaks = report_json("leaks", capture)
    return sum(row["objects"] for row in leaks["slab"] + leaks["page"])


def size(work: Work) -> Iterator[Result]:
    """bytes an event, imported from perf record -g"""
    for name, load, plain, target in [
            ("churn", work.churn(), work.churn_perf_data(stacks=True), 3.0),
            ("fork-heavy", work.forks(), work.perf_data("forks", "-g", work.forks()), 4.5)]:
        packed = work.perf_data(f"{name}-packed", "-g -z", load)
        info = report_json("info", work.imported(plain))
        events = info["events"]["total"]
        yield Result(f"Event bytes an event, {name}", info["bytes"]["events"] / events,
                     f"{events} events; whole capture {info['bytes']['total'] / events:.1f}, "
                     f"perf.data {plain.stat().st_size / events:.0f}, "
                     f"perf -z {packed.stat().st_size / event_count(work.imported(packed)):.1f}",
                     at_most=target)


def stat(work: Work) -> Iterator[Result]:
    """CPU and wall time of stat --slab --caller against perf kmem"""
    for stacks, kind, target, wall_target in [(False, "no stacks", 15, 25),
                                              (True, "stacks", 22, 35)]:
        data = work.churn_perf_data(stacks)
        perf, ours, direct = median_costs(work.sizes.runs, [
            ["perf", "kmem", "-i", data, "--slab", "--caller", "stat"],
            _stat(work.imported(data)), _stat(data)])
        peer = f"perf kmem {perf.cpu_s:.3f} s and {perf.peak_bytes / MB:.0f} MB"
        yield Result(f"stat on a capture, {kind}: perf's CPU / ours", perf.cpu_s / ours.cpu_s,
                     f"{ours.cpu_s:.3f} s and {ours.peak_bytes / MB:.0f} MB; {peer}",
                     at_least=target)
        yield Result(f"stat on a capture, {kind}: perf's wall time / ours",
                     perf.wall_s / ours.wall_s,
                     f"{ours.wall_s:.3f} s; perf kmem {perf.wall_s:.3f} s", at_least=wall_target)
        yield Result(f"stat on perf.data, {kind}: our CPU / perf's", direct.cpu_s / perf.cpu_s,
                     f"{direct.cpu_s:.3f} s and {direct.peak_bytes / MB:.0f} MB", at_most=0.5)


def views(work: Work) -> Iterator[Result]:
    """CPU time of leaks, callgraph and html against stat, and the memory of each"""
    capture = work.imported(work.churn_perf_data(stacks=True))
    commands = _views(work, capture)
    costs = dict(zip(commands, median_costs(work.sizes.runs, [*commands.values()], work.reset)))
    for view in ["leaks", "callgraph", "html"]:
        yield Result(f"{view}: CPU / that of stat", costs[view].cpu_s / costs["stat"].cpu_s,
                     f"{costs[view].cpu_s:.3f} s; stat {costs['stat'].cpu_s:.3f} s", at_most=3)
    objects = _outstanding(capture)
    for view, cost in costs.items():
        yield Result(f"{view}: memory, MB", cost.peak_bytes / MB, f"{objects} outstanding",
                     at_most=round(64 + 64 * objects / MB, 1))


def scaling(work: Work) -> Iterator[Result]:
    """time and memory for ten times the events"""
    captures = [work.churn_capture(1), work.churn_capture(10)]
    small, large = median_costs(work.sizes.runs, [_stat(capture) for capture in captures])
    few, many = map(event_count, captures)
    yield Result("Ten times the events: CPU time, times",
                 10 * (large.cpu_s / many) / (small.cpu_s / few),
                 f"{small.cpu_s:.3f} s for {few} events, {large.cpu_s:.3f} s for {many}",
                 at_most=11)
    before, after = map(_outstanding, captures)
    yield Result("Ten times the events: memory, times (5% for noise)",
                 (large.peak_bytes - 64 * max(0, after - before)) / small.peak_bytes,
                 f"{small.peak_bytes / MB:.1f} MB with {before} outstanding, "
                 f"{large.peak_bytes / MB:.1f} MB with {after}", at_most=1.05)


def seek(work: Work) -> Iterator[Result]:
    """info, and stat of one second, out of ten times the events"""
    capture = work.churn_capture(10)
    recording = report_json("info", capture)["recording"]
    middle_s = (recording["start_ns"] + recording["end_ns"]) / 2e9
    whole, info, second = median_costs(work.sizes.runs, [
        _stat(capture), [REPORT, "info", capture],
        _stat(capture, "--time", f"{middle_s:.6f},{middle_s + 1:.6f}")])
    for name, cost in [("info", info), ("stat of the middle second", second)]:
        yield Result(f"{name}: CPU / that of a full stat", cost.cpu_s / whole.cpu_s,
                     f"{cost.cpu_s:.3f} s; {whole.cpu_s:.3f} s for {event_count(capture)} events",
                     at_most=0.1)
