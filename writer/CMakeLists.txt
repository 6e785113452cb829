kmem_library(writer PUBLIC kmem::format kmem::io PRIVATE PkgConfig::archive Boost::headers)
kmem_library(decode SOURCES decode/*.cc PUBLIC kmem::writer PRIVATE Boost::headers)
kmem_library(objects SOURCES objects/*.cc PUBLIC kmem::writer kmem::elf PRIVATE Boost::headers)
kmem_library(import SOURCES import/*.cc PUBLIC kmem::decode PRIVATE Boost::headers)
kmem_library(live SOURCES live/*.cc live/*/*.cc PUBLIC kmem::decode kmem::objects
             PRIVATE Threads::Threads Boost::headers)
