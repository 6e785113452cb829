#!/usr/bin/env python3
"""Writes the cases that the suite lacks. A capture that is there is frozen, and is left alone."""

import hashlib
import importlib
import json
from pathlib import Path

from builder import CASES, Case

GENERATOR = Path(__file__).resolve().parent
SUITE = GENERATOR.parent


def expectation(rule: str, case: Case) -> str:
    """JSON with a line for each event."""
    text = f'{{"rule": {json.dumps(" ".join(rule.split()))},\n "status": {case.status}'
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
        capture = SUITE / f"{name}.kmem"
        capture.parent.mkdir(exist_ok=True)
        capture.with_suffix(".json").write_text(expectation(make.__doc__ or "", case))
        if not capture.exists():
            capture.write_bytes(case.content)
            with open(SUITE / "SHA256SUMS", "a") as sums:
                print(f"{hashlib.sha256(case.content).hexdigest()}  {name}.kmem", file=sums)
            print(f"wrote {name}")


if __name__ == "__main__":
    main()
