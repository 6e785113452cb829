# A project of its own, built against the installed libraries:
#   cmake -S examples -B /tmp/examples -DCMAKE_PREFIX_PATH=PREFIX && cmake --build /tmp/examples
cmake_minimum_required(VERSION 3.20)
project(kmem-examples CXX)

find_package(kmem 1 REQUIRED)

add_executable(read_capture read_capture.cc)
target_link_libraries(read_capture PRIVATE kmem::reader)

add_executable(write_capture write_capture.cc)
target_link_libraries(write_capture PRIVATE kmem::writer)
