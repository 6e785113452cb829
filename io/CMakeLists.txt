kmem_library(io PUBLIC kmem::format PRIVATE PkgConfig::archive PkgConfig::zlib)
