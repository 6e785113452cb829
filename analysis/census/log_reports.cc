#include "kmem/analysis/census/log_reports.h"

#include <algorithm>
#include <bit>

#include "kmem/analysis/census/log_scanner.h"

namespace kmem {
namespace {

using MessageKind = LogMessageKind;

constexpr uint64_t kLogSecond = 1'000'000'000;
// CPUs' clocks differ a little, and a slow console holds up a report's next line.
constexpr uint64_t kMostStepBack = 5 * kLogSecond;
constexpr uint64_t kLongestPause = 60 * kLogSecond;
// Old kernels print a line for each CPU and zone.
constexpr uint64_t kMostLinesBetween = 20'000;

// These bound the memory.
constexpr size_t kMostOpenReports = 16;
constexpr size_t kMostLoggedRows = 100'000;
constexpr size_t kMostLoggedZones = 4096;
constexpr size_t kLongestStackText = 1024;

bool IsReportHeader(MessageKind kind) {
  return kind == MessageKind::kOomHeader || kind == MessageKind::kFailureHeader ||
         kind == MessageKind::kSlabFailure || kind == MessageKind::kOtherHeader;
}

// A log may start within a report, and a kernel under pressure prints only the last lines.
bool CanStartReport(MessageKind kind) {
  return IsReportHeader(kind) || (kind >= MessageKind::kMemInfo && kind <= MessageKind::kKilled &&
                                  kind != MessageKind::kCgroupFigures &&
                                  kind != MessageKind::kReserve && kind != MessageKind::kOwnerRow);
}

bool LooksLikeFigures(std::string_view text) {
  return (TextHas(text, "kB") || TextHas(text, "KB") || TextHas(text, "_anon:") ||
          TextHas(text, "_file:") || TextHas(text, "slab_") || TextHas(text, " pages") ||
          text.starts_with('[')) &&
         !text.ends_with(" free pages") && !text.ends_with(" slab pages");
}

template <typename Zones>
auto FindIncidentZone(Zones& zones, const LogMessage& message) {
  return std::find_if(zones.begin(), zones.end(), [&](const IncidentZone& zone) {
    return zone.node == std::optional<uint32_t>(message.node) && zone.name == message.name;
  });
}

// The victim's size is printed twice, in pages and in kilobytes, and may grow in between.
std::optional<uint64_t> PageSizeFromSizes(uint64_t bytes, uint64_t pages) {
  if (pages == 0) return std::nullopt;
  const uint64_t ratio = bytes / pages;
  const uint64_t size = std::bit_floor(ratio + ratio / 8);
  return size >= 4096 && size <= 262144 && ratio <= size + size / 8 ? std::optional(size)
                                                                    : std::nullopt;
}

}  // namespace

bool LogReports::IsNear(const Open& report, const LogPlace& place) {
  if (place.time_ns && report.last_time_ns) {
    return *place.time_ns + kMostStepBack >= *report.last_time_ns &&
           *place.time_ns <= *report.last_time_ns + kLongestPause;
  }
  return place.line - report.last_line <= kMostLinesBetween;
}

bool LogReports::Wants(const Open& report, const LogMessage& message) {
  const Incident& incident = report.incident;
  const Part part = report.part;
  const bool failure = incident.kind == IncidentKind::kAllocationFailure;
  const bool of_machine = incident.kind != IncidentKind::kCgroupOom;
  const bool in_memory = of_machine && (part == Part::kMemory || part == Part::kTotals);
  switch (message.kind) {
    case MessageKind::kFailureHeader:  // The second half of an old kernel's vmalloc failure.
      return failure && part == Part::kHeader && !incident.comm && !message.name.empty() &&
             incident.complaint.starts_with("vmalloc");
    case MessageKind::kSlabFailure:  // Its pages' failure was told, or left out by the rate limit.
      return failure && report.is_incident && incident.complaint.empty() && incident.comm;
    case MessageKind::kSlabCache:
      return failure && incident.cache.empty();
    case MessageKind::kAllowedNodes:
      return part == Part::kHeader;
    case MessageKind::kTask:
      return part == Part::kHeader &&
             (!incident.comm || message.name.empty() || incident.comm->ends_with(message.name) ||
              message.name.ends_with(*incident.comm));
    case MessageKind::kFrame:
      return part <= Part::kStack;
    case MessageKind::kMemInfo:
      return of_machine && part <= Part::kStack;
    case MessageKind::kPageFigures:
      return of_machine && part <= Part::kMemory && !incident.pages.Overlaps(message.figures) &&
             incident.zones.empty() && report.nodes.empty();
    case MessageKind::kTotal:
      return (in_memory || (of_machine && part <= Part::kStack)) &&
             !incident.pages.Overlaps(message.figures);
    case MessageKind::kNode:
      return in_memory && std::count(report.nodes.begin(), report.nodes.end(), message.node) == 0;
    case MessageKind::kZone:
      return in_memory && FindIncidentZone(incident.zones, message) == incident.zones.end();
    case MessageKind::kReserve:
      return in_memory && !incident.zones.empty() && incident.zones.back().reserve_pages.empty();
    case MessageKind::kFreeBlocks: {
      const auto zone = FindIncidentZone(incident.zones, message);
      return in_memory && (zone == incident.zones.end() || zone->free_blocks.empty());
    }
    case MessageKind::kHugePages:
      return in_memory && std::none_of(incident.huge_pages.begin(), incident.huge_pages.end(),
                                       [&](const IncidentHugePages& pool) {
                                         return pool.node == message.node &&
                                                pool.page_bytes == message.size_bytes;
                                       });
    case MessageKind::kOwnerRow:
      return in_memory;
    case MessageKind::kCgroupPath:
      return !failure && part <= Part::kStack;
    case MessageKind::kCgroupUsage:
      return !failure && (part <= Part::kStack || (!of_machine && part == Part::kMemory)) &&
             std::none_of(incident.charges.begin(), incident.charges.end(),
                          [&](const CgroupCharge& charge) { return charge.name == message.name; });
    case MessageKind::kCgroupStats:
      return !failure && (part <= Part::kStack || (!of_machine && part == Part::kMemory));
    case MessageKind::kCgroupFigures:
      return !of_machine && part == Part::kMemory;
    case MessageKind::kCacheRow:
    case MessageKind::kTaskRow:
      return !failure && part <= Part::kTables;
    case MessageKind::kTaskHeading:
      return !failure && part <= Part::kTables && incident.tasks.empty();
    case MessageKind::kConstraint:
    case MessageKind::kNoVictim:
      return !failure && part <= Part::kTables;
    case MessageKind::kChosen:
      return !failure && part <= Part::kChoice && !incident.victim;
    case MessageKind::kKilled:
      return !failure && (part <= Part::kChoice || report.kills_group);
    case MessageKind::kGroupKill:
      return !failure && part == Part::kEnd;
    default:
      return false;
  }
}

LogReports::Open* LogReports::Find(const LogMessage& message, const LogPlace& place) {
  // The last lines of an OOM report are never those of an older one, once a newer has ended.
  bool passed_an_end = false;
  for (auto report = open_.rbegin(); report != open_.rend(); ++report) {
    if (report->incident.host != place.host || !IsNear(*report, place)) continue;
    const bool by_caller = !place.caller.empty() && !report->caller.empty();
    if (by_caller && report->caller != place.caller) continue;
    if (message.kind == MessageKind::kOther || Wants(*report, message)) {
      const bool stale = passed_an_end && !place.time_ns;
      if (stale || (report->kills_group && report->part == Part::kEnd && place.time_ns &&
                    place.time_ns > report->last_time_ns.value_or(0) + kLogSecond)) {
        return nullptr;
      }
      if (!by_caller && report != open_.rbegin() && message.kind >= MessageKind::kMemInfo &&
          message.kind <= MessageKind::kTotal && open_.back().incident.host == place.host &&
          open_.back().incident.kind != IncidentKind::kCgroupOom) {
        report->interleaved = open_.back().interleaved = true;
      }
      return &*report;
    }
    // A task prints one report at a time.
    if (by_caller || IsReportHeader(message.kind)) return nullptr;
    passed_an_end = passed_an_end || report->part == Part::kEnd ||
                    report->incident.pages.Has(LogFigure::kReserved);
  }
  return nullptr;
}

LogReports::Open& LogReports::Start(const LogPlace& place) {
  const auto rows = [this] {
    size_t sum = 0;
    for (const Open& each : open_) sum += each.incident.tasks.size() + each.incident.caches.size();
    return sum;
  };
  while (!open_.empty() && (open_.size() == kMostOpenReports || rows() > kMostLoggedRows)) {
    CloseOldest();
  }
  Open& report = open_.emplace_back();
  report.caller = place.caller;
  report.incident.time_ns = place.time_ns;
  report.incident.date = place.date;
  report.incident.host = place.host;
  if (place.host == boot_.host) {
    report.incident.release = boot_.release;
    report.incident.page_size = boot_.page_size;
  }
  return report;
}

void LogReports::FollowBoot(const LogMessage& message, const LogPlace& place) {
  const bool banner = message.kind == MessageKind::kBanner;
  const bool stepped_back = place.time_ns && *place.time_ns + kMostStepBack < boot_.time_ns;
  if (place.host != boot_.host) {
    boot_ = {.host = place.host};
  } else if (banner || stepped_back) {
    while (!open_.empty() && open_.front().incident.host == place.host) CloseOldest();
    boot_ = {.host = place.host};
  }
  if (place.time_ns) boot_.time_ns = *place.time_ns;
  if ((banner || message.kind == MessageKind::kTask) && !message.text.empty()) {
    boot_.release = message.text;
  }
  if (message.kind == MessageKind::kFreeBlocks && message.whole) {
    boot_.page_size = message.size_bytes;
  }
}

void LogReports::Add(const LogMessage& message, const LogPlace& place) {
  const MessageKind kind = message.kind;
  tally_.is_kernels = tally_.is_kernels || place.time_ns || !place.date.empty() ||
                      kind == MessageKind::kBanner || kind == MessageKind::kMemInfo;
  if (kind == MessageKind::kRemark || (kind == MessageKind::kOther && message.text.empty())) return;
  FollowBoot(message, place);
  if (kind == MessageKind::kSuppressed) tally_.suppressed += message.number;
  if (kind == MessageKind::kOther &&
      (open_.empty() || open_.back().part < Part::kMemory || open_.back().part > Part::kTables ||
       place.line > open_.back().last_line + 2 || !LooksLikeFigures(message.text))) {
    return;
  }

  Open* report = Find(message, place);
  if (report == nullptr && kind == MessageKind::kTask && !open_.empty()) {
    open_.back().stack_ended = open_.back().part == Part::kStack;  // Another's stack follows.
  }
  if (report == nullptr && !CanStartReport(kind)) return;
  if (report == nullptr) report = &Start(place);
  report->last_line = place.line;
  // Failures of slab keep coming, and would hold one report open for ever.
  if (place.time_ns && (kind != MessageKind::kSlabFailure || !report->last_time_ns)) {
    report->last_time_ns = place.time_ns;
  }
  if (kind == MessageKind::kOther || !message.whole) {
    if (report->unread_lines++ == 0) report->first_unread_line = place.line;
  }
  Apply(*report, message);
}

void LogReports::ApplyHeader(Open& report, const LogMessage& message) {
  Incident& incident = report.incident;
  if (message.kind == MessageKind::kSlabFailure && report.has_header) return;
  report.has_header = true;
  report.is_incident = message.kind != MessageKind::kOtherHeader;
  if (message.kind != MessageKind::kOomHeader) incident.kind = IncidentKind::kAllocationFailure;
  if (!report.is_incident) return;
  if (!message.name.empty()) incident.comm = message.name;
  if (incident.complaint.empty()) {
    incident.order = message.order;
    incident.requested_bytes = message.size_bytes;
    incident.complaint = message.text;
  }
  incident.by_sysrq = message.order == -1;
  incident.gfp_mask = message.gfp_mask;
  incident.gfp_names = message.gfp_names;
  incident.allowed_nodes = message.nodes;
}

void LogReports::ApplyMemory(Open& report, const LogMessage& message) {
  Incident& incident = report.incident;
  report.part =
      std::max(report.part, message.kind == MessageKind::kTotal ? Part::kTotals : Part::kMemory);
  if (message.kind == MessageKind::kPageFigures || message.kind == MessageKind::kTotal) {
    incident.pages.Add(message.figures);
    return;
  }
  if (incident.zones.size() + incident.huge_pages.size() + report.nodes.size() >=
      kMostLoggedZones) {
    ++tally_.rows_left_out;
  } else if (message.kind == MessageKind::kNode) {
    report.nodes.push_back(message.node);
    incident.node_bytes.Add(message.figures);
  } else if (message.kind == MessageKind::kZone) {
    incident.zones.push_back({message.node, std::string(message.name), message.figures});
  } else if (!message.whole) {
    return;
  } else if (message.kind == MessageKind::kReserve) {
    incident.zones.back().reserve_pages = message.numbers;
  } else if (message.kind == MessageKind::kHugePages) {
    incident.huge_pages.push_back({message.node, message.size_bytes.value_or(0), message.number});
  } else if (message.kind == MessageKind::kFreeBlocks) {
    auto zone = FindIncidentZone(incident.zones, message);
    if (zone == incident.zones.end()) {
      zone = incident.zones.insert(zone, {message.node, std::string(message.name)});
    }
    zone->free_blocks = message.numbers;
    zone->set_aside_orders = message.number;
    incident.page_size = message.size_bytes;
  }
}

void LogReports::ApplyOutcome(Open& report, const LogMessage& message) {
  Incident& incident = report.incident;
  if (message.kind == MessageKind::kNoVictim) {
    incident.no_victim = message.text;
    report.part = Part::kEnd;
    return;
  }
  if (message.kind == MessageKind::kConstraint) {
    report.part = Part::kChoice;
    report.is_incident = true;
    incident.constraint = message.name;
    if (!message.nodes.empty()) incident.allowed_nodes = message.nodes;
    if (!message.text.empty()) incident.cgroup = message.text;
    if (message.name == "CONSTRAINT_MEMCG" || incident.cgroup) {
      incident.kind = IncidentKind::kCgroupOom;
    }
    return;
  }
  if (!message.pid) return;
  if (report.part == Part::kEnd) {
    if (incident.victim && incident.victim->pid != *message.pid) ++incident.others_killed;
    return;
  }
  report.is_incident = true;
  report.part = message.kind == MessageKind::kKilled ? Part::kEnd : Part::kChoice;
  if (message.text.starts_with("Memory cgroup")) incident.kind = IncidentKind::kCgroupOom;
  // Before Linux 5.1 the task that was chosen may lose a child in its place.
  incident.victim = {*message.pid, std::string(message.name), message.figures[LogFigure::kAnon],
                     message.figures[LogFigure::kVirtual]};
  const bool has_blocks = !incident.zones.empty() && !incident.zones.front().free_blocks.empty();
  for (size_t i = 0; i < incident.tasks.size() && !has_blocks; ++i) {
    if (incident.tasks[i].pid != *message.pid) continue;
    const uint64_t bytes = incident.victim->virtual_bytes.value_or(0);
    if (const auto size = PageSizeFromSizes(bytes, report.virtual_pages[i])) {
      incident.page_size = size;
    }
  }
}

void LogReports::Apply(Open& report, const LogMessage& message) {
  Incident& incident = report.incident;
  const MessageKind kind = message.kind;
  if (IsReportHeader(kind)) return ApplyHeader(report, message);
  if (kind >= MessageKind::kMemInfo && kind <= MessageKind::kTotal) {
    return ApplyMemory(report, message);
  }
  if (kind >= MessageKind::kCgroupPath && kind <= MessageKind::kCgroupFigures) {
    incident.kind = IncidentKind::kCgroupOom;
    report.part = Part::kMemory;
    if (!incident.cgroup && !message.text.empty()) incident.cgroup = message.text;
    if (kind == MessageKind::kCgroupUsage && message.size_bytes) {
      incident.charges.push_back({std::string(message.name), *message.size_bytes, message.number});
    }
    // Old kernels give each cgroup below it a line, and no sum.
    incident.cgroup_bytes.Add(message.figures);
  } else if (kind >= MessageKind::kCacheRow && kind <= MessageKind::kTaskRow) {
    report.part = Part::kTables;
    if (!message.whole || kind == MessageKind::kTaskHeading) return;
    if (incident.tasks.size() + incident.caches.size() >= kMostLoggedRows) {
      ++tally_.rows_left_out;
    } else if (kind == MessageKind::kCacheRow) {
      incident.caches.push_back({.name = std::string(message.name),
                                 .bytes = message.size_bytes.value_or(0),
                                 .reclaimable = false});
    } else {
      incident.tasks.push_back(
          {message.pid.value_or(0), std::string(message.name), message.numbers.at(1)});
      report.virtual_pages.push_back(message.numbers.at(0));
    }
  } else if (kind == MessageKind::kOwnerRow) {
    // The largest comes first. Those in mm/ are slab, the page cache and other counted memory.
    if (!message.whole || incident.owner_bytes != 0 || message.text.starts_with("mm/")) return;
    incident.owner.assign(message.name).append(" at ").append(message.text);
    incident.owner_bytes = message.size_bytes.value_or(0);
  } else if (kind == MessageKind::kTask) {
    report.part = Part::kStack;
    incident.pid = message.pid;
    if (!message.name.empty()) incident.comm = message.name;
    if (!message.text.empty()) incident.release = message.text;
  } else if (kind == MessageKind::kFrame && !report.stack_ended) {
    // Before Linux 4.3 nothing else tells a kill by SysRq.
    if (!incident.gfp_names && message.name == "moom_callback") incident.by_sysrq = true;
    if (incident.kind == IncidentKind::kAllocationFailure && message.number != 0 &&
        incident.stack.size() < kLongestStackText) {
      incident.stack.append(message.name).append(" ").append(message.text) += '\n';
    }
  } else if (kind == MessageKind::kAllowedNodes && incident.allowed_nodes.empty()) {
    incident.allowed_nodes = message.nodes;
  } else if (kind == MessageKind::kSlabCache) {
    incident.cache = message.name;
    if (!incident.order) incident.requested_bytes = message.size_bytes;
  } else if (kind == MessageKind::kGroupKill) {
    report.kills_group = TextHas(message.text, "are going to be killed");
  } else if (kind >= MessageKind::kConstraint && kind <= MessageKind::kNoVictim) {
    ApplyOutcome(report, message);
  }
}

void LogReports::CloseOldest() {
  Open report = std::move(open_.front());
  open_.pop_front();
  Incident& incident = report.incident;
  if (!report.is_incident && (report.has_header || incident.no_victim.empty())) {
    if (incident.pages.Has(LogFigure::kFree)) ++tally_.stray_dumps;
    return;
  }
  const bool has_end = incident.kind == IncidentKind::kAllocationFailure
                           ? report.part <= Part::kStack || incident.pages.Has(LogFigure::kReserved)
                           : incident.victim || !incident.no_victim.empty();
  if (!report.has_header || !has_end) ++tally_.incomplete;
  if (report.interleaved) ++tally_.interleaved;
  if (tally_.unread_lines == 0) tally_.first_unread_line = report.first_unread_line;
  tally_.unread_lines += report.unread_lines;
  tally_.is_kernels = true;
  take_(incident);
}

void LogReports::Finish() {
  while (!open_.empty()) CloseOldest();
}

}  // namespace kmem
