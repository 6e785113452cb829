# Every library comes from the system; CMake downloads nothing.
if(KMEM_STATIC)
  set(CMAKE_FIND_LIBRARY_SUFFIXES .a)
endif()

find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)
find_package(Boost 1.81 REQUIRED)
find_package(nlohmann_json 3.9 REQUIRED)
# By its header: the name of its CMake target differs between its releases.
find_path(UTFCPP_INCLUDE_DIR utf8.h PATH_SUFFIXES utf8cpp utfcpp REQUIRED)
pkg_check_modules(zstd REQUIRED IMPORTED_TARGET libzstd)
pkg_check_modules(zlib REQUIRED IMPORTED_TARGET zlib)
pkg_check_modules(archive REQUIRED IMPORTED_TARGET libarchive)
pkg_check_modules(elf REQUIRED IMPORTED_TARGET libelf)

include(${CMAKE_CURRENT_LIST_DIR}/Bpf.cmake)

if(NOT KMEM_RECORDER_ONLY)
  pkg_check_modules(dw REQUIRED IMPORTED_TARGET libdw)
  pkg_check_modules(capstone REQUIRED IMPORTED_TARGET capstone)
  pkg_check_modules(sqlite REQUIRED IMPORTED_TARGET sqlite3)
endif()

if(KMEM_STATIC)
  include(${CMAKE_CURRENT_LIST_DIR}/Static.cmake)
else()
  find_package(fmt REQUIRED)
endif()
