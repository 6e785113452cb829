# Sets KMEM_HAS_BPF from KMEM_BPF and what is installed.
set(KMEM_HAS_BPF OFF)
if(KMEM_BPF STREQUAL AUTO AND NOT CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|aarch64)$")
  # The recorder would not choose it there, and it takes half a megabyte.
elseif(KMEM_BPF)
  pkg_check_modules(bpf IMPORTED_TARGET libbpf>=1.0)
  find_program(KMEM_BPF_CLANG NAMES clang-14 clang)
  find_program(KMEM_BPF_STRIP NAMES llvm-strip-14 llvm-strip)
  if(bpf_FOUND AND KMEM_BPF_CLANG AND KMEM_BPF_STRIP AND CMAKE_SIZEOF_VOID_P EQUAL 8)
    set(KMEM_HAS_BPF ON)
  else()
    set(reason "The BPF backend needs a 64-bit target, libbpf 1.0, Clang and llvm-strip")
    if(NOT KMEM_BPF STREQUAL AUTO)
      message(FATAL_ERROR "${reason}")
    endif()
    message(STATUS "${reason}, so it is left out")
  endif()
endif()

# Compiles the programs of writer/live/bpf/kernel into `target`.
function(kmem_embed_bpf target)
  set(folder ${PROJECT_SOURCE_DIR}/writer/live/bpf)
  file(GLOB inputs CONFIGURE_DEPENDS ${folder}/kernel/* ${folder}/layout.h ${folder}/embed.cmake)
  set(machine bpfel)
  if(CMAKE_CXX_BYTE_ORDER STREQUAL BIG_ENDIAN)
    set(machine bpfeb)
  endif()
  set(includes ${bpf_INCLUDE_DIRS} ${CMAKE_SYSROOT}/usr/include/${CMAKE_LIBRARY_ARCHITECTURE}
               ${CMAKE_SYSROOT}/usr/include)
  list(TRANSFORM includes PREPEND -idirafter)
  # libbpf learns of the maps from BTF, which takes -g. Verifiers before Linux 6.7 refuse a loop
  # that does not end in a jump.
  add_custom_command(
    OUTPUT bpf_object.cc BYPRODUCTS bpf_object.o DEPENDS ${inputs} VERBATIM
    COMMAND ${KMEM_BPF_CLANG} --target=${machine} -mcpu=v2 -O2 -g -Wall -nostdlibinc ${includes}
            -mllvm -disable-block-placement -ffile-prefix-map=${PROJECT_SOURCE_DIR}/=
            -c ${folder}/kernel/programs.c -o bpf_object.o
    COMMAND ${KMEM_BPF_STRIP} -g -R .BTF.ext -R .rel.BTF.ext bpf_object.o
    COMMAND ${CMAKE_COMMAND} -DOBJECT=bpf_object.o -DSOURCE=bpf_object.cc -P ${folder}/embed.cmake)
  set_source_files_properties(bpf_object.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
  target_sources(${target} PRIVATE bpf_object.cc)
  target_link_libraries(${target} PRIVATE PkgConfig::bpf PkgConfig::elf)
endfunction()
