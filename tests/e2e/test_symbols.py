"""Names, lines and instructions, held against binutils."""

import gzip
import lzma
import os
import re
import shutil

import pytest

from binaries import (NATIVE, TOOLCHAINS, TOUCHER, MadeRecording, Toolchain, build_id, frames_of,
                      source_line, stored_objects)
from foreign_files import CONTEXT_KERNEL, CONTEXT_USER
from made_capture import MadeCapture
from support import (CORPUS, archive, needs_shared, notice_kinds, read_shared, report, report_json,
                     run, script_events, zstd)

POWERPC = Toolchain("powerpc-linux-gnu")
PPC32 = CORPUS / "ppc32-legacy"
CALL = re.compile(r"(calll?|bl|blx|brasl|jalr?|bal)$")
LIBRARY = """
int total;
static inline __attribute__((always_inline)) int inner(int (*get)(int), int n)
{
    return get(n) * 3; /* the call */
}
__attribute__((noinline, visibility("hidden"))) int first(int n) { return total += n * 123456789; }
int second(int (*get)(int), int n)
{
    int sum = first(n);
    while (n-- > 0)
        sum += inner(get, n); /* the inlining */
    return sum + total;
}
"""


def user_frames(*arguments):
    return [frame for event in script_events(*arguments) for frame in event.get("stack") or []
            if frame["object"] != "[kernel]"]


def call_sites(*arguments):
    return {row["callsite"]: row for row in report_json("stat", *arguments)["slab"]["callers"]}


def message(document, kind):
    return " ".join(notice["message"] for notice in document["notices"] if notice["kind"] == kind)


@pytest.fixture(scope="module")
def vmlinux(tmp_path_factory):
    if not PPC32.is_dir():
        pytest.skip("../shared is not there")
    path = tmp_path_factory.mktemp("kernel") / "vmlinux"
    path.write_bytes(lzma.decompress((PPC32 / "vmlinux.xz").read_bytes()))
    return path


def test_kernel_frames_have_the_lines_of_their_calls_as_addr2line_gives(vmlinux):
    events = script_events(PPC32 / "perf.data.zst", "-k", vmlinux, "--lines")
    text = POWERPC.symbols(vmlinux)
    frames = {int(frame["address"], 16): frame for event in events
              for frame in event.get("stack") or [] if frame["object"] == "[kernel]"
              and text["_stext"] < int(frame["address"], 16) < text["_etext"]}
    # The unwinder leaves stale addresses too; those that follow no call have no line to compare.
    starts = set(text.values())
    assert all(frame["symbol"] or address in starts for address, frame in frames.items())
    compared = 0
    for frame, expected in zip(frames.values(),
                               POWERPC.addr2line(vmlinux, [address - 1 for address in frames])):
        if frame["symbol"] and expected and expected[0][1].endswith((".c", ".h")):
            assert [each[1:] for each in frames_of(frame["source"])] == [
                each[1:] for each in expected], frame
            compared += 1
    assert compared > 400


def test_call_sites_have_addr2lines_functions_and_lines(vmlinux):
    sites = call_sites(PPC32 / "perf.data.zst", "-k", PPC32 / "vmlinux.xz", "--lines")
    trace = read_shared(PPC32 / "trace.txt").decode()
    printed = set(re.findall(r"(?:kmalloc|_alloc): call_site=\S+?\+(0x\w+)", trace))
    assert {site.split("+")[1] for site in sites} == printed
    addresses = [int(row["callsite_address"], 16) - 1 for row in sites.values()]
    assert [frames_of(row["source"]) for row in sites.values()] == POWERPC.addr2line(
        vmlinux, addresses)


