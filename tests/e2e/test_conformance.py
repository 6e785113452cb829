"""kmem-report against spec/conformance, and that suite against its own sources."""

import hashlib
import json
import shutil
import sys

import pytest

from oracle import page_and_pfn, parse_trace, slab_allocations
from support import REPORT, ROOT, report, run

SUITE = ROOT / "spec/conformance"
CAPTURES = sorted(path.relative_to(SUITE) for path in SUITE.rglob("*.kmem"))
CASES = sorted(path.relative_to(SUITE).with_suffix("") for path in SUITE.rglob("*.json"))
ADAPTER = [sys.executable, SUITE / "kmem_report.py", REPORT]


def run_suite(*arguments, status):
    return run(sys.executable, SUITE / "run.py", *arguments, status=status).stdout


@pytest.mark.parametrize("glob", sorted({str(case.with_name("*") if case.parent.name else case)
                                         for case in CASES}))
def test_kmem_report_passes(glob):
    count = sum(case.match(glob) for case in CASES)
    assert run_suite("--segments", "--only", glob, "--", *ADAPTER, status=None) == (
        f"{count} of {count} cases pass\n")


@pytest.mark.parametrize("view", ["script", "script --csv", "pfn --pfn 7 --json"])
def test_other_outputs_too_show_each_process_at_its_own_addresses(view):
    case = SUITE / "valid/elf-two-places"
    shown = report(*view.split(), "-i", case.with_suffix(".kmem")).stdout
    first, second = (shown.count(event["callsite"]) for event
                     in json.loads(case.with_suffix(".json").read_text())["output"]["events"])
    assert first == second > 1


def test_captures_are_frozen():
    """Files of version 1 are out in the world. Add a case, but never change or remove one."""
    listed = dict(line.split()[::-1] for line in (SUITE / "SHA256SUMS").read_text().splitlines())
    assert listed == {str(path): hashlib.sha256((SUITE / path).read_bytes()).hexdigest()
                      for path in CAPTURES}


def test_each_capture_belongs_to_one_case():
    files = [case.with_name(name) for case in CASES for name in
             json.loads((SUITE / f"{case}.json").read_text()).get("files", [f"{case.name}.kmem"])]
    assert sorted(files) == CAPTURES


def test_expected_results_are_the_generators(tmp_path):
    shutil.copytree(SUITE / "generator", tmp_path / "generator")
    run(sys.executable, tmp_path / "generator/generate.py")
    assert {path.relative_to(tmp_path): path.read_text() for path in tmp_path.rglob("*.json")} == {
        case.with_suffix(".json"): (SUITE / f"{case}.json").read_text()
        for case in CASES if case.parent.name != "recorded"}


def kernel_says(text, same_clock):
    """What the protocol must hold for a trace's events, on a target with pages of 4 KiB."""
    def described(event):
        page, pfn = page_and_pfn(event) if "pfn" in event.fields else (None, None)
        return {**({"time_ns": round(event.seconds * 1e6) * 1000} if same_clock else {}),
                "cpu": event.cpu, "tid": event.tid, "comm": event.comm,
                "event": f"kmem:{event.name}",
                **({"callsite": f"{event.function}+{event.offset:#x}"} if event.function else {}),
                "gfp": event.fields.get("gfp_flags"), "pfn": pfn, "page": page and hex(page)}

    events = parse_trace(text)
    objects = slab_allocations(events, 4096)
    live = {}
    for event in events:
        if event in objects:
            live[event.fields["ptr"]] = int(event.fields["bytes_alloc"])
        elif event.name in ("kfree", "kmem_cache_free"):
            live.pop(event.fields["ptr"], None)
    orders = [int(event.fields["order"]) for event in events if event.name == "mm_page_alloc"]
    return {"events": [described(event) for event in events], "lost": 0,
            "slab": {"summary": {
                "allocations": len(objects),
                "bytes_requested": sum(int(event.fields["bytes_req"]) for event in objects),
                "bytes_allocated": sum(int(event.fields["bytes_alloc"]) for event in objects),
                "bytes_outstanding": sum(live.values())}},
            "page": {"summary": {
                "allocations": len(orders), "bytes_allocated": sum(4096 << n for n in orders),
                "frees": sum(event.name == "mm_page_free" for event in events)}}}


