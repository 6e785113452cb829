#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "kmem/analysis/query/report.h"

// How text and times go into the page's data.
namespace kmem {

// The page makes no markup of any text. These also show what would be invisible or reorder a line.
std::string HtmlName(std::string_view text);
std::string HtmlProse(std::string_view text);
// With every string in it as HtmlProse gives it.
Value HtmlValue(const Value& value);

// A time on the capture's clock, as digits: a number in JavaScript is exact for only 104 days.
Value HtmlTime(uint64_t time_ns);

}  // namespace kmem
