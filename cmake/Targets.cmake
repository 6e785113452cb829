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

set(KMEM_APART "" CACHE STRING
    "In a unity build, compile the files that match this alone, so that editing them is quick")

# kmem_sources(VARIABLE glob...)
function(kmem_sources variable)
  file(GLOB sources CONFIGURE_DEPENDS ${ARGN})
  set(${variable} ${sources} PARENT_SCOPE)
  if(KMEM_APART)
    list(FILTER sources INCLUDE REGEX "${KMEM_APART}")
    set_source_files_properties(${sources} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
  endif()
endfunction()

# kmem_library(NAME [FOLDER folder | SOURCES glob...] [PUBLIC library...] [PRIVATE library...])
#
# Makes kmem::NAME from the current folder, or from FOLDER in it. That folder's headers appear as
# "kmem/PATH/..." in an include directory of their own, so that a target sees only the folders
# that it names.
function(kmem_library name)
  cmake_parse_arguments(arg "" "FOLDER" "SOURCES;PUBLIC;PRIVATE" ${ARGN})
  file(RELATIVE_PATH visible ${PROJECT_SOURCE_DIR} ${CMAKE_CURRENT_SOURCE_DIR})
  if(arg_FOLDER)
    string(APPEND visible /${arg_FOLDER})
    set(arg_SOURCES ${arg_FOLDER}/*.cc)
  elseif(NOT arg_SOURCES)
    set(arg_SOURCES *.cc)
  endif()
  kmem_sources(sources ${arg_SOURCES})
  string(REPLACE / - include ${visible})
  set(include ${PROJECT_BINARY_DIR}/include/${include})
  get_filename_component(parent ${include}/kmem/${visible} DIRECTORY)
  file(MAKE_DIRECTORY ${parent})
  file(CREATE_LINK ${PROJECT_SOURCE_DIR}/${visible} ${include}/kmem/${visible} SYMBOLIC)

  # Users of the installed libraries do not need these.
  list(TRANSFORM arg_PRIVATE REPLACE "^(Boost|nlohmann_json)::.*" "$<BUILD_INTERFACE:\\0>")

  add_library(kmem_${name} STATIC ${sources})
  target_include_directories(kmem_${name} PUBLIC $<BUILD_INTERFACE:${include}>)
  target_link_libraries(kmem_${name} PUBLIC ${arg_PUBLIC} PRIVATE ${arg_PRIVATE} fmt::fmt)
  add_library(kmem::${name} ALIAS kmem_${name})
endfunction()
