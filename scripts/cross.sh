# shellcheck shell=bash
# ./dev cross ARCH [--recorder-only]

arch=${1-}
check_architecture "$arch"
case ${2-} in
'') recorder_only=OFF ;;
--recorder-only) recorder_only=ON ;;
*) die "usage: ./dev cross ARCH [--recorder-only]" ;;
esac

toolchain=cmake/toolchains/$arch.cmake
need build cross
if [[ $arch != "$(dpkg --print-architecture)" ]]; then
	triplet=$(sed -n 's/^set(triplet \(.*\))$/\1/p' "$toolchain")
	install_packages "g++-${triplet//_/-}"
fi
sysroot=$(fetch_sysroot "$arch")
# CMake remembers paths into the sysroot, which moves when the list of libraries changes.
grep -qs "^CMAKE_SYSROOT:.*=$sysroot\$" "build/$arch/CMakeCache.txt" || rm -rf "build/$arch"

configure "$arch" -DCMAKE_TOOLCHAIN_FILE="$PWD/$toolchain" -DCMAKE_SYSROOT="$sysroot" \
	-DKMEM_STATIC=ON -DKMEM_RECORDER_ONLY="$recorder_only"
compile "$arch" programs

size=$(stat -c %s "build/$arch/bin/kmem-archive")
say "build/$arch/bin/kmem-archive is $size bytes"
budget=5
[[ $arch != armhf ]] || budget=3
((size <= budget * 1000000)) || die "kmem-archive for $arch is over its budget of $budget MB"
