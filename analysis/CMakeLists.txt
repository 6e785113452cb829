# Each folder sees only those above it here. `kmem-archive top` runs the engine on the target, so
# only the views may need DWARF or a disassembler.
kmem_library(names FOLDER names PUBLIC kmem::reader kmem::elf Boost::headers)
kmem_library(lifetimes FOLDER lifetimes PUBLIC kmem::names)
kmem_library(samples FOLDER samples PUBLIC kmem::lifetimes)
kmem_library(census FOLDER census PUBLIC kmem::samples)
kmem_library(query FOLDER query PUBLIC kmem::census)
if(NOT KMEM_RECORDER_ONLY)
  kmem_library(views FOLDER views PUBLIC kmem::query PRIVATE kmem::dwarf kmem::disasm)
endif()
