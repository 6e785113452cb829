# shellcheck shell=bash
# ./dev fuzz [SECONDS | --repeatable] [TARGET...]
#
# What a timed run learns stays in build/fuzz/corpus for the next. --repeatable starts from the
# seeds alone and makes a fixed number of runs from a fixed random seed.

place=$PWD/build/fuzz corpus=$PWD/build/fuzz/corpus
(($#)) || set -- 10
case $1 in
--repeatable) length=(-seed=1 -runs=1000) corpus=$place/repeatable ;;
*[!0-9]* | 0) die "usage: ./dev fuzz [SECONDS | --repeatable] [TARGET...]" ;;
*) length=(-max_total_time="$1") ;;
esac
shift

configure_sanitized
compile sanitize kmem-fuzz kmem-archive
fuzzer=build/sanitize/bin/kmem-fuzz
rm -rf "$place"/{seeds,repeatable}
mkdir -p "$place"/{findings,logs}
KMEM_BIN_DIR=$PWD/build/sanitize/bin without_aslr "$PYTHON" -B tests/fuzz/seeds.py "$place/seeds"

# The entropic schedule spends half the time on its own books in a program this large.
fuzz_one() {
	local log=$place/logs/$1
	mkdir -p "$corpus/$1"
	if KMEM_FUZZ_TARGET=$1 without_aslr "$fuzzer" "${length[@]}" -entropic=0 -timeout=20 \
		-malloc_limit_mb=1024 -close_fd_mask=1 -artifact_prefix="$place/findings/$1-" \
		"$corpus/$1" "$place/seeds/$1" 2>"$log"
	then
		printf '%-14s %s\n' "$1" "$(grep -a DONE "$log")"
	else
		printf '%s FAILED; repeat it with KMEM_FUZZ_TARGET=%s %s FILE\n%s\n' \
			"$1" "$1" "$fuzzer" "$(grep -av -e '^#[0-9]' -e '^kmem: ' "$log" | tail -n 80 | cut -c -200)"
		echo "$1" >>"$place/failed"
	fi
}

targets=("$@")
((${#targets[@]})) || mapfile -t targets < <(without_aslr "$fuzzer")
: >"$place/failed"
for target in "${targets[@]}"; do
	(($(jobs -pr | wc -l) < JOBS)) || wait -n
	fuzz_one "$target" &
done
wait

failed=$(wc -l <"$place/failed")
echo "fuzz: $((${#targets[@]} - failed)) passed, $failed failed"
((failed == 0))
