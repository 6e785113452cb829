"""Putting binaries into a capture, taking them out, and doing so with hostile ones."""

import json
import random
import re
import resource
import shutil

import pytest

from binaries import NATIVE, TOUCHER, MadeRecording, build_id, source_line
from support import (CORPUS, archive, needs_shared, notice_kinds, read_members, report, report_json,
                     run, unzstd, write_members, zstd)

S390X = CORPUS / "s390x-6.1"


def slab_callers(capture, status=0):
    return report_json("stat", capture, status=status)["slab"]["callers"]


@pytest.fixture
def bare(tmp_path):
    """The s390x recording, with no symbols."""
    if not S390X.is_dir():
        pytest.skip("../shared is not there")
    archive("import", S390X / "perf.data.zst", "-o", tmp_path / "bare.kmem")
    return tmp_path / "bare.kmem"


def test_add_gives_what_import_would_have_and_keeps_the_earlier_file(bare, corpus_capture):
    before = bare.read_bytes()
    archive("add", bare, "--kallsyms", S390X / "kallsyms.zst")
    assert slab_callers(bare) == slab_callers(corpus_capture("s390x-6.1"))
    assert bare.with_suffix(".kmem.old").read_bytes() == before
    report("verify", bare)

    after = bare.read_bytes()
    assert "added no" in archive("add", bare, "--kallsyms", S390X / "kallsyms.zst").stderr
    assert bare.read_bytes() == after


def test_add_that_fails_leaves_the_file_whole(bare):
    def small_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (len(before) + 4096,) * 2)

    before = bare.read_bytes()
    archive("add", bare, "--kallsyms", bare.parent / "missing", status=1)
    archive("add", bare, "--kallsyms", CORPUS / "arm64-6.1/kallsyms.zst", status=1)
    assert "build-id" in archive("add", bare, "-k", CORPUS / "ppc32-legacy/vmlinux.xz",
                                 status=1).stderr
    archive("add", bare, "--kallsyms", S390X / "kallsyms.zst", preexec_fn=small_disk, status=1)
    assert bare.read_bytes() == before
    assert list(bare.parent.iterdir()) == [bare]


def test_cut_capture_takes_symbols_and_stays_cut(bare):
    bare.write_bytes(bare.read_bytes()[:-3000])
    archive("add", bare, "--kallsyms", S390X / "kallsyms.zst", status=3)
    assert any(row["callsite"].startswith("alloc_pipe_info+") for row in slab_callers(bare, 3))


def test_hidden_kallsyms_is_said_once_and_no_more_when_it_is_mended(bare):
    hidden = bare.with_name("hidden")
    hidden.write_text("0000000000000000 T _text\n0000000000000000 T kfree\n")
    assert archive("add", bare, "--kallsyms", hidden).stderr.count("kptr_restrict") == 1
    assert report("stat", bare).stdout.count("kptr_restrict") == 1
    archive("add", bare, "--kallsyms", S390X / "kallsyms.zst")
    assert "kptr_restrict" not in report("stat", bare).stdout


def test_added_module_list_says_whose_an_address_is(tmp_path):
    made = MadeRecording()
    made.allocate(made.MODULE + 0x10)
    capture = tmp_path / "c.kmem"
    archive("import", made.save(tmp_path), "-o", capture)
    (tmp_path / "modules").write_text(f"fat 16384 0 - Live {made.MODULE:#x}\n")
    archive("add", capture, "--modules", tmp_path / "modules")
    assert [row["module"] for row in slab_callers(capture)] == ["fat"]


@needs_shared
def test_added_vmlinux_gives_lines_from_the_one_file(tmp_path):
    folder, capture = CORPUS / "ppc32-legacy", tmp_path / "c.kmem"
    archive("import", folder / "perf.data.zst", "-o", capture)
    archive("add", capture, "-k", folder / "vmlinux.xz")
    rows = report_json("stat", capture, "--lines")["slab"]["callers"]
    assert {row["source"][-1]["file"] for row in rows
            if row["callsite"].startswith("alloc_pipe_info+")} == {
                "/usr/src/linux-source-6.1/fs/pipe.c"}


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    return NATIVE.build(tmp_path_factory.mktemp("root") / "bin/prog", TOUCHER)


def capture_of(folder, program, *options):
    made = MadeRecording()
    made.allocate(user_stack=[made.load(program, "/bin/prog")
                              + NATIVE.symbols(program)["fill_pages"] + 8])
    archive("import", made.save(folder), "-o", folder / "c.kmem", "--symfs", program.parents[1],
            *options)
    return folder / "c.kmem"


def test_extract_gives_back_the_very_file(tmp_path, program):
    report("extract", capture_of(tmp_path, program), "-o", tmp_path / "out")
    identity = build_id(program)
    for path in ("bin/prog", f".build-id/{identity[:2]}/{identity[2:]}"):
        assert (tmp_path / "out" / path).read_bytes() == program.read_bytes()


