# Programs that need nothing on the target.
add_link_options(-static -s)

# Only what tar and the xz and zstd filters need. `pkg-config --static` would add libxml2,
# ICU and more, so a call that drags them in fails to link instead of adding 30 MB.
target_link_libraries(PkgConfig::archive INTERFACE PkgConfig::zstd lzma z)
target_link_libraries(PkgConfig::elf INTERFACE z)
if(NOT KMEM_RECORDER_ONLY)
  target_link_libraries(PkgConfig::dw INTERFACE PkgConfig::elf lzma bz2)
endif()
# 32-bit MIPS and PowerPC have no 64-bit atomic instructions.
string(APPEND CMAKE_CXX_STANDARD_LIBRARIES " -latomic")

# Debian has no libfmt.a.
add_library(static_fmt STATIC ${CMAKE_CURRENT_LIST_DIR}/static_fmt.cc)
add_library(fmt::fmt ALIAS static_fmt)
# We never format by locale, and std::locale is large.
target_compile_definitions(static_fmt PUBLIC "FMT_STATIC_THOUSANDS_SEPARATOR=','")