def test_annotate_agrees_with_objdump_and_with_the_kernels_counts(vmlinux, corpus_capture):
    document = report_json("annotate", corpus_capture("ppc32-legacy"), "alloc_pipe_info",
                           "-k", vmlinux)
    rows = document["instructions"]
    expected = POWERPC.objdump(vmlinux, "alloc_pipe_info")
    assert [int(row["address"], 16) for row in rows] == [each[0] for each in expected]
    assert [(row["target_address"], row["target"]) for row in rows if row["mnemonic"] == "bl"] == [
        ("0x" + operands.split()[0], operands.split()[1].strip("<>"))
        for _, mnemonic, operands in expected if mnemonic == "bl"]

    counted = {}
    for offset, size in re.findall(r"kmalloc: call_site=alloc_pipe_info\+(\w+)/.*bytes_alloc=(\d+)",
                                   read_shared(PPC32 / "trace.txt").decode()):
        hits, total = counted.get(int(offset, 16) - 4, (0, 0))
        counted[int(offset, 16) - 4] = hits + 1, total + int(size)
    assert counted
    assert {row["offset"]: (row["slab_hits"], row["slab_bytes"])
            for row in rows if row["slab_hits"]} == counted


def test_annotate_says_what_it_lacks(corpus_capture):
    capture = corpus_capture("ppc32-legacy")
    assert "-k" in report("annotate", capture, "alloc_pipe_info", status=1).stderr
    assert "no function nowhere" in report("annotate", "nowhere", capture, status=1).stderr
    assert "SYMBOL" in report("annotate", status=2).stderr


@needs_shared
def test_another_kernels_vmlinux_is_refused_with_both_ids(vmlinux):
    document = report_json("stat", CORPUS / "s390x-6.1/perf.data.zst", "-k", vmlinux)
    recorded = re.search(r"kernel, build-id (\w+)", message(document, "unnamed"))[1]
    assert build_id(vmlinux) in message(document, "object_refused")
    assert recorded in message(document, "object_refused")
    assert all(row["callsite"].startswith("0x") for row in document["slab"]["callers"])


@needs_shared
def test_another_machines_kallsyms_is_refused():
    document = report_json("stat", CORPUS / "amd64-6.1/perf.data.zst",
                           "--kallsyms", CORPUS / "i386-6.1/kallsyms.zst")
    assert "symbols_refused" in notice_kinds(document)
    assert all(row["callsite"].startswith("0x") for row in document["slab"]["callers"])


@pytest.mark.parametrize("anchor", ["_text", "_stext"])
@pytest.mark.parametrize("slide", [0x200000, 0x1e400000])
def test_vmlinux_is_slid_to_either_anchor(tmp_path, vmlinux_of_two_anchors, anchor, slide):
    kernel, linked = vmlinux_of_two_anchors
    made = MadeRecording()
    start = linked[anchor] + slide
    made.map_kernel(f"[kernel.kallsyms]{anchor}", start, 0x10000, start, build_id(kernel))
    made.allocate(linked["second"] + slide + 5)
    assert list(call_sites(made.save(tmp_path), "-k", kernel)) == ["second+0x5"]


@pytest.fixture(scope="module")
def vmlinux_of_two_anchors(tmp_path_factory):
    labels = r'asm(".text\n.globl _text, _stext\n_text: .fill 8192\n_stext: .fill 16");'
    tools = Toolchain("x86_64-linux-gnu")
    kernel = tools.build(tmp_path_factory.mktemp("kernel") / "vmlinux", labels + LIBRARY,
                         "-nostdlib", "-static", "-fno-pic", "-mcmodel=kernel",
                         f"-Wl,-e,second,-Ttext={MadeRecording.KERNEL:#x}")
    return kernel, tools.symbols(kernel)


def indirect_call(tools, binary, function):
    """The address of the last call in a function, and the address that it returns to."""
    code = tools.objdump(binary, function)
    at = max(index for index, (_, mnemonic, _) in enumerate(code)
             if CALL.match(mnemonic) or mnemonic in ("blr", "bctrl", "basr")
             and "powerpc" not in tools.prefix or mnemonic == "bctrl")
    return code[at][0], code[at + (2 if "mips" in tools.prefix else 1)][0]


