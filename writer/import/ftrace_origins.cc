#include "kmem/writer/import/ftrace_origins.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "kmem/format/text.h"

namespace kmem {
namespace {

// Whether a word is a name and a colon, and not the end of some time stamp.
bool IsOriginLabel(std::string_view word) {
  return word.size() >= 2 && word.ends_with(':') &&
         (word.front() < '0' || word.front() > '9' || word.ends_with(".dat:"));
}

}  // namespace

std::string TraceOrigin::Describe() const {
  std::string text = first_line != 0 ? fmt::format("the one from line {}", first_line) : "the one";
  if (!host.empty()) text += fmt::format(" of host {}", host);
  if (!label.empty()) text += fmt::format(" behind \"{}\"", label);
  return text != "the one" ? text : "the first unnamed one";
}

TraceOrigins::TraceOrigins(const std::optional<TraceOrigin>& first) {
  if (first) all_.push_back(*first);
}

void TraceOrigins::SeeTitle(const TraceTitle& title) {
  titled_ = true;
  other_kernel_ = other_kernel_ || title.boot || (title.cpus && cpus_ && title.cpus != cpus_);
  if (title.cpus) cpus_ = title.cpus;
}

size_t TraceOrigins::Place(TextLine& line) {
  WatchForNewTrace(line);
  const std::string_view label = LabelOf(line.entry->header);
  for (size_t i = 0; i < all_.size(); ++i) {
    if (all_[i].first_line == first_line_ && all_[i].label == label && all_[i].host == line.host) {
      return i;
    }
  }
  constexpr size_t kMostOrigins = 64;
  if (all_.size() == kMostOrigins) return kMostOrigins;
  all_.push_back({line.host, std::string(label), first_line_});
  return all_.size() - 1;
}

// The files of single CPUs, or the pieces of a long trace, go on from each other in time.
void TraceOrigins::WatchForNewTrace(const TextLine& line) {
  constexpr uint64_t kLongestPauseNs = 60'000'000'000;
  constexpr uint64_t kJitterNs = 1'000'000;
  const TraceHeader& header = line.entry->header;
  const auto [on_cpu, new_cpu] = time_ns_.try_emplace(header.cpu, header.time_ns);
  const uint64_t before_ns = std::exchange(on_cpu->second, header.time_ns);
  bool starts = false;
  if (form_ && (titled_ || line.quotes != quotes_)) {
    starts = other_kernel_ || header.form != form_ || (!new_cpu && before_ns >= header.time_ns) ||
             (header.time_ns > latest_ns_ && header.time_ns - latest_ns_ > kLongestPauseNs);
    if (!starts && titled_ && !new_cpu && !joined_at_) joined_at_ = line.number;
  } else if (before_ns > header.time_ns && header.form == form_) {
    // The same lines were pasted again.
    starts = steps_back_ == 0 && line.text == first_text_;
    if (!starts && before_ns - header.time_ns > kJitterNs && steps_back_++ == 0) {
      first_step_back_ = line.number;
    }
  }
  if (starts) {
    first_line_ = line.number;
    time_ns_ = {{header.cpu, header.time_ns}};
    latest_ns_ = 0;
  }
  if (starts || !form_) first_text_ = line.text;
  latest_ns_ = std::max(latest_ns_, header.time_ns);
  ++entries_;
  titled_ = other_kernel_ = false;
  form_ = header.form;
  quotes_ = line.quotes;
}

// Lines that were sorted by something else go back all the time.
std::optional<uint64_t> TraceOrigins::steps_back_at() const {
  const bool seldom = steps_back_ != 0 && steps_back_ <= entries_ / 4 && all_.size() == 1;
  return seldom ? std::optional(first_step_back_) : std::nullopt;
}

// "FILE: INSTANCE:", or one of them.
std::string_view TraceOrigins::LabelOf(TraceHeader& header) const {
  std::string_view lead = header.lead;
  if (lead.empty()) {
    // Where the padding is lost, a short label and a short name look like one name.
    for (const TraceOrigin& origin : all_) {
      if (!origin.label.empty() && header.comm.starts_with(origin.label)) {
        header.comm = Trim(header.comm.substr(origin.label.size()));
        return origin.label;
      }
    }
    return {};
  }
  // grep puts the line's number after the file's name.
  const size_t name_end = lead.find_last_not_of("0123456789:");
  if (name_end != lead.npos && lead.ends_with(':'))
    lead = lead.substr(0, lead.find(':', name_end) + 1);
  const char* start = nullptr;
  std::string_view rest = lead;
  for (std::string_view word = TakeWord(rest); !word.empty(); word = TakeWord(rest)) {
    if (!IsOriginLabel(word)) {
      start = nullptr;
    } else if (start == nullptr) {
      start = word.data();
    }
  }
  return start != nullptr ? lead.substr(static_cast<size_t>(start - lead.data())) : "";
}

}  // namespace kmem
