"""The table of notice kinds against the source that gives them, and against the manual."""

import re

from support import ROOT

TABLE = ROOT / "format/notice_kinds.cc"
FOLDERS = "analysis", "cli", "format", "io", "reader", "symbolizer", "writer"
SOURCES = [path.read_text() for folder in FOLDERS for path in (ROOT / folder).rglob("*")
           if path.suffix in (".cc", ".h") and path != TABLE]
# A word that opens a list or a call, in a statement that speaks of notices.
FIRST_ARGUMENT = re.compile(r'[({]\s*"([a-z_]+)",')
OF_NOTICES = re.compile(r"[Nn]otice|Note\(|Tell\(|[Ww]arnings|drawbacks")
# What such statements name that is no kind: keys of JSON, and a view.
OTHER_WORDS = {"kind", "notices", "overview", "source", "warnings"}


def table():
    """From each kind to whether it is a warning."""
    rows = re.findall(r'^    \{"(\w+)"(, \S+)?\},$', TABLE.read_text(), re.M)
    return {kind: bool(weight) for kind, weight in rows}


def test_each_kind_that_the_source_gives_is_in_the_table():
    given = set()
    for source in SOURCES:
        for statement in re.split(r"[;}]\n", source):
            if OF_NOTICES.search(statement) and not re.search(r"Value::|Object\{", statement):
                given.update(FIRST_ARGUMENT.findall(statement))
    assert {"lost", "no_match", "hashed_pointers"} <= given
    assert given - OTHER_WORDS - set(table()) == set()


def test_each_kind_of_the_table_is_given():
    assert [kind for kind in table() if not any(f'"{kind}"' in text for text in SOURCES)] == []


def test_the_manual_lists_the_table():
    listed = {}
    for section in (ROOT / "docs/notices.md").read_text().split("\n## "):
        for cell in re.findall(r"^\| (`.*?) \|", section, re.M):
            listed |= dict.fromkeys(re.findall(r"`(\w+)`", cell), section.startswith("Warnings"))
    assert listed == table()
