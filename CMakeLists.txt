cmake_minimum_required(VERSION 3.20)
project(kmem-archive VERSION 1.0.0 LANGUAGES CXX
        DESCRIPTION "Record Linux kernel memory events into one file, and explain them anywhere")

option(KMEM_RECORDER_ONLY "Build kmem-archive alone, without Capstone or libdw" OFF)
set(KMEM_BPF AUTO CACHE STRING "Build the BPF backend: ON, OFF, or AUTO for x86-64 and arm64")
option(KMEM_STATIC "Link static, stripped programs" OFF)
option(KMEM_SANITIZE "Build with ASan and UBSan, and with Clang the fuzzers too" OFF)
option(KMEM_TESTS "Build the tests, where GoogleTest is installed" ON)
option(KMEM_WERROR "Treat compiler warnings as errors" OFF)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()

include(GNUInstallDirs)
include(cmake/Targets.cmake)
include(cmake/Dependencies.cmake)

add_subdirectory(format)
add_subdirectory(io)
add_subdirectory(symbolizer)
add_subdirectory(writer)
add_subdirectory(reader)
add_subdirectory(analysis)
add_subdirectory(cli)

include(cmake/Install.cmake)

if(KMEM_TESTS AND NOT KMEM_RECORDER_ONLY AND NOT KMEM_STATIC)
  enable_testing()
  add_subdirectory(tests)
endif()
