#include <fmt/core.h>

#include "kmem/analysis/views/stat.h"
#include "kmem/cli/report/memory_options.h"
#include "kmem/cli/report/view.h"
#include "kmem/format/text.h"

namespace kmem {
namespace {

enum class StatTable { kCallers, kAddresses };

// The allocator and the table that had been named last when an option came. What had not been
// named stands for both.
struct StatPlace {
  std::optional<Kind> kind;
  std::optional<StatTable> table;

  bool Covers(StatTable other) const { return table.value_or(other) == other; }
  bool Covers(Kind other) const { return kind.value_or(other) == other; }
};

class StatCommand : public View {
  void DeclareOwn(Options& options) override {
    const auto name = [&options](const std::string& flag, const std::string& help, bool& named,
                                 auto& last, auto which) {
      options.Each(flag, "", help, [&named, &last, which](const std::string& /*value*/) {
        named = true;
        last = which;
      });
    };
    for (const KindInfo& info : kKinds) {
      name(fmt::format("--{}", info.key), fmt::format("Show the {} allocator", info.key),
           named_[info.kind], place_.kind, info.kind);
    }
    name("--caller", "Show the table by call site", callers_, place_.table, StatTable::kCallers);
    name("--alloc", "Show the table by pointer or page", addresses_, place_.table,
         StatTable::kAddresses);
    DeclareDimensions(options, "Show one table with a row for each combination", options_.rows.by);
    options.Each("-s,--sort", "KEYS",
                 fmt::format("Sort the table named last, largest first. Slab: {}. Page: {}",
                             StatSortKeyNames(Kind::kSlab), StatSortKeyNames(Kind::kPage)),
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
    options_.kinds = KindSet::None();
    for (const KindInfo& info : kKinds) {
      if (named_[info.kind]) options_.kinds.Add(info.kind);
      options_.tables[info.kind] = {TableOptions(info.kind, StatTable::kCallers),
                                    TableOptions(info.kind, StatTable::kAddresses)};
    }
    if (options_.kinds.empty()) options_.kinds = {};
    for (const auto& [place, keys] : sorts_) CheckSortKeys(place, keys);
    if (has_rows()) SettleRows();
    options_.orders = format() != OutputFormat::kCsv && !has_rows();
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

  bool has_rows() const { return !options_.rows.by.empty(); }

  // What came before any table was named is also for the table of --by.
  void SettleRows() {
    for (const auto& [place, keys] : sorts_) {
      if (place.table) continue;
      for (const std::string_view key : Split(keys, ','))
        options_.rows.sort.emplace_back(Trim(key));
    }
    for (const auto& [place, limit] : limits_) {
      if (!place.table) options_.rows.limit = limit;
    }
  }

  bool Shows(StatTable table) const {
    if (callers_ || addresses_) return table == StatTable::kCallers ? callers_ : addresses_;
    return !has_rows() && (table == StatTable::kCallers || format() == OutputFormat::kJson);
  }

  void CheckSortKeys(const StatPlace& place, const std::string& keys) const {
    for (const std::string_view key : Split(keys, ',')) {
      bool known = false;
      std::string choices;
      if (has_rows() && !place.table) {
        known = IsStatRowsSortKey(options_.rows.by, Trim(key));
        choices = "; with --by, give one of its dimensions, hit, bytes, frag, pingpong or waste";
      } else {
        for (const Kind kind : options_.kinds.List()) {
          if (!place.Covers(kind)) continue;
          known = known || FindStatSortKey(kind, key);
          choices += fmt::format("; --{} has {}", InfoOf(kind).key, StatSortKeyNames(kind));
        }
      }
      if (!known) throw UsageError(fmt::format("--sort: '{}' is not a key{}", key, choices));
    }
  }

  std::optional<StatTableOptions> TableOptions(Kind kind, StatTable table) const {
    if (!Shows(table)) return std::nullopt;
    StatTableOptions choice;
    for (const auto& [place, keys] : sorts_) {
      if (!place.Covers(kind) || !place.Covers(table)) continue;
      for (const std::string_view name : Split(keys, ',')) {
        if (const auto key = FindStatSortKey(kind, name)) choice.sort.push_back(*key);
      }
    }
    // As in perf kmem, a limit also serves the other allocator, unless that has its own.
    std::optional<uint64_t> shared_limit;
    for (const auto& [place, limit] : limits_) {
      if (place.Covers(table)) (place.Covers(kind) ? choice.limit : shared_limit) = limit;
    }
    if (!choice.limit) choice.limit = shared_limit;
    return choice;
  }

  PerKind<bool> named_;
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
     "kmem-report stat --by module,cpu --json capture.kmem"});

}  // namespace
}  // namespace kmem
