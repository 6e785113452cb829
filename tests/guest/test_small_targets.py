"""What boards need: the events of early boot, little RAM, and no disk."""

import collections

import pytest

import oracle
from guest_lab import BACKENDS, TOP, Machine
from support import WORKLOADS, report_json, script_events

MACHINES = [Machine("s390x"), Machine("armhf"), Machine("mipsel")]


@pytest.fixture(scope="module", params=MACHINES, ids=str)
def small(request, lab):
    steps = {"memory": "grep MemTotal /proc/meminfo"}
    for backend in BACKENDS:
        steps[backend] = (f"kmem-archive record -a -g --backend {backend} -o {backend}.kmem "
                          "-- churn 1000 /tmp; rm -f /tmp/f*")
    # The recorder's whole world is then read-only, but for the pipe.
    steps["piped"] = """mkdir /jail; mount -t tmpfs jail /jail; cd /jail; mkdir in proc sys tmp
        cp /in/kmem-archive /in/churn in; mount -o remount,ro /jail
        mount -t proc proc proc; mount -t sysfs sys sys; mount -t tracefs trace sys/kernel/tracing
        set -o pipefail
        chroot /jail /in/kmem-archive record -o - -d 2 --grace 0 -a | cat >/out/piped.kmem"""
    steps["oom"] = "dmesg | grep -ci 'out of memory' || true"
    return lab.run(request.param, steps, options=["--memory", "128"],
                   put=[lab.compile(request.param.arch, WORKLOADS / "churn.c")])


@pytest.mark.parametrize("backend", BACKENDS)
def test_recording_fits_in_128_mb(small, backend):
    assert int(small.output("memory").split()[1]) <= 128 * 1024
    small.output(backend)
    info = report_json("info", small.out / f"{backend}.kmem")
    assert info["complete"] and info["page_layout"] and info["events"]["total"] > 10_000
    assert small.output("oom").strip() == "0"


def test_recording_goes_down_a_pipe_with_no_writable_disk(small):
    small.output("piped")
    info = report_json("info", small.out / "piped.kmem")
    assert info["complete"] and info["page_layout"] and info["kernel_symbols"]
    assert info["events"]["total"] > 0


def boot_steps():
    return {"text": f"""cd {TOP}; echo 0 >tracing_on; echo 1 >options/sym-offset
                cat per_cpu/*/stats >/out/stats; cat trace >/out/trace.txt""",
            "kallsyms": "cat /proc/kallsyms",
            "record": "kmem-archive record --boot -o boot.kmem",
            "again": f"""echo 1 >{TOP}/tracing_on
                kmem-archive record --boot -o again.kmem -- sync; cat {TOP}/tracing_on"""}


def boot_options(buffer):
    return ["--append", "no_hash_pointers trace_event=kmem:kmalloc,kmem:mm_page_alloc "
                        f"trace_buf_size={buffer} trace_clock=local"]


@pytest.mark.parametrize("machine", [Machine("s390x"), Machine("amd64"), Machine("armhf")], ids=str)
def test_boot_takes_every_event_since_the_kernel_started(lab, machine):
    boot = lab.run(machine, boot_steps(), options=boot_options("8M"))
    boot.output("record")
    events = oracle.parse_trace((boot.out / "trace.txt").read_text())
    assert events[0].tid == 0 and len(events) > 5000
    oracle.assert_events_agree(events, boot.out / "boot.kmem",
                               aliases=oracle.Aliases(boot.output("kallsyms")))
    assert boot.output("again").split()[-1] == "1"  # It was not ours to turn off.
    comms = collections.Counter(event["comm"] for event in script_events(boot.out / "again.kmem"))
    assert comms["kmem-archive"] > 0


def test_boot_counts_what_a_small_buffer_overwrote(lab):
    boot = lab.run(Machine("s390x"), boot_steps(), options=boot_options("64K"))
    boot.output("record")
    overruns = [int(line.split()[1]) for line in (boot.out / "stats").read_text().splitlines()
                if line.startswith("overrun:")]
    assert report_json("info", boot.out / "boot.kmem")["events"]["lost"] == sum(overruns) > 0
