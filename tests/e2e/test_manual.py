"""The man pages and bash completion that the programs print."""

import re

import pytest

from support import ARCHIVE, REPORT, run


def completions(program, line, folder):
    """What bash offers for the last word of `line`."""
    script = run(program, "--help-completion").stdout + f"""
        COMP_WORDS=("$0" "$@") COMP_CWORD=$#
        {"_" + program.name.replace("-", "_")} "$0" "${{COMP_WORDS[-1]}}" "${{COMP_WORDS[-2]}}"
        echo "${{COMPREPLY[*]}}"
    """
    done = run("bash", "-c", script, program.name, *line.split(" "), cwd=folder)
    assert done.stderr == ""
    return sorted(done.stdout.split())


@pytest.mark.parametrize("program, line, offered", [
    (ARCHIVE, "rec", ["record"]),
    (ARCHIVE, "record --ro", ["--rotate"]),
    (ARCHIVE, "record --backend ", ["bpf", "perf", "tracefs"]),
    (ARCHIVE, "record --backend = t", ["tracefs"]),
    (ARCHIVE, "record -p ", []),
    (ARCHIVE, "record -- mkfif", ["mkfifo"]),
    (ARCHIVE, "import --symfs ", ["root"]),
    (REPORT, "le", ["leaks", "left.kmem"]),
    (REPORT, "leaks le", ["left.kmem"]),
    (REPORT, "--js", ["--json"]),
    (REPORT, "--json stat --raw", ["--raw-ip"]),
])
def test_completion_offers_what_fits(tmp_path, program, line, offered):
    (tmp_path / "left.kmem").touch()
    (tmp_path / "root").mkdir()
    assert sorted(set(completions(program, line, tmp_path))) == offered


@pytest.mark.parametrize("program", [ARCHIVE, REPORT], ids=lambda path: path.name)
def test_man_page_has_every_command_and_option_of_help(program):
    page = run(program, "--help-man").stdout.replace("\\-", "-")
    commands = re.findall(r"^  ([a-z]+)  ", run(program, "--help").stdout, re.MULTILINE)
    assert len(commands) >= 4
    for command in commands:
        assert f'.SS "{program.name} {command} ' in page
        text = run(program, command, "--help").stdout
        for option in re.findall(r"^  (?:-\w, )?(--[a-z-]+)", text, re.MULTILINE):
            assert f"\\fB{option}\\fR" in page
