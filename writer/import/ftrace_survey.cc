#include "kmem/writer/import/ftrace_survey.h"

#include <algorithm>
#include <numeric>
#include <set>

#include "kmem/format/text.h"

namespace kmem {
namespace {

template <typename Key>
class Poll {
 public:
  void Vote(const Key& key) {
    ++total_;
    const uint64_t votes = ++votes_[key];
    if (votes <= most_) return;
    most_ = votes;
    leader_ = key;
  }
  const std::optional<Key>& leader() const { return leader_; }
  bool NearlyAllAgree() const { return most_ >= 3 && 4 * most_ >= 3 * total_; }
  uint64_t total() const { return total_; }

 private:
  std::map<Key, uint64_t> votes_;
  std::optional<Key> leader_;
  uint64_t most_ = 0;
  uint64_t total_ = 0;
};

// The kmem events of one origin.
class OriginSurvey {
 public:
  void Add(const TraceLine& entry, PrintedBody& body) {
    forms_.Vote(entry.header.form);
    if (!body.Split(entry)) return;
    field_names_[std::string(entry.event)].Vote(body.Names());
    AddPointer(body.Value("ptr"));
    AddPage(body);
  }

  uint64_t events() const { return forms_.total(); }

  void Conclude(TraceHabits& habits) const {
    habits.form = forms_.leader();
    for (const auto& [event, names] : field_names_) {
      if (names.NearlyAllAgree()) habits.field_names.emplace(event, *names.leader());
    }
    // Without padding, only a kernel in the top of the address space has addresses of one length,
    // and only if it puts no tag in them.
    if (const auto& usual = pointers_.leader();
        usual && (usual->first || (usual->second == 16 && top_bytes_.size() == 1))) {
      habits.pointer_digits = usual->second;
    }
    // The size of a struct page divides every offset into their array.
    const bool offsets = pfn_divisor_ >= 24 && pfn_divisor_ % 4 == 0 && offsets_possible_;
    habits.pfn_is_false = offsets || (pfn_divisor_ != 0 && addresses_possible_);
  }

 private:
  void AddPointer(std::string_view text) {
    const PointerSpelling spelling = SpellingOfPointer(text);
    if (!ParseHex(text) || spelling.digits.size() <= 2) return;
    pointers_.Vote({spelling.padded, spelling.digits.size()});
    if (spelling.digits.size() == 16) top_bytes_.insert(ParseHex(text).value_or(0) >> 56);
  }

  // Before Linux 4.1 the event holds the pointer. A tool takes mem_map for 0 or for the constant
  // in the format, and subtracts it in bytes. No such kernel prints the pfn in hex.
  void AddPage(const PrintedBody& body) {
    const std::string_view page_text = body.Value("page");
    const uint64_t page = ParseHex(page_text).value_or(0);
    const std::optional<uint64_t> pfn = ParseNumber(body.Value("pfn"));
    if (page == 0 || !pfn || SpellingOfPointer(page_text).padded) return;
    const bool decimal = ParseDecimal(body.Value("pfn")).has_value();
    constexpr uint64_t kLowestKernelAddress = uint64_t{1} << 30;
    addresses_possible_ &= page == *pfn && page >= kLowestKernelAddress && page % 4 == 0;
    offsets_possible_ &= decimal && page != *pfn && (page - *pfn) % (1 << 20) == 0;
    // A true pfn is a multiple of its block's size.
    const uint64_t order = ParseDecimal(body.Value("order")).value_or(0);
    pfn_divisor_ = std::gcd(pfn_divisor_, *pfn >> std::min<uint64_t>(order, 63));
  }

  Poll<TraceForm> forms_;
  std::map<std::string, Poll<std::string>> field_names_;
  Poll<std::pair<bool, size_t>> pointers_;
  std::set<uint64_t> top_bytes_;
  uint64_t pfn_divisor_ = 0;
  bool offsets_possible_ = true;
  bool addresses_possible_ = true;
};

bool IsQuotedPrintable(std::string_view text) {
  return text.find("call_site=3D") != std::string_view::npos ||
         text.find("bytes_req=3D") != std::string_view::npos ||
         text.find(" order=3D") != std::string_view::npos;
}

TraceHabits SurveyAtWidth(const InputFile& file, size_t wrap_width) {
  constexpr uint64_t kEnoughEvents = 4096;
  constexpr uint64_t kEnoughEntries = 50'000;
  TraceHabits habits;
  FtraceReader reader(file, wrap_width);
  TraceOrigins origins;
  std::map<size_t, OriginSurvey> surveys;
  PrintedBody body;
  uint64_t events = 0;
  uint64_t entries = 0;
  while (TextLine* line = reader.Next()) {
    if (events == kEnoughEvents || (events != 0 && entries > kEnoughEntries)) break;
    if ((!line->entry || line->entry->kmem) && IsQuotedPrintable(line->text)) {
      return {.quoted_printable = true};
    }
    if (line->entry) {
      ++entries;
      const size_t origin = origins.Place(*line);
      if (!line->entry->kmem || origin == origins.all().size()) continue;
      ++events;
      surveys[origin].Add(*line->entry, body);
    } else if (const std::optional<TraceTitle> title = ParseTraceTitle(line->text)) {
      origins.SeeTitle(*title);
    } else if (const std::optional<GraphSwitch> tasks = ParseGraphSwitch(line->text)) {
      habits.first_tasks.try_emplace(
          tasks->from.cpu, GraphTask{tasks->from.task.tid, std::string(tasks->from.comm)});
    }
  }
  habits.wrap_width = reader.wrap_width();
  const auto largest = std::max_element(
      surveys.begin(), surveys.end(),
      [](const auto& a, const auto& b) { return a.second.events() < b.second.events(); });
  if (largest != surveys.end()) {
    habits.origin = origins.all()[largest->first];
    largest->second.Conclude(habits);
  }
  if (origins.all().size() > 1) habits.first_tasks.clear();
  return habits;
}

}  // namespace

TraceHabits SurveyTrace(const InputFile& file) {
  const TraceHabits habits = SurveyAtWidth(file, 0);
  return habits.wrap_width != 0 ? SurveyAtWidth(file, habits.wrap_width) : habits;
}

PointerSpelling SpellingOfPointer(std::string_view text) {
  const bool padded = !text.starts_with("0x") && !text.starts_with("0X");
  return {padded, text.substr(padded ? 0 : 2)};
}

}  // namespace kmem