@pytest.mark.parametrize("tools", TOOLCHAINS, ids=repr)
def test_library_of_any_architecture_is_named_and_annotated(tmp_path, tools):
    library = tools.build(tmp_path / "root/lib/libx.so", LIBRARY, "-shared", "-fPIC", "-nostdlib",
                          "-gz", "-fno-stack-protector")
    name = ".second" if "-mabi=elfv1" in tools.flags else "second"
    call, after = indirect_call(tools, library, name)
    made = MadeRecording()
    bias = made.load(library, "/lib/libx.so")
    for _ in range(3):  # It recurs, and still counts once.
        frame = bias + after + ("-mthumb" in tools.flags)
        made.allocate(user_stack=[0x1000, frame, frame])
    capture = tmp_path / "x.kmem"
    archive("import", made.save(tmp_path), "-o", capture, "--symfs", tmp_path / "root")
    expected = tools.objdump(library, name)
    source = library.with_suffix(".c")
    lines = [("inner", str(source), source_line(source, "the call")),
             ("second", str(source), source_line(source, "the inlining"))]
    shutil.rmtree(tmp_path / "root")

    frame = user_frames(capture, "--lines")[1]
    assert (frame["symbol"], frame["object"]) == ("second", "/lib/libx.so")
    assert frames_of(frame["source"]) == lines
    rows = report_json("annotate", capture, "second")["instructions"]
    code = [int(row["address"], 16) for row in rows if row["mnemonic"] != ".byte"]
    assert code and set(code) <= {address for address, _, _ in expected} | {
        address for address in code if address > expected[-1][0]}
    assert [(int(row["address"], 16), row["slab_hits"], row["slab_bytes"], frames_of(row["source"]))
            for row in rows if row["slab_hits"]] == [(call, 3, 96, lines)]
    if "mips" not in tools.prefix:  # There, calls go through a register.
        assert any(re.match(r"first($|\+0x8)", row["target"] or "") for row in rows)


def build_module(tools, path):
    """Its second function is in a section of its own, which the kernel places after .text."""
    text = LIBRARY.replace("int second", '__attribute__((section(".text.late"))) int second')
    return tools.build(path, text, "-r", "-nostdlib", "-fno-pic", "-fno-stack-protector")


def recording_of_module(folder, module, path, offset):
    made = MadeRecording()
    made.map_kernel(path, made.MODULE, 0x4000, identity=build_id(module))
    made.allocate(made.MODULE + offset)
    return made.save(folder)


@pytest.mark.parametrize("tools", [each for each in TOOLCHAINS if "-mabi=elfv1" not in each.flags],
                         ids=repr)
def test_module_of_any_architecture_has_lines(tmp_path, tools):
    module = build_module(tools, tmp_path / "root/my-mod.ko")
    _, after = indirect_call(tools, module, "second")
    (tmp_path / "kallsyms").write_text(f"{MadeRecording.MODULE:x} t first\t[my_mod]\n"
                                       f"{MadeRecording.MODULE + 0x400:x} t second\t[my_mod]\n")
    recording = recording_of_module(tmp_path, module, "/my-mod.ko", 0x400 + after)
    sources = ("--symfs", tmp_path / "root", "--kallsyms", tmp_path / "kallsyms")
    source = module.with_suffix(".c")
    # The made-up kallsyms places the function, so the file must not get to place it otherwise.
    capture = tmp_path / "m.kmem"
    archive("import", recording, "-o", capture, *sources)
    assert frames_of(call_sites(capture, "--lines")[f"second+{after:#x}"]["source"]) == [
        ("inner", str(source), source_line(source, "the call")),
        ("second", str(source), source_line(source, "the inlining"))]


def test_sample_in_the_kernel_has_its_own_line_and_not_that_of_a_call(tmp_path):
    module = build_module(Toolchain("x86_64-linux-gnu"), tmp_path / "root/my-mod.ko")
    made = MadeRecording()
    made.map_kernel("/my-mod.ko", made.MODULE, 0x4000, identity=build_id(module))
    made.touch(0x1000, ip=made.MODULE, stack=[CONTEXT_KERNEL, made.MODULE])
    [event] = script_events(made.save(tmp_path), "--symfs", tmp_path / "root", "--lines")
    source = module.with_suffix(".c")
    assert frames_of(event["source"]) == frames_of(event["stack"][0]["source"]) == [
        ("first", str(source), source_line(source, "int first"))]


