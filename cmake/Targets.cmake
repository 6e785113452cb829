set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

# Captures pass 2 GiB on 32-bit targets too.
add_compile_definitions(_FILE_OFFSET_BITS=64)
add_compile_options(-Wall -Wextra -Wshadow -Wno-missing-field-initializers -Wno-psabi
                    -ffunction-sections -fdata-sections $<$<BOOL:${KMEM_WERROR}>:-Werror>)
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  # GCC 12 raises these inside std::string and std::variant (GCC bugs 105329 and 80635).
  add_compile_options(-Wno-restrict -Wno-maybe-uninitialized)
endif()
if(CMAKE_CXX_BYTE_ORDER STREQUAL BIG_ENDIAN)
  add_compile_options("SHELL:-include \"${CMAKE_CURRENT_LIST_DIR}/big_endian_compare.h\"")
endif()
add_link_options(-Wl,--gc-sections)

if(CMAKE_UNITY_BUILD)
  set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)  # One file for each target.
  # Unity files include by absolute path, which __FILE__ would carry into the compiler cache's key.
  add_compile_options(-ffile-prefix-map=${PROJECT_SOURCE_DIR}/=)
  # GCC takes a source file that is included for a header, where anonymous namespaces are a fault.
  add_compile_options($<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)
endif()

if(KMEM_SANITIZE)
  set(CMAKE_CXX_FLAGS_RELEASE "-O1 -g1 -fno-omit-frame-pointer -D_GLIBCXX_ASSERTIONS")
  add_compile_options(-fsanitize=address,undefined -fno-sanitize-recover=all
                      $<$<CXX_COMPILER_ID:Clang>:-fsanitize=fuzzer-no-link>)
  add_link_options(-fsanitize=address,undefined)
endif()

# kmem_library(NAME [SOURCES glob...] [PUBLIC library...] [PRIVATE library...])
#
# Makes kmem::NAME from the current folder. Its headers appear as "kmem/FOLDER/..." in an include
# directory of their own, so that a target sees only the folders that it names.
function(kmem_library name)
  cmake_parse_arguments(arg "" "" "SOURCES;PUBLIC;PRIVATE" ${ARGN})
  if(NOT arg_SOURCES)
    set(arg_SOURCES *.cc)
  endif()
  file(GLOB sources CONFIGURE_DEPENDS ${arg_SOURCES})
  file(RELATIVE_PATH folder ${PROJECT_SOURCE_DIR} ${CMAKE_CURRENT_SOURCE_DIR})
  string(REGEX REPLACE "/.*" "" top ${folder})
  set(include ${PROJECT_BINARY_DIR}/include/${top})
  file(MAKE_DIRECTORY ${include}/kmem)
  file(CREATE_LINK ${PROJECT_SOURCE_DIR}/${top} ${include}/kmem/${top} SYMBOLIC)

  # Users of the installed libraries do not need these.
  list(TRANSFORM arg_PRIVATE REPLACE "^(Boost|nlohmann_json)::.*" "$<BUILD_INTERFACE:\\0>")

  add_library(kmem_${name} STATIC ${sources})
  target_include_directories(kmem_${name} PUBLIC $<BUILD_INTERFACE:${include}>)
  target_link_libraries(kmem_${name} PUBLIC ${arg_PUBLIC} PRIVATE ${arg_PRIVATE} fmt::fmt)
  add_library(kmem::${name} ALIAS kmem_${name})
endfunction()
