"""account reads each kind of file, however it was saved, and never adds two moments."""

import gzip
import json
import random
import shutil
import textwrap

import pytest

from kernel_files import MIB, Machine, figures, meminfo, page_owner, slabinfo, vmallocinfo
from support import REPORT, ROOT, SHARED, needs_shared, notice_kinds, report, report_json, run

KINDS = list(Machine(0).texts)
# No two of these give the same figures.
TOGETHER = ["meminfo", "slabinfo", "vmallocinfo", "buddyinfo", "page_owner", "memory.stat",
            "cgroups"]


def account(text, *options):
    return report_json("account", "-", *options, input=text)


def each_line(change):
    return lambda text: "".join(change(line) + "\n" for line in text.splitlines())


def numbered(pattern):
    return lambda text: "".join(pattern.format(*each) for each in enumerate(text.splitlines(), 1))


def mailed(line):
    return textwrap.fill(line, 72, break_long_words=False, break_on_hyphens=False)


SAVED_AS = {
    "as printed": str,
    "under a prompt": lambda text: f"See below.\nroot@board:~# cat copy\n{text}root@board:~# ",
    "quoted": each_line(lambda line: f"> > {line}"),
    "fenced and indented": lambda text: f"```text\n{textwrap.indent(text, '    ')}```\n",
    "wrapped by a mailer": each_line(mailed),
    "wrapped and quoted": lambda text: textwrap.indent(each_line(mailed)(text), "> "),
    "wrapped by a terminal": each_line(lambda line: "\r\n".join(
        line[at:at + 80] for at in range(0, len(line), 80))),
    "from a web page": each_line(lambda line: line.replace("  ", " \u00a0") + "\n"),
    "stamped and coloured": each_line(lambda line: f"[   12.500000] \x1b[0m{line}\x1b[K\r"),
    "with one blank": each_line(lambda line: " ".join(line.split())),
    "in a forum's tags": lambda text: f"<pre><code>{text.rstrip()}</code></pre>\n",
    "in backquotes": lambda text: f"```{text.rstrip()}```\n",
    "from cat -nv": numbered("{:6}\t{}^M\n"),
    "from grep -n": numbered("{}:{}\n"),
    "in a CI job's log": each_line(lambda line: f"2024-01-02T03:04:05.1234567Z {line}"),
    "through ts": each_line(lambda line: f"Jan 02 03:04:05 {line}"),
}


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_gives_its_figures_however_it_was_saved(kind):
    for seed, (how, save) in enumerate(SAVED_AS.items()):
        machine = Machine(seed)
        found = account(save(machine.texts[kind]))
        assert figures(found, machine.expected[kind]) == machine.expected[kind], how
        assert not {"skipped_lines", "several_moments"} & set(notice_kinds(found)), how


@pytest.mark.parametrize("kind", KINDS)
def test_of_two_moments_the_last_is_shown(kind):
    before, after = Machine(1), Machine(2)
    for between in ["", "Tue Jan  2 03:04:05 UTC 2024\n", "$ cat copy\n"]:
        first = after if kind == "kmemleak" else before  # Its report only ever gains objects.
        found = account(first.texts[kind] + between + after.texts[kind])
        assert figures(found, after.expected[kind]) == after.expected[kind], between
        assert "several_moments" in notice_kinds(found)


def test_a_later_copy_may_start_with_a_new_cache_and_two_caches_may_share_a_name():
    twice = slabinfo({"a": (64, 1), "b": (64, 2)}) + slabinfo({"a": (64, 4)}).split("\n", 2)[2]
    assert figures(account(twice), ["caches"]) == {"caches": {"a": 5 * 4096, "b": 2 * 4096}}
    later = slabinfo({"a": (64, 1)}) + slabinfo({"new": (64, 3), "a": (64, 2)})
    assert figures(account(later), ["caches"]) == {"caches": {"new": 3 * 4096, "a": 2 * 4096}}


def test_an_unknown_prefix_is_no_part_of_a_caches_name():
    rows = slabinfo({"a b": (64, 1), "host: c": (64, 2), "# d": (64, 3)})
    assert figures(account(rows), ["caches"]) == {"caches": {"a b": 4096}}


def test_a_zone_whose_heading_cannot_be_read_is_said_to_be_left_out():
    found = account("Node 0, zone DMA what\n pages free 7\nNode 0, zone Normal\n pages free 9\n")
    assert [zone["free_bytes"] for zone in found["zones"]] == [9 * 4096]
    assert "skipped_lines" in notice_kinds(found)


def test_a_few_lines_of_meminfo_do_not_replace_a_whole_one():
    found = account(meminfo() + "# grep Slab /proc/meminfo\nSlab: 5 kB\n")
    assert found["unaccounted_bytes"] == 10 * MIB and "several_moments" in notice_kinds(found)


