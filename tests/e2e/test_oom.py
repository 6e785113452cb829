"""`oom` on logs of known cause, in every form in which they get passed on.

tests/guest/test_oom.py made those in logs/; each is named after its kernel and its step there.
"""

import csv
import gzip
import io
import json
import lzma
import random
import re
import tarfile
import zipfile

import pytest

from json_schemas import assert_described
from log_forms import FORMS, WITH_STAMPS, prefixed
from made_capture import MadeCapture, Program
from support import REPORT, ROOT, SHARED, needs_shared, notice_kinds, report, report_json, run

LOGS = {path.stem: path.read_text() for path in sorted((ROOT / "tests/e2e/logs").glob("*.txt"))}
ALL = "".join(LOGS.values())
MIB = 1 << 20
CAUSES = {"user": "user_memory", "tmpfs": "shmem", "slab": "slab", "pages": "unaccounted",
          "pipes": "unaccounted", "tables": "page_tables", "huge": "hugetlb", "sysrq": "unknown",
          "cgroup": "cgroup_limit", "fragments": "fragmentation", "atomic": "no_wait",
          "dma": "zone", "vmalloc": "too_large"}


def oom(text, *options):
    return report_json("oom", "-", *options, input=text)


def incidents(text, *options):
    return oom(text, *options)["incidents"]


def without(keys, found):
    return [{key: value for key, value in each.items() if key not in keys} for each in found]


def lines_of(incident):
    return {"unaccounted": incident["unaccounted_bytes"],
            **{line["name"]: line["bytes"] for line in incident["lines"]}}


@pytest.fixture(scope="module")
def clean():
    return incidents(ALL)


@pytest.mark.parametrize("name", LOGS)
def test_each_log_gets_its_cause(name):
    document = oom(LOGS[name])
    assert_described("output/oom", document)
    assert document["notices"] == []
    assert document["incidents"][0]["cause"] == CAUSES[name.split("-")[1]]


@pytest.mark.parametrize("name, kilobytes", [  # MemTotal of those guests.
    ("5.10-user", 343088), ("6.1-user", 339124), ("7.2-user", 341704)])
def test_the_sheet_adds_up_to_memtotal(name, kilobytes):
    incident = incidents(LOGS[name])[0]
    assert incident["total_bytes"] == sum(lines_of(incident).values()) == kilobytes * 1024


@pytest.mark.parametrize("step, line", [
    ("tmpfs", "shmem"), ("slab", "slab_unreclaimable"), ("pages", "unaccounted"),
    ("tables", "page_tables"), ("huge", "hugetlb")])
def test_the_sheet_has_the_200_mib_that_were_planted(step, line):
    planted, usual = (lines_of(incidents(LOGS[f"6.1-{name}"])[0]) for name in (step, "user"))
    assert planted[line] - usual[line] == pytest.approx(200 * MIB, rel=0.03)


def test_the_request_and_the_culprits_are_named():
    failure, = incidents(LOGS["6.1-fragments"])
    keys = "kind", "comm", "order", "bytes_requested", "gfp", "module"
    assert [failure[key] for key in keys] == [
        "allocation_failure", "insmod", 6, 4096 << 6, "GFP_KERNEL|__GFP_COMP", "kmem_hog"]
    assert incidents(LOGS["6.1-slab"])[0]["caches"][0]["cache"] == "hog_objects"
    assert incidents(LOGS["6.1-vmalloc"])[0]["bytes_requested"] == 4096 * MIB
    limited, = incidents(LOGS["7.2-cgroup"])
    assert (limited["cgroup"], limited["victim"]["comm"]) == ("/small", "hog")
    assert limited["tasks"][0]["pid"] == limited["victim"]["pid"]


