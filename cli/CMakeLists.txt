kmem_library(render SOURCES render/*.cc PUBLIC kmem::query)
target_include_directories(kmem_render SYSTEM PRIVATE ${UTFCPP_INCLUDE_DIR})
kmem_library(cli SOURCES common/*.cc PUBLIC kmem::render kmem::import kmem::objects)

# Commands register themselves, so their files are objects and not a library.
function(kmem_program name folder)
  kmem_sources(sources ${folder}/*.cc)
  list(FILTER sources EXCLUDE REGEX "/main\\.cc$")
  add_library(${name}-commands OBJECT ${sources})
  target_link_libraries(${name}-commands PUBLIC kmem::cli fmt::fmt ${ARGN})
  add_executable(${name} ${folder}/main.cc)
  target_link_libraries(${name} PRIVATE ${name}-commands)
  install(TARGETS ${name})
endfunction()

kmem_program(kmem-archive archive kmem::live)
if(KMEM_STATIC)
  # For the recorder's budget. Draining, decoding, encoding and pairing stay at -O2.
  foreach(target static_fmt kmem_io kmem_elf kmem_import kmem_objects kmem_reader kmem_names
                 kmem_census kmem_query kmem_render kmem_cli kmem-archive-commands)
    target_compile_options(${target} PRIVATE -Os)
  endforeach()
endif()
if(KMEM_STATIC AND CMAKE_SYSTEM_PROCESSOR STREQUAL ppc64le)
  # Its code is the largest, so the rest goes without padded jumps and duplicated blocks.
  target_compile_options(kmem_lifetimes PRIVATE -Os)
  foreach(target kmem_format kmem_writer kmem_decode kmem_live)
    target_compile_options(${target} PRIVATE -falign-jumps=4 -freorder-blocks-algorithm=simple)
  endforeach()
endif()
if(NOT KMEM_RECORDER_ONLY)
  kmem_library(export SOURCES export/*.cc PUBLIC kmem::render kmem::views
               PRIVATE PkgConfig::sqlite)
  find_path(PROTOZERO_INCLUDE_DIR protozero/pbf_writer.hpp REQUIRED)
  target_include_directories(kmem_export SYSTEM PRIVATE ${PROTOZERO_INCLUDE_DIR})
  include(export/embed.cmake)
  kmem_embed_page(kmem_export)
  kmem_program(kmem-report report kmem::views kmem::export ${CMAKE_DL_LIBS})
endif()
