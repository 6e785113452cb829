"""`redact` on what a real kernel gave, with markers planted wherever a secret may be."""

import pytest

from guest_lab import Machine, build_module
from redaction import assert_same, found_in, kernel_stacks, numbers, redact, suspects
from support import report_json

MARKERS = {"zqHOST", "zqTASK", "zqPATH", "zqARGUMENT", "zqCGROUP", "zqPARAMETER"}
GROUP = "/sys/fs/cgroup/zqCGROUP"
RECORD = "kmem-archive record -a -g --slab --page --vmalloc --percpu"
WORK = "/zqPATH/sh /zqPATH/work zqARGUMENT"
STEPS = {
    "plant": f"""hostname zqHOST; insmod /in/kmem_lost.ko
        mount -t cgroup2 none /sys/fs/cgroup; echo +memory >/sys/fs/cgroup/cgroup.subtree_control
        mkdir /zqPATH; cp /bin/busybox /zqPATH/sh
        cat >/zqPATH/work <<'END'
mkdir {GROUP}; echo $$ >{GROUP}/cgroup.procs; echo -n zqTASK >/proc/$$/comm
for round in 1 2 3 4 5 6; do
  for name in lost_small lost_page lost_area lost_percpu held_list; do
    echo $name 40 >/sys/module/kmem_lost/parameters/run
  done
  echo kept >/zqPATH/file$round; sleep 0.4
done
echo $$ >/sys/fs/cgroup/cgroup.procs; rmdir {GROUP}
END
        grep -E ' _text$|lost_small' /proc/kallsyms >symbols""",
    "scanned": f"{RECORD} --scan -e sched:sched_process_exec -o scanned.kmem -- {WORK}",
    "sampled": f"{RECORD} --sample 4 -o sampled.kmem -- {WORK}",
    "rotated": f"{RECORD} --rotate 64K -o rotated.kmem -- {WORK}",
    "snapshot": f"mkdir {GROUP}; kmem-archive snapshot --scan -o snapshot.kmem",
}


@pytest.fixture(scope="module")
def boot(lab, tmp_path_factory):
    lab.program("amd64")
    module = build_module(tmp_path_factory.mktemp("module"), "kmem_lost")
    done = lab.run(Machine("amd64"), STEPS, put=[module],
                   options=["--append", "kmem_lost.key=zqPARAMETER"])
    done.output("plant")
    return done


@pytest.fixture(scope="module")
def bases(boot):
    """Of the text, the module, the direct map and the vmemmap. KASLR keeps the last two to whole
    gibibytes, and the guest has less memory than one."""
    capture = boot.capture("scanned")
    text, module = (int(line.split()[0], 16) for line in (boot.out / "symbols").open())
    vmemmap = int(report_json("info", capture)["page_layout"]["ranges"][0]["address"], 16)
    pointer = report_json("stat", capture, "--slab", "--alloc")["slab"]["pointers"][0]["ptr"]
    return text, module, int(pointer, 16) >> 30 << 30, vmemmap


def near(bases, path):
    found = numbers(path) - {2**64 - 1}  # A node of -1.
    return {base for base in bases if any(abs(number - base) < 2**30 for number in found)}


def test_the_original_has_the_markers_and_the_bases(boot, bases):
    assert found_in(boot.capture("scanned"), MARKERS) == MARKERS
    assert near(bases, boot.capture("scanned")) == set(bases)


@pytest.mark.parametrize("step", ["scanned", "sampled", "rotated", "snapshot"])
def test_the_redacted_capture_has_neither(boot, bases, step, tmp_path):
    boot.output(step)
    original = sorted(boot.out.glob(f"{step}*.kmem"))
    public = redact(original, tmp_path)
    facts = report_json("info", *original)
    assert found_in(public, {*MARKERS, facts["target"]["boot_id"]}) == set()
    assert near(bases, public) == set()
    # Nor is any other address there, or the low half of a base.
    found = numbers(public)
    assert {hex(number) for number in found if 2**63 <= number < 2**64 - 4096} == set()
    assert {base % 2**32 for base in bases[:2]} & found == set()


@pytest.mark.parametrize("step", ["scanned", "sampled", "rotated"])
def test_its_reports_agree(boot, step, tmp_path):
    boot.output(step)
    original = sorted(boot.out.glob(f"{step}*.kmem"))
    public = redact(original, tmp_path, "--keep", "cgroups")
    rows = {row["function"]: row for row in assert_same("leaks", original, public)["suspects"]}
    assert rows["lost_area"]["module"] == "kmem_lost"
    assert step != "scanned" or rows["lost_small"]["verdict"] == "unreferenced"
    assert_same("stat", original, public)
    assert_same("stat", original, public, "--by", "cgroup")
    assert step != "scanned" or kernel_stacks(public) == kernel_stacks(original[0])


def test_the_last_segment_still_carries_the_earlier_leaks(boot, tmp_path):
    boot.output("rotated")
    segments = sorted(boot.out.glob("rotated.*.kmem"))
    assert len(segments) > 1
    found = suspects(redact(segments[-1], tmp_path))
    assert found == suspects(segments[-1])
    assert found["lost_small", "kmem_lost"][1] == 240


@pytest.mark.parametrize("step", ["scanned", "sampled"])
def test_the_second_half_has_the_suspects_of_the_whole(boot, step, tmp_path):
    original = boot.capture(step)
    recording = report_json("info", original)["recording"]
    middle = (recording["start_ns"] + recording["end_ns"]) // 2
    public = redact(original, tmp_path, "--time", f"{middle // 10**9}.{middle % 10**9:09},")
    assert suspects(public) == suspects(original)
    assert found_in(public, MARKERS) == set()


def test_account_keeps_its_balance_sheet(boot, tmp_path):
    original = boot.capture("snapshot")
    sheet = assert_same("account", original, redact(original, tmp_path, "--keep", "cgroups"))
    assert sheet["lines"] and sheet["vmalloc"]
