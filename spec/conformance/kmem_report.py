#!/usr/bin/env python3
"""Speaks the suite's protocol for kmem-report. Usage: kmem_report.py KMEM_REPORT FILE..."""

import json
import subprocess
import sys


def main(program: str, *captures: str) -> int:
    views = [["verify"], ["info"], ["stat"], ["script", "--other-tasks", "--whole-stacks"]]
    runs = [subprocess.run([program, *view, "--json", *captures], stdout=subprocess.PIPE)
            for view in views]
    verify, info, stat, script = runs
    statuses = {run.returncode for run in runs}
    if statuses == {1}:
        return 1
    # A view need not read every member, so it may miss damage that `verify` finds.
    if not statuses <= {0, verify.returncode} or verify.returncode not in (0, 3):
        print(f"the views exit with {[run.returncode for run in runs]}", file=sys.stderr)
        return 2
    totals, counts = json.loads(stat.stdout), json.loads(info.stdout)["events"]
    json.dump({"events": [json.loads(line) for line in script.stdout.splitlines()],
               "lost": counts["lost"], "lost_is_exact": counts["lost_is_exact"],
               **{kind: {"summary": totals[kind]["summary"]}
                  for kind in ("slab", "page", "vmalloc", "percpu") if kind in totals}}, sys.stdout)
    return verify.returncode


if __name__ == "__main__":
    if len(sys.argv) < 3:
        print(__doc__, file=sys.stderr)
        sys.exit(2)
    sys.exit(main(*sys.argv[1:]))
