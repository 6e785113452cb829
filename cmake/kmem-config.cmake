# find_package(kmem) gives kmem::reader, kmem::writer, kmem::io and kmem::format.
include(CMakeFindDependencyMacro)
find_dependency(fmt)
find_dependency(PkgConfig)
find_dependency(Threads)
pkg_check_modules(archive REQUIRED QUIET IMPORTED_TARGET libarchive)
pkg_check_modules(zlib REQUIRED QUIET IMPORTED_TARGET zlib)
pkg_check_modules(zstd REQUIRED QUIET IMPORTED_TARGET libzstd)
include(${CMAKE_CURRENT_LIST_DIR}/kmem-targets.cmake)
