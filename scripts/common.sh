# shellcheck shell=bash
# What the commands of ./dev share. The working directory is the top of the checkout.

source scripts/packages.sh

# With these, a clone elsewhere hits the same compiler cache.
export CCACHE_BASEDIR=$PWD CCACHE_NOHASHDIR=1
export DEBUGINFOD_URLS=

# Debian's Python modules are invisible to any other python3 on PATH.
export PYTHON=${PYTHON:-/usr/bin/python3}

JOBS=${JOBS:-$(nproc)}
architectures=(s390x armhf arm64 amd64 i386 ppc64el mipsel mips64el)

say() { printf '==> %s\n' "$*" >&2; }
die() { printf 'dev: %s\n' "$*" >&2; exit 1; }

as_root() {
	if ((EUID == 0)); then
		"$@"
	elif command -v sudo >/dev/null; then
		sudo "$@"
	else
		die "this needs root, and there is no sudo; run it again as root"
	fi
}

check_architecture() {
	[[ " ${architectures[*]} " == *" $1 "* ]] ||
		die "no architecture '$1'; choose from: ${architectures[*]}"
}

# configure NAME [CMAKE OPTION...]: set up build/NAME. A new one is a unity build, which is much
# quicker from scratch; one that exists keeps its settings.
configure() {
	local dir=build/$1 first=()
	shift
	[[ -f $dir/build.ninja ]] || first=(-G Ninja -DCMAKE_UNITY_BUILD=ON
		-DCMAKE_CXX_COMPILER_LAUNCHER=ccache -DKMEM_WERROR="${CI:-OFF}")
	cmake -S . -B "$dir" --log-level=WARNING "${first[@]}" "$@" >/dev/null
}

# compile NAME [TARGET...]
compile() {
	say "Building in build/$1"
	ninja -C "build/$1" -j "$JOBS" "${@:2}" >&2
}

# build_programs: the two programs alone, which need no test library.
build_programs() {
	need build
	configure native
	compile native kmem-archive kmem-report
}

# One Clang build serves ASan, UBSan and the fuzzers.
configure_sanitized() {
	need build test sanitize
	configure sanitize -DCMAKE_CXX_COMPILER=clang++-14 -DKMEM_SANITIZE=ON
	export ASAN_OPTIONS=abort_on_error=1:allocator_may_return_null=1
	export UBSAN_OPTIONS=abort_on_error=1:print_stacktrace=1
	export KMEM_SANITIZED=1
}

# Clang 14's sanitizers crash at start-up where the kernel randomises 32 bits of each mapping.
without_aslr() { setarch --addr-no-randomize "$@"; }