@pytest.mark.parametrize("view", [["oom"], []], ids=str)
def test_a_limit_keeps_the_first_incidents_and_the_first_of_their_lists(clean, view):
    found = report_json(*view, "-", "--limit", 2, input=ALL)["incidents"]
    assert found == [each | {key: each[key][:2] for key in ("tasks", "caches", "zones")}
                     for each in clean[:2]]
    assert len(report(*view, "-", "--limit", 2, "--csv", input=ALL).stdout.splitlines()) == 1 + 2
    assert report(*view, "-", "--limit", 1, input=ALL).stdout.count("\nIncident ") == 1


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_incidents(clean, form):
    unlike = {"date"} if form in WITH_STAMPS else {"date", "time_ns"}
    for seed in range(4 if "wrapped" in form else 1):
        document = oom(FORMS[form](ALL, random.Random(seed)))
        assert without(unlike, document["incidents"]) == without(unlike, clean), seed
        assert document["notices"] == []
    assert form in WITH_STAMPS or {each["time_ns"] for each in document["incidents"]} == {None}


@pytest.mark.parametrize("pack", [gzip.compress, lzma.compress,
                                  lambda data: data.decode().encode("utf-16")])
def test_a_packed_log_reads_the_same(clean, tmp_path, pack):
    (tmp_path / "log").write_bytes(pack(ALL.encode()))
    assert report_json("oom", tmp_path / "log")["incidents"] == clean


