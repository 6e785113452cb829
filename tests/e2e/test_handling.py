"""Files as they arrive after compression, pipes, tar, editors and other systems."""

import gzip
import random
import re
import shutil

import pytest

from binaries import MadeRecording
from foreign_files import Target
from sample_inputs import PLAIN, history, page_lines, stacked_trace_dat
from support import archive, notice_kinds, report, report_json, run, script_events

PACKERS = ["gzip", "xz", "zstd"]
INPUTS = {"perf.data": lambda: history().file(), "trace.dat": lambda: stacked_trace_dat(Target()),
          "text": PLAIN.encode}


def packed(packer, data):
    return run(packer, "-c", input=data, text=False).stdout


@pytest.fixture(params=["capture", *INPUTS])
def any_input(request, small_capture):
    if request.param != "capture":
        small_capture.write_bytes(INPUTS[request.param]())
    return small_capture


@pytest.mark.parametrize("packer", ["cat", *PACKERS])
def test_an_input_reads_the_same_compressed_and_piped(any_input, packer):
    expected = report("script", "--json", any_input, text=False).stdout
    assert len(expected.splitlines()) >= 3
    if packer != "cat":
        any_input.write_bytes(packed(packer, any_input.read_bytes()))
    assert report("script", "--json", any_input, text=False).stdout == expected
    for name in ("-", "/dev/stdin"):
        assert report("script", "--json", name, input=any_input.read_bytes(),
                      text=False).stdout == expected
    with any_input.open() as redirected:
        assert report("script", "--json", "-", stdin=redirected, text=False).stdout == expected