def test_one_address_in_two_loads_of_a_module_has_the_line_of_each(tmp_path):
    tools = Toolchain("x86_64-linux-gnu")
    module = build_module(tools, tmp_path / "root/my-mod.ko")
    text_size = int(re.search(r"\.text +(\d+)", tools.tool("size", "-A", module))[1])
    made = MadeRecording()
    for base in (made.MODULE, made.MODULE - text_size):
        made.map_kernel("/my-mod.ko", base, 0x4000, identity=build_id(module))
        made.allocate(made.MODULE + 5)
    sites = call_sites(made.save(tmp_path), "--symfs", tmp_path / "root", "--lines")
    assert {site: row["source"][-1]["function"] for site, row in sites.items()} == {
        "first+0x5": "first", "second+0x5": "second"}


def test_interrupted_user_instruction_is_no_return_address(tmp_path):
    library = NATIVE.build(tmp_path / "root/libx.so", LIBRARY, "-shared", "-fPIC", "-nostdlib")
    made = MadeRecording()
    entry = made.load(library, "/libx.so") + NATIVE.symbols(library)["second"]
    made.touch(0x1000, ip=made.KERNEL, stack=[CONTEXT_KERNEL, made.KERNEL, CONTEXT_USER, entry])
    [row] = report_json("mem", "-g", made.save(tmp_path), "--symfs", tmp_path / "root")["rows"]
    assert row["callers"][-1]["function"] == "second"


@pytest.mark.parametrize("objects", [(), ("--objects", "symbols")])
@pytest.mark.parametrize("suffix, pack", [("", bytes), (".gz", gzip.compress),
                                          (".xz", lzma.compress), (".zst", zstd)])
def test_module_is_the_same_however_it_is_compressed(tmp_path, suffix, pack, objects):
    tools = Toolchain("x86_64-linux-gnu")
    module = build_module(tools, tmp_path / "my-mod.ko")
    tree = tmp_path / "root/lib/modules" / MadeRecording.RELEASE / "extra"
    tree.mkdir(parents=True)
    (tree / f"my-mod.ko{suffix}").write_bytes(pack(module.read_bytes()))
    text_size = int(re.search(r"\.text +(\d+)", tools.tool("size", "-A", module))[1])
    recording = recording_of_module(tmp_path, module, "[my_mod]", text_size + 5)
    capture = tmp_path / "m.kmem"
    archive("import", recording, "-o", capture, "--symfs", tmp_path / "root", *objects)
    shutil.rmtree(tmp_path / "root")

    assert list(stored_objects(report_json("info", capture)).values()) == [
        (build_id(module), "symbols" if objects else "full")]
    assert {site: row["module"] for site, row in call_sites(capture).items()} == {
        "second+0x5": "my_mod"}


