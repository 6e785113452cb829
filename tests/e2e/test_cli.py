"""What holds for every view: refusals, independence of the host, and files that are kept."""

import os
import re
import resource

import pytest

from made_capture import TABLE_VIEWS, VIEWS, MadeCapture, show, view_arguments
from sample_inputs import history
from support import ARCHIVE, REPORT, SANITIZED, archive, report, run


def assert_one_line(done, *words):
    """No report, and the line PROGRAM: cause; remedy."""
    assert done.stdout == "" and re.fullmatch(r"kmem-\w+: .+; .+\n", done.stderr), done.stderr
    assert all(word in done.stderr for word in words), done.stderr


def test_the_list_of_views_here_is_complete():
    listed = re.findall(r"^  (\w+)  ", report("--help").stdout, re.M)
    # These two replay no events, and have tests of their own.
    assert set(listed) - {"account", "oom"} == {view.split()[0] for view in VIEWS}


@pytest.mark.parametrize("view", VIEWS)
def test_an_unusable_file_gets_one_line_and_exit_1(view, tmp_path):
    (tmp_path / "empty").touch()
    (tmp_path / "picture").write_bytes(b"\x89PNG\r\n" + bytes(range(256)) * 8)
    (tmp_path / "folder").mkdir()
    run("tar", "-cf", "tarball", "picture", cwd=tmp_path)
    for name, cause in [("missing", "No such file"), ("empty", "is empty"),
                        ("picture", "not a capture"), ("tarball", "is no capture"),
                        ("folder", "is a directory")]:
        assert_one_line(show(view, tmp_path / name, status=1), f": {name}: ", cause)
    assert len(list(tmp_path.iterdir())) == 4


@pytest.mark.parametrize("view", VIEWS)
def test_a_bad_option_gets_one_line_and_exit_2(small_capture, view):
    for options in ["--nonsense", "--threads many", "--time 2,1", "--cpu 3-1", "--pid x",
                    "--page-size 1000", "--kallsyms"]:
        assert_one_line(show(view, small_capture, *options.split(), status=2), options.split()[0],
                        "--help")


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("option", ["--kallsyms", "--modules", "--vmlinux", "--symfs",
                                    "--buildid-dir", "--page-layout-from"])
def test_a_source_that_is_missing_is_not_passed_over(small_capture, view, option):
    assert_one_line(show(view, small_capture, option, "mistyped", status=1), "mistyped")


def each_form(view):
    return [[], ["--json"]] if view in TABLE_VIEWS else [[]]


def fresh_folder(tmp_path):
    """`extract` says so if it finds its own earlier output."""
    folder = tmp_path / str(len(list(tmp_path.iterdir())))
    folder.mkdir()
    return folder


@pytest.mark.parametrize("view", VIEWS)
def test_the_output_is_the_same_for_any_number_of_threads(tiny_program, tmp_path, view):
    made = MadeCapture(tiny_program, range(20))
    for number in (8, 12, 20) if view == "extract" else (12, 20):
        made.members[number] = made.members[number][0], b"something else"
    arguments = view_arguments(view, made.save(tmp_path / "c.kmem"))
    for form in each_form(view):
        runs = [report(*arguments, *form, "--threads", threads, status=3, text=False,
                       cwd=fresh_folder(tmp_path)) for threads in (1, 2, 7)]
        assert len({(done.stdout, done.stderr) for done in runs}) == 1


@pytest.mark.skipif(SANITIZED, reason="the sanitizers need /proc")
@pytest.mark.parametrize("view", VIEWS)
def test_the_output_is_the_same_with_the_host_hidden(small_capture, tmp_path, view):
    hide = ["unshare", "--map-root-user", "--mount", "sh", "-c",
            'mount -t tmpfs none /proc && mount -t tmpfs none /sys && exec "$@"', "sh"]
    if run(*hide, "true", status=None).returncode != 0:
        pytest.skip("no private mount namespace can be made here")
    elsewhere = {"PATH": os.environ["PATH"], "HOME": str(tmp_path / "none"), "COLUMNS": "20",
                 "LC_ALL": "de_DE.UTF-8", "TZ": "XYZ-9"}
    for form in each_form(view):
        arguments = [*view_arguments(view, small_capture), *form]
        here = report(*arguments, text=False, cwd=fresh_folder(tmp_path))
        there = run(*hide, REPORT, *arguments, text=False, cwd=fresh_folder(tmp_path),
                    env=elsewhere)
        assert (there.stdout, there.stderr) == (here.stdout, here.stderr)


@pytest.mark.parametrize("view", VIEWS)
def test_a_full_disk_fails_every_view(small_capture, view):
    with open("/dev/full", "w") as full:
        assert "No space left" in show(view, small_capture, stdout=full, status=1).stderr


WRITERS = {
    "import": [ARCHIVE, "import", "perf.data"],
    "add": [ARCHIVE, "add", "small.kmem", "--page-size", "8K"],
    "html": [REPORT, "html", "small.kmem"],
    **{kind: [REPORT, "export", "--format", kind, "small.kmem"]
       for kind in ("folded", "pprof", "jsonl")}}


@pytest.fixture
def folder(small_capture, tmp_path):
    (tmp_path / "perf.data").write_bytes(history().file())
    (tmp_path / "out").write_text("earlier")
    (tmp_path / "out.old").write_text("earliest")
    return tmp_path


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("writer", WRITERS)
def test_an_output_is_private_and_keeps_the_earlier_file(folder, writer):
    before = contents(folder)
    run(*WRITERS[writer], "-o", "out", cwd=folder, umask=0)
    piped = run(*WRITERS[writer], "-o", "-", cwd=folder, text=False).stdout
    assert contents(folder) == {**before, "out": piped, "out.old": b"earlier"}
    assert (folder / "out").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("writer", WRITERS)
def test_a_command_that_fails_changes_no_file(folder, writer):
    def small_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (20, 20))

    before = contents(folder)
    command = [*WRITERS[writer], "-o", "out"]
    assert_one_line(run(*command, cwd=folder, preexec_fn=small_disk, status=1), "out: ")
    assert_one_line(run(*command, "--kallsyms", "missing", cwd=folder, status=1), "missing: ")
    assert contents(folder) == before


@pytest.mark.parametrize("writer", WRITERS)
def test_an_input_that_is_named_as_the_output_survives(folder, writer):
    name = "perf.data" if writer == "import" else "small.kmem"
    before = contents(folder)
    run(*WRITERS[writer], "-o", name, cwd=folder)
    assert contents(folder)[f"{name}.old"] == before[name]


@pytest.mark.parametrize("command", ["import perf.data", "add small.kmem"])
def test_a_capture_is_not_written_to_a_terminal(folder, command):
    ours, theirs = os.openpty()
    try:
        done = archive(*command.split(), "-o", "-", cwd=folder, stdout=theirs, status=2, timeout=20)
    finally:
        os.close(ours)
        os.close(theirs)
    assert "terminal" in done.stderr