@pytest.mark.parametrize("packer", PACKERS)
def test_damage_to_the_compression_never_passes_in_silence(tmp_path, packer):
    """Text has no checksum of its own, so the compressor's is all that guards it."""
    path = tmp_path / "trace.txt"
    whole = packed(packer, PLAIN.encode())
    expected = report("script", "-", input=whole, text=False).stdout
    seeded = random.Random(6)
    for at in seeded.sample(range(len(whole)), 25):
        flipped = bytes([whole[at] ^ 1 << seeded.randrange(8)])
        path.write_bytes(whole[:at] + flipped + whole[at + 1:])
        done = report("script", path, status=None, text=False)
        assert done.returncode in (1, 3) or (done.returncode, done.stdout) == (0, expected), at
    for size in (len(whole) // 2, len(whole) - 1):
        path.write_bytes(whole[:size])
        assert report("script", path, status=None).returncode in (1, 3)


def test_a_changed_digit_in_gzipped_text_is_called_out(tmp_path):
    path = tmp_path / "trace.gz"
    path.write_bytes(gzip.compress(PLAIN.encode(), 0).replace(b"_req=100", b"_req=101", 1))
    assert "gzip compression is cut or damaged" in report("stat", path, status=1).stderr
    path.write_bytes(gzip.compress(PLAIN.encode() * 999, 0).replace(b"_req=100", b"_req=101", 1))
    assert "may be wrong" in report("stat", path, status=3).stdout.splitlines()[0]


@pytest.mark.parametrize("tool, options", [
    ("tar", []), ("tar", ["--format=pax"]), ("tar", ["--format=ustar", "-b1"]), ("tar", ["-z"]),
    ("bsdtar", []), ("bsdtar", ["--format=pax"]), ("bsdtar", ["--format=gnutar"]),
    ("bsdtar", ["-J"])])
@pytest.mark.parametrize("how", ["in order", "reversed", "a folder"])
def test_a_repacked_capture_reads_the_same(small_capture, tmp_path, tool, options, how):
    if not shutil.which(tool):
        pytest.skip(f"{tool} is not installed")
    # The long name needs an extension header.
    folder, again = tmp_path / ("unpacked" * 15), tmp_path / "again.kmem"
    folder.mkdir()
    run(tool, "-xf", small_capture, "-C", folder)
    names = sorted((path.name for path in folder.iterdir()), reverse=how == "reversed")
    if how == "a folder":
        (folder / "._00000001-facts.json.zst").write_text("what macOS adds")
        (folder / "notes.txt").write_text("what a colleague adds")
        names = ["."] if "--format=ustar" in options else [f"../{folder.name}"]
    run(tool, *options, "-cf", again, "-C", folder, *names)
    assert report_json("verify", again) == report_json("verify", small_capture)
    assert script_events(again) == script_events(small_capture)


def test_a_capture_that_the_writer_made_survives_repacking(tmp_path):
    (tmp_path / "perf.data").write_bytes(history().file())
    archive("import", "perf.data", cwd=tmp_path)
    run("sh", "-c", "mkdir d && tar -xf capture.kmem -C d && tar -czf again.tgz d", cwd=tmp_path)
    assert script_events(tmp_path / "again.tgz") == script_events(tmp_path / "perf.data")


def test_a_capture_inside_a_tarball_is_found(small_capture):
    run("tar", "-czf", "mail.tgz", small_capture.name, cwd=small_capture.parent)
    assert script_events(small_capture.with_name("mail.tgz")) == script_events(small_capture)


def test_another_packing_is_named(small_capture, tmp_path):
    zipped = shutil.make_archive(tmp_path / "mail", "zip", tmp_path, small_capture.name)
    assert "is packed with zip; unpack it first" in report(zipped, status=1).stderr


def lines_of(change):
    return lambda text: "".join(change(text.splitlines(keepends=True))).encode()


SAVED_AS = {
    "as it was": str.encode,
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "blank lines": lambda text: ("\n" + text.replace("\n", " \t\n\n")).encode(),
    "no last newline": lambda text: text.rstrip().encode(),
    "tabs as blanks": lambda text: text.expandtabs().encode(),
    "upper-case hex": lambda text: re.sub(r"(?<=0x)\w+|ffff\w+", lambda hex: hex[0].upper(),
                                          text).encode(),
    "reversed": lines_of(reversed),
    "twice": lines_of(lambda lines: lines * 2),
    **{packer: lambda text, packer=packer: packed(packer, text.encode()) for packer in PACKERS},
}
KERNEL, MODULE = MadeRecording.KERNEL, MadeRecording.MODULE
TEXTS = {
    "--kallsyms": f"{KERNEL:x} T _text\n{KERNEL + 0xa00:x} t alpha\n{KERNEL + 0xb00:x} T beta\n"
                  f"{KERNEL + 0xc00:x} T _etext\n{MODULE:x} t fill\t[fat]\n",
    "--modules": f"vfat 16384 0 - Live {MODULE + 0x4000:#x} (OE)\n"
                 f"fat 16384 1 vfat, Live {MODULE:#x}\n",
    "--suppressions": "# Known.\nsite:beta+0x1a\nmodule:other\n",
    "--page-layout-from": page_lines((0xffffea0000000000 + 56 * n, n) for n in (0xa, 0x2bc, 0xf1)),
}


@pytest.fixture
def recording(tmp_path):
    made = MadeRecording()
    for site in (KERNEL + 0xa10, KERNEL + 0xb1a, MODULE + 0x10, MODULE + 0x4010):
        made.allocate(site)
    return made.save(tmp_path)


@pytest.mark.parametrize("form", SAVED_AS)
def test_text_files_mean_the_same_however_they_were_saved(recording, tmp_path, form):
    options = []
    for option, text in TEXTS.items():
        (tmp_path / option[2:]).write_bytes(SAVED_AS[form](text))
        options += [option, tmp_path / option[2:]]
    assert {(row["callsite"], row["module"])
            for row in report_json("leaks", recording, *options)["slab"]} == {
        ("alpha+0x10", None), ("fill+0x10", "fat"), (hex(MODULE + 0x4010), "vfat")}
    assert hex(0xffffea0000000000 + 56 * 0x777) in report("pfn", recording, "0x777",
                                                          *options[-2:]).stdout


@pytest.mark.parametrize("option, text, cause", [
    ("--kallsyms", "", "holds no symbols"),
    ("--kallsyms", TEXTS["--kallsyms"] + "ffffffffc01", "line 6"),
    ("--kallsyms", TEXTS["--modules"], "line 1"),
    ("--modules", TEXTS["--modules"].replace("fat 16384 1", "fat\u00a016384 1"), "line 2"),
    ("--modules", TEXTS["--modules"].replace("Live", "\x1b[1m Live"), "line 1"),
    ("--modules", "Module  Size  Used by\nfat  16384  1 vfat\n", "lsmod"),
    ("--suppressions", "\nleak:beta\n", '"leak" is no kind'),
    ("--page-layout-from", "", "three are needed")])
def test_text_that_cannot_be_understood_gets_its_cause_and_a_remedy(recording, tmp_path, option,
                                                                    text, cause):
    (tmp_path / "text").write_text(text)
    done = report("leaks", recording, option, tmp_path / "text", status=1)
    assert re.fullmatch(f"kmem-report: {re.escape(str(tmp_path))}/text:.*; .*\n", done.stderr)
    assert cause in done.stderr


def test_a_kallsyms_that_ends_early_is_called_out(recording, tmp_path):
    (tmp_path / "kallsyms").write_text(f"{KERNEL:x} T _stext\n{KERNEL + 0xa00:x} t alpha\n")
    options = ["--kallsyms", tmp_path / "kallsyms"]
    assert "symbols_partial" in notice_kinds(report_json("stat", recording, *options))
    assert "no _etext" in archive("import", recording, *options, cwd=tmp_path).stderr
    assert "symbols_partial" in notice_kinds(report_json("stat", tmp_path / "capture.kmem"))


@pytest.mark.parametrize("header, status, words", [
    ("", 0, "no newline after line 2"),
    ("# entries-in-buffer/entries-written: 9/9   #P:2\n", 3, "cut within line 3")])
def test_text_whose_last_value_may_be_cut_says_so(tmp_path, header, status, words):
    """With no newline after it, GFP_HIGHUSER may be what is left of GFP_HIGHUSER_MOVABLE."""
    text = header + page_lines([(0x1000, 1), (0x1040, 2)]).removesuffix("_MOVABLE\n")
    (tmp_path / "trace").write_text(text)
    assert words in report("stat", tmp_path / "trace", status=status).stdout
