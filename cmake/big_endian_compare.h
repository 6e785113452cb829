// Included ahead of every source file on big-endian hosts.
//
// There, libstdc++ 12 orders two vectors of unsigned integers with memcmp, but passes it the count
// of elements for the count of bytes, so that a std::map merges keys that differ. This takes those
// types off that path.
#pragma once

#include <version>

#if _GLIBCXX_RELEASE >= 11 && _GLIBCXX_RELEASE <= 13
#include <bits/cpp_type_traits.h>

#define KMEM_COMPARE_BY_VALUE(Type)             \
  template <>                                   \
  struct std::__is_memcmp_ordered<Type, true> { \
    static const bool __value = false;          \
  }
KMEM_COMPARE_BY_VALUE(unsigned short);
KMEM_COMPARE_BY_VALUE(unsigned int);
KMEM_COMPARE_BY_VALUE(unsigned long);
KMEM_COMPARE_BY_VALUE(unsigned long long);
#undef KMEM_COMPARE_BY_VALUE
#endif
