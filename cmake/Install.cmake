# What `cmake --install` and CPack put in place. The target `installed` builds all of it.
set(programs kmem-archive)
if(NOT KMEM_RECORDER_ONLY)
  list(APPEND programs kmem-report)
endif()
add_custom_target(programs DEPENDS ${programs})
add_custom_target(installed ALL DEPENDS programs)

# The programs write their own manuals, so a cross build needs CMAKE_CROSSCOMPILING_EMULATOR.
function(kmem_generate program option file destination)
  set(output ${PROJECT_BINARY_DIR}/${destination}/${file})
  file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/${destination})
  add_custom_command(OUTPUT ${output} COMMAND ${program} ${option} > ${output} DEPENDS ${program})
  target_sources(installed PRIVATE ${output})
  install(FILES ${output} DESTINATION ${CMAKE_INSTALL_DATADIR}/${destination})
endfunction()

if(CMAKE_CROSSCOMPILING AND NOT CMAKE_CROSSCOMPILING_EMULATOR)
  message(STATUS "Without an emulator, the man pages and completion are left out")
elseif(NOT KMEM_SANITIZE)
  foreach(program IN LISTS programs)
    kmem_generate(${program} --help-man ${program}.1 man/man1)
    kmem_generate(${program} --help-completion ${program} bash-completion/completions)
  endforeach()
endif()

install(FILES ${PROJECT_SOURCE_DIR}/packaging/kmem-archive.service DESTINATION lib/systemd/system)

if(NOT KMEM_RECORDER_ONLY AND NOT KMEM_STATIC)
  include(${CMAKE_CURRENT_LIST_DIR}/InstallLibraries.cmake)
endif()
include(${CMAKE_CURRENT_LIST_DIR}/Packages.cmake)