@pytest.mark.parametrize("flags", [("-pie", "-fPIE"), ("-no-pie", "-fno-PIE"), ("-static",)])
def test_variables_are_named_by_address_and_not_by_file_offset(tmp_path, flags):
    program = NATIVE.build(tmp_path / "root/vars", """
        #define ALIGNED __attribute__((aligned(4096)))
        const char table[300] = {1};
        char filled[5000] ALIGNED = {1};
        char near[100];
        char first[3 * 4096] ALIGNED;
        char second[5 * 4096] ALIGNED;
        int main(void) { return 0; }""", *flags)
    made = MadeRecording()
    bias = made.load(program, "/vars")
    made.map("[heap]", 0x70000000, 0x21000, protection=3)
    made.map("//anon", 0x71000000, 0x1000, protection=3)
    made.map("[stack]", 0x7fff0000, 0x8000, protection=3)
    touched = [("table", 299), ("filled", 4999), ("near", 0), ("first", 0), ("first", 12287),
               ("second", 8200)]
    addresses = NATIVE.symbols(program)
    expected = {hex(bias + addresses[name] + offset): (name, "/vars") for name, offset in touched}
    expected |= {"0x70000010": ("[heap]",) * 2, "0x71000000": ("[anon]",) * 2,
                 "0x7fff0008": ("[stack]",) * 2, "0x7ffe0000": ("[stack]",) * 2}
    for address in expected:
        made.touch(int(address, 16))
    capture = tmp_path / "v.kmem"
    archive("import", made.save(tmp_path), "-o", capture, "--symfs", tmp_path / "root",
            "--objects", "symbols")
    rows = report_json("mem", capture, "--sort", "daddr,symbol_daddr,dso_daddr")["rows"]
    assert {row["daddr"]: (row["symbol_daddr"], row["dso_daddr"]) for row in rows} == expected
    rows = report_json("mem", capture, "--sort", "symbol_daddr,offset_daddr")["rows"]
    assert {(row["symbol_daddr"], row["offset_daddr"]) for row in rows} >= set(touched)


def test_vdso_address_is_named_by_the_stored_copy(tmp_path, tiny_program):
    """No running kernel's vDSO has a function of this name."""
    capture = MadeCapture(tiny_program, vdso=True).save(tmp_path / "c.kmem")
    frame = script_events(capture)[0]["stack"][2]
    assert (frame["symbol"], frame["offset"], frame["object"]) == ("work", 1, "[vdso]")


def recording_in(folder, program, function, path="/bin/prog", **options):
    made = MadeRecording()
    made.allocate(user_stack=[made.load(program, path, **options) + function + 1])
    return made.save(folder)


def test_cpp_names_are_demangled_but_not_a_name_that_would_explode(tmp_path):
    digits = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ"
    doubling = "".join(f"S_IS{digit}_S{digit}_E" for digit in digits)
    bomb = f"_Z1f1AIiiE{doubling}"
    program = NATIVE.build(tmp_path / "root/bin/prog", f"""
        int tame(void) asm("_ZN5shelf4pushEi"), wild(void) asm("{bomb}");
        int tame(void) {{ return 1; }}
        int wild(void) {{ return 2; }}
        int main(void) {{ return 0; }}""")
    addresses = NATIVE.symbols(program)
    for name, shown in [("_ZN5shelf4pushEi", "shelf::push(int)"), (bomb, bomb)]:
        recording = recording_in(tmp_path, program, addresses[name])
        assert user_frames(recording, "--symfs", tmp_path / "root")[0]["symbol"] == shown
    document = report_json("annotate", recording, "shelf::push", "--symfs", tmp_path / "root")
    assert [each["symbol"] for each in document["functions"]] == ["shelf::push(int)"]


def test_each_event_gets_the_mapping_of_its_time(tmp_path):
    made = MadeRecording()
    for name in ("early", "late"):
        library = NATIVE.build(tmp_path / f"root/{name}.so", f"int {name}(void) {{ return 1; }}",
                               "-shared", "-fPIC")
        made.allocate(user_stack=[made.load(library, f"/{name}.so")
                                  + NATIVE.symbols(library)[name]])
    assert [frame["symbol"] for frame in user_frames(
        made.save(tmp_path), "--symfs", tmp_path / "root")] == ["early", "late"]


@pytest.fixture
def stripped(tmp_path):
    """A recording in a stripped program, whose debug file lies in a build-id directory."""
    program = NATIVE.build(tmp_path / "root/bin/prog", TOUCHER)
    recording = recording_in(tmp_path, program, NATIVE.symbols(program)["fill_pages"])
    identity = build_id(program)
    debug = tmp_path / "debug/.build-id" / identity[:2] / f"{identity[2:]}.debug"
    debug.parent.mkdir(parents=True)
    run("objcopy", "--only-keep-debug", "--compress-debug-sections", program, debug)
    run("strip", program)
    return recording, program, debug


