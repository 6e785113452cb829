set(triplet mips64el-linux-gnuabi64)
set(CMAKE_SYSTEM_PROCESSOR mips64el)
include(${CMAKE_CURRENT_LIST_DIR}/debian.cmake)
