#pragma once

namespace kmem {

// What the allocations in one row have in common.
enum class GroupBy { kSite, kFunction, kStack, kCache, kModule, kTask };

}  // namespace kmem
