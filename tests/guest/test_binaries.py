"""Names, lines and instructions from one file, after the machine that made it is off."""

import re
import subprocess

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
