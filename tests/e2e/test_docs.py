"""The manual against the tree and the programs: its links, paths, options and examples."""

import functools
import re
import shlex
import subprocess

import pytest

from support import ARCHIVE, REPORT, ROOT, read_members, run, unzstd

MANUAL = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
PAGES = [*MANUAL, ROOT / "examples/README.md", *sorted(ROOT.glob("spec/**/*.md"))]
PROGRAMS = {program.name: program for program in (ARCHIVE, REPORT)}
EXAMPLES = ROOT / "examples"
ELISION = "[...]"
# The other commands of kmem-archive read the running kernel, so their output cannot be repeated.
REPEATABLE = re.compile(r"kmem-report |kmem-archive (import|add) ")
STATUS = "echo $?"
FENCED = re.compile(r"^```\w*\n(.*?)^```$", re.M | re.S)
OPTION = re.compile(r"(?<![\w-])(?:--[a-z][a-z-]*|-[A-Za-z])(?![\w-])")

# Where an option that stands alone may be one of ./dev, CMake or the lab.
DEVELOPER_PAGES = {"building.md", "contributing.md", "performance.md", "targets.md"}
DIAGRAM_PAGES = {"architecture.md", "contributing.md"}
# What importing.md names of perf and trace-cmd without their commands.
PEER_OPTIONS = {"-z", "-R", "--ts-diff"}


def name_of(page):
    return str(page.relative_to(ROOT))


def prose(page):
    return FENCED.sub("", page.read_text())


def code_spans(page):
    return [" ".join(span.split()) for span in re.findall(r"`([^`]+)`", prose(page))]


def code_lines(page):
    """Of fenced and indented blocks, without a prompt."""
    fenced = "".join(FENCED.findall(page.read_text())).splitlines()
    indented = re.findall(r"^    (.+)", prose(page), re.M)
    return [line.removeprefix("$ ") for line in fenced + indented]


def anchors(page):
    """As GitHub makes them from headings."""
    headings = re.findall(r"^#+ (.+)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@functools.cache
def options_by_command():
    """From (program, command) to the options that its --help lists."""
    options = {}
    for name, program in PROGRAMS.items():
        for command in re.findall(r"^  ([a-z]+)  ", run(program, "--help").stdout, re.M):
            text = run(program, command, "--help").stdout
            listed = re.findall(r"^  (-\S+(?: --\S+)?)", text, re.M)
            options[name, command] = set(OPTION.findall(" ".join(listed)))
    return options


def commands_meant(words):
    """The commands whose options may follow; none if these words run another program."""
    commands = options_by_command()
    if words[0] in PROGRAMS:
        of_program = [key for key in commands if key[0] == words[0]]
        return [key for key in of_program if key[1] in words[1:2]] or of_program
    return [key for key in commands if key[1] == words[0]]


def transcripts():
    """Each fenced block that shows output: one with a prompt, or for users one with no language."""
    for page in MANUAL:
        for language, block in re.findall(r"^```(\w*)\n(.*?)^```$", page.read_text(), re.M | re.S):
            if re.search(r"^\$ ", block, re.M) or not (language or page.name in DIAGRAM_PAGES):
                yield pytest.param(block, id=f"{page.name}: {block.splitlines()[0]}")


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_resolve(page):
    broken = []
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", re.sub(r"`[^`]*`", "", prose(page))):
        path, _, anchor = link.partition("#")
        target = (page.parent / path).resolve() if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert broken == []


def test_the_readme_links_every_page_of_the_manual():
    readme = prose(MANUAL[0])
    assert [page.name for page in MANUAL[1:] if f"]({name_of(page)})" not in readme] == []


@pytest.mark.parametrize("page", MANUAL, ids=name_of)
def test_paths_of_the_tree_exist(page):
    # Capitals stand for a name of the reader's choice.
    path = re.compile(r"(cli|cmake|examples|format|io|reader|scripts|spec|symbolizer|tests|writer)"
                      r"/[a-z0-9_./-]*")
    assert [span for span in code_spans(page)
            if path.fullmatch(span) and not (ROOT / span).exists()] == []


@pytest.mark.parametrize("page", MANUAL, ids=name_of)
def test_commands_have_the_options_that_they_are_shown_with(page):
    lines = [found[0] for line in code_lines(page)
             if (found := re.match(r"(ssh \w+ )?kmem-(archive|report) .*", line))]
    unknown = []
    for text in code_spans(page) + [re.sub(r"^ssh \w+ ", "", line) for line in lines]:
        own = re.split(r" (?:--|\||&&|#) ", text)[0]
        if meant := commands_meant(own.split()):
            known = set().union(*(options_by_command()[key] for key in meant))
            unknown += [(text, option) for option in OPTION.findall(own) if option not in known]
    assert unknown == []


@pytest.mark.parametrize("page", [page for page in MANUAL if page.name not in DEVELOPER_PAGES],
                         ids=name_of)
def test_options_that_stand_alone_exist(page):
    known = set().union(*options_by_command().values())
    if page.name == "importing.md":
        known |= PEER_OPTIONS
    named = {option for span in code_spans(page) if span.startswith("-")
             for option in OPTION.findall(span)}
    assert named - known == set()


@pytest.mark.parametrize("page", MANUAL, ids=name_of)
def test_no_output_is_shown_outside_a_fence(page):
    assert re.findall(r"^\s*\$ .*", prose(page), re.M) == []


@pytest.mark.parametrize("block", transcripts())
def test_examples_are_what_the_programs_print(block, tmp_path):
    assert block.startswith("$ "), "output needs its command, and other text needs a language"
    (tmp_path / EXAMPLES.name).symlink_to(EXAMPLES)
    status = 0
    for command, shown in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", block, re.M):
        if command == STATUS:
            printed, status = f"{status}\n", 0
        else:
            assert status == 0, f"the command before failed; show that with `{STATUS}`"
            assert REPEATABLE.match(command), "show this command without a prompt or its output"
            program, *arguments = shlex.split(command)
            done = run(PROGRAMS[program], *arguments, cwd=tmp_path, status=None,
                       stderr=subprocess.STDOUT)
            printed, status = done.stdout, done.returncode
        pattern = "".join(r"(?:.*\n)+?" if line == ELISION else re.escape(line) + "\n"
                          for line in shown.splitlines())
        assert re.fullmatch(pattern, printed), f"$ {command}\n{printed}"
    assert status == 0, printed


def test_every_example_file_is_listed_and_names_no_home_directory():
    listed = code_spans(EXAMPLES / "README.md")
    for path in EXAMPLES.iterdir():
        if path.suffix in ("", ".cc", ".md") or path.name == "CMakeLists.txt":
            continue
        assert path.name in listed
        members = read_members(path) if path.suffix == ".kmem" else {"": path.read_bytes()}
        for name, stored in members.items():
            content = unzstd(stored) if name.endswith(".zst") else stored
            assert not re.search(rb"/(home|root)/", content), (path, name)
