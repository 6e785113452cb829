"""What the SQL tables hold, against the reports and against captures whose contents are known."""

import collections
import gzip
import random
import shutil

import pytest

from kernel_files import kmemleak, meminfo, page_owner
from made_capture import KERNEL, SECOND, MadeCapture, Program, chunk
from sql_exports import EXAMPLES, both_formats, export, needs_duckdb, table_names
from support import CORPUS, SANITIZED, archive, report, report_json

RECORDINGS = sorted(path for pattern in ("*.data.zst", "trace*.zst", "kprobe.txt.zst")
                    for path in CORPUS.glob(f"*/{pattern}"))
SUMS = {"allocations": "count(*)", "bytes_requested": "sum(bytes_requested)",
        "bytes_allocated": "sum(bytes_allocated)", "bytes_outstanding": "sum(bytes_outstanding)",
        "outstanding": "count(*) - count(freed_ns)",
        "freed": "count(freed_ns) - count(*) FILTER (WHERE free_inferred)",
        "inferred_frees": "count(*) FILTER (WHERE free_inferred)",
        "pingpong": "count(*) FILTER (WHERE cpu != freed_cpu)"}
FILTERS = ["", "--comm seq", "--kind page", "--time 50,52", "--cache kmalloc-1k", "--cpu 1",
           "--owner-module kmem_leaky", "--allocator leaky_new_table"]
HEAP = 0xffff888000000000
SITE = KERNEL + 0x210


def assert_sums_agree(database, *arguments):
    stat = report_json("stat", "--by", "kind,task", *arguments)
    leaks = report_json("leaks", "--by", "kind,site,cache", *arguments)
    sums = {kind: dict(zip(SUMS, row)) for kind, *row in database.rows(
        f"SELECT kind, {', '.join(SUMS.values())} FROM allocations GROUP BY kind")}
    assert set(sums) == {kind for kind in leaks["summary"] if stat[kind]["summary"]["allocations"]}
    for kind, ours in sums.items():
        summary, left = stat[kind]["summary"], leaks["summary"][kind]
        keys = set(SUMS) - ({"bytes_requested", "pingpong"} if kind == "page" else set())
        assert {key: ours[key] for key in keys} == {key: summary[key] for key in keys}, kind
        assert (ours["outstanding"], ours["bytes_outstanding"]) == (left["objects"], left["bytes"])
        assert database.one(
            f"SELECT trust, failures, unmatched_frees FROM kinds WHERE kind = '{kind}'") == (
            left["trust"], summary["failures"], summary["unmatched_frees"])

    def assert_grouped(rows, keys, amounts, query):
        theirs = collections.defaultdict(lambda: (0, 0))
        for row in rows:
            key = tuple(row.get(name) for name in keys)
            theirs[key] = tuple(a + (row[name] or 0) for a, name in zip(theirs[key], amounts))
        assert {row[:-2]: (row[-2], row[-1] or 0) for row in database.rows(query)} == theirs

    assert_grouped(stat["rows"], ["kind", "comm", "pid"], ["hits", "bytes_allocated"], """
        SELECT kind, comm, coalesce(pid, tid), count(*), sum(bytes_allocated)
        FROM allocations LEFT JOIN tasks USING (task_id) GROUP BY 1, 2, 3""")
    left = "count(*), sum(bytes_outstanding) FROM allocations JOIN origins USING (origin_id)"
    assert_grouped(leaks["rows"], ["kind", "callsite", "cache"], ["objects", "bytes"], f"""
        SELECT kind, callsite, cache, {left} WHERE freed_ns IS NULL GROUP BY 1, 2, 3""")
    assert_grouped(leaks["suspects"], ["function", "module"], ["objects", "bytes"], f"""
        SELECT owner, owner_module, {left}
        WHERE freed_ns IS NULL AND backs IS NULL GROUP BY 1, 2""")
    assert database.rows("SELECT owner, verdict, bytes, bytes_per_hour FROM suspects") == [
        (row["function"], row["verdict"], row["bytes"], row["bytes_per_hour"])
        for row in leaks["suspects"]]
    return sums


