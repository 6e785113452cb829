# shellcheck shell=bash
# ./dev bench [ROW...] [OPTION...]; see --help.

need bench
build_programs
rows=$("$PYTHON" tests/bench/bench.py --list "$@")
if [[ $rows == usage:* ]]; then
	echo "$rows"
	exit
fi
if grep -qx -e guest -e hour <<<"$rows"; then
	need guests
	./dev cross amd64 --recorder-only
fi

# In a mount namespace of its own, so that its tmpfs and perf's tracefs go when it ends.
as_root unshare --mount "$PYTHON" -B tests/bench/bench.py "$@"
