kmem_library(reader PUBLIC kmem::format kmem::io PRIVATE PkgConfig::archive Threads::Threads)