# Each tracer reads the clock for itself.
@pytest.mark.parametrize("name, same_clock", [("amd64-ftrace", True), ("s390x-perf", False),
                                              ("amd64-live", False), ("amd64-rotated", False)])
def test_expected_results_of_recordings_are_the_kernels(name, same_clock):
    expected = json.loads((SUITE / f"recorded/{name}.json").read_text())["output"]
    assert expected == kernel_says((SUITE / f"recorded/{name}.txt").read_text(), same_clock)


def changed_reader(change):
    """A reader that gives the expected answer, after `change` to `output`, `event` or `status`."""
    return [sys.executable, "-c", "\n".join([
        "import json, sys", "case = json.load(open(sys.argv[1][:-4] + 'json'))",
        "output, status = case.get('output'), case['status']",
        "event = output and output['events'][0]", change,
        "print(json.dumps(output))", "sys.exit(status)"])]


@pytest.mark.parametrize("case, change, complaint", [
    ("example", "status = 3", "exit status is 3, not 0 (whole)"),
    ("example", "status = 1", "exit status is 1, not 0 (whole)"),
    ("cut/in-header", "status = 0", "exit status is 0, not 3 (salvaged)"),
    ("refused/version", "status = 0", "exit status is 0, not 1 (refused)"),
    ("example", "output['events'].pop()", ".events has 2 items, not 3"),
    ("example", "output['events'].reverse()", ".events[0].time_ns is 2000, not 1000"),
    ("example", "event['time_ns'] = 1000.0", ".events[0].time_ns is 1000.0, not 1000"),
    ("example", "event['other_task'] = 0", ".events[0].other_task is 0, not false"),
    ("example", "del event['gfp']", ".events[0].gfp is absent"),
    ("example", "event['fields']['new'] = 1", ".events[0].fields.new is not expected"),
    ("example", "event['stack'][1]['offset'] -= 1", ".events[0].stack[1].offset is 31, not 32"),
    ("example", "output['slab']['summary']['bytes_freed'] = 0", "bytes_freed is 0, not 32"),
    ("example", "print('{}')", "the output is not one JSON document"),
])
def test_runner_fails_a_wrong_reader(case, change, complaint):
    said = run_suite("--only", case, "--", *changed_reader(change), status=1)
    assert said.startswith(f"FAIL {case}: ") and complaint in said
    assert said.endswith("0 of 1 cases pass\n")


def test_runner_fails_a_reader_that_hangs():
    reader = changed_reader("import time; time.sleep(60)")
    said = run_suite("--only", "example", "--timeout", "0.2", "--", *reader, status=1)
    assert "no answer in 0.2 seconds" in said


def test_runner_allows_more_keys_and_leaves_out_what_it_is_told_to():
    reader = changed_reader("event['new'] = 1; del output['slab']")
    assert run_suite("--only", "e*", "--skip", "extended/*", "--ignore", "slab", "--", *reader,
                     status=0) == "1 of 1 cases pass\n"


def test_runner_gives_several_files_only_to_a_reader_that_takes_them():
    chosen = "--only", "refused/empty", "--only", "segments/no-number"
    refuses_one_file = [sys.executable, "-c", "import sys; sys.exit(len(sys.argv) - 1)"]
    assert run_suite(*chosen, "--", *refuses_one_file, status=0) == "1 of 1 cases pass\n"
    said = run_suite("--segments", *chosen, "--", *refuses_one_file, status=1)
    assert said.startswith("FAIL segments/no-number: ") and "exit status is 2, not 1" in said


def test_runner_passes_nothing_without_a_case_or_a_reader(tmp_path):
    assert run_suite("--only", "nothing", "--", *ADAPTER, status=2) == ""
    assert run_suite("--", tmp_path / "absent", status=2) == ""