def with_events(program, path, events, **facts):
    made = MadeCapture(program, [0], **facts)
    at = next(n for n, (name, _) in enumerate(made.members) if name.startswith("events"))
    made.members[at] = chunk([(f"kmem:{name}", values, [], []) for name, *values in events], SECOND)
    return made.save(path)


@pytest.mark.parametrize("recording", RECORDINGS[::12] if SANITIZED else RECORDINGS,
                         ids=lambda path: f"{path.parent.name}/{path.name}")
def test_sums_are_those_of_stat_and_leaks_on_the_corpus(recording, tmp_path):
    capture = tmp_path / "c.kmem"
    named = ["--kallsyms", recording.parent / "kallsyms.zst"] if ".dat" in recording.name else []
    archive("import", recording, "-o", capture, *named)
    sums = assert_sums_agree(export("sqlite", tmp_path, capture), capture)
    assert sums or recording.name.startswith(("faults", "kprobe"))


@pytest.mark.parametrize("options", FILTERS[:2] if SANITIZED else FILTERS)
def test_filters_choose_what_they_do_in_the_reports(options, tmp_path):
    arguments = [EXAMPLES / "leaking.kmem", *options.split()]
    database = export("sqlite", tmp_path, *arguments)
    assert assert_sums_agree(database, *arguments)
    (told,) = database.one("SELECT filtered_by FROM captures")
    assert told.endswith(options) if options and "allocator" not in options else told is None


@needs_duckdb
@pytest.mark.parametrize("example", ["leaking.kmem", "proc.txt"])
def test_both_formats_have_the_same_cells(example, tmp_path):
    database = export("sqlite", tmp_path, EXAMPLES / example, name="db")
    tables = export("tables", tmp_path, EXAMPLES / example)
    names = table_names(database)
    assert sorted(f"{name}.parquet" for name in names) == sorted(
        path.name for path in tables.path.iterdir())
    assert database.one("PRAGMA integrity_check") == ("ok",)
    (capture_id,) = database.one("SELECT capture_id FROM captures")
    for name, rows in zip(names, tables.rows_of_each([f"FROM {name}" for name in names])):
        assert collections.Counter(rows) == collections.Counter(
            database.rows(f"SELECT * FROM {name}")), name
        assert all(row[-1] == capture_id for row in rows)


@both_formats
def test_a_block_that_goes_in_pieces_has_one_row(form, tiny_program, tmp_path):
    capture = with_events(tiny_program, tmp_path / "c.kmem", [
        ("mm_page_alloc", 0x100, 2, 1, 0), ("mm_page_alloc", 0x200, 1, 1, 0),
        ("mm_page_free", 0x100, 0), ("mm_page_free", 0x201, 0), ("mm_page_alloc", 0x200, 0, 1, 0),
        ("mm_page_alloc", 0x100, 0, 1, 0), ("mm_page_free", 0x100, 0)])
    database = export(form, tmp_path, capture)
    times = f"time_ns - {SECOND} AS a, freed_ns - {SECOND} AS b, free_inferred"
    assert database.rows(f"SELECT {times}, address, bytes_allocated, bytes_outstanding "
                         "FROM allocations ORDER BY 1") == [
        (0, None, False, 0x100, 16384, 12288), (100, 400, True, 0x200, 8192, 0),
        (400, None, False, 0x200, 4096, 4096), (500, 600, False, 0x100, 4096, 0)]
    assert database.rows(f"SELECT {times}, address, pages, bytes FROM pieces ORDER BY 2") == [
        (0, 200, False, 0x100, 1, 4096), (100, 300, False, 0x200, 1, 4096),
        (100, 400, True, 0x200, 1, 4096)]


@both_formats
def test_addresses_keep_all_their_bits(form, tiny_program, tmp_path):
    dice = random.Random(1)
    addresses = [2**63, 2**63 - 1, 2**64 - 8, 32, HEAP] + [
        dice.getrandbits(bits) | 64 for bits in range(12, 65) for _ in range(40)]
    addresses = list(dict.fromkeys(addresses))
    capture = with_events(tiny_program, tmp_path / "c.kmem", [
        event for address in addresses
        for event in [("kmalloc", SITE, address, 8, 8, 1), ("kfree", SITE, address)]])
    as_hex = "printf('%x', address)" if form == "sqlite" else "hex(address)"
    rows = export(form, tmp_path, capture).rows(
        f"SELECT {as_hex} FROM allocations ORDER BY time_ns")
    assert [int(text, 16) for (text,) in rows] == addresses


