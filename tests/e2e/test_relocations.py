"""Source lines in modules whose debug sections leave the distances between labels to relocations.

The expected lines are LLVM's, from the same code once it is linked.
"""

import json
import shutil
import struct

import pytest

from binaries import MadeRecording, frames_of
from support import run, script_events

SOURCE = """
int outside(int);
static inline __attribute__((always_inline)) int inner(int n)
{
    return outside(n) * 3;
}
int first(int n)
{
    return outside(n) + 1;
}
__attribute__((section(".text.late"))) int second(int n)
{
    int sum = first(n);
    while (n-- > 0)
        sum += inner(n) ^ outside(sum);
    return sum + inner(sum);
}
"""
LAYOUT = "SECTIONS { .text 0 : { *(.text) *(.text.late) } outside = 0x1000; }"
# RISC-V's numbers for the word, the double word, ADD8 to ADD64 and SUB8 to SUB64; and LoongArch's.
LOONGARCH_TYPES = dict(zip([1, 2, *range(33, 41)], [1, 2, 47, 48, 50, 51, 52, 53, 55, 56]))

pytestmark = pytest.mark.skipif(
    not all(map(shutil.which, ["clang-14", "ld.lld-14", "llvm-symbolizer-14"])),
    reason="Clang, lld or llvm-symbolizer is not installed")


def linked_lines(module):
    """For each even offset in the code, (function, file, line) from the innermost frame on."""
    linked, script = module.with_suffix(".linked"), module.with_suffix(".lds")
    script.write_text(LAYOUT)
    run("ld.lld-14", "--no-relax", "-T", script, "-e", "first", "-o", linked, module)
    answers = json.loads(run("llvm-symbolizer-14", "--output-style=JSON", "-e", linked,
                             *map(hex, range(0, 256, 2))).stdout)
    return {int(answer["Address"], 16): [(frame["FunctionName"], frame["FileName"], frame["Line"])
                                         for frame in answer["Symbol"]]
            for answer in answers if answer["Symbol"][0]["Line"]}


def our_lines(folder, offsets):
    made = MadeRecording()
    made.map_kernel("/my-mod.ko", made.MODULE, 0x4000)
    for offset in offsets:
        made.touch(0x1000, ip=made.MODULE + offset)
    events = script_events(made.save(folder), "--symfs", folder, "--lines")
    return {offset: frames_of(event["source"]) for offset, event in zip(offsets, events)}


def rewrite(module, machine, types):
    """Gives a 64-bit module another machine, and its debug relocations the types of that."""
    data = bytearray(module.read_bytes())
    table, = struct.unpack_from("<Q", data, 40)
    headers = [struct.unpack_from("<IIQQQQII", data, table + 64 * n)
               for n in range(struct.unpack_from("<H", data, 60)[0])]
    struct.pack_into("<H", data, 18, machine)
    for _, kind, _, _, offset, size, _, target in headers:
        if kind == 4 and headers[target][2] & 2 == 0:  # SHT_RELA, of what is not loaded.
            for at in range(offset + 8, offset + size, 24):
                data[at] = types.get(data[at], data[at])
    module.write_bytes(data)


@pytest.mark.parametrize("bits, dwarf, loongarch", [
    (64, 4, False), (64, 5, False), (32, 5, False), (64, 4, True), (64, 5, True)])
def test_every_instruction_has_the_lines_of_the_linked_code(tmp_path, bits, dwarf, loongarch):
    module = tmp_path / "my-mod.ko"
    (tmp_path / "m.c").write_text(SOURCE)
    run("clang-14", f"--target=riscv{bits}-linux-gnu", "-mrelax", f"-gdwarf-{dwarf}", "-O1",
        "-fno-inline", "-fno-pic", "-c", tmp_path / "m.c", "-o", module)
    assert "R_RISCV_SUB16" in run("readelf", "-rW", module).stdout
    expected = linked_lines(module)
    assert {frames[0][0] for frames in expected.values()} == {"first", "second", "inner"}
    if loongarch:  # Clang 14 has no such target.
        rewrite(module, 258, LOONGARCH_TYPES)
    assert our_lines(tmp_path, expected) == expected


@pytest.mark.parametrize("machine, plus, minus, start", [
    (243, 60, 61, 0x55), (258, 107, 108, 0), (243, 53, 52, 0x15), (258, 105, 106, 0)],
    ids=["riscv-uleb128", "loongarch-uleb128", "riscv-6", "loongarch-6"])
def test_a_distance_in_uleb128_or_six_bits_advances_the_line_table(tmp_path, machine, plus, minus,
                                                                   start):
    """Newer assemblers write these. Both labels lie further in than the field can count."""
    distance, field = (200, f"{start | 0x80}, 0x80, 0") if plus in (60, 107) else (40, start)
    (tmp_path / "m.s").write_text(f"""
        .text
        .zero 0x3f0
        .type first, @function
        first: .zero {distance}
        later: .zero 8
        .size first, . - first
        .section .debug_abbrev
        .byte 1, 0x11, 0, 0x10, 0x17, 0x11, 0x01, 0x12, 0x0b, 0, 0, 0
        .section .debug_info
        .4byte 21; .2byte 4; .4byte 0; .byte 8, 1; .4byte 0; .8byte first; .byte {distance + 8}
        .section .debug_line
        .4byte 3f - 1f
        1: .2byte 4; .4byte 28
        .byte 1, 1, 1, -5, 14, 13, 0, 1, 1, 1, 1, 0, 0, 0, 1, 0, 0, 1, 0
        .asciz "/m.c"; .byte 0, 0, 0, 0
        .byte 0, 9, 2; .8byte first; .byte 1, 2
        2: .byte {field}
        .reloc 2b, R_RISCV_ADD8, later
        .reloc 2b, R_RISCV_SUB8, first
        .byte 3, 6, 1, 2, 8, 0, 1, 1
        3:""")
    module = tmp_path / "my-mod.ko"
    run("clang-14", "--target=riscv64-linux-gnu", "-mno-relax", "-c", tmp_path / "m.s", "-o",
        module)
    rewrite(module, machine, {**(LOONGARCH_TYPES if machine == 258 else {}), 33: plus, 37: minus})
    lines = our_lines(tmp_path, [0x3f0 + distance - 2, 0x3f0 + distance])
    assert [frames[0][1:] for frames in lines.values()] == [("/m.c", 1), ("/m.c", 7)]
