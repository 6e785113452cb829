#include "kmem/analysis/census/log_prefix.h"

#include "kmem/analysis/census/log_scanner.h"
#include "kmem/format/text.h"

namespace kmem {
namespace {

constexpr size_t kLongestLoggerPrefix = 200;
constexpr size_t kLongestBracket = 64;

// "12.345678", as nanoseconds.
std::optional<uint64_t> TakeStampSeconds(LogScanner& in) {
  constexpr size_t kFractionDigits = 9;
  LogScanner ahead = in;
  const std::optional<int32_t> seconds = ahead.Blanks().SmallNumber();
  if (!seconds || !ahead.Take('.')) return std::nullopt;
  const size_t before = ahead.rest().size();
  uint64_t fraction = ahead.Number().value_or(0);
  size_t digits = before - ahead.rest().size();
  if (digits < 3 || digits > kFractionDigits) return std::nullopt;
  for (; digits < kFractionDigits; ++digits) fraction *= 10;
  const uint64_t time_ns = static_cast<uint64_t>(*seconds) * 1'000'000'000 + fraction;
  in = ahead;
  return time_ns;
}

// Where the first colon is, if it is one of a time of day.
std::optional<size_t> TimeOfDayColon(std::string_view text) {
  const size_t at = text.find(':');
  if (at == std::string_view::npos || at < 2 || at + 2 >= text.size()) return std::nullopt;
  for (const size_t digit : {at - 2, at - 1, at + 1, at + 2}) {
    if (!LogScanner::IsDigit(text[digit])) return std::nullopt;
  }
  return at;
}

// /dev/kmsg and netconsole: "6,1234,5678901,-,caller=T1;".
bool TakeKmsgFields(LogScanner& in, LogPrefix& prefix) {
  LogScanner ahead = in;
  if (!ahead.Number() || !ahead.Take(',') || !ahead.Number() || !ahead.Take(',')) return false;
  const std::optional<uint64_t> microseconds = ahead.Number();
  const std::optional<std::string_view> flags = microseconds ? ahead.Through(";") : std::nullopt;
  if (!flags) return false;
  if (*microseconds <= INT64_MAX / 1000) prefix.time_ns = *microseconds * 1000;
  if (LogScanner fields(*flags); fields.Through("caller=")) prefix.caller = fields.Name();
  in = ahead;
  return true;
}

// "<4>"
void SkipLevel(LogScanner& in) {
  if (LogScanner ahead = in; ahead.Take('<') && ahead.Number() && ahead.Take('>')) in = ahead;
}

// What stands before syslog's tag: a date or journalctl's stamp, and mostly a host.
void ReadLoggerLead(std::string_view lead, LogPrefix& prefix) {
  LogScanner in(lead);
  SkipLevel(in);
  if (in.Take('[')) prefix.time_ns = TakeStampSeconds(in);
  lead = Trim(in.rest());
  for (int word = 0; word < 2; ++word) {
    const size_t start = lead.rfind(' ') + 1;
    const std::string_view last = lead.substr(start);
    const bool is_year = last.size() == 4 && LogScanner(last).Digits() == last;
    if (is_year || TextHas(last, ":") || last.ends_with(']')) break;
    lead = Trim(lead.substr(0, start));
    if (last.starts_with("kern.") || last.starts_with("user.")) continue;  // BusyBox's level.
    prefix.host = last;
    break;
  }
  if (TimeOfDayColon(lead)) prefix.date = lead;
}

// "Feb  9 11:55:27 host kernel: " and its relatives.
bool TakeSyslogPrefix(LogScanner& in, LogPrefix& prefix) {
  const std::string_view line = in.rest();
  const size_t at = FindInText(line.substr(0, kLongestLoggerPrefix), "kernel");
  if (at == std::string_view::npos || (at > 0 && line[at - 1] != ' ' && line[at - 1] != '>')) {
    return false;
  }
  LogScanner after(line.substr(at));
  if (!after.Take("kernel:") && !after.Take("kernel[0]:") && !after.Take("kernel[-]:") &&
      !after.Take("kernel - - -")) {
    return false;
  }
  ReadLoggerLead(line.substr(0, at), prefix);
  in = after;
  return true;
}

// logcat: "  0     0 W Kernel  : " or "W/Kernel  (    0): ", which follow the date if there is one.
bool TakeLogcatTag(LogScanner& in) {
  LogScanner ahead = in;
  if (ahead.Take("root") || ahead.Blanks().Take("root")) ahead.Blanks();
  const bool has_ids = ahead.Number() && ahead.Blanks().Number();
  if (ahead.Blanks().Name().size() != 1 || !ahead.Take(has_ids ? ' ' : '/')) return false;
  const std::optional<std::string_view> tag = ahead.Through(":");
  if (!tag) return false;
  const std::string_view name = LogScanner(*tag).Name();
  const bool is_kernel = name.empty() || name == "Kernel" || name == "KERNEL" || name == "kernel";
  if (!is_kernel && !has_ids) return false;
  in = is_kernel ? ahead : LogScanner({});
  return true;
}

// A date with no brackets: dmesg's ISO form, logcat, a console's logger, or syslog for a program.
bool TakeBareDate(LogScanner& in, LogPrefix& prefix) {
  constexpr size_t kLongestDate = 32;
  const std::string_view line = in.rest();
  const std::optional<size_t> colon = TimeOfDayColon(line.substr(0, kLongestDate));
  const auto is_date_part = [](char c) { return c != '[' && c != '<' && c != '='; };
  if (!colon || LogScanner(line.substr(0, *colon)).While(is_date_part).size() < *colon)
    return false;
  LogScanner ahead(line.substr(*colon));
  if (!ahead.Word().substr(3).starts_with(':')) return false;
  prefix.date = line.substr(0, line.size() - ahead.rest().size());
  in = ahead;
  if (TakeLogcatTag(in)) return true;
  for (int word = 0; word < 2; ++word) {
    const std::string_view tag = ahead.Word();
    if (tag.starts_with('[')) break;
    if (tag == "vmunix:" || tag == "klogd:") in = ahead;
    if (tag.ends_with("]:") && !tag.ends_with("[]:")) {
      // A program may relay a console, and then the kernel's stamp follows.
      in = FindKernelStamp(ahead.Blanks().rest()) == 0 ? ahead : LogScanner({});
      break;
    }
  }
  return true;
}

// dmesg -x: "kern  :warn  : ". Talos: "HOST: kern: warning: ".
bool TakeFacilityAndLevel(LogScanner& in) {
  LogScanner ahead = in;
  if (LogScanner host = in; host.Word().ends_with(':') && host.rest().starts_with(" kern: ")) {
    ahead = host.Blanks();
  }
  if (!ahead.Take("kern") || !ahead.Blanks().Take(':') || ahead.Blanks().Name().empty() ||
      !ahead.Blanks().Take(':')) {
    return false;
  }
  in = ahead;
  return true;
}

// "[  12.345678]", the most common of all.
bool TakePlainStamp(LogScanner& in, LogPrefix& prefix) {
  LogScanner ahead = in;
  const std::optional<uint64_t> time_ns = ahead.Take('[') ? TakeStampSeconds(ahead) : std::nullopt;
  if (!time_ns || !ahead.Take(']')) return false;
  prefix.time_ns = time_ns;
  in = ahead;
  return true;
}

bool TakeBracket(LogScanner& in, LogPrefix& prefix) {
  if (TakePlainStamp(in, prefix)) return true;
  LogScanner ahead = in;
  if (prefix.present && ahead.next() != '[') {
    // Android's vendors: "-(0)[123:comm]", "I[0: comm: 123]".
    if (!ahead.Take('-') && !ahead.Take('.')) ahead.Take('I');
    if (ahead.Take('(') && !(ahead.Number() && ahead.Take(')'))) return false;
  }
  if (!ahead.Take('[')) return false;
  const std::optional<std::string_view> inside =
      LogScanner(ahead.rest().substr(0, kLongestBracket)).Through("]");
  if (!inside) return false;
  ahead.Through("]");

  LogScanner group(*inside);
  const char first = group.Blanks().next();
  if (const std::optional<uint64_t> time_ns = TakeStampSeconds(group)) {
    prefix.time_ns = time_ns;
  } else if (const std::string_view name = group.Name(); group.Blanks().done()) {
    // Any other single word opens a row of the task table, or its heading.
    if ((first != 'T' && first != 'C') || !ParseDecimal(name.substr(1))) return false;
    prefix.caller = name;
  } else if (TimeOfDayColon(*inside)) {
    prefix.date = Trim(inside->substr(0, inside->find('<')));
  } else if (const bool is_delta = (first == '+' || first == '<') && TextHas(*inside, ".");
             !is_delta && !(prefix.present && TextHas(*inside, ":"))) {
    return false;
  }
  ahead.Take(':');
  in = ahead;
  return true;
}

// Android's vendors again: "c0 1234 " or "c0 ", the CPU and the task.
void SkipCpuAndTask(LogScanner& in) {
  LogScanner ahead = in;
  if (!ahead.Take('c') || !ahead.Number() || !ahead.Take(' ')) return;
  in = ahead;
  if (ahead.Blanks().Number() && ahead.Take(' ') && !ahead.rest().starts_with("pages ") &&
      !ahead.rest().starts_with("total ")) {
    in = ahead;
  }
}

// grep's "123:", "123-" or "/var/log/messages:", where a prefix follows.
void SkipGrepMark(LogScanner& in) {
  LogScanner ahead = in;
  if (ahead.next() == '/' && !ahead.Through(":")) return;
  if (LogScanner number = ahead; number.Number() && (number.Take(':') || number.Take('-')) &&
                                 !LogScanner::IsDigit(number.next())) {
    ahead = number;
  }
  if (ahead.next() == '[' || TimeOfDayColon(ahead.rest())) in = ahead;
}

}  // namespace

LogPrefix TakeLogPrefix(std::string_view& line) {
  LogPrefix prefix;
  LogScanner in(line);
  in.While([](char c) { return c == ' ' || c == '>' || c == '|'; });
  if (TakePlainStamp(in, prefix)) {
    prefix.present = true;
    // journalctl's host and tag may follow it.
    LogScanner ahead = in;
    const std::string_view host = TextHas(in.rest(), "kernel:") ? ahead.Word() : "";
    if (!host.empty() && ahead.Take(" kernel:")) {
      prefix.host = host;
      in = ahead;
    }
  } else {
    SkipGrepMark(in);
    // MESSAGE= is journalctl's, with -o verbose or export.
    prefix.present = TakeKmsgFields(in, prefix) || in.Take("MESSAGE=") ||
                     TakeSyslogPrefix(in, prefix) || TakeFacilityAndLevel(in) ||
                     TakeBareDate(in, prefix) || TakeLogcatTag(in);
  }
  for (char next = 0; (next = in.Blanks().next()) == '[' || next == '<' || next == '(' ||
                      next == '-' || next == '.' || next == 'I';) {
    const size_t before = in.rest().size();
    SkipLevel(in);
    if (!TakeBracket(in, prefix) && in.rest().size() == before) break;
    prefix.present = true;
  }
  if (prefix.time_ns) SkipCpuAndTask(in);
  line = in.Blanks().rest();
  return prefix;
}

size_t FindKernelStamp(std::string_view text) {
  constexpr size_t kMicrosecondDigits = 6;
  for (size_t at = text.find('['); at != std::string_view::npos; at = text.find('[', at + 1)) {
    LogScanner in(text.substr(at + 1));
    if (in.Blanks().Number() && in.Take('.') && in.Digits().size() == kMicrosecondDigits &&
        in.Take(']')) {
      return at;
    }
  }
  return std::string_view::npos;
}

}  // namespace kmem
