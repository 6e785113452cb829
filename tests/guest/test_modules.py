"""Modules that load and unload during a recording get their own names, or none."""

import collections
import re

import pytest

from guest_lab import BACKENDS, Machine, build_module, lab_directory
from support import report_json, script_events

RECORD = "kmem-archive record --objects none -a --slab --grace 0"
# Waits until the capture has that many listings. The first is the kernel's.
LISTINGS = """cat >/tmp/listings <<'END'
until [ $(tar tf $1 2>/dev/null | grep -c symbols) -ge $2 ]; do sleep 0.2; done
END"""


def module_hits(capture):
    hits = collections.Counter()
    for row in report_json("stat", capture, "--slab", "--caller")["slab"]["callers"]:
        if row["module"]:
            hits[row["module"], re.match("0x|[^+.]+", row["callsite"])[0]] += row["hits"]
    return hits


@pytest.mark.parametrize("arch", ["amd64", "s390x"])
def test_modules_that_come_and_go_get_their_allocations(lab, arch):
    lab.program(arch)
    files = [next(lab_directory("kernel", arch).rglob(f"{name}.ko")) for name in ("brd", "loop")]
    step = f"""{RECORD} -o both.kmem -- sh -c '
        insmod /in/brd.ko rd_nr=5; sh /tmp/listings both.kmem 2; rmmod brd
        insmod /in/loop.ko max_loop=3'"""
    capture = lab.run(Machine(arch), {"setup": LISTINGS, "both": step}, put=files).capture("both")
    assert module_hits(capture) == {("brd", "brd_alloc"): 5, ("loop", "loop_add"): 3}
    modules = {row["name"]: row for row in report_json("info", capture)["modules"]}
    assert modules["brd"]["until_ns"] is not None and modules["loop"]["until_ns"] is None


# The file in the guest, the module's name, its function, and how often that allocates.
BUILDS = [("old", "brief", "old_site", 3), ("new", "brief", "new_site", 5),
          ("other", "other", "other_site", 7)]
STOP, CONTINUE = "kill -STOP $PPID", "kill -CONT $PPID"
SUCCESSIONS = {
    "unseen": f"{STOP}; load old; rmmod brief; load other; {CONTINUE}",
    "twice": f"{STOP}; load old; rmmod brief; load new; {CONTINUE}",
    "rebuilt": f"load old; listed; {STOP}; rmmod brief; load new; {CONTINUE}",
    "after": f"load old; listed; {STOP}; rmmod brief; load other; rmmod other; {CONTINUE}",
}


@pytest.fixture(scope="module")
def successions(lab, tmp_path_factory):
    """One module takes the place of another while the recorder is stopped, as if it lagged."""
    lab.program("amd64")
    files = []
    for file, name, function, objects in BUILDS:
        built = build_module(tmp_path_factory.mktemp(file), "kmem_brief", name,
                             f"-DFUNCTION={function} -DOBJECTS={objects}")
        files.append(built.rename(built.with_stem(file)))
    steps = {"setup": LISTINGS}
    for backend in BACKENDS:
        for name, script in SUCCESSIONS.items():
            step = f"{name}-{backend}"
            steps[step] = f"""rmmod brief other || true
                {RECORD} --backend {backend} -o {step}.kmem -- sh -ec '
                load() {{ insmod /in/$1.ko; head -n 1 /proc/modules >>{step}.places; }}
                listed() {{ sh /tmp/listings {step}.kmem 2; }}
                {script}'"""
    return lab.run(Machine("amd64"), steps, put=files)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("name,expected", [
    ("unseen", {("other", "other_site"): 7}),
    ("twice", {("brief", "new_site"): 5}),
    ("rebuilt", {("brief", "old_site"): 3, ("brief", "new_site"): 5}),
    ("after", {("brief", "old_site"): 3}),
])
def test_a_module_never_gets_the_allocations_of_another(successions, backend, name, expected):
    capture = successions.capture(f"{name}-{backend}")
    first, second = (successions.out / f"{name}-{backend}.places").read_text().splitlines()
    assert first.split()[5] == second.split()[5], "the kernel did not reuse the address"
    assert module_hits(capture) == expected


@pytest.fixture(scope="module", params=["arm64", "s390x"])
def fat(lab, request):
    """A module comes and goes. The recorder gets the kallsyms of before, as if it read too late."""
    step = """
        mkdir -p /mnt; dd if=/dev/zero of=/tmp/disk bs=1k count=512; mkdosfs /tmp/disk
        file=$(find / -xdev -name 'fat.ko*' | head -1); rmmod vfat fat
        cd $(dirname $file)
        mkdir /tmp/proc; mount -t proc proc /tmp/proc
        cat /proc/kallsyms >/tmp/kallsyms; mount --bind /tmp/kallsyms /proc/kallsyms
        kmem-archive record -o /out/module.kmem --slab --own-only -- sh -ec '
            insmod fat.ko; insmod vfat.ko; mount -t vfat -o loop /tmp/disk /mnt; umount /mnt
            grep -F "[fat]" /tmp/proc/kallsyms >/out/symbols; rmmod vfat fat'"""
    return lab.run(Machine(request.param), {"module": step},
                   options=["--module", "loop,vfat,nls_cp437,nls_ascii"])


def test_module_that_comes_and_goes_is_named_from_its_file(fat):
    lines = (fat.out / "symbols").read_text().splitlines()
    starts = {name: int(address, 16) for address, _, name, _ in map(str.split, lines)
              if not name.startswith(("$", ".L"))}
    sites = {int(event["fields"]["call_site"], 16): event["callsite"]
             for event in script_events(fat.capture("module")) if "call_site" in event["fields"]}
    start = starts["fat_fill_super"]
    end = min(address for address in starts.values() if address > start)
    expected = {address: f"fat_fill_super+{address - start:#x}"
                for address in sites if start < address < end}
    assert expected and expected.items() <= sites.items()


def test_module_that_comes_and_goes_is_stored_and_annotated(fat):
    capture = fat.capture("module")
    sites = [row for row in report_json("stat", capture)["slab"]["callers"]
             if row["callsite"].startswith("fat_fill_super+")]
    assert sites and {row["module"] for row in sites} == {"fat"}
    rows = report_json("annotate", capture, "fat_fill_super")["instructions"]
    allocating = [row for row in rows if row["slab_hits"]]
    assert sum(row["slab_hits"] for row in allocating) == sum(row["hits"] for row in sites)
    assert all("alloc" in row["target"] for row in allocating)
