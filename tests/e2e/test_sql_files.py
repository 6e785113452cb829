"""Where the SQL exports go: earlier files, pipes, a full disk, and the memory that they take."""

import resource
import shutil

import pytest

from made_capture import KERNEL, SECOND, MadeCapture, chunk, string, varint
from sql_exports import EXAMPLES, READERS, Database, both_formats, export
from support import REPORT, SANITIZED, report, run

LEAKING = EXAMPLES / "leaking.kmem"
MB = 10**6
each_format = pytest.mark.parametrize("form", READERS)


def contents(folder):
    return {str(path.relative_to(folder)): path.is_file() and path.read_bytes()
            for path in folder.rglob("*")}


@each_format
def test_an_earlier_export_is_kept_and_no_pattern_matches_it(form, small_capture, tmp_path):
    folder = tmp_path / "fleet"
    folder.mkdir()
    export(form, folder, small_capture)
    earlier = {name: data for name, data in contents(folder).items() if data}
    if form == "tables":
        (folder / "out/notes.txt").write_text("mine")
    export(form, folder, LEAKING)
    now = contents(folder)
    assert {name: now[name + ".old"] for name in earlier} == earlier
    assert {(folder / name).stat().st_mode & 0o777 for name in earlier} == {0o600}
    if form == "tables":
        assert now["out/notes.txt"] == b"mine"
        assert len(list(folder.glob("*/allocations.parquet"))) == 1


@each_format
def test_the_output_is_the_same_for_any_threads(form, tmp_path):
    for threads in "14":
        (tmp_path / threads).mkdir()
        export(form, tmp_path / threads, LEAKING, "--threads", threads)
    assert contents(tmp_path / "1") == contents(tmp_path / "4")


@each_format
@pytest.mark.parametrize("earlier", [False, True])
def test_a_failed_write_changes_nothing(form, earlier, small_capture, tmp_path):
    if earlier:
        export(form, tmp_path, small_capture)
    before = contents(tmp_path)
    done = report("export", LEAKING, "--format", form, "-o", tmp_path / "out", status=1,
                  preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000)))
    assert f"{tmp_path}/out" in done.stderr and "File too large; make room" in done.stderr
    assert contents(tmp_path) == before


@each_format
def test_a_full_disk_is_named_and_left_empty(form, tmp_path):
    private = ["unshare", "--map-root-user", "--mount"]
    if run(*private, "true", status=None).returncode != 0:
        pytest.skip("it needs a mount namespace")
    done = run(*private, "sh", "-c",
               'mount -t tmpfs -o size=128k none "$0" && "$@"; echo $?; ls -A "$0"', tmp_path,
               REPORT, "export", LEAKING, "--format", form, "-o", tmp_path / "out")
    assert done.stdout == "1\n"
    assert f"{tmp_path}/out" in done.stderr and "No space left on device; make room" in done.stderr


def test_a_database_goes_through_a_pipe(tmp_path):
    piped = report("export", LEAKING, "--format", "sqlite", text=False).stdout
    assert piped == export("sqlite", tmp_path, LEAKING).path.read_bytes()


def test_a_name_is_not_taken_for_a_uri(small_capture, tmp_path):
    for name in (":memory:", "file:a?mode=memory"):
        report("export", small_capture, "--format", "sqlite", "-o", name, cwd=tmp_path)
        assert Database(tmp_path / name).one("SELECT count(*) FROM allocations") == (20,)


@pytest.mark.parametrize("form, obstacle, target, words", [
    ("tables", "out", "out", "is not a folder"), ("tables", "other", "no/out", "another folder"),
    ("sqlite", "out-wal", "out", "close the program"), ("sqlite", "other", ".", "another file")])
def test_a_wrong_place_is_refused(form, obstacle, target, words, tmp_path):
    (tmp_path / obstacle).write_text("mine")
    done = report("export", LEAKING, "--format", form, "-o", target, cwd=tmp_path, status=1)
    assert done.stderr.startswith(f"kmem-report: {target}: ") and words in done.stderr
    assert contents(tmp_path) == {obstacle: b"mine"}


def churn(program, path, chunks):
    """Each chunk allocates 2,500 objects of 8 to 64 bytes, and frees them 250 us later."""
    addresses = [0xffff888000000000 + 64 * n for n in range(2500)]
    events = ([("kmem:kmalloc", [KERNEL + 0x210, address, 8, 8 << n % 4, 1], [], [])
               for n, address in enumerate(addresses)]
              + [("kmem:kfree", [KERNEL + 0x310, address], [], []) for address in addresses])

    def head(first_ns):
        return varint(1) + string(varint(len(events)) + varint(first_ns) + varint(1) + varint(0))

    rest = chunk(events, 0)[1].removeprefix(head(0))
    made = MadeCapture(program, [0])
    at = next(n for n, (name, _) in enumerate(made.members) if name.startswith("events"))
    made.members[at:at + 1] = [
        (f"events-{len(events)}-{start}-{start + 100 * (len(events) - 1)}.zst", head(start) + rest)
        for start in range(SECOND, SECOND + chunks * 10**6, 10**6)]
    return made.save(path)


@both_formats
def test_rows_are_streamed_and_compact(form, tiny_program, tmp_path):
    """Either size fills more than one row group of Parquet, and SQLite's cache."""
    def exported(chunks):
        capture = churn(tiny_program, tmp_path / "c.kmem", chunks)
        timed = ["time", "-f", "%M", "-o", tmp_path / "peak"] if measured else []
        out = tmp_path / f"out{chunks}"
        run(*timed, REPORT, "export", capture, "--format", form, "-o", out)
        count = 2500 * chunks
        assert READERS[form](out).one("""
            SELECT count(*), CAST(sum(bytes_allocated) AS BIGINT), count(DISTINCT address),
                   min(freed_ns - time_ns), max(freed_ns - time_ns), max(time_ns)
            FROM allocations""") == (
            count, 30 * count, 2500, 250_000, 250_000, SECOND + (chunks - 1) * 10**6 + 249_900)
        main = out if form == "sqlite" else out / "allocations.parquet"
        assert main.stat().st_size < count * (55 if form == "sqlite" else 2)
        return 1024 * int((tmp_path / "peak").read_text()) if measured else 0

    measured = not SANITIZED and shutil.which("time")
    small = exported(60)
    if measured:
        large = exported(260)
        # Ten million events are 2,000 chunks.
        assert large + (large - small) * (2000 - 260) / (260 - 60) < 200 * MB
