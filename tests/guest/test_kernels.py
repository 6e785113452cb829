"""On every kernel of the lab, what we record is what that kernel's own text says.

SUPPORT is the table of docs/targets.md.
"""

import collections
import json
import subprocess

import pytest

import oracle
from guest_lab import BACKENDS, BPF_MACHINES, WITH_ORACLE, Machine
from support import CORPUS, REPORT, WORKLOADS, archive, needs_shared, report_json, script_events

WAYS = ("trace_text", "kprobe", "kcore")
READERS = {"s390x": "qemu-s390x", "armhf": "qemu-arm"}
VIEWS = ("info", "verify", "overview", "stat --json", "stat --csv", "script", "leaks", "caches",
         "timeline", "callgraph", "pagemap", "check", "export --format folded -o -",
         "export --format pprof -o -", "html -o -")

# `backend` is what `record` takes by itself, and `ways` those that find the page layout.
Support = collections.namedtuple("Support", "word_bits page_size struct_page backend ways")
NO_KCORE = ("trace_text", "kprobe")
SUPPORT = {
    Machine("s390x"): Support(64, 4096, 64, "perf", WAYS),
    Machine("armhf"): Support(32, 4096, 36, "tracefs", NO_KCORE),
    Machine("arm64"): Support(64, 4096, 64, "perf", WAYS),
    Machine("amd64"): Support(64, 4096, 64, "perf", WAYS),
    Machine("i386"): Support(32, 4096, 40, "perf", WAYS),
    Machine("ppc64el"): Support(64, 65536, 64, "perf", WAYS),
    Machine("mipsel"): Support(32, 4096, 36, "tracefs", WAYS),
    Machine("mips64el"): Support(64, 16384, 64, "tracefs", WAYS),
    Machine("amd64", "bullseye"): Support(64, 4096, 64, "perf", WAYS),
    Machine("armhf", "bullseye"): Support(32, 4096, 36, "perf", NO_KCORE),  # Has frame pointers.
    Machine("amd64", "sid"): Support(64, 4096, 64, "perf", WAYS),
    Machine("amd64", "legacy"): Support(64, 4096, 64, "perf", ("trace_text",)),
    Machine("amd64", userland="i386"): Support(64, 4096, 64, "perf", WAYS),
    Machine("arm64", userland="armhf"): Support(64, 4096, 64, "perf", WAYS),
}
SECTIONED = Machine("mips64el")


def kernel_steps(workload):
    steps = {"doctor": "kmem-archive doctor --json"}
    for backend in BACKENDS:
        steps[backend] = (f"with-oracle {backend}.txt kmem-archive record --backend {backend} -g "
                          f"--slab --page -m 32M --grace 0.5 -o {backend}.kmem -- {workload}\n"
                          "umount /mnt || true")
    for way in ("auto", *WAYS):
        backend = "" if way == "auto" else "--backend perf"
        steps[way] = (f"kmem-archive record {backend} --page --page-layout-way {way} --grace 0 "
                      f"--objects none -o {way}.kmem -- true")
    steps["kallsyms"] = "cat /proc/kallsyms"
    steps["left"] = "cd /sys/kernel/tracing; ls instances; cat kprobe_events 2>/dev/null || true"
    return steps


@pytest.fixture(scope="module", params=SUPPORT, ids=str)
def boot(request, lab):
    machine = request.param
    put = [WITH_ORACLE]
    if machine.suite == "legacy":  # It has no modules, and so no FAT.
        put.append(lab.compile(machine.program_arch, WORKLOADS / "churn.c", "kmw"))
        return lab.run(machine, kernel_steps("kmw 400 /tmp"), put=put)
    put.append(lab.compile(machine.program_arch, WORKLOADS / "mixed.c", "kmw"))
    steps = {"setup": (WORKLOADS / "mixed.setup").read_text(), **kernel_steps("/in/kmw")}
    return lab.run(machine, steps, put=put, options=[
        "--append", "no_hash_pointers", "--module", "loop,vfat,nls_cp437,nls_ascii"])


def kernel_text(boot, backend):
    events = boot.kernel_text(backend)
    assert len(events) > 2000
    return events


def page_of(layout, pfn):
    for run in layout["ranges"]:
        if 0 <= pfn - run["first_pfn"] < run["count"]:
            return int(run["address"], 16) + (pfn - run["first_pfn"]) * layout["struct_page_size"]
    return None


@pytest.mark.parametrize("backend", BACKENDS)
def test_every_event_agrees_with_the_kernels_text(boot, backend):
    events = kernel_text(boot, backend)
    aliases = oracle.Aliases(boot.output("kallsyms"))
    recorded = boot.beside_kernel_text(backend)
    oracle.assert_events_agree(events, *recorded, aliases=aliases)
    oracle.assert_totals_agree(events, *recorded, aliases=aliases,
                               page_size=SUPPORT[boot.machine].page_size)


