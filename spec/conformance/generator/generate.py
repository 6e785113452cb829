#!/usr/bin/env python3
"""Writes the cases that the suite lacks. A capture that is there is frozen, and is left alone."""

import hashlib
import importlib
import json
from pathlib import Path

from builder import CASES, Case

GENERATOR = Path(__file__).resolve().parent
SUITE = GENERATOR.parent


def files_of(name: str, case: Case) -> dict[Path, bytes]:
    if isinstance(case.content, bytes):
        return {SUITE / f"{name}.kmem": case.content}
    return {SUITE / f"{name}.{index:04}.kmem": file for index, file in enumerate(case.content)}


def expectation(rule: str, case: Case, files: list[str]) -> str:
    """JSON with a line for each event."""
    text = f'{{"rule": {json.dumps(" ".join(rule.split()))},\n "status": {case.status}'
    if len(files) > 1:
        text += f',\n "files": {json.dumps(files)}'
    if case.output is not None:
        events = ",".join(f"\n   {json.dumps(event)}" for event in case.output["events"])
        rest = "".join(f',\n  "{key}": {json.dumps(value)}'
                       for key, value in case.output.items() if key != "events")
        text += f',\n "output": {{\n  "events": [{events}]{rest}}}'
    return text + "}\n"


def main() -> None:
    for module in sorted(GENERATOR.glob("cases_*.py")):
        importlib.import_module(module.stem)
    for name, make in CASES.items():
        case = make()
        files = files_of(name, case)
        (SUITE / name).parent.mkdir(exist_ok=True)
        (SUITE / f"{name}.json").write_text(
            expectation(make.__doc__ or "", case, [path.name for path in files]))
        for path, content in files.items():
            if not path.exists():
                path.write_bytes(content)
                listed = path.relative_to(SUITE).as_posix()
                with open(SUITE / "SHA256SUMS", "a") as sums:
                    print(f"{hashlib.sha256(content).hexdigest()}  {listed}", file=sums)
                print(f"wrote {listed}")


if __name__ == "__main__":
    main()
