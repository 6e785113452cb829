"""diff of two accounts, and its gate."""

import pytest

from json_schemas import assert_described
from kernel_files import GIB, MIB, kmemleak, meminfo, slabinfo, vmallocinfo
from support import ROOT, notice_kinds, report, report_json
from test_account import save_series

EXAMPLE = ROOT / "examples/s390x.kmem"
BEFORE = {"meminfo": meminfo(), "slabinfo": slabinfo({"dentry": (192, 256), "odd": (96, 256)}),
          "vmallocinfo": vmallocinfo([("f+0x1/0x9 [fat]", 6144)])}
AFTER = {"meminfo": meminfo(SUnreclaim=140 * MIB, VmallocUsed=54 * MIB),
         "slabinfo": slabinfo({"dentry": (192, 128), "odd": (96, 256 * 101)}),
         "vmallocinfo": vmallocinfo([("f+0x1/0x9 [fat]", 6144), ("g+0x1/0x9", 256 * 30)])}


def save(path, form, files):
    if form == "snapshot":
        return save_series(path, [files])
    if form == "paste":
        path.write_text("".join(f"$ cat /proc/{name}\n{text}" for name, text in files.items()))
        return path
    path.mkdir()
    for name, text in files.items():
        (path / name).write_text(text)
    return path


@pytest.fixture
def texts(tmp_path):
    return lambda a, b: [save(tmp_path / name, "folder", {"copy": text})
                         for name, text in (("a", a), ("b", b))]


def diff(*words, status=0):
    found = report_json("diff", *words, status=status)
    assert_described("output/diff", found)
    return found


def changes(rows, key):
    return [(row[key], row["bytes_change"] / MIB) for row in rows if row["bytes_change"]]


@pytest.mark.parametrize("first, second", [("snapshot", "snapshot"), ("paste", "paste"),
                                           ("folder", "folder"), ("paste", "snapshot")])
def test_any_two_inputs_give_their_changes_largest_growth_first(tmp_path, first, second):
    files = save(tmp_path / "a", first, BEFORE), save(tmp_path / "b", second, AFTER)
    found = diff(*files)["account"]
    assert changes(found["lines"], "name") == [
        ("slab_unreclaimable", 100), ("vmalloc", 30), ("free", -130)]
    assert changes(found["caches"], "cache") == [("odd", 100), ("dentry", -0.5)]
    assert changes(found["vmalloc"], "caller") == [("g", 30)]
    assert found["unaccounted"]["bytes_change"] == 0
    assert "--filter 'bytes_alloc == 96'" in found["findings"][0]["message"]
    assert "odd" in report("diff", *files).stdout
    assert "account.caches" in report("diff", "--csv", *files).stdout

    assert diff(*files, "--fail-over", "99M", status=4)["over_limit"] is True
    assert diff(*files, "--fail-over", "131M")["over_limit"] is False
    assert diff(*reversed(files), "--fail-over", "0")["over_limit"] is False
    assert "sum_over_limit" in notice_kinds(diff(*files, "--fail-over", "110M", status=4))


def test_the_gate_leaves_out_caches_and_processes(texts):
    files = texts(meminfo(), meminfo(Cached=GIB, AnonPages=GIB, SReclaimable=GIB, Shmem=99 * MIB))
    assert diff(*files, "--fail-over", "1M")["over_limit"] is False


def test_the_gate_sees_pages_that_no_counter_has(texts):
    files = texts(meminfo(MemFree=3 * GIB), meminfo(MemFree=2 * GIB))
    found = diff(*files, "--fail-over", "1M", status=4)["account"]["unaccounted"]
    assert (found["bytes_change"], found["over_limit"]) == (GIB, True)


@pytest.mark.parametrize("a, b", [
    (meminfo(), slabinfo({"odd": (96, 9)})),
    (kmemleak([("f+0x1/0x9", 64)]), meminfo()),
    ("Node 0, zone Normal 9 9 9 0 0 0 0 0 0 0 0\n",) * 2], ids=["unlike", "owners", "free"])
def test_a_gate_that_checked_nothing_fails(texts, a, b):
    files = texts(a, b)
    assert "can judge nothing" in report("diff", *files, "--fail-over", "1M", status=1).stderr
    assert diff(*files)["over_limit"] is None


def test_a_limit_keeps_the_first_rows_and_a_filter_is_said_to_do_nothing(tmp_path):
    files = save(tmp_path / "a", "paste", BEFORE), save(tmp_path / "b", "paste", AFTER)
    options = "--limit", "1", "--module", "fat"
    both, one = diff(*files, *options), report_json("account", files[1], *options)
    for found in (both["account"], one):
        assert [row["cache"] for row in found["caches"]] == ["odd"] and len(found["lines"]) == 1
    assert "filters_unused" in set(notice_kinds(both)) & set(notice_kinds(one))


def test_two_recordings_gain_the_account_but_not_in_csv():
    found = diff(EXAMPLE, EXAMPLE)
    assert found["slab"] and {row["bytes_change"] for row in found["account"]["lines"]} == {0}
    assert report("diff", "--slab", "--csv", EXAMPLE, EXAMPLE).stdout.startswith("bytes_change,")


def test_a_recording_is_compared_with_a_paste_by_its_last_snapshot(tmp_path):
    found = diff(EXAMPLE, save(tmp_path / "b", "paste", AFTER))
    assert "slab" not in found
    assert found["account"]["total"]["bytes_a"] == report_json("account", EXAMPLE)["total_bytes"]