def default_backend(machine):
    return "bpf" if machine in BPF_MACHINES else SUPPORT[machine].backend


def test_record_chooses_bpf_or_else_perf_unless_its_stacks_fail(boot):
    boot.output("auto")
    source = report_json("info", boot.out / "auto.kmem")["recording"]["source"]
    assert source == default_backend(boot.machine)


@pytest.mark.parametrize("backend", BACKENDS)
def test_stacks_hold_the_call_site(boot, backend):
    works = backend in ("tracefs", SUPPORT[boot.machine].backend)
    events = script_events(boot.out / f"{backend}.kmem")
    assert not any(event["stack"] for event in events if "free" in event["event"])
    assert all(event["comm"].startswith("kmw") for event in events)
    slab = [event for event in events if event["event"] == "kmem:kmem_cache_alloc"]
    held = sum(any((frame["symbol"] or "").split("+")[0] == event["callsite"].split("+")[0]
                   for frame in event["stack"]) for event in slab)
    assert (held > 0.8 * len(slab)) == works, f"{held} of {len(slab)}"


@pytest.mark.parametrize("way", WAYS)
def test_each_way_gives_the_kernels_page_for_each_pfn_or_says_unknown(boot, way):
    boot.output(way)
    support = SUPPORT[boot.machine]
    info = report_json("info", boot.out / f"{way}.kmem")
    layout, notices = info["page_layout"], [notice["kind"] for notice in info["notices"]]
    if way not in support.ways:
        assert layout is None and "page_layout_unknown" in notices
        assert info["events"]["total"] > 0
        return
    assert (layout["source"], layout["struct_page_size"]) == (way, support.struct_page)
    pairs = {oracle.page_and_pfn(event) for event in kernel_text(boot, "perf")} - {(None, None)}
    partial = boot.machine == SECTIONED and way != "kcore"
    assert ("page_layout_partial" in notices) == partial
    for page, pfn in pairs:
        assert page_of(layout, pfn) in ((page, None) if partial else (page,))


def test_the_capture_describes_the_kernel_and_not_the_program(boot):
    target = report_json("info", boot.out / "tracefs.kmem")["target"]
    support = SUPPORT[boot.machine]
    assert (target["word_bits"], target["page_size"], target["byte_order"]) == (
        support.word_bits, support.page_size, "big" if boot.machine.arch == "s390x" else "little")


def test_doctor_foretells_what_record_does(boot):
    doctor = json.loads(boot.output("doctor"))
    backend = SUPPORT[boot.machine].backend
    assert (doctor["can_record"], doctor["backend"]) == (True, default_backend(boot.machine))
    gaps = {check["name"]: check["remedy"] for check in doctor["checks"] if check["status"] != "ok"}
    expected = {"boot_events"} | ({"perf_stacks"} if backend == "tracefs" else set())
    possible = {"bpf_backend", "slabinfo", "build_id", "slab_alloc_bulk", "page_alloc_bulk"}
    if boot.machine.suite == "legacy":  # It has no kprobes.
        possible |= {"vmalloc", "vfree", "kfree_rcu", "slab_free_bulk", "page_alloc_contig",
                     "page_move"}
    possible |= {"scan"}  # test_scan.py holds it to the kernels that allow one.
    assert expected <= set(gaps) <= expected | possible
    assert all(gaps.values())


def test_nothing_is_left_in_tracefs(boot):
    assert boot.output("left") == ""


def assert_readers_agree(lab, reader, *capture):
    foreign = [READERS[reader], lab.program(reader, "kmem-report")]
    for view in map(str.split, VIEWS):
        expected = subprocess.check_output([REPORT, *view, *capture])
        same = subprocess.check_output([*foreign, *view, *capture]) == expected
        assert expected and same, view  # pytest takes minutes to explain a difference this large.


@pytest.mark.parametrize("reader", READERS)
def test_a_reader_of_another_architecture_prints_the_same_bytes(lab, boot, reader):
    assert_readers_agree(lab, reader, boot.out / f"{SUPPORT[boot.machine].backend}.kmem")


@needs_shared
@pytest.mark.parametrize("reader", READERS)
def test_so_it_does_for_ppc32_whose_recorder_debian_cannot_build(lab, tmp_path, reader):
    folder, capture = CORPUS / "ppc32-legacy", tmp_path / "ppc32.kmem"
    archive("import", folder / "perf.data.zst", "-o", capture,
            "--kallsyms", folder / "kallsyms.zst", "--page-layout-from", folder / "trace.txt.zst")
    assert_readers_agree(lab, reader, capture)


def test_the_recorder_is_static_and_within_its_budget(lab, boot):
    small = boot.machine.program_arch == "armhf"
    program = lab.program(boot.machine.program_arch)
    assert program.stat().st_size <= (3_000_000 if small else 5_000_000)
    assert "INTERP" not in subprocess.check_output(["readelf", "-lW", program], text=True)
