"""`import` of what `account` and `oom` read: the capture gives the report that the files gave."""

import gzip
import json
import tarfile

import pytest

from support import ROOT, SHARED, archive, needs_shared, notice_kinds, report, report_json

LOG = sorted((ROOT / "tests/e2e/logs").glob("*slab*.txt"))[0].read_text()
SLABINFO = ("slabinfo - version: 2.1\n"
            "filp 160 160 256 16 1 : tunables 0 0 0 : slabdata 10 10 0\n")


def meminfo(free_kb):
    return f"MemTotal: 1000000 kB\nMemFree: {free_kb} kB\nCached: 1000 kB\nSlab: 2000 kB\n"


def saved(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return [folder / name for name in files]


def imported(tmp_path, *inputs, status=0):
    archive("import", *inputs, "-o", tmp_path / "case.kmem", status=status)
    return tmp_path / "case.kmem"


def test_several_files_in_any_encoding_keep_their_order(tmp_path):
    paths = saved(tmp_path, {"early": meminfo(900), "slabs.gz": gzip.compress(SLABINFO.encode()),
                             "late": meminfo(700).encode("utf-16")})
    account = report_json("account", imported(tmp_path, *paths))
    assert account == report_json("account", *paths)
    assert {"name": "free", "bytes": 700 * 1024} in account["lines"]
    assert account["caches"][0]["bytes"] == 10 * 4096


@pytest.mark.parametrize("packed", [False, True])
def test_a_sosreport_gives_its_account_and_its_incidents(tmp_path, packed):
    bundle = tmp_path / "sos"
    saved(bundle, {"proc/meminfo": meminfo(700), "proc/slabinfo": SLABINFO, "etc/shadow": "secret",
                   "var/log/messages": LOG + meminfo(1), "usr/share/doc/quoted": LOG})
    if packed:
        with tarfile.open(tmp_path / "sos.tar.xz", "w:xz") as tar:
            tar.add(bundle, "sos")
        bundle = tmp_path / "sos.tar.xz"
    assert ": 3 files, " in archive("import", bundle, "-o", tmp_path / "case.kmem").stderr
    assert report_json("oom", tmp_path / "case.kmem") == report_json("oom", bundle)
    assert report_json("oom", bundle)["incidents"][0]["cause"] == "slab"
    # The meminfo that the log quotes must not take the place of the real one.
    stored, direct = (report_json("account", each) for each in (tmp_path / "case.kmem", bundle))
    assert (stored["lines"], stored["caches"]) == (direct["lines"], direct["caches"])


def test_a_log_is_taken_with_no_incident_or_with_one_far_from_its_start(tmp_path):
    quiet, late = saved(tmp_path, {"quiet": "[    1.000000] usb 1-1: new device\n",
                                   "late": "other words\n" * 20000 + LOG})
    for path in quiet, late:
        assert report_json("oom", imported(tmp_path, path)) == report_json("oom", path)


def test_a_console_with_a_kill_and_a_dumped_trace_gives_both(tmp_path):
    trace = (ROOT / "spec/conformance/recorded/amd64-ftrace.txt").read_text()
    [path] = saved(tmp_path, {"console": LOG + trace})
    capture = imported(tmp_path, path)
    assert report_json("oom", capture)["incidents"] == report_json("oom", path)["incidents"] != []
    assert report_json("stat", capture)["slab"]["summary"]["allocations"] > 0


def test_what_is_unknown_or_cut_is_told_and_the_rest_is_kept(tmp_path):
    cut = gzip.compress((meminfo(700) + LOG * 3).encode())[:-200]
    paths = saved(tmp_path, {"notes": "just words\n", "cut.gz": cut})
    account = report_json("account", imported(tmp_path, *paths, status=3), status=3)
    assert account["total_bytes"] == 1000000 * 1024
    assert {"unknown_file", "input_damaged"} <= set(notice_kinds(account))


def test_a_folder_of_nothing_known_and_a_trace_among_files_are_refused(tmp_path):
    [path] = saved(tmp_path / "folder", {"notes": "just words\n"})
    done = archive("import", path.parent, "-o", tmp_path / "case.kmem", status=1)
    assert "a kernel log, or a copy of meminfo" in done.stderr
    done = archive("import", *saved(tmp_path, {"meminfo": meminfo(1)}),
                   ROOT / "spec/conformance/recorded/amd64-ftrace.txt",
                   "-o", tmp_path / "case.kmem", status=2)
    assert "import it alone" in done.stderr and not list(tmp_path.glob("case.kmem*"))


@needs_shared
def test_every_real_file_gives_the_same_report(tmp_path):
    paths = sorted((SHARED / "real").glob("*/*.txt"))
    assert len(paths) > 40
    for path in paths:
        view = "oom" if path.parent.name == "log" else "account"
        direct, stored = (json.loads(report(view, each, "--json").stdout)
                          for each in (path, imported(tmp_path, path)))
        assert stored == direct, path
