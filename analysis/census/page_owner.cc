// mm/page_owner.c prints "Page allocated via order N, ...", a PFN line and a stack for each
// allocation. page_owner_sort puts "N times:" or "N times, M pages..." above each distinct one.
// show_stacks prints a stack and then "nr_base_pages: N".
#include "kmem/analysis/census/page_owner.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <bit>
#include <utility>

#include "kmem/analysis/census/balance.h"
#include "kmem/analysis/census/paste_marks.h"
#include "kmem/analysis/census/stack_line.h"
#include "kmem/analysis/census/text_kinds.h"
#include "kmem/analysis/names/owner_rule.h"
#include "kmem/format/text.h"

namespace kmem {
namespace {

constexpr size_t kMostPageOwnerStackBytes = size_t{16} << 10;
constexpr size_t kPageOwnerKeyBytes = size_t{24} << 20;
constexpr size_t kPageOwnerOwnerBytes = size_t{4} << 20;
constexpr size_t kPageOwnerEntryBytes = 100;  // What the table needs beside a key.

struct PageOwnerLine {
  enum What { kOther, kBroken, kAllocation, kPfn, kTimes, kBasePages, kRemark };

  What what = kOther;
  std::optional<uint64_t> number = std::nullopt;
  std::optional<uint64_t> pages = std::nullopt;
};

bool IsPageOwnerRemark(std::string_view line) {
  constexpr auto kRemarks = std::to_array<std::string_view>(
      {"Page has been migrated", "Charged ", "Slab cache page", "handle: ", "(null)"});
  return std::any_of(kRemarks.begin(), kRemarks.end(),
                     [&](std::string_view remark) { return line.starts_with(remark); });
}

PageOwnerLine ParsePageOwnerLine(std::string_view line) {
  constexpr uint64_t kLargestOrder = 40;
  if (TakeWords(line, "Page allocated via")) {
    if (!TakeWords(line, "order")) return {PageOwnerLine::kBroken};
    const std::string_view word = TakeWord(line);
    const std::optional<uint64_t> order = ParseDecimal(word.substr(0, word.find(',')));
    if (!order || *order > kLargestOrder) return {PageOwnerLine::kBroken};
    return {PageOwnerLine::kAllocation, order};
  }
  if (TakeWords(line, "PFN")) return {PageOwnerLine::kPfn, ParseNumber(TakeWord(line))};
  if (TakeWords(line, "nr_base_pages:")) {
    const std::optional<uint64_t> pages = ParseDecimal(line);
    return {pages ? PageOwnerLine::kBasePages : PageOwnerLine::kBroken, pages};
  }
  if (const std::optional<uint64_t> times = TakeDecimal(line)) {
    if (TakeWords(line, "times:") && line.empty()) return {PageOwnerLine::kTimes, times};
    const auto pages = TakeWords(line, "times,") ? TakeDecimal(line) : std::nullopt;
    if (pages && TakeWord(line).starts_with("pages")) return {PageOwnerLine::kTimes, times, pages};
    return {};
  }
  return {IsPageOwnerRemark(line) ? PageOwnerLine::kRemark : PageOwnerLine::kOther};
}

// Printable ASCII, with no mark or padding at its end. It has no early exit, and so is vectorized.
bool IsPlainPageOwnerLine(std::string_view line) {
  unsigned char odd = 0;
  for (const char c : line) odd |= static_cast<unsigned char>(c - ' ') >= 0x5f ? 1 : 0;
  return odd == 0 && !line.ends_with(' ') && WithoutPasteMarks(line).size() == line.size();
}

// " name+0x1a/0x40", which is most of a dump. It may have a module, and once had an address.
bool IsUsualPageOwnerFrame(std::string_view line) {
  static constexpr auto kInName = [] {
    std::array<bool, 256> table{};
    for (const char c : std::string_view("abcdefghijklmnopqrstuvwxyz0123456789_.")) {
      table.at(static_cast<unsigned char>(c)) = true;
    }
    return table;
  }();
  const auto skip = [&](std::string_view mark) {
    if (!line.starts_with(mark)) return false;
    size_t end = mark.size();
    while (end < line.size() && kInName[static_cast<unsigned char>(line[end])]) ++end;
    if (end == mark.size()) return false;
    line.remove_prefix(end);
    return true;
  };
  const bool has_name = skip(" ") || ((skip("[<") || skip(" [<") || skip("  [<")) && skip(">] "));
  return has_name && skip("+0x") && skip("/0x") && (line.empty() || (skip(" [") && line == "]"));
}

// The lines of one record that matter, if `text` starts with a plain one and another follows.
struct PlainPageOwnerRecord {
  std::string_view heading;
  std::string_view pfn;
  std::vector<std::string_view> frames;

