"""Every name in a capture is someone else's, and must stay text in every view and format."""

import csv
import html.parser
import io
import json
import re

import pytest

from made_capture import TABLE_VIEWS, VIEWS, MadeCapture, Program, show

# A formula, terminal codes, line ends, quotes, separators, markup, a format string, a direction
# override and a byte that is no UTF-8.
PREFIX = "+SUM(1)\x1b[2J\x07\x9b\r\n\t\",;'\\</script><!--<b>{}%n\u202e\udcff"
UNSAFE = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202e\udc80-\udcff]")
BY = ["function", "stack", "cache", "module", "task"]
MORE_TABLE_VIEWS = [
    *(f"{view} --by {key}" for view in ("leaks", "timeline") for key in BY), "stat --lines -v",
    "callgraph --lines --page", "mem -g --lines", "mem --sort comm,dso,symbol_daddr"]
# These have no name to print from a healthy capture.
NAMELESS = {"check", "verify"}


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    return Program(tmp_path_factory.mktemp("hostile"), PREFIX)


@pytest.fixture
def capture(program, tmp_path):
    notices = [{"kind": PREFIX, "message": PREFIX.replace("SUM", "NOTE")}]
    return MadeCapture(program, prefix=PREFIX, notices=notices).save(
        tmp_path / (PREFIX.replace("/", "") + ".kmem"))


def printed(view, capture, *options, status=0):
    """Bytes, because text mode would hide a carriage return."""
    done = show(view, capture, *options, status=status, text=False)
    out, errors = (each.decode(errors="surrogateescape") for each in (done.stdout, done.stderr))
    assert not UNSAFE.search(out + errors)
    # What follows the line end within a name never starts a line.
    assert not re.search(r"""^(\\x09)?",;'""", out + "\n" + errors, re.M)
    return out


@pytest.mark.parametrize("view", [view for view in VIEWS + MORE_TABLE_VIEWS if "pprof" not in view]
                         + ["script --lines"])
def test_a_terminal_gets_no_control_code(capture, view):
    text = printed(view, capture)
    assert "SUM(1)" in text or view in NAMELESS


@pytest.mark.parametrize("view", TABLE_VIEWS + MORE_TABLE_VIEWS)
def test_json_is_valid_utf8_and_keeps_the_name(capture, view):
    assert PREFIX.replace("\udcff", "\ufffd") in [
        notice["kind"] for notice in json.loads(printed(view, capture, "--json"))["notices"]]


def test_json_lines_keep_each_name(capture):
    events = [json.loads(line) for line in printed("script", capture, "--json").splitlines()]
    name = PREFIX.replace("\udcff", "\ufffd")
    assert (len(events), events[0]["comm"], events[0]["gfp"], events[4]["fields"]["name"]) == (
        36, name + "worker", name + "GFP", name + "dentry")
    assert [events[0]["stack"][-1][key] for key in ("symbol", "object")] == [
        name + "caller", f"/bin/{name}program"]


@pytest.mark.parametrize("view", TABLE_VIEWS + MORE_TABLE_VIEWS + ["script --lines"])
def test_csv_has_no_formula_and_no_broken_row(capture, view):
    text = printed(view, capture, "--csv")
    rows = list(csv.reader(io.StringIO(text), strict=True))
    assert len(rows) == text.count("\n") and len({len(row) for row in rows}) == 1
    assert not [cell for row in rows for cell in row if re.match(r" *([=+@]|-\D)", cell)]
    assert view in NAMELESS or "SUM(1)" in text


@pytest.mark.parametrize("options", [[], ["--lines"], ["--offsets"]])
def test_folded_stacks_keep_their_frames_and_weights(capture, options):
    lines = printed("export --format folded", capture, *options).splitlines()
    assert sorted((int(line.rsplit(" ", 1)[1]), line.count(";") + 1) for line in lines) == [
        (240, 4), (4 * 64, 3), (4 * 192, 3)]


def test_html_has_no_element_that_a_name_made(capture, small_capture):
    def elements(page):
        found = []
        parser = html.parser.HTMLParser()
        parser.handle_starttag = lambda tag, attributes: found.append((tag, attributes))
        parser.feed(page)
        return found

    page = printed("html", capture, "--lines")
    assert elements(page) == elements(printed("html", small_capture))
    data = re.search('id="data">(.*?)</script>', page, re.S)[1]
    assert "<" not in data and "</script><!--" in str(json.loads(data))


@pytest.mark.parametrize("view", VIEWS)
def test_a_message_stays_one_line_whatever_the_file_is_called(capture, view):
    capture.unlink()
    assert printed(view, capture, status=1) == ""


def test_the_name_of_a_damaged_member_stays_text(program, tmp_path):
    made = MadeCapture(program)
    made.members.insert(5, ("x.\x1b[2J\r\udcff", b"no zstd frame"))
    assert r"x.\x1b[2J\x0d\xff" in printed("verify", made.save(tmp_path / "c.kmem"), status=3)
