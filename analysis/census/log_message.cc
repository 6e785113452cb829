#include "kmem/analysis/census/log_message.h"

#include <algorithm>
#include <string>

#include "kmem/analysis/census/log_scanner.h"
#include "kmem/format/text.h"

// Each reader returns whether its line was whole. They are strict, because that is how the joiner
// learns where a wrapped line had a blank.
namespace kmem {
namespace {

constexpr size_t kLongestLoggedComm = 15;
constexpr size_t kMostLoggedOrders = 32;

std::string_view NodeListAfter(std::string_view text, std::string_view key) {
  LogScanner in(text);
  if (!in.Through(key)) return {};
  std::string_view list =
      in.While([](char c) { return LogScanner::IsDigit(c) || c == '-' || c == ','; });
  if (list.ends_with(',')) list.remove_suffix(1);
  return list;
}

// A memory policy's nodes lie within the cpuset's.
std::string_view AllowedNodesIn(std::string_view text) {
  const std::string_view policy = NodeListAfter(text, "nodemask=");
  return policy.empty() ? NodeListAfter(text, "mems_allowed=") : policy;
}

// "0xcc0(GFP_KERNEL)", or before Linux 4.6 the number alone.
bool ReadGfpMask(LogScanner& in, LogMessage& message) {
  const std::optional<uint64_t> mask = ParseHex(in.Name());
  if (!mask) return false;
  if (in.Take('(')) {
    const auto names = in.While([](char c) { return LogScanner::IsNamePart(c) || c == '|'; });
    if (!in.Take(')')) return false;
    message.gfp_names = names;
  } else if (in.next() != ',' && in.next() != ')' && !in.done()) {
    return false;
  }
  message.gfp_mask = mask;
  return true;
}

// With an unknown prefix before it, a name is longer than the kernel allows.
std::string_view CommAtEnd(std::string_view text) {
  text = Trim(text);
  return text.size() <= kLongestLoggedComm ? text : text.substr(text.rfind(' ') + 1);
}

bool ReadOomHeader(LogScanner in, LogMessage& message) {
  message.name = CommAtEnd(in.Through("invoked oom-killer:").value_or(""));
  message.nodes = AllowedNodesIn(in.rest());
  if (!in.Blanks().Take("gfp_mask=")) return false;
  const bool has_mask = ReadGfpMask(in, message);
  if (!in.Through("order=")) return false;
  const std::optional<int32_t> order = in.Take("-1") ? -1 : in.SmallNumber();
  if (!in.Take(',')) return false;
  message.order = order;
  return has_mask && order;
}

bool ReadFailureHeader(std::string_view text, LogMessage& message) {
  if (LogScanner in(text); in.Take("percpu: ") || in.Take("PERCPU: ")) {
    message.text = text;
    if (in.Through("size=")) message.size_bytes = in.Number();
    return message.size_bytes && in.Take(' ');
  }
  size_t start = text.rfind(": page alloc");
  const bool of_pages = start != std::string_view::npos || TextHas(text, ": vmemmap alloc");
  if (start == std::string_view::npos) start = text.find(of_pages ? ": vmemmap" : ": vmalloc");
  // Before Linux 4.9 vmalloc's complaint has no task, and the page allocator's header follows it.
  if (start != std::string_view::npos) message.name = CommAtEnd(text.substr(0, start));
  LogScanner in(start == std::string_view::npos ? text : text.substr(start + 2));
  message.nodes = AllowedNodesIn(text);
  if (of_pages) {
    const std::optional<int32_t> order = in.Through("order:") ? in.SmallNumber() : std::nullopt;
    if (!order || !in.Take(',')) return false;
    message.order = order;
  } else {
    message.text =
        in.rest().substr(0, std::min(in.rest().find(", mode:"), in.rest().find(",mode:")));
    if (!in.Through(" of ")) in.While([](char c) { return !LogScanner::IsDigit(c); });
    const std::optional<uint64_t> size = in.Number();
    if (!size || (!in.Take(',') && !in.Blanks().Take("bytes") && !in.Take("alloc"))) return false;
    message.size_bytes = std::min(*size, kMostCensusBytes);
    if (start == std::string_view::npos) return text.starts_with("vmalloc");
  }
  return in.Through("mode:") && ReadGfpMask(in, message);
}

bool IsRelease(std::string_view word) {
  LogScanner in(word);
  return in.Number() && in.Take('.') && in.Number() && in.Take('.') && in.Number();
}

// "CPU: 1 UID: 0 PID: 5 Comm: sh Tainted: G  O  6.1.0 #1", "Pid: 5, comm: sh Not tainted 2.6.32".
bool ReadTaskLine(LogScanner in, LogMessage& message) {
  if (in.Take("Pid:") || in.Through("PID:")) message.pid = in.Blanks().SmallNumber();
  in.Take(',');
  if (!message.pid || (!in.Blanks().Take("Comm:") && !in.Take("comm:"))) {
    message.kind = LogMessageKind::kOther;  // Many other lines start with "CPU: ".
    return false;
  }
  const std::string_view rest = in.Blanks().rest();
  const size_t end =
      std::min({rest.find(" Kdump:"), rest.find(" Not tainted"), rest.find(" Tainted:")});
  if (end == std::string_view::npos) return false;
  message.name = rest.substr(0, end);
  for (in = LogScanner(rest.substr(end)); !in.done();) {
    const std::string_view word = in.Word();
    if (word.empty() || !LogScanner::IsDigit(word.front())) continue;
    if (IsRelease(word)) message.text = word;
    break;
  }
  return !message.text.empty();
}

// Every architecture has "name+0x1a/0x40 [module]". ARM has two, and the second is the new one.
bool ReadFrameLine(std::string_view text, LogMessage& message) {
  // "name+0x1a" is the usual form, and "? name+0x1a" a guess of the unwinder's.
  LogScanner in(text);
  bool sure = !in.Take("? ");
  message.name = in.While([](char c) { return LogScanner::IsNamePart(c) || c == '.'; });
  if (!in.Take("+0x") || TextHas(in.rest(), "from ")) {
    in = LogScanner(text);
    in.Through(" from ");
    const std::optional<std::string_view> lead = in.Through("+0x");
    if (!lead) return true;
    message.name = lead->substr(lead->find_last_of(" (]") + 1);
    sure = !TextHas(*lead, "?") && !TextHas(*lead, ":") && !TextHas(*lead, " at ");
  }
  message.number = sure ? 1 : 0;
  if (in.Through("[")) message.text = in.Name();
  return true;
}

void ReadNodeAndZone(LogScanner& in, LogMessage& message) {
  if (in.Take("Node")) message.node = in.Blanks().SmallNumber();
  if (message.kind == LogMessageKind::kZone || message.kind == LogMessageKind::kFreeBlocks) {
    message.name = in.Blanks().Name();
  }
}

// "3*4kB (UM) 0*8kB = 12kB". A block of only these types is of no use to most requests: C is CMA,
// H is kept for atomic ones, I is isolated, and R the reserve of old kernels. Their orders are the
// bits of `number`.
bool ReadBlocksLine(LogScanner in, LogMessage& message) {
  ReadNodeAndZone(in, message);
  if (!in.Take(':')) return false;
  uint64_t sum = 0;
  while (const std::optional<uint64_t> count = in.Blanks().Number()) {
    const std::optional<uint64_t> kilobytes = in.Take('*') ? in.Number() : std::nullopt;
    const size_t order = message.numbers.size();
    if (!kilobytes || !in.KilobyteUnit() || order == kMostLoggedOrders) return false;
    const uint64_t bytes = CappedProduct(*kilobytes, 1024);
    if (order == 0) message.size_bytes = bytes;
    if (bytes != CappedProduct(message.size_bytes.value_or(0), uint64_t{1} << order)) return false;
    if (in.Blanks().Take('(')) {
      const std::string_view types = in.Name();
      if (!in.Take(')')) return false;
      if (!types.empty() && types.find_first_not_of("CHI") == std::string_view::npos) {
        message.number |= uint64_t{1} << order;
      }
    }
    message.numbers.push_back(*count);
    sum = CappedSum(sum, CappedProduct(*count, *kilobytes));
  }
  return in.Take('=') && in.Blanks().Number() == sum && in.KilobyteUnit() && in.done() &&
         !message.numbers.empty();
}

bool ReadReserveLine(LogScanner in, LogMessage& message) {
  in.Through(":");
  while (message.numbers.size() < kMostLoggedOrders && !in.Blanks().done()) {
    const std::optional<uint64_t> pages = in.Number();
    if (!pages) return false;
    message.numbers.push_back(*pages);
  }
  return !message.numbers.empty();
}

bool ReadHugePagesLine(LogScanner in, LogMessage& message) {
  ReadNodeAndZone(in, message);
  const std::optional<uint64_t> count = in.Through("=") ? in.Number() : std::nullopt;
  if (!count || !in.Blanks().Take("hugepages_free") || !in.Through("hugepages_size=")) return false;
  const std::optional<uint64_t> kilobytes = in.Number();
  if (!kilobytes || !in.KilobyteUnit()) return false;
  message.number = *count;
  message.size_bytes = CappedProduct(*kilobytes, 1024);
  return true;
}

// ARM and some others had their own wording until Linux 3.18.
bool ReadTotalLine(LogScanner in, LogMessage& message) {
  if (const bool is_free = in.Take("Free swap"); is_free || in.Take("Total swap")) {
    if (!in.Blanks().Take('=')) in.Take(':');
    const bool negative = in.Blanks().Take('-');  // During swapoff.
    const std::optional<uint64_t> kilobytes = in.Number();
    if (!kilobytes || !in.KilobyteUnit()) return false;
    message.figures.Set(is_free ? LogFigure::kFreeSwap : LogFigure::kTotalSwap,
                        negative ? 0 : CappedProduct(*kilobytes, 1024));
    return true;
  }
  const uint64_t pages = in.Number().value_or(0);
  if (in.Take(" total pagecache")) {
    message.figures.Set(LogFigure::kPageCache, pages);
  } else if (in.Take(" pages in swap cache")) {
    message.figures.Set(LogFigure::kSwapCache, pages);
  } else if (in.Take(" pages RAM") || in.Take(" pages of RAM")) {
    message.figures.Set(LogFigure::kRam, pages);
  } else if (in.Take(" pages reserved") || in.Take(" reserved pages")) {
    message.figures.Set(LogFigure::kReserved, pages);
  } else {
    using std::string_view_literals::operator""sv;
    LogScanner rest = in;
    rest.Take(" pages ");
    for (const std::string_view unused :
         {"HighMem"sv, "cma"sv, "hwpoisoned"sv, "shared"sv, "non-shared"sv, "swap"sv,
          "in pagetable"sv, "dirty"sv, "writeback"sv, "mapped"sv, "slab"sv, "paget"sv}) {
      if (rest.Take(unused)) return true;
    }
    message.kind = LogMessageKind::kOther;
    message.text = in.rest();
    return false;
  }
  return true;
}

// "1.50 GiB 384 net/core/page_pool.c:5 [module] func:name"; Linux 6.10 has plain bytes.
bool ReadOwnerRow(LogScanner in, LogMessage& message) {
  std::string size(in.Word());
  if (LogScanner::IsLetter(in.Blanks().next())) size += in.Word();
  message.size_bytes = ParseSize(size);
  in.Word();
  message.text = in.Blanks().Through(" func:").value_or("");
  message.name = in.Word();
  return message.size_bytes && in.done();
}

bool ReadCgroupPath(LogScanner in, LogMessage& message) {
  if (!in.Through("as a result of limit of")) return false;
  const std::string_view path = in.Word();
  if (!in.done() || !path.starts_with('/')) return false;
  message.text = path;
  return true;
}

bool ReadCgroupUsage(LogScanner in, LogMessage& message) {
  message.name = in.Through(": usage").value_or("");
  const std::optional<uint64_t> usage = in.Blanks().Number();
  if (!usage || !in.Take("kB,") || !in.Blanks().Take("limit")) return false;
  const std::optional<uint64_t> limit = in.Blanks().Number();
  if (!limit || !in.KilobyteUnit()) return false;
  message.size_bytes = CappedProduct(*usage, 1024);
  message.number = *limit;
  return true;
}

bool ReadCgroupStats(LogScanner in, LogMessage& message) {
  if (!in.Through(" for")) return false;
  const std::string_view rest = in.Blanks().rest();
  // A path may have colons of its own. Before Linux 5.3 the figures are on this line.
  size_t end = std::min({rest.find(": "), rest.find(":cache:"), rest.find(":anon ")});
  if (end == std::string_view::npos && rest.ends_with(':')) end = rest.size() - 1;
  if (end == std::string_view::npos || TextHas(rest.substr(0, end), " ")) return false;
  message.text = Trim(rest.substr(0, end));
  const std::string_view figures = rest.substr(end + 1);
  return TextHas(figures, ":") ? ReadKilobyteFigures(figures, message.figures)
                               : ReadCgroupFigures(figures, message.figures);
}

bool ReadCacheRow(LogScanner in, LogMessage& message) {
  message.name = in.Word();
  if (!in.Blanks().Number() || !in.KilobyteUnit()) return false;
  const std::optional<uint64_t> kilobytes = in.Blanks().Number();
  if (!kilobytes || !in.KilobyteUnit() || !in.done()) return false;
  message.size_bytes = CappedProduct(*kilobytes, 1024);
  return true;
}

bool ReadTaskHeading(LogScanner in, LogMessage& message) {
  in.Through("]");
  for (std::string_view word; !(word = in.Word()).empty(); ++message.number) {
    if (word == "name") return true;
    // Two halves of a wrapped word would count twice.
    constexpr std::string_view kColumns =
        " uid tgid total_vm rss rss_anon rss_file rss_shmem cpu nr_ptes nr_pmds nr_puds "
        "pgtables_bytes swapents oom_adj oom_score_adj ";
    size_t at = kColumns.find(word);
    while (at != std::string_view::npos &&
           (kColumns[at - 1] != ' ' || kColumns[at + word.size()] != ' ')) {
      at = kColumns.find(word, at + 1);
    }
    if (at == std::string_view::npos) break;
  }
  // A vendor's own column: the rows then have to tell.
  message.number = 0;
  return false;
}

// The columns vary by release, but the first four are always uid, tgid, total_vm and rss.
bool ReadTaskRow(LogScanner in, size_t columns, LogMessage& message) {
  constexpr size_t kFewestColumns = 6;
  in.Take('[');
  message.pid = in.Blanks().SmallNumber();
  in.Take(']');
  size_t count = 0;
  for (; columns == 0 || count < columns; ++count) {
    LogScanner ahead = in;
    ahead.Blanks().Take('-');
    const std::optional<uint64_t> value = ahead.Number();
    if (!value || !ahead.Take(' ')) break;
    if (count == 2 || count == 3) message.numbers.push_back(*value);
    in = ahead;
  }
  message.name = in.Blanks().rest();
  // A logger may spell a byte as an escape.
  const bool fits = message.name.size() <= kLongestLoggedComm || TextHas(message.name, "\\x");
  return message.pid && count >= std::max(columns, kFewestColumns) && !message.name.empty() && fits;
}

bool ReadConstraint(LogScanner in, LogMessage& message) {
  message.nodes = AllowedNodesIn(in.rest());
  if (!in.Take("oom-kill:constraint=")) return false;
  message.name = in.Name();
  if (in.Through(",oom_memcg=")) message.text = in.Through(",task_memcg=").value_or("");
  if (!in.Through(",pid=")) return false;
  message.pid = in.SmallNumber();
  return in.Take(",uid=");
}

// "Out of memory: Kill process 5 (sh) score 9", "Killed process 5, UID 0, (sh) total-vm:8kB, ...".
bool ReadKillLine(LogScanner in, LogMessage& message) {
  std::optional<std::string_view> lead = in.Through("process");
  if (!lead) lead = in.Through("victim");
  message.text = lead.value_or("");
  const std::optional<int32_t> pid = in.Blanks().SmallNumber();
  if (!pid || (in.next() != ',' && in.Blanks().next() != '(') || !in.Through("(")) return false;
  message.pid = pid;
  // The name may have brackets of its own.
  const size_t end = in.rest().substr(0, kLongestLoggedComm + 1).rfind(')');
  const size_t close = end != std::string_view::npos ? end : in.rest().find(')');
  if (close == std::string_view::npos) return false;
  message.name = in.rest().substr(0, close);
  in = LogScanner(in.rest().substr(close + 1));
  if (message.kind == LogMessageKind::kChosen) return true;
  if (in.Take(", UID")) in.Blanks().Number();
  return ReadKilobyteFigures(in.rest(), message.figures);
}

bool ReadMessageOfKind(std::string_view text, size_t task_columns, LogMessage& message) {
  LogScanner in(text);
  switch (message.kind) {
    case LogMessageKind::kBanner:
      in.Take("Linux version");
      if (const std::string_view word = in.Word(); IsRelease(word)) message.text = word;
      return true;
    case LogMessageKind::kSuppressed:
      in.Through(":");
      message.number = static_cast<uint64_t>(in.Blanks().SmallNumber().value_or(0));
      return true;
    case LogMessageKind::kOomHeader:
      return ReadOomHeader(in, message);
    case LogMessageKind::kFailureHeader:
      return ReadFailureHeader(text, message);
    case LogMessageKind::kSlabFailure:
      return in.Through("gfp=") && ReadGfpMask(in, message);
    case LogMessageKind::kAllowedNodes:
      message.nodes = AllowedNodesIn(text);
      return true;
    case LogMessageKind::kTask:
      return ReadTaskLine(in, message);
    case LogMessageKind::kFrame:
      return ReadFrameLine(text, message);
    case LogMessageKind::kPageFigures:
      return ReadPageFigures(text, message.figures);
    case LogMessageKind::kNode:
    case LogMessageKind::kZone:
      ReadNodeAndZone(in, message);
      return ReadKilobyteFigures(in.rest(), message.figures);
    case LogMessageKind::kReserve:
      return ReadReserveLine(in, message);
    case LogMessageKind::kFreeBlocks:
      return ReadBlocksLine(in, message);
    case LogMessageKind::kHugePages:
      return ReadHugePagesLine(in, message);
    case LogMessageKind::kTotal:
      return ReadTotalLine(in, message);
    case LogMessageKind::kOwnerRow:
      return ReadOwnerRow(in, message);
    case LogMessageKind::kCgroupPath:
      return ReadCgroupPath(in, message);
    case LogMessageKind::kCgroupUsage:
      return ReadCgroupUsage(in, message);
    case LogMessageKind::kCgroupStats:
      return ReadCgroupStats(in, message);
    case LogMessageKind::kCgroupFigures:
      return ReadCgroupFigures(text, message.figures);
    case LogMessageKind::kCacheRow:
      return ReadCacheRow(in, message);
    case LogMessageKind::kTaskHeading:
      return ReadTaskHeading(in, message);
    case LogMessageKind::kTaskRow:
      return ReadTaskRow(in, task_columns, message);
    case LogMessageKind::kConstraint:
      return ReadConstraint(in, message);
    case LogMessageKind::kChosen:
    case LogMessageKind::kKilled:
      return ReadKillLine(in, message);
    case LogMessageKind::kSlabCache:
      in.Word();
      message.name = in.Blanks().Through(",").value_or("");
      if (in.Blanks().Take("object size:")) message.size_bytes = in.Blanks().SmallNumber();
      if (!message.size_bytes) message.kind = LogMessageKind::kOther;
      return message.size_bytes.has_value();
    default:
      message.text = text;
      return true;
  }
}

}  // namespace

void ReadLogMessage(LogMessageKind kind, std::string_view text, size_t task_columns,
                    LogMessage& message) {
  // Member by member, to keep the vector's memory and to spare most lines the figures.
  message.kind = kind;
  message.name = message.text = message.nodes = {};
  message.pid = message.node = message.order = std::nullopt;
  message.gfp_mask = message.size_bytes = std::nullopt;
  message.gfp_names.reset();
  message.number = 0;
  message.numbers.clear();
  message.figures.Clear();
  message.whole =
      ReadMessageOfKind(text.substr(0, text.find_last_not_of(' ') + 1), task_columns, message);
}

}  // namespace kmem