@both_formats
def test_what_is_unknown_is_null(form, tiny_program, tmp_path):
    trace = tmp_path / "trace.txt"
    trace.write_text("  sh-90 [001] ..... 3.000001: mm_page_alloc: page=0000000012345678 pfn=0x10 "
                     "order=1 migratetype=0 gfp_flags=GFP_KERNEL\n")
    made = MadeCapture(tiny_program, [0])
    made.members = [(name, content.replace(b'"page_size": 4096, ', b""))
                    for name, content in made.members]
    assert export(form, tmp_path, made.save(tmp_path / "c.kmem"), name="a").rows("""
        SELECT page_order, bytes_requested, bytes_allocated, bytes_outstanding
        FROM allocations JOIN origins USING (origin_id) WHERE kind = 'page' ORDER BY 1""") == [
        (0, None, None, None), (1, None, None, None)]
    assert export(form, tmp_path, trace, name="b").one("""
        SELECT tid, pid, stack_id, owner, hostname, freed_cpu FROM captures, allocations
        JOIN origins USING (origin_id) JOIN tasks USING (task_id)""") == (90, *[None] * 5)
    huge = with_events(tiny_program, tmp_path / "h.kmem", [("kmalloc", SITE, HEAP, 2**63, 8, 1)])
    assert export(form, tmp_path, huge, name="c").one(
        "SELECT bytes_requested, bytes_allocated FROM allocations") == (None, 8)


def test_a_list_of_stacks_has_no_times_or_addresses_and_keeps_its_counters(tmp_path):
    ids = set()
    for frame in ("ring_new", "ring_old"):
        path = tmp_path / "saved.txt"
        path.write_text(meminfo(2**32) + page_owner([(f"{frame}+0x10/0x40 [card]", 2)] * 3)
                        + kmemleak([("blob_new+0x10/0x40", 100)]))
        database = export("sqlite", tmp_path, path)
        assert database.rows("""
            SELECT owner, count(*), sum(bytes_outstanding), max(time_ns), max(address)
            FROM allocations JOIN origins USING (origin_id) GROUP BY 1 ORDER BY 1""") == [
            ("blob_new", 1, 100, None, None), (frame, 3, 3 * 16384, None, None)]
        assert database.one("SELECT count(address) FROM frames") == (0,)
        assert database.one("SELECT time_ns, total_bytes FROM snapshots") == (None, 2**32)
        ids.add(database.one("SELECT capture_id FROM captures"))
    assert len(ids) == 2


def test_snapshots_are_those_of_account(tmp_path):
    database = export("sqlite", tmp_path, EXAMPLES / "series.kmem")
    account = report_json("account", EXAMPLES / "series.kmem")
    assert database.rows("""
        SELECT total_bytes - unaccounted_bytes - sum(bytes) FROM snapshots
        JOIN snapshot_rows USING (snapshot_id) WHERE list = 'lines' GROUP BY snapshot_id""") == [
        (0,)] * account["snapshots"]
    for name, keys in {"lines": "name bytes -", "caches": "cache bytes objects",
                       "vmalloc": "caller bytes areas", "zones": "zone free_bytes -"}.items():
        rows = database.rows("SELECT name, bytes, objects FROM snapshot_rows "
                             f"WHERE list = '{name}' AND snapshot_id = {account['snapshots']}")
        assert rows and collections.Counter(rows) == collections.Counter(
            tuple(row.get(key) for key in keys.split()) for row in account[name])