def test_copy_of_the_symbols_is_an_elf_file_that_binutils_read(tmp_path, program):
    report("extract", capture_of(tmp_path, program, "--objects", "symbols"), "-o", tmp_path / "out")
    copy = tmp_path / "out/bin/prog"
    assert NATIVE.symbols(copy) == NATIVE.symbols(program)
    assert build_id(copy) == build_id(program)
    assert run("readelf", "-hSs", copy).stderr == ""
    assert copy.stat().st_size < program.stat().st_size / 2


@pytest.mark.skipif(not shutil.which("gdb"), reason="gdb is not installed")
def test_gdb_finds_an_extracted_debug_file(tmp_path, program):
    stripped = tmp_path / "root/bin/prog"
    stripped.parent.mkdir(parents=True)
    run("objcopy", "--only-keep-debug", program, f"{stripped}.debug")
    run("objcopy", "--strip-debug", program, stripped)
    out = tmp_path / "out"
    report("extract", capture_of(tmp_path, stripped, "--objects", "full"), "-o", out)
    answer = run("gdb", "-nx", "-batch", "-iex", f"set debug-file-directory {out}",
                 "-ex", "info line fill_pages", out / "bin/prog").stdout
    assert f"Line {source_line(TOUCHER, 'long fill_pages')} of" in answer


@needs_shared
@pytest.mark.skipif(not shutil.which("perf"), reason="perf is not installed")
@pytest.mark.parametrize("layout", ["symfs", "build-id"])
def test_perf_names_samples_from_what_was_extracted(tmp_path, layout):
    folder, out = CORPUS / "amd64-6.1", tmp_path / "out"
    (tmp_path / "root/in").mkdir(parents=True)
    shutil.copy(folder / "faults", tmp_path / "root/in")
    recording = tmp_path / "faults.data"
    recording.write_bytes(unzstd((folder / "faults.data.zst").read_bytes()))
    archive("import", recording, "-o", tmp_path / "c.kmem", "--symfs", tmp_path / "root")
    report("extract", tmp_path / "c.kmem", "-o", out, "--layout", layout)
    command = ["script", "--symfs", out] if layout == "symfs" else ["--buildid-dir", out, "script"]
    text = run("perf", *command, "-i", recording, "-G", "-F", "ip,sym").stdout
    assert len(re.findall(r" touch$", text, re.M)) >= 7 + 13 + 5 + 17 + 11


def with_object_changed(capture, **changes):
    members = read_members(capture)
    for name, stored in members.items():
        if "object" in name:
            members[name] = zstd(json.dumps(json.loads(unzstd(stored)) | changes).encode())
    return write_members(capture.with_name("changed.kmem"), members)


@pytest.mark.parametrize("changes", [
    {"path": "/../escaped"}, {"path": "../escaped"}, {"path": "/bin/../../escaped"},
    {"path": "/folder-link/escaped"}, {"path": "/file-link"}, {"path": "/dangling-link"},
    {"path": "/hard-link"}, {"path": "/a\0/../../escaped"}, {"path": ""}, {"path": "/a" * 3000},
    {"id": "../../../escaped", "path": ".."},
], ids=lambda changes: repr(changes)[:50])
def test_extract_writes_only_below_its_directory(tmp_path, program, changes):
    capture = with_object_changed(capture_of(tmp_path, program), **changes)
    box = tmp_path / "box"
    out = box / "out"
    out.mkdir(parents=True)
    (box / "victim").write_text("mine")
    for name, target in [("folder-link", box), (".build-id", box), ("file-link", box / "victim"),
                         ("dangling-link", box / "escaped")]:
        (out / name).symlink_to(target)
    (out / "hard-link").hardlink_to(box / "victim")

    document = report_json("extract", capture, "-o", out)
    assert document["objects"] == [] and "not_extracted" in notice_kinds(document)
    assert sorted(path.name for path in box.iterdir()) == ["out", "victim"]
    assert (box / "victim").read_text() == "mine"


def test_damaged_binaries_never_crash_or_hang_a_report(tmp_path, program):
    capture = capture_of(tmp_path, program)
    members, whole = read_members(capture), program.read_bytes()
    part = next(name for name, stored in members.items() if stored[:1] != b"{"
                and unzstd(stored) == whole)
    # Headers are at the start; symbols, DWARF and the section table are in the last part.
    places = [*range(16, 900), *range(whole.index(b"GCC: "), len(whole))]
    chance = random.Random(4)
    for _ in range(40):
        damaged = bytearray(whole)
        for at in chance.sample(places, 12):
            damaged[at] = chance.choice([0, 0x7f, 0xff, chance.randrange(256)])
        write_members(capture, members | {part: zstd(bytes(damaged))})
        done = report("annotate", capture, "fill_pages", status=None, timeout=30)
        assert done.returncode in (0, 1), done.stderr
