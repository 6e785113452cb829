#include <fmt/core.h>

#include <algorithm>

#include "kmem/analysis/views/pfn.h"
#include "kmem/cli/report/view.h"
#include "kmem/format/text.h"

namespace kmem {
namespace {

// The kernel prints pointers without "0x". Digits alone are decimal, unless a leading zero shows
// that they are such a pointer.
std::optional<uint64_t> ParsePageValue(std::string_view text) {
  const std::optional<uint64_t> number = ParseNumber(text);
  return number && !text.starts_with('0') ? number : ParseHex(text);
}

class PfnCommand : public View {
  void DeclareOwn(Options& options) override {
    const auto declare = [&](const char* flag, const char* help, PageName name) {
      options.Each(flag, "", help, [this, name](const std::string& /*value*/) {
        if (options_.given_as.value_or(name) != name) {
          throw UsageError("give only one of --pfn, --page and --phys");
        }
        options_.given_as = name;
      });
    };
    declare("--pfn", "VALUE is a page frame number", PageName::kPfn);
    declare("--page", "VALUE is the address of a struct page", PageName::kStructPage);
    declare("--phys", "VALUE is a physical address", PageName::kPhysical);
  }

  int Run(const std::vector<std::string>& operands) override {
    // The value may come before the files or after them.
    std::vector<std::string> files = operands;
    if (!files.empty() && !ParsePageValue(files.back())) {
      std::rotate(files.begin(), files.begin() + 1, files.end());
    }
    const std::optional<uint64_t> value =
        files.empty() ? std::nullopt : ParsePageValue(files.back());
    if (!value) {
      throw UsageError(fmt::format(
          "{}; the last operand must be a pfn, a struct page address or a physical address",
          operands.empty() ? "no VALUE" : "'" + operands.back() + "' is not a number"));
    }
    options_.value = *value;
    files.pop_back();
    return View::Run(files);
  }

  int Show(Replay& replay) override { return Print(MakePfnReport(replay, options_), replay); }

  PfnOptions options_;
};

const bool kPfnRegistered = Register<PfnCommand>(
    {"pfn", 100, "[FILE...] VALUE",
     "Convert among pfn, struct page and physical address, and list the page's history",
     "kmem-report pfn capture.kmem 0x6935\n"
     "kmem-report pfn capture.kmem fffff3fe401a4d40\n"
     "kmem-report pfn capture.kmem --phys 0x6935abc"});

}  // namespace
}  // namespace kmem
