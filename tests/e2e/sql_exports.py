"""What the tests of the SQL exports share: making one, and asking SQLite or DuckDB about it."""

import contextlib
import json
import os
import shutil
import sqlite3

import pytest

from support import ROOT, report, run

EXAMPLES = ROOT / "examples"
DUCKDB = shutil.which("duckdb") or shutil.which("duckdb", path=ROOT / "build/duckdb/bin")
# Parquet is built in. With these, a file that needed more would fail, and fetch nothing.
OFFLINE = "SET autoinstall_known_extensions = false; SET autoload_known_extensions = false;"

needs_duckdb = pytest.mark.skipif(
    not DUCKDB and not os.environ.get("CI"),
    reason="DuckDB is missing; put duckdb on PATH, or micromamba for `./dev test`")


class Database:
    def __init__(self, path):
        self.path = path

    def rows(self, query):
        with contextlib.closing(sqlite3.connect(self.path)) as connection:
            return connection.execute(query).fetchall()

    def one(self, query):
        (row,) = self.rows(query)
        return row


class Tables(Database):
    def rows(self, query):
        (rows,) = self.rows_of_each([query])
        return rows

    def rows_of_each(self, queries):
        """In one run of DuckDB. Each row comes as JSON of its own, which keeps every type."""
        views = "".join(f"CREATE VIEW {file.stem} AS FROM '{file}';"
                        for file in self.path.glob("*.parquet"))
        script = "".join(f"SELECT to_json(q) FROM ({query.rstrip(';')}) q; SELECT 'end';"
                         for query in queries)
        text = run(DUCKDB, "-init", os.devnull, "-bail", "-list", "-noheader", "-c",
                   f"{OFFLINE} SET threads = 1; {views} {script}").stdout
        return [[tuple(json.loads(line).values()) for line in part.split("\n") if line]
                for part in ("\n" + text).split("\nend")[:-1]]


READERS = {"sqlite": Database, "tables": Tables}
both_formats = pytest.mark.parametrize(
    "form", ["sqlite", pytest.param("tables", marks=needs_duckdb)])


def export(form, folder, *arguments, name="out", **options):
    report("export", "--format", form, "-o", folder / name, *arguments, **options)
    return READERS[form](folder / name)


def table_names(database):
    return [name for (name,) in database.rows("SELECT name FROM sqlite_master WHERE type='table'")]