def assert_all_of(machine, found):
    for kind in TOGETHER:
        assert figures(found, machine.expected[kind]) == machine.expected[kind], kind
    assert not {"skipped_lines", "several_moments"} & set(notice_kinds(found))


@pytest.mark.parametrize("seed", range(4))
def test_kinds_may_follow_each_other_in_any_order(seed):
    machine = Machine(seed, page=[4096, 16384, 65536, 4096][seed])
    kinds = random.Random(seed).sample(TOGETHER, len(TOGETHER))
    found = account("".join(machine.texts[kind] for kind in kinds))
    assert_all_of(machine, found)
    assert "assumed_page_size" not in notice_kinds(found)


@pytest.mark.parametrize("kind", ["slabinfo", "vmallocinfo"])
def test_these_show_their_page_size(kind):
    machine = Machine(3, page=65536)
    assert figures(account(machine.texts[kind]), machine.expected[kind]) == machine.expected[kind]


def test_the_page_size_is_assumed_aloud_or_given():
    machine = Machine(3, page=16384)
    assert "assumed_page_size" in notice_kinds(account(machine.texts["buddyinfo"]))
    found = account(machine.texts["buddyinfo"], "--page-size", 16384)
    assert figures(found, ["zones"]) == machine.expected["buddyinfo"] and not found["notices"]
    free = sum(machine.expected["buddyinfo"]["zones"].values())
    found = account(meminfo(total=2**42, MemFree=free + MIB) + machine.texts["buddyinfo"])
    assert figures(found, ["zones"]) == machine.expected["buddyinfo"]


@pytest.mark.parametrize("kind", ["meminfo", "slabinfo", "vmallocinfo", "buddyinfo"])
def test_a_cut_line_never_gives_a_wrong_row(kind):
    machine = Machine(5)
    text = vmallocinfo([(f"f{n}+0x1/0x9", 1234) for n in range(3)]) if kind == "vmallocinfo" \
        else machine.texts[kind]
    key = {"meminfo": "lines", "slabinfo": "caches", "vmallocinfo": "vmalloc"}.get(kind, "zones")
    whole = account(text)[key]
    second_row = text.index("\n", text.rindex(">") + 2 if kind == "slabinfo" else 0) + 1
    for end in range(second_row + 1, text.index("\n", second_row), 3):
        assert all(row in whole for row in account(text[:end])[key]), text[:end]


def test_lines_that_cannot_be_read_are_counted():
    lines = meminfo().splitlines(keepends=True)
    lines[2:2] = ["eth0: link is up\n", "...\n", "Dirty: 12x kB\n"]
    found = account("".join(lines))
    assert found["unaccounted_bytes"] == 10 * MIB
    assert {"kind": "skipped_lines", "message": "standard input: 2 lines cannot be read, and are "
            "left out; see line 3"} in found["notices"]


def test_a_warnings_frames_do_not_join_the_stack_above():
    text = page_owner([("mine+0x1/0x9", 0)]) + "Call Trace:\n other+0x1/0x9 [fat]\n"
    assert figures(account(text), ["owners"])["owners"] == {("page_owner", "mine", None): (4096, 1)}


@pytest.fixture
def sosreport(tmp_path):
    machine, old = Machine(7), Machine(8)
    root = tmp_path / "sosreport-board"
    files = {f"proc/{kind}": machine.texts[kind] for kind in TOGETHER[:4] + ["cgroups"]} | {
        "sys/kernel/debug/page_owner": machine.texts["page_owner"],
        "sys/fs/cgroup/a.slice/memory.stat": machine.texts["memory.stat"],
        "sys/kernel/slab/dentry/free_calls": old.texts["alloc_calls"],
        "sys/devices/system/node/node0/meminfo": "Node 0 MemTotal: 5 kB\n",
        "sos_commands/memory/slabtop_-o": old.texts["slabtop"],
        "var/log/watch.log": old.texts["meminfo"], "proc/1/status": "VmRSS: 5 kB\n"}
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    (tmp_path / "outside").write_text(old.texts["meminfo"])
    (root / "zz").symlink_to(tmp_path / "outside")
    return machine, root


@pytest.mark.parametrize("packing", [None, "tar", "xztar", "zip"])
def test_a_sosreport_is_read_in_any_packing(sosreport, packing):
    machine, path = sosreport
    if packing == "zip":
        (path / "zz").unlink()  # Python's zip would copy what it points to.
    if packing:
        path = shutil.make_archive(path, packing, path.parent, path.name)
    found = report_json(path)
    assert_all_of(machine, found)
    assert found["cgroups"][0]["cgroup"] == "/a.slice"


def test_a_cut_sosreport_gives_what_is_left(sosreport):
    _, root = sosreport
    path = root.with_suffix(".tar")
    run("tar", "-cf", path, "-C", root, "proc/meminfo", "sys/kernel/debug/page_owner")
    path.write_bytes(path.read_bytes()[:3000])
    found = report_json("account", path, status=3)
    assert found["total_bytes"] and "input_damaged" in notice_kinds(found)