  // Returns its length, or else 0.
  size_t Read(std::string_view text) {
    heading = pfn = {};
    frames.clear();
    for (size_t at = 0, end = 0; (end = text.find('\n', at)) != text.npos; at = end + 1) {
      std::string_view line = text.substr(at, end - at);
      if (line.ends_with('\r')) line.remove_suffix(1);
      if (IsUsualPageOwnerFrame(line)) {
        frames.push_back(line.substr(line.find_first_not_of(' ')));
      } else if (line.starts_with(kPageOwnerRecordStart)) {
        if (at != 0) return at;
        heading = line;
      } else if (!line.empty() && !TakeOther(line)) {
        return 0;
      }
      if (heading.empty()) return 0;
    }
    return 0;
  }

  bool TakeOther(std::string_view line) {
    if (line.starts_with("PFN ")) return std::exchange(pfn, line).empty();
    if (!IsPlainPageOwnerLine(line)) return false;
    if (line.starts_with(' ') || line.starts_with("[<")) {
      return ParseStackLine(frames.emplace_back(Trim(line))).has_value();
    }
    return IsPageOwnerRemark(line);
  }
};

}  // namespace

size_t PageOwnerTally::AddPlainRecords(std::string_view text) {
  PlainPageOwnerRecord record;
  size_t taken = 0;
  while (const size_t length = record.Read(text.substr(taken))) {
    if (!AddLine(record.heading)) break;
    if (!record.pfn.empty()) AddLine(record.pfn);
    for (const std::string_view frame : record.frames) AddFrame(frame);
    taken += length;
  }
  return taken;
}

void PageOwnerTally::AddFrame(std::string_view line) {
  if (key_.size() < kMostPageOwnerStackBytes) key_.append(line) += '\n';
}

bool PageOwnerTally::AddLine(std::string_view line) {
  const PageOwnerLine parsed = ParsePageOwnerLine(line);
  const uint64_t number = parsed.number.value_or(0);
  switch (parsed.what) {
    case PageOwnerLine::kTimes:
      EndRecord();
      record_ = {.form = Form::kSorted, .times = number, .pages = parsed.pages};
      heading_.assign(line.substr(std::min(line.find("pages"), line.size())));
      break;
    case PageOwnerLine::kAllocation:
      if (record_ && record_->form == Form::kSorted && !record_->order && key_.size() == 1) {
        heading_ += line;
      } else {
        EndRecord();
        record_ = Record{};
      }
      record_->order = number;
      break;
    case PageOwnerLine::kPfn:
      if (record_) record_->pfn = parsed.number;
      break;
    case PageOwnerLine::kBasePages:
      if (record_) EndRecord();
      record_ = {.form = Form::kStacks, .pages = number};
      EndRecord();
      break;
    default:
      break;
  }
  return parsed.what != PageOwnerLine::kBroken;
}

bool PageOwnerTally::StartsAnotherDump(const Record& record) {
  if (dump_.records == 0) return false;
  if (record.form == Form::kStacks || dump_.form == Form::kStacks) {
    return record.form != dump_.form || (key_.size() > 1 && dump_.sums.contains(key_));
  }
  if (record.form == Form::kSorted) {
    // A few raw records may be the end of a sorted dump whose start was cut off.
    if (dump_.form != Form::kSorted) return dump_.last_pfn.has_value();
    return key_.size() > 1 && heading_ + key_ == dump_.first_record;
  }
  if (!record.pfn) return false;
  if (dump_.form == Form::kSorted) return true;
  // The kernel goes up through the page frames. A few records out of order are someone's choice.
  constexpr uint64_t kLongRun = 64;
  if (!dump_.last_pfn || *record.pfn > *dump_.last_pfn) return false;
  const bool again =
      dump_.ascending && (record.pfn == dump_.first_pfn || dump_.records >= kLongRun);
  dump_.ascending = false;
  return again;
}

void PageOwnerTally::EndRecord() {
  if (!record_) {
    stray_frames_ += static_cast<uint64_t>(std::count(key_.begin(), key_.end(), '\n'));
    key_.resize(1);
    return;
  }
  const Record record = *record_;
  record_.reset();
  const uint64_t order = record.order.value_or(0);
  key_[0] = static_cast<char>(order);
  if (StartsAnotherDump(record)) FlushDump();
  if (dump_.records++ == 0 || (record.form == Form::kSorted && dump_.form == Form::kRaw)) {
    dump_.form = record.form;
    dump_.first_pfn = record.pfn;
    if (record.form == Form::kSorted) dump_.first_record = heading_ + key_;
  }
  if (record.pfn) dump_.last_pfn = record.pfn;

  auto entry = dump_.sums.find(key_);
  if (entry == dump_.sums.end()) {
    if (dump_.key_bytes > kPageOwnerKeyBytes) ShortenKeyToOwner();
    bool is_new = false;
    std::tie(entry, is_new) = dump_.sums.try_emplace(key_);
    if (is_new) dump_.key_bytes += key_.size() + kPageOwnerEntryBytes;
  }
  const uint64_t pages = record.pages.value_or(CappedProduct(record.times, uint64_t{1} << order));
  entry->second = {CappedSum(entry->second.times, record.times),
                   CappedSum(entry->second.pages, pages)};
  key_.resize(1);
}

void PageOwnerTally::ShortenKeyToOwner() {
  ++shortened_;
  const std::vector<StackLine> frames = ParseStackLines(std::string_view(key_).substr(1));
  auto owner = std::find_if(frames.begin(), frames.end(),
                            [](const StackLine& frame) { return !frame.module.empty(); });
  constexpr size_t kMostFunctions = size_t{1} << 17;
  if (is_ordinary_.size() > kMostFunctions) is_ordinary_.clear();
  if (owner == frames.end()) {
    owner = std::find_if(frames.begin(), frames.end(), [this](const StackLine& frame) {
      const auto [known, is_new] = is_ordinary_.try_emplace(std::string(frame.function));
      if (is_new) known->second = RoleOfFunction(frame.function) == FunctionRole::kOrdinary;
      return known->second;
    });
  }
  std::string key = key_.substr(0, 1);
  if (owner != frames.end() && !owner->function.empty()) {
    key.append("[<0>] ").append(owner->function);
    if (!owner->module.empty()) key.append(" [").append(owner->module) += ']';
    key += '\n';
  }
  const bool full = dump_.key_bytes > kPageOwnerKeyBytes + kPageOwnerOwnerBytes;
  key_ = full && !dump_.sums.contains(key) ? key.substr(0, 1) : key;
}

void PageOwnerTally::FlushDump() {
  std::vector<StackRecord> records;
  records.reserve(dump_.sums.size());
  while (!dump_.sums.empty()) {
    auto node = dump_.sums.extract(dump_.sums.begin());
    StackRecord& record = records.emplace_back();
    record.frames = std::move(node.key().erase(0, 1));
    record.pages = node.mapped().pages;
    if (dump_.form != Form::kStacks) record.objects = node.mapped().times;
  }
  dump_ = {};
  std::sort(records.begin(), records.end(), [](const StackRecord& a, const StackRecord& b) {
    return std::tie(b.pages, a.frames, a.objects) < std::tie(a.pages, b.frames, b.objects);
  });
  if (!records.empty()) visit_(std::move(records));
}

void PageOwnerTally::EndDump() {
  EndRecord();
  FlushDump();
}

std::string PageOwnerText(const std::vector<StackRecord>& records) {
  std::string text;
  for (const StackRecord& record : records) {
    const uint64_t pages = record.pages.value_or(0);
    if (!record.objects) {
      text.append(record.frames).append(fmt::format("nr_base_pages: {}\n\n", pages));
      continue;
    }
    const uint64_t each = std::max<uint64_t>(pages / std::max<uint64_t>(*record.objects, 1), 1);
    text += fmt::format("{} times, {} pages:\nPage allocated via order {}\n{}\n", *record.objects,
                        pages, std::min<uint64_t>(std::bit_width(each) - 1, 40), record.frames);
  }
  return text;
}

LineFit FitPageOwner(std::string_view line) {
  if (ParseStackLine(line)) return {LineFit::kFrame};
  switch (ParsePageOwnerLine(line).what) {
    case PageOwnerLine::kOther:
      return {};
    case PageOwnerLine::kBroken:
      return {LineFit::kBroken};
    case PageOwnerLine::kPfn:
      return {LineFit::kDetail};
    case PageOwnerLine::kRemark:
      return {LineFit::kNoise};
    default:
      return {LineFit::kRow};
  }
}

uint64_t ReadPageOwner(KindText text, Census& census) {
  // One text of a snapshot is one moment, whatever it repeats.
  PageOwnerTally tally([&](std::vector<StackRecord> records) {
    std::move(records.begin(), records.end(), std::back_inserter(census.stacks));
  });
  uint64_t unread = 0;
  LineReader lines(text.text);
  while (const std::optional<std::string_view> line = lines.Next()) {
    const LineFit::Role role = FitPageOwner(*line).role;
    if (role == LineFit::kForeign || role == LineFit::kBroken) ++unread;
    if (role == LineFit::kFrame) {
      tally.AddFrame(*line);
    } else {
      tally.AddLine(*line);
    }
  }
  tally.EndDump();
  return unread + tally.stray_frames();
}

}  // namespace kmem
