"""docs/sql.md: its tables are the real ones, and its queries and commands give right answers."""

import collections
import csv
import functools
import os
import re

import pytest

from made_capture import MadeCapture
from sql_exports import (DUCKDB, EXAMPLES, OFFLINE, both_formats, export, needs_duckdb,
                         table_names)
from support import (BIN, ROOT, SANITIZED, read_members, report_json, run, script_events, unzstd,
                     write_members, zstd)

pytestmark = pytest.mark.skipif(SANITIZED, reason="it tests the page, and test_sql.py the program")

PAGE = (ROOT / "docs/sql.md").read_text()
SECTIONS = dict(re.findall(r"^### (.*)\n((?:(?!#).*\n)*)", PAGE, re.M))
TRUST, LEFT, BRIEF, BELOW, CACHES, FLEET = re.findall(r"^```sql\n(.*?)\n```$", PAGE, re.M | re.S)
LEAKING = EXAMPLES / "leaking.kmem"
# What the module of that example is known to forget.
PLANTED = [("leaky_new_table", "vmalloc", 50 * 2**18), ("leaky_new_request", "slab", 2000 * 1024)]


@pytest.fixture(scope="module")
def leaking(tmp_path_factory):
    return functools.cache(lambda form: export(form, tmp_path_factory.mktemp("sql"), LEAKING))


def numbers(rows):
    """DuckDB's sums have 128 bits, which some of its releases print as text."""
    return [tuple(int(cell) if str(cell).isdigit() else cell for cell in row) for row in rows]


@both_formats
def test_the_page_lists_every_column_with_its_type(form, leaking):
    types = {"integer": ("INTEGER", "BIGINT"), "text": ("TEXT", "VARCHAR"),
             "boolean": ("BOOLEAN", "BOOLEAN")}
    listed = [(table, name, types[kind][form == "tables"]) for table, text in SECTIONS.items()
              if "| Column |" in text
              for names, kind in re.findall(r"^\| (`.*?) \| (\w+) \|", text, re.M)
              + [("`capture_id`", "text")] for name in re.findall(r"\w+", names)]
    real = leaking(form).rows(
        "SELECT m.name, c.name, c.type FROM sqlite_master m, pragma_table_info(m.name) c"
        if form == "sqlite" else
        "SELECT table_name, column_name, data_type FROM information_schema.columns")
    assert sorted(listed) == sorted(real)


@both_formats
def test_can_i_trust_it(form, leaking, tiny_program, tmp_path):
    lossy = MadeCapture(tiny_program, lost=12).save(tmp_path / "c.kmem")
    ((host, kind, message),) = export(form, tmp_path, lossy).rows(TRUST)
    assert (host, kind, "12" in message, leaking(form).rows(TRUST)) == ("board", "lost", True, [])


@both_formats
def test_who_holds_what_is_left(form, leaking):
    suspects = sorted(report_json("leaks", LEAKING)["suspects"],
                      key=lambda row: (-row["bytes"], row["function"]))
    assert numbers(leaking(form).rows(LEFT)) == [
        (row["function"], row["module"], row["objects"], row["bytes"]) for row in suspects[:10]]


@both_formats
def test_whose_objects_are_brief(form, small_capture, tmp_path):
    assert numbers(export(form, tmp_path, small_capture).rows(BRIEF)) == [
        ("churn", 4, 100), ("probe", 4, 100)]


@both_formats
def test_which_tasks_allocate_below_a_function(form, leaking):
    pages = collections.Counter()
    for event in script_events(LEAKING, "-e", "mm_page_alloc", "-e", "page_alloc_bulk"):
        if any(frame["symbol"] == "vfs_write" for frame in event.get("stack") or []):
            pages[event["comm"]] += 4096 << event["fields"].get("order", 0)
    rows = numbers(leaking(form).rows(BELOW))
    assert pages and {comm: size for comm, kind, _, size in rows if kind == "page"} == pages


@both_formats
def test_which_caches_moved(form, leaking):
    name, least, most = numbers(leaking(form).rows(CACHES))[0]
    assert name == "kmalloc-1k" and most - least == pytest.approx(2000 * 1024, rel=0.05)


@both_formats
def test_what_grows(form, leaking):
    rows = numbers(leaking(form).rows(FLEET))
    assert {row[2] for row in rows} == {"kmem_leaky"}
    assert set(PLANTED) <= {(owner, kind, size) for _, owner, _, kind, _, size in rows}


@needs_duckdb
def test_the_commands_for_a_fleet(leaking, tmp_path):
    """Two machines leak alike, so their origins have the same ids. Two others do not leak."""
    for name in ("leaking", "healthy", "s390x"):
        (tmp_path / f"{name}.kmem").symlink_to(EXAMPLES / f"{name}.kmem")
    write_members(tmp_path / "twin.kmem", {
        name: zstd(unzstd(stored).replace(b'"guest"', b'"twin"'))
        if name.endswith(("facts.json.zst", "end.json.zst")) else stored
        for name, stored in read_members(LEAKING).items()})
    (tmp_path / "fleet.sql").write_text(FLEET)
    (tmp_path / ".duckdbrc").write_text(OFFLINE)
    commands = "".join(re.findall(r"^```sh\n(.*?)^```$", PAGE, re.M | re.S))
    path = os.pathsep.join([str(BIN), os.path.dirname(DUCKDB), os.environ["PATH"]])
    printed = run("sh", "-ec", commands, cwd=tmp_path,
                  env={**os.environ, "PATH": path, "HOME": str(tmp_path)}).stdout
    assert [tuple(row) for row in csv.reader(printed.splitlines()[1:])] == [
        (*row[:4], "2", str(2 * row[5])) for row in leaking("sqlite").rows(FLEET)]
    assert sorted(re.findall(r"VIEW (\w+)", (tmp_path / "views.sql").read_text())) == sorted(
        table_names(leaking("sqlite")))