def test_a_bug_report_is_read_as_text_and_as_a_zip(tmp_path):
    machine = Machine(9)
    text = "=" * 56 + "\n== dumpstate: 2024-01-02 03:04:05\n" + "=" * 56 + "\n"
    text += "------ SYSTEM LOG (logcat -d) ------\n" + "I init: up\n" * 9000 + meminfo(2**33)
    for kind in TOGETHER:
        text += (f"------ {kind.upper()} (/proc/{kind}) ------\n{machine.texts[kind]}"
                 f"------ 0.003s was the duration of '{kind.upper()}' ------\n"
                 "------ SMAPS (showmap 1) ------\nCached: 5 kB\n")
    (tmp_path / "in").mkdir()
    (tmp_path / "in/bugreport-board.txt").write_text(text)
    assert_all_of(machine, report_json("account", tmp_path / "in/bugreport-board.txt"))
    assert_all_of(machine, report_json(shutil.make_archive(tmp_path / "a", "zip", tmp_path / "in")))


def test_files_have_any_name_and_may_be_compressed(tmp_path):
    machine = Machine(4)
    for n, kind in enumerate(TOGETHER):
        text = machine.texts[kind]
        (tmp_path / str(n)).write_bytes(gzip.compress(text.encode("utf-16" if n & 1 else "ascii")))
    assert_all_of(machine, report_json("account", *tmp_path.iterdir()))
    assert_all_of(machine, report_json("account", tmp_path))


def test_prompts_and_grep_name_cgroups_and_caches():
    machine = Machine(6)
    found = account("/sys/fs/cgroup/a/memory.stat:kernel 5\n"
                    "/sys/fs/cgroup/a/b/memory.stat:kernel 3\n"
                    + slabinfo({"filp": (256, 9)})
                    + "# cat /sys/kernel/slab/filp/alloc_calls\n 10 open_it+0x1/0x9 age=1 pid=1\n"
                    + "# cat /sys/kernel/slab/filp/free_calls\n" + machine.texts["alloc_calls"])
    assert found["cgroups"] == [{"cgroup": "/a", "kernel_bytes": 5},
                                {"cgroup": "/a/b", "kernel_bytes": 3}]
    assert figures(found, ["owners"]) == {"owners": {("slub", "open_it", None): (2560, 10)}}


def test_an_unknown_file_gets_the_kinds_and_another_view_names_this_one(tmp_path):
    message = report("account", "-", input="file 3\nSize: 4 kB\n", status=1).stderr
    assert all(kind in message for kind in ["meminfo", "page_owner", "memory.stat"])
    assert "`kmem-report account`" in report("stat", "-", input=meminfo(), status=1).stderr
    (tmp_path / "notes").write_text("just words\n")
    assert "unknown_file" in notice_kinds(account(meminfo(), tmp_path / "notes"))


@pytest.mark.parametrize("name", ["6.1-slab.txt", "6.1-cgroup.txt"])
def test_a_kernel_log_goes_to_oom(name):
    log = ROOT / "tests/e2e/logs" / name
    incidents = report_json("oom", log)["incidents"]
    assert incidents and report_json("-", input=log.read_text())["incidents"] == incidents
    for view in ["account", "stat"]:
        assert "`kmem-report oom` reads it" in report(view, log, status=1).stderr


@needs_shared
def test_other_peoples_files_give_their_figures(tmp_path):
    real = SHARED / "real"
    files = json.loads((real / "expected.json").read_text())["files"]
    ours = {str(real / name): each for name, each in files.items() if each["args"] == ["account"]}
    (tmp_path / "expected.json").write_text(json.dumps({"files": ours}))
    assert f"{len(ours)} of {len(ours)} files right" in run(real / "check", REPORT, tmp_path).stdout


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_odd_records_in_a_long_dump_count_like_the_plain_ones(newline):
    blocks = [(f"f{n % 7}+0x1/0x9" + " [fat]" * (n % 2), n % 3) for n in range(3000)]
    lines = page_owner(blocks).splitlines()
    lines[9 * 100 + 4] += "  "
    lines[9 * 1000] = lines[9 * 1000].replace(" pid", "\npid")
    lines[9 * 2000 - 1] = "Charged to memcg /\n\nPage allocated via order ?"
    text = "\n".join(lines) + "\n"
    found = account(text.replace("\n", newline))
    wanted = {}
    for frame, order in blocks:
        key = "page_owner", frame[:2], "fat" if "[" in frame else None
        size, count = wanted.get(key, (0, 0))
        wanted[key] = size + (4096 << order), count + 1
    assert figures(found, ["owners"]) == {"owners": wanted}
    [skipped] = [each["message"] for each in found["notices"] if each["kind"] == "skipped_lines"]
    assert skipped.endswith(f"see line {9 * 2000 + 1 + 2}")
