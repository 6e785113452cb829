"""Measures kmem-archive and its peers on the same work. Run it by `./dev bench`."""

import argparse
import os
import platform
import sys
import tempfile
from pathlib import Path

import record_rows
import report_rows
from measure import Failure, output_of
from result import HEADING
from work import Sizes, Work

ROWS = {row.__name__: row for row in [
    report_rows.size, report_rows.stat, report_rows.views, report_rows.scaling, report_rows.seek,
    record_rows.overhead, record_rows.sampling, record_rows.losses,
    record_rows.soak, record_rows.guest, record_rows.hour]}
USUAL_ROWS = [name for name in ROWS if name != "hour"]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="./dev bench", formatter_class=argparse.RawDescriptionHelpFormatter,
        description="Measure kmem-archive and its peers on the same work, on an idle machine.",
        epilog="rows:\n" + "\n".join(f"  {name:<9} {row.__doc__}" for name, row in ROWS.items()))
    parser.add_argument("rows", nargs="*", metavar="ROW", help="all but hour by default")
    parser.add_argument("--runs", type=int, default=3, help="runs for each median (3)")
    parser.add_argument("--events", type=int, default=5_000_000,
                        help="events of churn (5000000); scaling and seek take ten times that")
    parser.add_argument("--soak-seconds", type=int, default=600, help="length of soak (600)")
    parser.add_argument("--guest-rounds", type=int, default=3000, help="churn in the guest (3000)")
    parser.add_argument("--list", action="store_true", help="print the chosen rows, and stop")
    arguments = parser.parse_args()
    if unknown := set(arguments.rows) - set(ROWS):
        parser.error(f"no row {min(unknown)}; choose from {' '.join(ROWS)}")
    if arguments.runs < 3:
        parser.error("a median needs at least 3 runs")
    arguments.rows = arguments.rows or USUAL_ROWS
    return arguments


def run_rows(work: Work, names: list[str]) -> bool:
    """False if a row could not be measured. A missed target is a result, not a failure."""
    measured = True
    print(f"Linux {platform.release()} {platform.machine()}, {os.cpu_count()} CPUs, "
          f"{output_of(['perf', '--version']).strip()}; medians of {work.sizes.runs}\n\n{HEADING}")
    for name in names:
        try:
            for result in ROWS[name](work):
                print(result, flush=True)
        except Failure as failure:
            print(f"{name}: NOT MEASURED: {failure}", flush=True)
            measured = False
    return measured


def main() -> int:
    arguments = parse_arguments()
    if arguments.list:
        print("\n".join(arguments.rows))
        return 0
    with tempfile.TemporaryDirectory(prefix="kmem-bench-") as folder:
        work = Work(Path(folder), Sizes(arguments.runs, arguments.events, arguments.soak_seconds,
                                        arguments.guest_rounds))
        output_of(["mount", "-t", "tmpfs", "churn", work.tmpfs])
        try:
            return 0 if run_rows(work, arguments.rows) else 1
        finally:
            output_of(["umount", work.tmpfs])


if __name__ == "__main__":
    sys.exit(main())
