# shellcheck shell=bash
# ./dev guests [ARCH...] [PYTEST OPTION...]

chosen=()
while (($#)) && [[ $1 != -* ]]; do
	check_architecture "$1"
	chosen+=("$1")
	shift
done

need build test guests
if ((${#chosen[@]} == 0)); then
	chosen=("${architectures[@]}")
	if [[ ! -e ${LEGACY_CACHE:-$HOME/.cache/legacy-kernel}/amd64/kernel/vmlinux ]]; then
		need legacy
		say "Building the kernel with the old page events, once"
		tests/lab/legacy-kernel build amd64
	fi
fi
build_programs
for arch in "${chosen[@]}"; do ./dev cross "$arch"; done

KMEM_BIN_DIR=$PWD/build/native/bin KMEM_GUESTS=${chosen[*]} "$PYTHON" -m pytest tests/guest \
	--numprocesses "$JOBS" --dist loadfile "$@"
