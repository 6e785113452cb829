#!/usr/bin/env python3
"""Runs a reader on the conformance captures. README.md has the protocol."""

from __future__ import annotations

import argparse
import json
import re
import subprocess
import sys
from fnmatch import fnmatchcase
from itertools import islice
from pathlib import Path
from typing import Any, Collection, Iterator, Sequence

SUITE = Path(__file__).resolve().parent
STATUS_WORDS = {0: "whole", 1: "refused", 3: "salvaged"}
REFUSED = 1
DIFFERENCES_SHOWN = 5
OPTIONAL = (".snapshots", ".imported", ".events[*].cgroup")


class Case:
    """What NAME.json says."""

    def __init__(self, path: Path) -> None:
        stated = json.loads(path.read_bytes())
        self.name = path.relative_to(SUITE).with_suffix("").as_posix()
        self.rule: str = stated["rule"]
        self.files = [path.with_name(name) for name in stated.get("files", [f"{path.stem}.kmem"])]
        self.status: int = stated["status"]
        self.output: Any = stated.get("output")


def brief(value: object) -> str:
    text = json.dumps(value)
    return text if len(text) <= 300 else text[:297] + "..."


def differences(path: str, expected: object, got: object,
                ignored: Collection[str]) -> Iterator[str]:
    if isinstance(expected, dict) and isinstance(got, dict):
        for key, value in expected.items():
            if key in ignored:
                continue
            if key in got:
                yield from differences(f"{path}.{key}", value, got[key], ignored)
            elif re.sub(r"\[\d+]", "[*]", f"{path}.{key}") not in OPTIONAL:
                yield f"{path}.{key} is absent"
        if path.endswith(".fields"):
            yield from (f"{path}.{key} is not expected" for key in got if key not in expected)
    elif isinstance(expected, list) and isinstance(got, list):
        if len(expected) != len(got):
            yield f"{path} has {len(got)} items, not {len(expected)}"
        for index, (left, right) in enumerate(zip(expected, got)):
            yield from differences(f"{path}[{index}]", left, right, ignored)
    # Python holds that 1 == 1.0 == True.
    elif type(expected) is not type(got) or expected != got:
        yield f"{path} is {brief(got)}, not {brief(expected)}"


def check(case: Case, command: Sequence[str], ignored: Collection[str],
          timeout: float) -> list[str]:
    """Returns what the reader got wrong."""
    try:
        done = subprocess.run([*command, *case.files], stdin=subprocess.DEVNULL,
                              capture_output=True, timeout=timeout)
    except subprocess.TimeoutExpired:
        return [f"no answer in {timeout:g} seconds"]
    faults = []
    if done.returncode != case.status:
        faults.append(f"exit status is {done.returncode}, "
                      f"not {case.status} ({STATUS_WORDS[case.status]})")
        faults += done.stderr.decode(errors="replace").splitlines()[-1:]
    if REFUSED not in (case.status, done.returncode):
        try:
            found = differences("", case.output, json.loads(done.stdout), ignored)
            faults += islice(found, DIFFERENCES_SHOWN)
        except ValueError as error:
            faults.append(f"the output is not one JSON document: {error}")
    return faults


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", action="append", default=[], metavar="GLOB",
                        help="run only these cases, such as 'valid/*'")
    parser.add_argument("--skip", action="append", default=[], metavar="GLOB",
                        help="leave out these cases")
    parser.add_argument("--ignore", action="append", default=[], metavar="KEY",
                        help="do not compare this key, wherever it is")
    parser.add_argument("--segments", action="store_true",
                        help="the reader takes several files; also run the cases that need that")
    parser.add_argument("--timeout", type=float, default=120, metavar="SECONDS",
                        help="for each case (default: 120)")
    parser.add_argument("command", nargs="+", help="the reader; it is also given each case's files")
    options = parser.parse_args()

    cases = [case for case in map(Case, sorted(SUITE.rglob("*.json")))
             if any(fnmatchcase(case.name, glob) for glob in options.only or ["*"])
             and not any(fnmatchcase(case.name, glob) for glob in options.skip)
             and (options.segments or len(case.files) == 1)]
    if not cases:
        parser.error("no case is chosen; names are like 'valid/lanes', "
                     "and cases of several files need --segments")
    failed = 0
    for case in cases:
        try:
            faults = check(case, options.command, options.ignore, options.timeout)
        except OSError as error:
            parser.error(f"{error.filename}: {error.strerror}")
        if faults:
            failed += 1
            print(f"FAIL {case.name}: " + "\n    ".join([case.rule, *faults]), flush=True)
    print(f"{len(cases) - failed} of {len(cases)} cases pass")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
