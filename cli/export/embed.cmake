# Sets `variable` to the files joined, and `variable`_sha256 to its hash. The scripts become one
# module, so their imports of each other go; those are for people and for ESLint.
function(kmem_read_page variable)
  set(joined "")
  foreach(path ${ARGN})
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${path})
    file(READ ${path} text)
    string(REGEX REPLACE "import {[^}]*} from '[^']*';\n" "" text "${text}")
    string(APPEND joined "${text}")
  endforeach()
  string(SHA256 hash "${joined}")
  set(${variable} "${joined}" PARENT_SCOPE)
  set(${variable}_sha256 ${hash} PARENT_SCOPE)
endfunction()

# Compiles the HTML report's style and script into `target`.
function(kmem_embed_page target)
  set(page ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/page)
  file(GLOB styles CONFIGURE_DEPENDS ${page}/*.css)
  file(GLOB scripts CONFIGURE_DEPENDS ${page}/*.js)
  # Only main.js uses the others while it is loaded.
  list(REMOVE_ITEM scripts ${page}/main.js)
  kmem_read_page(style ${styles})
  kmem_read_page(script ${scripts} ${page}/main.js)
  configure_file(${CMAKE_CURRENT_FUNCTION_LIST_DIR}/html_assets.cc.in html_assets.cc @ONLY)
  target_sources(${target} PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/html_assets.cc)
endfunction()
