# shellcheck shell=bash
# The Debian 12 packages for each purpose, and how they are installed.

libraries=(libarchive-dev libboost1.81-dev libbpf-dev libcapstone-dev libdw-dev libelf-dev
	libfmt-dev libprotozero-dev libsqlite3-dev libutfcpp-dev libzstd-dev nlohmann-json3-dev zlib1g-dev)

declare -A packages=(
	[build]="ccache clang-14 cmake g++ llvm-14 ninja-build pkgconf ${libraries[*]}"
	[test]="binutils binutils-powerpc-linux-gnu chromium firefox-esr gdb golang-go jq libarchive-tools
		libgtest-dev linux-perf python3-jsonschema python3-pytest python3-pytest-xdist python3-zstandard strace
		trace-cmd xz-utils zstd"
	[sanitize]="clang-14 libclang-rt-14-dev llvm-14"
	[lint]="clang-format-14 clang-tidy-14 eslint flake8 git jq mypy python3-zstandard shellcheck"
	[cross]="qemu-user"
	[guests]="binutils cpio kmod qemu-system-arm qemu-system-mips qemu-system-misc qemu-system-ppc
		qemu-system-x86"
	[legacy]="bc bison flex gcc-powerpc-linux-gnu libc6-dev-powerpc-cross linux-source-6.1 make"
	[bench]="linux-perf python3 time"
	[package]="dpkg-dev file git man-db"
)

# install_packages NAME...: install those that are missing.
install_packages() {
	local name missing=()
	for name; do
		[[ $(dpkg-query -Wf '${db:Status-Status}\n' "$name" 2>/dev/null) == installed* ]] ||
			missing+=("$name")
	done
	((${#missing[@]})) || return 0
	say "Installing ${missing[*]}"
	# One broken source must not stop us: what matters is whether the packages install.
	as_root apt-get update -qq || true
	as_root env DEBIAN_FRONTEND=noninteractive \
		apt-get install -qq -y --no-install-recommends "${missing[@]}" >/dev/null
}

# install_duckdb: for the tests of the Parquet export. Debian 12 lacks it, so it comes from
# conda-forge into build/duckdb. Without it those tests skip, which CI does not accept.
install_duckdb() {
	if command -v duckdb >/dev/null || [[ -x build/duckdb/bin/duckdb ]]; then return 0; fi
	if command -v micromamba >/dev/null; then
		say "Installing duckdb-cli"
		rm -rf build/duckdb
		micromamba create -q -y -p "$PWD/build/duckdb" --override-channels -c conda-forge \
			duckdb-cli >/dev/null && return 0
	fi
	[[ -z ${CI-} ]] || die "DuckDB is missing; put duckdb on PATH, or a micromamba that can install it"
	say "DuckDB is missing, so its tests will skip; put duckdb or micromamba on PATH"
}

# need PURPOSE...: install their packages. On other systems that is left to the user.
need() {
	[[ " $* " != *" test "* ]] || install_duckdb
	command -v apt-get >/dev/null || return 0
	local purpose list=''
	for purpose; do list+=" ${packages[$purpose]}"; done
	# shellcheck disable=SC2086 # a list of words
	install_packages $list
}

# fetch_sysroot ARCH: unpack the libraries for that architecture, and print where they are.
fetch_sysroot() {
	tests/lab/guest sysroot "$1" "${libraries[@]}" libbz2-dev liblzma-dev
}
