"""Names, lines and instructions from one file, after the machine that made it is off."""

import re
import subprocess

import pytest

from binaries import TOUCHED_PAGES, TOUCHER, source_line
from guest_lab import TRIPLETS, Machine
from support import report_json, script_events

FAULT = [("touch_page", source_line(TOUCHER, "the fault")),
         ("fill_pages", source_line(TOUCHER, "the inlined call"))]


def frames_of(source):
    return [(frame["function"], frame["line"]) for frame in source or []]


def boot_and_record(lab, arch, options):
    program = lab.compile(arch, TOUCHER, flags=["-g"])
    boot = lab.run(Machine(arch), {
        "user": f"kmem-archive record -o user.kmem --own-only {options} -- toucher",
    }, put=[program])
    return program, boot.capture("user")


def assert_annotated_as_objdump_has_it(arch, program, capture, column):
    rows = report_json("annotate", capture, "fill_pages")["instructions"]
    listing = subprocess.check_output(
        [f"{TRIPLETS[arch]}-objdump", "--disassemble=fill_pages", "--no-show-raw-insn", program],
        text=True)
    expected = dict(re.findall(r"^ *([0-9a-f]+):\t(\S+)", listing, re.M))
    assert [row["address"][2:] for row in rows] == list(expected)
    store = max(rows, key=lambda row: row[column])
    assert store["mnemonic"] == expected[store["address"][2:]]
    assert frames_of(store["source"]) == FAULT
    return store[column]


def test_arm64_stacks_have_user_functions_and_lines(lab):
    program, capture = boot_and_record(lab, "arm64", "--page")
    stacks = [[frames_of(frame["source"]) for frame in event["stack"]
               if frame["symbol"] in ("fill_pages", "main")]
              for event in script_events(capture, "--lines") if event.get("stack")]
    # Page tables are allocated in the same faults.
    allocations = stacks.count([FAULT, [("main", source_line(TOUCHER, "the real call"))]])
    assert TOUCHED_PAGES <= allocations <= TOUCHED_PAGES + 4
    assert assert_annotated_as_objdump_has_it("arm64", program, capture, "page_hits") == allocations


def test_s390x_faults_have_user_functions_and_lines(lab):
    program, capture = boot_and_record(lab, "s390x", "--faults")
    rows = report_json("mem", capture, "--sort", "sym,dso_daddr")["rows"]
    assert [row["samples"] for row in rows
            if (row["sym"], row["dso_daddr"]) == ("fill_pages", "[anon]")] == [TOUCHED_PAGES]
    assert assert_annotated_as_objdump_has_it("s390x", program, capture, "samples") == TOUCHED_PAGES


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
