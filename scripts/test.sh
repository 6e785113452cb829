# shellcheck shell=bash
# ./dev test [--sanitize] [PYTEST OPTION...]

if [[ ${1-} == --sanitize ]]; then
	shift
	build=sanitize run=without_aslr
	configure_sanitized
else
	build=native run=command
	need build test
fi
configure "$build" -DKMEM_TESTS=ON
compile "$build"

status=0
export KMEM_BIN_DIR=$PWD/build/$build/bin
"$run" ctest --test-dir "build/$build" -j "$JOBS" --output-on-failure --no-tests=error || status=1
"$run" "$PYTHON" -m pytest tests/e2e -n "$JOBS" "$@" || status=1
exit "$status"
