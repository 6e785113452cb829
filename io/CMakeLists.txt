kmem_library(io PUBLIC kmem::format PRIVATE PkgConfig::archive PkgConfig::zlib)
target_include_directories(kmem_io SYSTEM PRIVATE ${UTFCPP_INCLUDE_DIR})
