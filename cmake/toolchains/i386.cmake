set(triplet i686-linux-gnu)
set(CMAKE_SYSTEM_PROCESSOR i386)
include(${CMAKE_CURRENT_LIST_DIR}/debian.cmake)
