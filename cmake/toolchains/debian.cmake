# Debian's cross compiler for ${triplet}, with libraries from -DCMAKE_SYSROOT=DIR, where DIR holds
# unpacked Debian packages. CMAKE_SYSTEM_PROCESSOR is QEMU's name for the architecture.
set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_CXX_COMPILER ${triplet}-g++)
find_program(CMAKE_CROSSCOMPILING_EMULATOR qemu-${CMAKE_SYSTEM_PROCESSOR})

string(REPLACE i686 i386 CMAKE_LIBRARY_ARCHITECTURE ${triplet})
set(sysroot_libraries ${CMAKE_SYSROOT}/usr/lib/${CMAKE_LIBRARY_ARCHITECTURE})
# Without -B, the sysroot's libc.a meets the compiler's own start files and crashes before main.
set(CMAKE_EXE_LINKER_FLAGS_INIT "-B${sysroot_libraries} -L${sysroot_libraries}")

set(ENV{PKG_CONFIG_SYSROOT_DIR} ${CMAKE_SYSROOT})
set(ENV{PKG_CONFIG_LIBDIR} ${sysroot_libraries}/pkgconfig:${CMAKE_SYSROOT}/usr/share/pkgconfig)
set(CMAKE_FIND_ROOT_PATH_MODE_PROGRAM NEVER)
set(CMAKE_FIND_ROOT_PATH_MODE_LIBRARY ONLY)
set(CMAKE_FIND_ROOT_PATH_MODE_INCLUDE ONLY)
set(CMAKE_FIND_ROOT_PATH_MODE_PACKAGE ONLY)
