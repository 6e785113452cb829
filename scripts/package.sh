# shellcheck shell=bash
# ./dev package [--check] [ARCH...]: the .deb, and a static tarball for each ARCH.

check=false
if [[ ${1-} == --check ]]; then
	check=true
	shift
fi

out=$PWD/build/packages
need package
./dev build
rm -rf "$out"
cpack --config build/native/CPackConfig.cmake -B "$out"

version=$(sed -n 's/^CMAKE_PROJECT_VERSION:STATIC=//p' build/native/CMakeCache.txt)
for arch; do
	./dev cross "$arch"
	compile "$arch" installed
	cpack --config "build/$arch/CPackConfig.cmake" -B "$out" \
		-D CPACK_PACKAGE_FILE_NAME="kmem-archive-$version-$arch"
done
rm -r "$out/_CPack_Packages"

if $check; then
	need test
	"$PYTHON" -m pytest tests/package
fi
