#include "kmem/cli/common/filter_options.h"

#include <fmt/core.h>

#include <limits>

#include "kmem/format/text.h"

namespace kmem {
namespace {

// As in perf, either end may be left out.
TimeRange ParseTimeRange(const std::string& text) {
  const std::vector<std::string_view> ends = Split(text, ',');
  const auto parse = [](std::string_view end, uint64_t open) {
    return Trim(end).empty() ? open : ParseDuration(Trim(end));
  };
  const auto first_ns = parse(ends.front(), 0);
  const auto last_ns = parse(ends.size() == 2 ? ends.back() : "", UINT64_MAX);
  if (ends.size() > 2 || !first_ns || !last_ns) {
    throw UsageError(fmt::format("\"{}\" is not START,STOP in seconds", text));
  }
  if (*first_ns > *last_ns) throw UsageError(fmt::format("\"{}\" stops before it starts", text));
  return {*first_ns, *last_ns};
}

template <typename Number>
auto AppendNumbers(std::vector<Number>& into) {
  return [&into](const std::string& text) {
    for (const std::string_view item : Split(text, ',')) {
      const std::optional<uint64_t> number = ParseDecimal(Trim(item));
      if (!number || *number > uint64_t{std::numeric_limits<Number>::max()}) {
        throw UsageError(fmt::format("\"{}\" is not a list of whole numbers", text));
      }
      into.push_back(static_cast<Number>(*number));
    }
  };
}

}  // namespace

std::string ParseCgroupPath(std::string_view text) {
  std::string_view path = Trim(text);
  if (path.empty()) throw UsageError("the path of a cgroup is empty");
  // As /proc/PID/cgroup prints it, or where it is usually mounted.
  for (const std::string_view start :
       {"0::/", "/sys/fs/cgroup/memory/", "/sys/fs/cgroup/unified/", "/sys/fs/cgroup/"}) {
    if (path.starts_with(start)) path.remove_prefix(start.size());
  }
  std::string whole;
  for (const std::string_view part : Split(path, '/')) {
    if (!part.empty()) whole.append("/") += part;
  }
  return whole.empty() ? "/" : whole;
}

void DeclareFilterOptions(Options& options, Filter& filter) {
  options.Group("Filters (they choose allocations; frees always apply; names may hold * and ?)");
  options.Each("--time", "START,STOP", "Seconds on the capture's clock; either may be left out",
               [&filter](const std::string& text) { filter.time = ParseTimeRange(text); });
  options.Each("--pid", "PID,...", "Processes or threads", AppendNumbers(filter.pids));
  options.List("--comm", "NAME,...", "Task names", filter.comms);
  options.Each("--cgroup", "PATH,...", "Memory cgroups of the tasks, with those below them",
               [&filter](const std::string& text) {
                 for (const std::string_view path : Split(text, ',')) {
                   filter.cgroups.push_back(ParseCgroupPath(path));
                 }
               });
  options.CpuList("--cpu", "CPUs, such as 0,2-3", filter.cpus);
  for (const Dimension& dimension : AllDimensions()) {
    if (dimension.filter.flag != nullptr) DeclareFilterOption(options, dimension, filter);
  }
}

void DeclareFilterOption(Options& options, const Dimension& dimension, Filter& filter) {
  options.Each(dimension.filter.flag, dimension.filter.value, dimension.filter.help,
               [&](const std::string& values) { AddCondition(filter, dimension, values); });
}

}  // namespace kmem
