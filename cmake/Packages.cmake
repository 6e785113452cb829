# `cpack` makes a tarball of a static build, and a .deb of any other.
set(CPACK_PACKAGE_CONTACT "The kmem-archive developers" CACHE STRING "The package's maintainer")
set(CPACK_VERBATIM_VARIABLES ON)

if(KMEM_STATIC)
  set(CPACK_GENERATOR TGZ)
else()
  set(CPACK_GENERATOR DEB)
  set(CPACK_STRIP_FILES ON)
  set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
  set(CPACK_DEBIAN_PACKAGE_SECTION devel)
  set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
  set(CPACK_DEBIAN_PACKAGE_SUGGESTS "libarchive-dev, libfmt-dev, libzstd-dev, zlib1g-dev")
  set(CPACK_DEBIAN_PACKAGE_DESCRIPTION
      "kmem-archive records slab and page allocations with the symbols, flag names and page
layout that explain them. kmem-report reads that file on any other machine.")
endif()
include(CPack)
