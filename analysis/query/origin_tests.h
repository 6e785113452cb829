#pragma once

#include <string>
#include <string_view>

#include "kmem/analysis/lifetimes/filter.h"

// From one value of a filter option, as people type or paste it, to a test of origins. Each throws
// UsageError for a value that can match nothing.
namespace kmem {

OriginTest ParseKindTest(std::string_view value);
OriginTest ParseSiteTest(std::string_view value);
OriginTest ParseModuleTest(std::string_view value);
OriginTest ParseOwnerTest(std::string_view value);
OriginTest ParseOwnerModuleTest(std::string_view value);
OriginTest ParseCacheTest(std::string_view value);
OriginTest ParseOrderTest(std::string_view value);
OriginTest ParseGfpTest(std::string_view value);
OriginTest ParseMigrateTypeTest(std::string_view value);

struct SitePattern {
  std::string place;   // As Site::Text or Site::Function spell it.
  std::string module;  // Empty for any.
};
// "name+0x1A/0x40 [module]", also with what a trace or a stack dump has before it.
SitePattern ParseSitePattern(std::string_view text);

// "snd_hda" for "snd-hda", "[snd_hda]" and "snd-hda.ko".
std::string ModulePattern(std::string_view text);

}  // namespace kmem
