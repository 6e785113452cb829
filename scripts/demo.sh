# shellcheck shell=bash
# ./dev demo

build_programs
bin=build/native/bin snapshot=build/demo-snapshot.kmem capture=build/demo.kmem
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cc -O1 -o build/native/churn tests/lab/workloads/churn.c
export KMEM_NO_PROBES=1 # A demonstration should not patch this machine's kernel.

say "Where is this machine's memory? kmem-archive snapshot -o $snapshot"
rm -f "$snapshot"
"$bin/kmem-archive" snapshot -q -o "$snapshot"
say "kmem-report account $snapshot"
"$bin/kmem-report" account "$snapshot"

say "Who allocates? kmem-archive record -o $capture -- churn 2000 DIR"
rm -f "$capture"
if ! "$bin/kmem-archive" record -o "$capture" -- build/native/churn 2000 "$scratch"; then
	capture=examples/s390x.kmem
	say "This machine's kernel cannot be traced from here, so here is a capture from a big-endian one"
fi

say "kmem-report $capture"
"$bin/kmem-report" "$capture"
say "Next: $bin/kmem-report leaks $capture, or the examples of README.md"