def test_a_cut_gzip_gives_what_it_has_and_exit_3(clean, tmp_path):
    packed = gzip.compress(ALL.encode())
    (tmp_path / "log.gz").write_bytes(packed[:len(packed) // 2])
    document = report_json("oom", tmp_path / "log.gz", status=3)
    assert document["incidents"][:2] == clean[:2] and "input_damaged" in notice_kinds(document)


def shuffled_together(first, second, generator):
    first, second, mixed = first.splitlines(True), second.splitlines(True), ""
    while first or second:
        mixed += generator.choice([lines for lines in (first, second) if lines]).pop(0)
    return mixed


@pytest.mark.parametrize("one, other", [
    ("[    9.000000][  T11] ", "[    9.000000][   C0] "),
    ("Feb  9 11:55:27 one kernel: ", "Feb  9 11:55:27 other kernel: ")])
def test_callers_and_hosts_keep_interleaved_reports_apart(one, other):
    generator = random.Random(1)
    for _ in range(8):
        first, second = (prefixed(prefix)(LOGS[generator.choice(list(LOGS))])
                         for prefix in (one, other))
        mixed = oom(shuffled_together(first, second, generator))
        assert sorted(map(json.dumps, mixed["incidents"])) == sorted(
            map(json.dumps, incidents(first) + incidents(second)))
        assert mixed["notices"] == []


def test_a_failure_in_the_middle_of_a_kill_spoils_neither():
    kill, failure = (prefixed("[    9.000000] ")(LOGS[name]) for name in ("6.1-slab", "6.1-atomic"))
    lines, apart = kill.splitlines(True), incidents(kill) + incidents(failure)
    for at in random.Random(2).sample(range(2, len(lines)), 12):
        assert incidents("".join([*lines[:at], failure, *lines[at:]])) == apart, at


def assert_nothing_false(part, whole):
    assert part["cause"] in ("unknown", whole["cause"])
    for key in ("order", "gfp", "total_bytes", "unaccounted_bytes", "cgroup"):
        assert part[key] in (None, whole[key]), key
    assert all(task["rss_bytes"] in [each["rss_bytes"] for each in whole["tasks"]]
               for task in part["tasks"])
    known = lines_of(whole)
    assert all(line["bytes"] == known[line["name"]] for line in part["lines"]
               if line["name"] not in ("anon", "page_cache"))


@pytest.mark.parametrize("name", ["6.1-slab", "6.1-huge", "6.1-fragments", "6.1-dma", "7.2-cgroup"])
def test_a_log_that_is_cut_anywhere_says_nothing_false(name):
    log, (whole,) = LOGS[name], incidents(LOGS[name])
    if name == "7.2-cgroup":  # Its first lines are those of any kill.
        log = log[log.index("memory: usage") - 15:]
    for size in random.Random(3).sample(range(200, len(log)), 25):
        for part in incidents(log[:size]):
            assert_nothing_false(part, whole)


def test_a_log_that_starts_within_a_report_says_so():
    log = LOGS["6.1-tmpfs"]
    document = oom(log[log.index("Mem-Info") - 15:])
    assert [(each["comm"], each["cause"]) for each in document["incidents"]] == [(None, "shmem")]
    assert notice_kinds(document) == ["incomplete_report"]


def test_only_the_last_lines_give_victims_and_no_cause_but_a_cgroups():
    found = incidents("".join(re.findall(r".*Killed process.*\n", ALL)))
    assert len(found) == ALL.count("Killed process")
    assert {(each["kind"], each["cause"], each["total_bytes"]) for each in found} == {
        ("oom_kill", "unknown", None), ("cgroup_oom", "cgroup_limit", None)}


@pytest.mark.parametrize("good, bad", [
    ("slab_unreclaimable:", "slab_unreclaimable:x"), ("*4kB", "0*5kB"), (" min:", " min;"),
    ("[    100]", "[    1#0]"), (" pages reserved", " pages resrved")])
def test_a_garbled_line_is_counted(good, bad):
    log = LOGS["6.1-user"]
    document = oom(log.replace(good, bad, 1))
    line = log[:log.index(good)].count("\n") + 1
    assert document["notices"][0]["kind"] == "unread_lines"
    assert re.search(rf": 1 line .* line {line}$", document["notices"][0]["message"])
    assert_nothing_false(document["incidents"][0], incidents(log)[0])


def test_a_dump_that_sysrq_asked_for_is_no_incident():
    dump = LOGS["6.1-atomic"]
    document = oom("[   55.000000] sysrq: Show Memory\n" + dump[dump.index("Mem-Info") - 15:])
    assert (document["incidents"], notice_kinds(document)) == ([], ["stray_mem_info"])


@pytest.mark.parametrize("release, mask, names, cause", [
    ("2.6.32-754.el6", "0x20", "GFP_ATOMIC", "no_wait"),
    ("3.10.0", "0x201da", "GFP_HIGHUSER_MOVABLE|__GFP_COLD", "unknown"),
    ("3.18.1", "0x104020", "GFP_ATOMIC|__GFP_COMP|0x100000", "no_wait"),
    ("4.4.0-31", "0x24201ca", "GFP_HIGHUSER_MOVABLE|__GFP_COLD", "unknown"),
    ("4.4.0-31", "0x2280020", "GFP_ATOMIC|__GFP_NOTRACK", "no_wait"),
    ("4.4.0-31", "0x2000010", "__GFP_RECLAIMABLE|__GFP_KSWAPD_RECLAIM", "no_wait"),
    ("", "0x2000010", "0x2000010", "unknown"), ("", "0x20", "0x20", "no_wait")])
def test_a_number_is_decoded_by_its_release(release, mask, names, cause):
    banner = f"[    0.000000] Linux version {release} (a@b)\n" if release else ""
    document = oom(f"{banner}[    5.000000] sh: page allocation failure. order:0, mode:{mask}\n")
    assert [(each["gfp"], each["cause"]) for each in document["incidents"]] == [(names, cause)]
    assert notice_kinds(document) == ([] if release else ["gfp_unnamed"])


def test_a_release_does_not_outlive_its_boot():
    failure = "[{:12.6f}] sh: page allocation failure: order:0, mode:0xd0\n"
    banner = "[    0.000000] Linux version 3.2.0\n"
    found = incidents(banner + failure.format(90) + failure.format(7))
    assert [each["gfp"] for each in found] == ["GFP_KERNEL", "0xd0"]


OLD_CGROUP_KILL = """\
a b invoked oom-killer: gfp_mask=0xd0, order=0, oom_adj=0, oom_score_adj=0
Pid: 7, comm: a b Not tainted 3.2.0 #1
Task in /a/b killed as a result of limit of /a
memory: usage 6400kB, limit 12800kB, failcnt 0
memory+swap: usage 19200kB, limit 19200kB, failcnt 9
[ pid ]   uid  tgid total_vm      rss cpu oom_adj oom_score_adj name
[    7]     0     7      300       90   0       0             0 a b
[    8]     0     8      200       10   1     -17         -1000 2 (x)
Memory cgroup out of memory: Kill process 7 (a b) score 900 or sacrifice child
Killed process 8 (2 (x)) total-vm:12800kB, anon-rss:576kB, file-rss:64kB
"""


def test_a_child_may_die_for_its_parent_and_its_size_gives_the_page_size():
    document = oom(OLD_CGROUP_KILL)
    incident, = document["incidents"]
    assert incident["victim"] == {"pid": 8, "comm": "2 (x)", "anon_rss_bytes": 576 * 1024}
    assert incident["tasks"] == [{"pid": 7, "comm": "a b", "rss_bytes": 90 * 65536},
                                 {"pid": 8, "comm": "2 (x)", "rss_bytes": 10 * 65536}]
    assert (incident["comm"], incident["cgroup"], document["notices"]) == ("a b", "/a", [])
    assert "memory+swap limit" in incident["reasons"][0]["message"]
    assert "assumed_page_size" in notice_kinds(oom(OLD_CGROUP_KILL.rpartition("Killed")[0]))


def test_a_group_that_is_killed_together_is_one_incident():
    log = LOGS["6.1-cgroup"]
    last = log.splitlines(True)[-1]
    log += (f"{last[:15]}Tasks in /small are going to be killed due to memory.oom.group set\n"
            + last + last.replace("process ", "process 9"))
    assert len(incidents(log)) == 1
    assert "and 1 more of its cgroup" in report("oom", "-", input=log).stdout


def test_slab_joins_the_failure_of_its_pages_or_stands_alone():
    slub = ("[   55.100000] SLUB: Unable to allocate memory on node -1, gfp=0x820(GFP_ATOMIC)\n"
            "[   55.100001]   cache: skbuff_head_cache, object size: 224, buffer size: 256\n")
    for log, comm in (LOGS["6.1-atomic"] + slub, "insmod"), (slub, None):
        assert [(each["comm"], each["cache"], each["cause"]) for each in incidents(log)] == [
            (comm, "skbuff_head_cache", "no_wait")]


def test_an_old_vmalloc_failure_has_two_first_lines():
    incident, = incidents("[ 1.000000] vmalloc: allocation failure: 8388608 bytes\n"
                          "[ 1.000001] sh: page allocation failure: order:0, mode:0xd2\n")
    assert [incident[key] for key in ("comm", "order", "bytes_requested")] == ["sh", None, 8 * MIB]


def test_allocation_profiling_names_the_owner():
    rows = ("[   31.130000] Memory allocations:\n"
            "[   31.130000]      200 MiB    51200 drivers/x/y.c:21 [kmem_hog] func:hold_page\n"
            "[   31.130000]     90.0 MiB    23040 mm/memory.c:1061 func:folio_prealloc\n")
    log = re.sub(r"(?=.*Tasks state)^", rows, LOGS["6.1-pages"], flags=re.M)
    text = report("oom", "-", input=log).stdout
    assert "200.0 MiB to hold_page at drivers/x/y.c:21 [kmem_hog]" in text


def test_an_incident_in_several_logs_is_shown_once(clean, tmp_path):
    files = {"sos/sos_commands/kernel/dmesg": ALL, "sos/var/log/messages": FORMS["journal"](ALL),
             "sos/usr/share/doc/example.txt": OLD_CGROUP_KILL}
    with tarfile.open(tmp_path / "sos.tar.xz", "w:xz") as tar, \
            zipfile.ZipFile(tmp_path / "sos.zip", "w") as packed:
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True)
            (tmp_path / name).write_text(text)
            tar.add(tmp_path / name, name)
            packed.writestr(name, text)
    for inputs in ["sos"], ["sos.tar.xz"], ["sos.zip"], list(files)[:2]:
        document = report_json("oom", *inputs, cwd=tmp_path)
        assert (document["incidents"], notice_kinds(document)) == (clean, ["repeated_incidents"])


def test_options_choose_incidents(clean):
    assert incidents(ALL, "--incident", "2,5") == [clean[1], clean[4]]
    assert incidents(ALL, "--comm", "ins*") == [each for each in clean if each["comm"] == "insmod"]
    assert incidents(ALL, "--time", "50,60") == incidents(LOGS["6.1-atomic"])
    assert "--time" in report("oom", "-", "--cpu", "0", input=ALL, status=2).stderr


def test_csv_has_a_row_for_each_incident(clean):
    rows = list(csv.DictReader(io.StringIO(report("oom", "-", "--csv", input=ALL).stdout)))
    assert [(row["cause"], int(row["time_ns"]), json.loads(row["lines"])) for row in rows] == [
        (each["cause"], each["time_ns"], each["lines"]) for each in clean]


def test_text_stays_short_for_many_incidents_and_names_stay_text():
    log = LOGS["6.1-user"].replace("hog", "\x07h\x9bg")
    text = report("oom", "-", input=log * 50).stdout
    assert re.search(r"^ +50  OOM kill  user_memory$", text, re.M)
    assert text.count("Where the memory was") == 1 and len(text.splitlines()) < 80
    assert "\x07" not in text and "\x9b" not in text


def test_a_log_with_no_incident_is_no_error_and_another_file_is(tmp_path):
    assert oom("[    1.000000] usb 1-1: new device\n") == {"incidents": [], "notices": []}
    assert "dmesg" in report("oom", "-", input="MemTotal: 8 kB\n", status=1).stderr
    assert "holds no kernel log" in report("oom", tmp_path, status=1).stderr
    assert notice_kinds(report_json("oom", ROOT / "examples/s390x.kmem")) == ["no_kernel_log"]


def test_an_incident_of_a_recording_has_the_suspects_of_its_moment(tmp_path):
    made = MadeCapture(Program(tmp_path))
    times = ["0.500000", "2.500000", *(f"4.5{n:05}" for n in range(8)), "99.000000"]
    log = "".join(f"[{time}] Out of memory: Killed process {pid} (a) total-vm:8kB, anon-rss:4kB\n"
                  for pid, time in enumerate(times, 1))
    name, last = made.members[-2]
    last = json.loads(last)
    last["files"].append({"name": "kernel_log", "text": log})
    made.members[-2] = name, json.dumps(last).encode()
    path = made.save(tmp_path / "a.kmem")

    def held(*options):
        found = report_json("oom", path, *options)
        assert_described("output/oom", found)
        return [sum(row["bytes"] for row in each["suspects"]) for each in found["incidents"]]

    # Each second leaves a page, and twice as much slab as the one before.
    early, late = 2 * 4096 + 16 + 32, 4 * 4096 + 16 + 32 + 64 + 128
    assert held() == [0, early, *[late] * 7, 0, 0]
    assert "suspects_left_out" in notice_kinds(report_json("oom", path))
    assert held("--incident", 10) == held("--pid", 10) == [late]
    assert "Suspects: " in report("oom", path, "--incident", 2).stdout


@needs_shared
def test_other_peoples_logs_give_their_figures(tmp_path):
    real = SHARED / "real"
    files = json.loads((real / "expected.json").read_text())["files"]
    (tmp_path / "expected.json").write_text(json.dumps(
        {"files": {str(real / name): entry for name, entry in files.items()
                   if entry["args"] == ["oom"]}}))
    done = run(real / "check", REPORT, tmp_path, status=None)
    assert done.returncode == 0, done.stdout + done.stderr
