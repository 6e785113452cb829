"""Each way of losing a binary while recording. Only commands that a test starts are recorded."""

import shutil
import signal

import pytest

from binaries import (NATIVE, TOUCHED_PAGES, TOUCHER, build_id, frames_of, source_line,
                      stored_objects)
from recording import record, recorder, started, wait_until
from support import REPORT, needs_root, report, report_json, run, script_events

pytestmark = needs_root
FAULTS = ("--own-only", "--faults")


@pytest.fixture(scope="module")
def builds(tmp_path_factory):
    """The program that runs, and another one to mistake for it."""
    folder = tmp_path_factory.mktemp("builds")
    return (NATIVE.build(folder / "real", TOUCHER, "-static"),
            NATIVE.build(folder / "decoy", TOUCHER, "-static", "-Dfill_pages=decoy"))


@pytest.fixture
def program(tmp_path, builds):
    return shutil.copy(builds[0], tmp_path / "prog")


@pytest.fixture
def capture(tmp_path):
    return tmp_path / "capture.kmem"


def faults_in(capture, function):
    rows = report_json("mem", capture, "--sort", "sym,dso_daddr")["rows"]
    return sum(row["samples"] for row in rows
               if (row["sym"], row["dso_daddr"]) == (function, "[anon]"))


def assert_holds_the_real_program(capture, builds):
    stored = stored_objects(report_json("info", capture)).values()
    assert (build_id(builds[0]), "full") in stored
    assert faults_in(capture, "fill_pages") == TOUCHED_PAGES


def test_program_that_has_long_exited(capture, program, builds):
    record(capture, *FAULTS, "--", "sh", "-c", f"{program}; sleep 0.3")
    assert_holds_the_real_program(capture, builds)


@pytest.mark.parametrize("loss", ["rm {program}", "cp {decoy} new && mv new {program}",
                                  "cp {decoy} {program}"])
def test_program_that_is_lost_soon_after_it_exits(capture, program, builds, loss):
    script = f"{program}; sleep 0.5; " + loss.format(program=program, decoy=builds[1])
    record(capture, *FAULTS, "--", "sh", "-c", script, cwd=capture.parent)
    assert_holds_the_real_program(capture, builds)


def test_program_that_is_overwritten_at_once_never_gets_the_new_names(capture, program, builds):
    record(capture, *FAULTS, "--", "sh", "-c", f"{program}; sleep 0.02; cp {builds[1]} {program}")
    assert faults_in(capture, "decoy") == 0


def test_two_programs_at_one_path_each_get_their_own_names(capture, program, builds):
    script = f"{program}; sleep 0.5; cp {builds[1]} {program}; {program}"
    record(capture, *FAULTS, "--", "sh", "-c", script)
    assert faults_in(capture, "fill_pages") == faults_in(capture, "decoy") == TOUCHED_PAGES


@pytest.mark.parametrize("replaced", [False, True])
def test_program_that_was_deleted_before_the_recording(capture, program, builds, replaced):
    with started(program, "wait") as process:
        process.stdout.readline()
        program.unlink()
        if replaced:
            shutil.copy(builds[1], program)
        with recorder(capture, *FAULTS, "-p", process.pid) as recording:
            wait_until(lambda: capture.exists() and b"history" in capture.read_bytes())
            process.communicate("\n")
            recording.send_signal(signal.SIGINT)
            assert recording.wait() == 0
    assert_holds_the_real_program(capture, builds)


def test_program_in_a_mount_namespace_with_another_at_its_path(capture, tmp_path, builds):
    if run("unshare", "--mount", "true", status=None).returncode != 0:
        pytest.skip("mount namespaces are not allowed here")
    folder = tmp_path / "bin"
    folder.mkdir()
    shutil.copy(builds[1], folder / "prog")
    script = (f"mount -t tmpfs none {folder} && cp {builds[0]} {folder}/prog && {folder}/prog"
              " && sleep 1.5")
    record(capture, *FAULTS, "--", "unshare", "--mount", "sh", "-c", script)
    assert_holds_the_real_program(capture, builds)


@pytest.mark.parametrize("script", ["sleep 0.5 | chroot {root} /prog wait", "chroot {root} /prog"])
def test_program_in_a_chroot(capture, program, builds, script):
    record(capture, *FAULTS, "--", "sh", "-c", script.format(root=program.parent))
    assert_holds_the_real_program(capture, builds)


def test_program_without_a_build_id_gets_a_content_hash(capture, tmp_path):
    program = NATIVE.build(tmp_path / "prog", TOUCHER, "-Wl,--build-id=none")
    record(capture, *FAULTS, "--", program)
    program.unlink()
    assert stored_objects(report_json("info", capture))[str(program)][1] == "full"
    assert faults_in(capture, "fill_pages") == TOUCHED_PAGES


def test_vdso_is_stored_and_read_from_the_capture(capture, program):
    record(capture, *FAULTS, "--", program)
    assert stored_objects(report_json("info", capture))["[vdso]"][1] == "full"
    out = capture.parent / "out"
    report("extract", capture, "-o", out)
    assert "clock_gettime" in NATIVE.tool("nm", "-D", out / "[vdso]")
    # Most of its code is in static functions, which it does not list.
    document = report_json("mem", capture, "--sort", "dso,sym")
    assert "[vdso]" in [row["dso"] for row in document["rows"]]
    name = next(name for name in NATIVE.symbols(out / "[vdso]", "-D") if "clock_gettime" in name)
    functions = report_json("annotate", capture, name.split("@")[0])["functions"]
    assert "[vdso]" in [function["object"] for function in functions]


@pytest.mark.parametrize("policy, named", [("none", 0), ("symbols", TOUCHED_PAGES)])
def test_objects_option_chooses_what_is_stored(capture, program, policy, named):
    record(capture, *FAULTS, "--objects", policy, "--", program)
    assert stored_objects(report_json("info", capture))[str(program)] == (build_id(program), policy)
    assert faults_in(capture, "fill_pages") == named


@pytest.mark.skipif(not shutil.which("strace"), reason="strace is not installed")
def test_report_needs_nothing_but_the_capture(capture, tmp_path):
    program = NATIVE.build(tmp_path / "prog", TOUCHER)
    record(capture, "--own-only", "--page", "--", program)
    before = report("script", capture, "--lines").stdout
    program.unlink()
    log = tmp_path / "strace.log"
    after = run("strace", "-f", "-e", "trace=%file,%network", "-o", log, REPORT, "script", capture,
                "--lines", env={"HOME": str(tmp_path / "nowhere"), "PATH": "/usr/bin",
                                "ASAN_OPTIONS": "detect_leaks=0"}).stdout
    assert after == before
    calls = log.read_text().splitlines()
    opened_at = max(index for index, call in enumerate(calls) if str(capture) in call)
    assert [call for call in calls[opened_at + 1:] if '"/' in call and '"/sys/' not in call
            and '"/proc' not in call] == []

    faults = [frames_of(frame["source"]) for event in script_events(capture, "--lines")
              for frame in event.get("stack") or [] if frame["symbol"] == "fill_pages"]
    assert faults.count([("touch_page", str(TOUCHER), source_line(TOUCHER, "the fault")),
                         ("fill_pages", str(TOUCHER), source_line(TOUCHER, "the inlined call"))
                         ]) >= TOUCHED_PAGES
