# Sets `variable` to the named files of page/ joined, and `variable`_sha256 to its hash.
function(kmem_read_page variable)
  set(joined "")
  foreach(name ${ARGN})
    set(path ${CMAKE_CURRENT_FUNCTION_LIST_DIR}/page/${name})
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${path})
    file(READ ${path} text)
    string(APPEND joined "${text}")
  endforeach()
  string(SHA256 hash "${joined}")
  set(${variable} "${joined}" PARENT_SCOPE)
  set(${variable}_sha256 ${hash} PARENT_SCOPE)
endfunction()

# Compiles the HTML report's style and script into `target`.
function(kmem_embed_page target)
  kmem_read_page(style report.css)
  kmem_read_page(script common.js tables.js flame_graph.js timeline.js memory_map.js account.js
                 main.js)
  configure_file(${CMAKE_CURRENT_FUNCTION_LIST_DIR}/html_assets.cc.in html_assets.cc @ONLY)
  target_sources(${target} PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/html_assets.cc)
endfunction()