def test_stacks_run_outwards_and_have_lines(small_capture, tmp_path):
    rows = export("sqlite", tmp_path, small_capture, "--lines").rows("""
        SELECT depth, function, user_space, source FROM stacks JOIN frames USING (frame_id)
        WHERE stack_id IN (SELECT stack_id FROM origins WHERE callsite = 'keep+0x10' AND cache > '')
        ORDER BY depth""")
    assert [row[:3] for row in rows] == [
        (0, "keep", 0), (1, "churn", 0), (2, "work", 1), (3, "caller", 1)]
    assert rows[0][3] is None and rows[3][3].endswith("source.c:3")


@both_formats
def test_names_stay_text(form, tmp_path):
    prefix = "');DROP TABLE tasks;--\"\r\n\t,\\%s\u00e9\udcff\udcc3"
    capture = MadeCapture(Program(tmp_path, prefix), prefix=prefix).save(tmp_path / "c.kmem")
    name = prefix[:-2] + "\ufffd\ufffd"
    assert export(form, tmp_path, capture).one("""
        SELECT comm, hostname, function, object FROM tasks, captures, frames
        WHERE function LIKE '%caller'""") == (
        name + "worker", name + "board", name + "caller", f"/bin/{name}program")


@both_formats
def test_loss_and_a_cut_are_in_the_tables(form, tiny_program, small_capture, tmp_path):
    state = "SELECT complete, lost_events, trust FROM captures, kinds WHERE kind = 'slab'"
    warnings = "SELECT kind FROM notices WHERE warning"
    whole = export(form, tmp_path, small_capture, name="whole")
    assert (whole.one(state), whole.rows(warnings)) == ((True, 0, "high"), [])

    capture = MadeCapture(tiny_program, lost=12).save(tmp_path / "lossy.kmem")
    lossy = export(form, tmp_path, capture, "--strict", name="lossy", status=3)
    assert (lossy.one(state), lossy.rows(warnings)) == ((True, 12, "low"), [("lost",)])
    assert lossy.one("SELECT time_ns, events FROM losses") == (SECOND + 50, 12)

    data = small_capture.read_bytes()
    small_capture.write_bytes(data[:data.rindex(b"-events-") + 520])
    cut = export(form, tmp_path, small_capture, name="cut", status=3)
    assert not cut.one(state)[0] and ("cut",) in cut.rows(warnings)
    assert cut.one("SELECT sum(bytes_outstanding) FROM allocations WHERE kind = 'slab'") == (
        16 + 32 + 64,)


def test_a_capture_keeps_its_id_and_shares_it_with_no_other(tiny_program, tmp_path):
    def id_of(*arguments):
        return export("sqlite", tmp_path, *arguments).one("SELECT capture_id FROM captures")[0]

    board, imported = EXAMPLES / "board.data", tmp_path / "board.kmem"
    archive("import", board, "-o", imported)
    assert report_json("info", imported)["recording"]["id"] is None
    first = id_of(imported)
    (tmp_path / "packed").write_bytes(gzip.compress(imported.read_bytes(), 1))
    archive("add", imported, "--kallsyms", EXAMPLES / "board.kallsyms")
    assert {id_of(board), id_of(tmp_path / "packed"), id_of(imported, "--kind", "page")} == {first}

    made = [MadeCapture(tiny_program, [n], **facts).save(tmp_path / f"{len(facts)}.{n}.kmem")
            for facts in ({}, {"id": "one", "segment": 0}) for n in (0, 1)]
    others = [id_of(path) for path in [*made, EXAMPLES / "before.kmem", EXAMPLES / "after.kmem"]]
    assert len({first, *others}) == 7
    # People have stored ids, so a later release must give the same.
    assert id_of(shutil.copy(EXAMPLES / "leaking.kmem", tmp_path)) == "2655b53d85055a40"


@pytest.mark.parametrize("options, remedy", [
    ("sqlite --limit 3", "LIMIT"), ("sqlite --slab", "--kind"), ("sqlite --json", "not --json"),
    ("tables -o out -e kfree", "--kind"), ("tables", "name a folder")])
def test_wrong_usage_writes_nothing(options, remedy, tmp_path):
    done = report("export", EXAMPLES / "leaking.kmem", "--format", *options.split(), cwd=tmp_path,
                  status=2)
    assert remedy in done.stderr and done.stdout == "" and list(tmp_path.iterdir()) == []
