find_package(GTest QUIET)
if(NOT GTest_FOUND)
  message(STATUS "GoogleTest is not installed, so the tests are left out")
  return()
endif()

file(GLOB support_sources CONFIGURE_DEPENDS support/*.cc)
add_library(test_support STATIC ${support_sources})
target_include_directories(test_support PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_compile_options(test_support PRIVATE -O0)
target_link_libraries(test_support PUBLIC kmem::writer kmem::query fmt::fmt)

# One program for each folder. Optimising test bodies would triple their build time for nothing.
function(kmem_test folder)
  kmem_sources(sources ${folder}/*.cc)
  set(name ${folder}_test)
  add_executable(${name} ${sources})
  target_compile_options(${name} PRIVATE -O0)
  target_link_libraries(${name} PRIVATE GTest::gtest_main test_support ${ARGN})
  add_test(NAME ${name} COMMAND ${name} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
endfunction()

kmem_test(format kmem::format)
kmem_test(io kmem::io)
kmem_test(writer kmem::import kmem::live kmem::reader)
kmem_test(reader kmem::views kmem::writer)
kmem_test(analysis kmem::views kmem::writer)
kmem_test(cli kmem::cli kmem::export)

if(KMEM_SANITIZE AND CMAKE_CXX_COMPILER_ID STREQUAL Clang)
  add_subdirectory(fuzz)
endif()

# Only so that clang-tidy knows how to compile them. tests/package builds them as a user would.
add_library(examples OBJECT EXCLUDE_FROM_ALL ../examples/read_capture.cc ../examples/write_capture.cc)
set_target_properties(examples PROPERTIES UNITY_BUILD OFF)
target_link_libraries(examples PRIVATE kmem::reader kmem::writer)
