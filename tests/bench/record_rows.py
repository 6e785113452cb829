"""What recording costs the target."""

import re
import statistics
import tarfile
from collections.abc import Iterator

from measure import Failure, median_costs, memory_over_time, output_of
from result import Result
from work import ROOT, Work, event_count, report_json

MB = 1e6


def overhead(work: Work) -> Iterator[Result]:
    """CPU added to the workload, recorder included, against perf record -z"""
    load = work.churn()
    events = event_count(work.churn_capture(1))
    modes = [("bpf", "--no-stacks", 0.5), ("bpf", "-g", 0.5),
             ("perf", "--no-stacks", 1), ("perf", "-g", 0.75)]
    bare, *recorded = median_costs(work.sizes.runs, [
        load, work.perf_record("-z", load), work.perf_record("-z -g", load), work.record("", load),
        *(work.record(f"--own-only --backend {backend} {stacks}", load)
          for backend, stacks, _ in modes)], work.reset)
    peer_plain, peer_stacks, default, *ours = (
        1e6 * (cost.cpu_s - bare.cpu_s) / events for cost in recorded)
    for (backend, stacks, target), added in zip(modes, ours):
        peer, options = (peer_stacks, "-z -g") if stacks == "-g" else (peer_plain, "-z")
        yield Result(f"CPU added, {backend} --own-only {stacks} / perf record {options}",
                     added / peer, f"{added:.2f} us an event; perf {peer:.2f}", at_most=target)
    yield Result("CPU added, default mode without probes, us an event", default,
                 f"the workload alone takes {bare.cpu_s:.2f} s for {events} events")


def sampling(work: Work) -> Iterator[Result]:
    """the same with --sample 64 -g, and the bytes of its events"""
    load = work.churn()
    targets = {"perf": 0.15, "bpf": 0.08}
    sampled = [f"--own-only --backend {backend} -g --sample 64" for backend in targets]
    bare, peer, *ours = median_costs(work.sizes.runs, [
        load, work.perf_record("-z -g", load),
        *(work.record(options, load) for options in sampled)], work.reset)
    for (backend, target), cost in zip(targets.items(), ours):
        added, peer_added = cost.cpu_s - bare.cpu_s, peer.cpu_s - bare.cpu_s
        yield Result(f"CPU added, {backend} --own-only -g --sample 64 / perf record -z -g",
                     added / peer_added, f"{added:.2f} s; perf {peer_added:.2f} s", at_most=target)

    def event_bytes(options: str) -> int:
        work.reset()
        output_of(work.record(options, load))
        with tarfile.open(work.folder / "scratch.kmem") as capture:
            return sum(member.size for member in capture if "-events-" in member.name)

    whole = event_bytes("--own-only -g")
    # One busy frame more or less decides a sample's size.
    parts = sorted(event_bytes("--own-only -g --sample 64") for _ in range(work.sizes.runs))
    yield Result("Event bytes, whole / --sample 64", whole / statistics.median(parts),
                 f"{whole} bytes; sampled, {parts[0]} to {parts[-1]}", at_least=20)


def losses(work: Work) -> Iterator[Result]:
    """events lost with the default buffers"""
    for name, load in [("churn", work.churn()), ("fork-heavy", work.forks())]:
        for options in ["", "-g", "--backend bpf --own-only --no-stacks",
                        "--backend bpf --own-only -g"]:
            lost = []
            for _ in range(work.sizes.runs):
                work.reset()
                output_of(work.record(options, load))
                events = report_json("info", work.folder / "scratch.kmem")["events"]
                lost.append(events["lost"] or int(not events["lost_is_exact"]))
            yield Result(f"Events lost in the worst run, {name} {options}", max(lost),
                         f"of about {events['total']}", at_most=0)


def soak(work: Work) -> Iterator[Result]:
    """the recorder's memory over one long fork-heavy run"""
    seconds = work.sizes.soak_seconds
    work.reset()
    samples = memory_over_time(work.record("", work.forks_for(seconds)), min(0.25, seconds / 100))
    fifth = len(samples) // 5
    early, late = max(samples[:2 * fifth]), max(samples[-2 * fifth:])
    yield Result("Recorder memory at its peak, kernel buffers aside, MB", max(samples) / MB,
                 f"{seconds} s, {event_count(work.folder / 'scratch.kmem')} events", at_most=24)
    yield Result("Recorder memory, last 40% / first 40% (5% for noise)", late / early,
                 f"{early / MB:.1f} MB, then {late / MB:.1f} MB", at_most=1.05)


def guest(work: Work) -> Iterator[Result]:
    """the workload's run time under --backend tracefs, in an amd64 guest"""
    events = " ".join(work.event_options)
    recorders = {
        "none": "",
        "ours": "kmem-archive record -a --backend tracefs --no-stacks -o /tmp/out --",
        "trace-cmd": f"trace-cmd record {events} -o /tmp/out",
        "perf": f"perf record -N --no-bpf-event -a -m 16M {events} -o /tmp/out --"}
    turn = "".join(
        f"rm -rf /tmp/*; mkdir /tmp/churn\n"
        f"{recorder} /bin/time -a -o /out/{name} -f %e churn {work.sizes.guest_rounds} /tmp/churn\n"
        for name, recorder in recorders.items())
    churn, out = work.folder / "static/churn", work.folder / "guest"
    churn.parent.mkdir()
    output_of(["x86_64-linux-gnu-gcc", "-O1", "-static", "-o", churn,
               ROOT / "tests/lab/workloads/churn.c"])
    output_of([ROOT / "tests/lab/guest", "amd64", "--with", "perf,trace-cmd", "--out", out,
               "--put", ROOT / "build/amd64/bin/kmem-archive", "--put", churn,
               "--parallel", "--timeout", "3600", "--",
               "set -e\n" + turn * work.sizes.runs])
    time_s = {name: statistics.median(map(float, (out / name).read_text().split()))
              for name in recorders}
    if min(time_s.values()) == 0:
        raise Failure("the workload is too short to time; raise --guest-rounds")
    for peer, target in [("trace-cmd", 1.2), ("perf", 1)]:
        yield Result(f"Run time in a guest, tracefs / {peer}", time_s["ours"] / time_s[peer],
                     f"{time_s['ours']:.2f} s; {peer} {time_s[peer]:.2f} s, "
                     f"untraced {time_s['none']:.2f} s", at_most=target)


def hour(work: Work) -> Iterator[Result]:
    """memory and disk of two rotating recorders through an hour of forks, in an amd64 guest"""
    log = output_of([ROOT / "tests/lab/guest", "amd64", "--timeout", "4200",
                     "--put", ROOT / "build/amd64/bin/kmem-archive",
                     "--put", ROOT / "tests/bench/long_run.sh", "--", "sh /in/long_run.sh 3600"])
    rows = [list(map(int, line.split())) for line in log.splitlines()
            if re.fullmatch(r"\d+( \d+){5}", line.strip())]
    # The first third fills the buffers and the segments that are kept.
    thirds = [[row for row in rows if start <= row[0] < start + 1200] for start in (0, 1200, 2400)]
    for column, name in enumerate(["Memory, --sample 64", "Disk, --sample 64",
                                   "Memory, whole", "Disk, whole"], 2):
        values = [[row[column] * 1024 / MB for row in third] for third in thirds]
        means = [statistics.mean(third) for third in values]
        yield Result(f"{name}: last third / middle third", means[2] / means[1],
                     f"means {', '.join(f'{mean:.1f}' for mean in means)} MB; at most "
                     f"{max(sum(values, [])):.1f}; {rows[-1][1]} forks", at_most=1.1)