def test_stripped_program_is_named_by_its_debug_file_and_by_nothing_else(tmp_path, stripped):
    recording, program, _ = stripped
    symfs, debug = ("--symfs", tmp_path / "root"), ("--buildid-dir", tmp_path / "debug")
    assert user_frames(recording, *symfs)[0]["symbol"] is None
    unnamed = message(report_json("callgraph", recording, *symfs), "unnamed")
    assert f"1 in /bin/prog, build-id {build_id(program)} (stripped" in unnamed
    for sources in (symfs + debug, debug):
        frame = user_frames(recording, *sources, "--lines")[0]
        assert (frame["symbol"], frame["source"][0]["file"]) == ("fill_pages", str(TOUCHER))


def test_only_objects_full_stores_debug_files(tmp_path, stripped):
    capture = tmp_path / "c.kmem"
    sources = ("--symfs", tmp_path / "root", "--buildid-dir", tmp_path / "debug")
    archive("import", stripped[0], "-o", capture, *sources)
    assert user_frames(capture)[0]["symbol"] is None
    archive("add", capture, *sources, "--objects", "full")
    assert user_frames(capture, "--lines")[0]["source"][0]["function"] == "fill_pages"


def test_debuginfod_is_asked_only_when_told(tmp_path, stripped):
    recording, program, debug = stripped
    served = tmp_path / "server/buildid" / build_id(program)
    served.mkdir(parents=True)
    shutil.copy(program, served / "executable")
    shutil.copy(debug, served / "debuginfo")
    cache = tmp_path / "cache"
    environment = dict(os.environ, DEBUGINFOD_URLS=f"file://{tmp_path}/server",
                       DEBUGINFOD_CACHE_PATH=str(cache))
    assert "fill_pages" not in report("script", recording, env=environment).stdout
    assert not cache.exists()
    asked = report("script", recording, "--debuginfod", "--lines", env=environment, status=None)
    if "cannot be loaded" in asked.stderr:
        pytest.skip("libdebuginfod is not installed")
    assert re.search(r"fill_pages.*toucher\.c:\d+", asked.stdout)
    assert "DEBUGINFOD_URLS" in report("script", recording, "--debuginfod", status=1).stderr
    assert "DEBUGINFOD_URLS" in report("diff", recording, recording, "--debuginfod",
                                       status=1).stderr

    made = MadeRecording()
    made.touch(0x1000, ip=made.load(program, "/bin/prog") + NATIVE.symbols(debug)["fill_pages"])
    [row] = report_json("mem", made.save(tmp_path), "--debuginfod", env=environment)["rows"]
    assert row["sym"] == "fill_pages"


def test_local_file_with_another_build_id_is_refused(tmp_path):
    program = NATIVE.build(tmp_path / "prog", TOUCHER)
    recorded = build_id(program)
    recording = recording_in(tmp_path, program, NATIVE.symbols(program)["fill_pages"], program)
    capture = tmp_path / "c.kmem"
    assert user_frames(recording)[0]["symbol"] is None  # A report never looks at this machine.
    archive("import", recording, "-o", capture)
    assert user_frames(capture)[0]["symbol"] == "fill_pages"

    NATIVE.build(program, TOUCHER, "-DPAGES=5")
    refusal = archive("import", recording, "-o", capture).stderr
    assert recorded in refusal and build_id(program) in refusal
    assert stored_objects(report_json("info", capture)) == {str(program): (recorded, "none")}
    assert user_frames(capture)[0]["symbol"] is None


def test_without_a_recorded_id_only_a_named_file_is_taken_and_said_to_be(tmp_path):
    program = NATIVE.build(tmp_path / "prog", TOUCHER)
    recording = recording_in(tmp_path, program, NATIVE.symbols(program)["fill_pages"], program,
                             identity="")
    capture = tmp_path / "c.kmem"
    archive("import", recording, "-o", capture)
    assert user_frames(capture)[0]["symbol"] is None
    archive("add", capture, "--symfs", "/")
    assert user_frames(capture)[0]["symbol"] == "fill_pages"
    assert "object_assumed" in notice_kinds(report_json("info", capture))
