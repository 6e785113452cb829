#pragma once

#include <string_view>

namespace kmem {

// The files of cli/export/page/, which CMake embeds.
struct HtmlAsset {
  std::string_view text;
  std::string_view sha256;  // In hex.
};

extern const HtmlAsset kHtmlStyle;
extern const HtmlAsset kHtmlScript;

}  // namespace kmem
