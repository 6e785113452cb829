kmem_library(io PUBLIC kmem::format PRIVATE PkgConfig::archive PkgConfig::zlib PkgConfig::zstd)
target_include_directories(kmem_io SYSTEM PRIVATE ${UTFCPP_INCLUDE_DIR})
target_compile_definitions(kmem_io PRIVATE $<$<BOOL:${KMEM_STATIC}>:KMEM_STATIC>)
