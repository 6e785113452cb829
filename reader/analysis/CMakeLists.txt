# The engine is apart from the views because `kmem-archive top` runs it on the target.
kmem_library(analysis PUBLIC kmem::reader kmem::elf Boost::headers)
if(NOT KMEM_RECORDER_ONLY)
  kmem_library(views SOURCES views/*.cc PUBLIC kmem::analysis PRIVATE kmem::dwarf kmem::disasm)
endif()
