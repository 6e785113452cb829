kmem_library(render SOURCES render/*.cc PUBLIC kmem::analysis)
kmem_library(cli SOURCES common/*.cc PUBLIC kmem::render kmem::import kmem::objects)

# Commands register themselves, so their files belong to the program and not to a library.
function(kmem_program name folder)
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.cc)
  add_executable(${name} ${sources})
  target_link_libraries(${name} PRIVATE kmem::cli fmt::fmt ${ARGN})
  install(TARGETS ${name})
endfunction()

kmem_program(kmem-archive archive kmem::live)
if(NOT KMEM_RECORDER_ONLY)
  kmem_library(export SOURCES export/*.cc PUBLIC kmem::render kmem::views)
  kmem_program(kmem-report report kmem::views kmem::export)
endif()
