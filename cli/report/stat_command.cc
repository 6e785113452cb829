#include <fmt/core.h>

#include "kmem/analysis/views/stat.h"
#include "kmem/cli/report/view.h"
#include "kmem/format/text.h"

namespace kmem {
namespace {

enum class StatTable { kCallers, kAddresses };

// The allocator and the table that had been named last when an option came. What had not been
// named stands for both.
struct StatPlace {
  std::optional<Allocator> allocator;
  std::optional<StatTable> table;

  bool Covers(StatTable other) const { return table.value_or(other) == other; }
  bool Covers(Allocator other) const { return allocator.value_or(other) == other; }
};

class StatCommand : public View {
  void DeclareOwn(Options& options) override {
    const auto name = [&options](const char* flag, const char* help, bool& named, auto& last,
                                 auto which) {
      options.Each(flag, "", help, [&named, &last, which](const std::string& /*value*/) {
        named = true;
        last = which;
      });
    };
    name("--slab", "Show the slab allocator", slab_, place_.allocator, Allocator::kSlab);
    name("--page", "Show the page allocator", page_, place_.allocator, Allocator::kPage);
    name("--caller", "Show the table by call site", callers_, place_.table, StatTable::kCallers);
    name("--alloc", "Show the table by pointer or page", addresses_, place_.table,
         StatTable::kAddresses);
    options.Each(
        "-s,--sort", "KEYS",
        fmt::format("Sort the table named last, largest first. Slab: {}. Page: {}",
                    StatSortKeyNames(Allocator::kSlab), StatSortKeyNames(Allocator::kPage)),
        [this](const std::string& keys) { sorts_.emplace_back(place_, keys); });
    options.Each(
        "-l,--line", "N", "Keep the first N rows of the table named last",
        [this](const std::string& text) { limits_.emplace_back(place_, ParseLimit(text)); });
    options.Flag("--live", "List only what is outstanding at the end", options_.live);
    options.Flag("--raw-ip", "Show call sites as addresses", options_.raw_ip);
    options.Flag("-v,--verbose", "Show each call site's address too", options_.addresses_too);
    options.Flag("--lines", "Show source files and lines", options_.lines);
    options.Each("-f,--force", "", "Accepted as in perf kmem; it changes nothing",
                 [](const std::string& /*value*/) {});
  }

  // Wrong usage is reported before any file is opened.
  int Run(const std::vector<std::string>& operands) override {
    for (const auto& [place, keys] : sorts_) CheckSortKeys(place, keys);
    options_.slab = AllocatorOptions(Allocator::kSlab);
    options_.page = AllocatorOptions(Allocator::kPage);
    options_.orders = format() != OutputFormat::kCsv;
    constexpr size_t kRowsWhenNoTableIsNamed = 20;
    if (!callers_ && !addresses_) options_.text_rows = kRowsWhenNoTableIsNamed;
    return View::Run(operands);
  }

  int Show(Replay& replay) override { return Print(MakeStatReport(replay, options_), replay); }

  static uint64_t ParseLimit(const std::string& text) {
    if (text == "-1") return UINT64_MAX;  // As in perf kmem.
    const std::optional<uint64_t> limit = ParseDecimal(text);
    if (!limit) throw UsageError(fmt::format("--line: '{}' is not a number of rows", text));
    return *limit;
  }

  bool Shows(Allocator allocator) const {
    return (allocator == Allocator::kSlab ? slab_ : page_) || (!slab_ && !page_);
  }

  bool Shows(StatTable table) const {
    if (callers_ || addresses_) return table == StatTable::kCallers ? callers_ : addresses_;
    return table == StatTable::kCallers || format() == OutputFormat::kJson;
  }

  void CheckSortKeys(const StatPlace& place, const std::string& keys) const {
    for (const std::string_view key : Split(keys, ',')) {
      bool known = false;
      std::string choices;
      for (const Allocator allocator : {Allocator::kSlab, Allocator::kPage}) {
        if (!Shows(allocator) || !place.Covers(allocator)) continue;
        known = known || FindStatSortKey(allocator, key);
        choices += fmt::format("; {} has {}", allocator == Allocator::kSlab ? "--slab" : "--page",
                               StatSortKeyNames(allocator));
      }
      if (!known) throw UsageError(fmt::format("--sort: '{}' is not a key{}", key, choices));
    }
  }

  std::optional<StatAllocatorOptions> AllocatorOptions(Allocator allocator) const {
    if (!Shows(allocator)) return std::nullopt;
    return StatAllocatorOptions{TableOptions(allocator, StatTable::kCallers),
                                TableOptions(allocator, StatTable::kAddresses)};
  }

  std::optional<StatTableOptions> TableOptions(Allocator allocator, StatTable table) const {
    if (!Shows(table)) return std::nullopt;
    StatTableOptions choice;
    for (const auto& [place, keys] : sorts_) {
      if (!place.Covers(allocator) || !place.Covers(table)) continue;
      for (const std::string_view name : Split(keys, ',')) {
        if (const auto key = FindStatSortKey(allocator, name)) choice.sort.push_back(*key);
      }
    }
    // As in perf kmem, a limit also serves the other allocator, unless that has its own.
    std::optional<uint64_t> shared_limit;
    for (const auto& [place, limit] : limits_) {
      if (place.Covers(table)) (place.Covers(allocator) ? choice.limit : shared_limit) = limit;
    }
    if (!choice.limit) choice.limit = shared_limit;
    return choice;
  }

  bool slab_ = false;
  bool page_ = false;
  bool callers_ = false;
  bool addresses_ = false;
  StatPlace place_;
  std::vector<std::pair<StatPlace, std::string>> sorts_;
  std::vector<std::pair<StatPlace, uint64_t>> limits_;
  StatOptions options_;
};

const bool kStatRegistered = Register<StatCommand>(
    {"stat", 40, "[FILE...]", "Total allocations by call site, pointer and page, as perf kmem does",
     "kmem-report stat --slab --caller -s waste -l 20 capture.kmem\n"
     "kmem-report stat --page --caller --live capture.kmem\n"
     "kmem-report stat --json capture.kmem"});

}  // namespace
}  // namespace kmem
