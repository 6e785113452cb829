# The libraries that read and write captures, for find_package(kmem) and pkg-config.
include(CMakePackageConfigHelpers)

foreach(library format io reader writer)
  set_target_properties(kmem_${library} PROPERTIES EXPORT_NAME ${library})
  target_compile_features(kmem_${library} INTERFACE cxx_std_20)
  install(TARGETS kmem_${library} EXPORT kmem INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
endforeach()

# The public headers are these, and those that they include.
set(pending format/scan.h format/version.h io/output_file.h reader/capture.h writer/capture_writer.h)
set(public_headers "")
while(pending)
  list(POP_FRONT pending header)
  if(NOT header IN_LIST public_headers)
    list(APPEND public_headers ${header})
    get_filename_component(folder ${header} DIRECTORY)
    install(FILES ${header} DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/kmem/${folder})
    file(STRINGS ${header} included REGEX "^#include \"kmem/")
    list(TRANSFORM included REPLACE "^#include \"kmem/([^\"]+)\".*" "\\1")
    list(APPEND pending ${included})
  endif()
endwhile()
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${public_headers})

set(cmake_folder ${CMAKE_INSTALL_LIBDIR}/cmake/kmem)
install(EXPORT kmem NAMESPACE kmem:: FILE kmem-targets.cmake DESTINATION ${cmake_folder})
write_basic_package_version_file(kmem-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES cmake/kmem-config.cmake ${PROJECT_BINARY_DIR}/kmem-config-version.cmake
        DESTINATION ${cmake_folder})

# Relative to the .pc file, so that it is right under any --prefix.
file(RELATIVE_PATH pkgconfig_to_include ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig
     ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/kmem.pc.in kmem.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/kmem.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
