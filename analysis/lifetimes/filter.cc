#include "kmem/analysis/lifetimes/filter.h"

#include <algorithm>

#include "kmem/format/text.h"

namespace kmem {
namespace {

template <typename List, typename Accept>
bool EmptyOrAny(const List& list, Accept accept) {
  return list.empty() || std::any_of(list.begin(), list.end(), accept);
}

bool PatternsAccept(const std::vector<std::string>& patterns,
                    std::optional<std::string_view> name) {
  return EmptyOrAny(patterns, [&](const std::string& p) { return name && GlobMatch(p, *name); });
}

std::string InUpperCase(std::string text) {
  for (char& c : text) c = c >= 'a' && c <= 'z' ? static_cast<char>(c - 'a' + 'A') : c;
  return text;
}

// `wanted` may join several flags with "|", and then needs them all.
bool HasGfpFlags(const Origin& origin, std::string_view wanted, const ValueNames* names) {
  const std::string text = origin.gfp.value_or("");
  const std::vector<std::string_view> printed = Split(text, '|');
  const auto has = [&](std::string_view flag) {
    if (std::any_of(printed.begin(), printed.end(),
                    [&](std::string_view name) { return GlobMatch(flag, name); })) {
      return true;
    }
    if (names == nullptr || !origin.gfp_bits) return false;
    return std::any_of(names->entries.begin(), names->entries.end(), [&](const auto& entry) {
      return entry.name == flag && entry.value != 0 &&
             (*origin.gfp_bits & entry.value) == entry.value;
    });
  };
  const std::vector<std::string_view> flags = Split(wanted, '|');
  return std::all_of(flags.begin(), flags.end(), has);
}

}  // namespace

bool Filter::AcceptsTask(const NamedTask& task) const {
  return EmptyOrAny(pids, [&](int32_t id) { return id == task.task.pid || id == task.task.tid; }) &&
         PatternsAccept(comms, task.comm);
}

bool Filter::AcceptsCpu(uint32_t cpu) const {
  return EmptyOrAny(cpus, [&](uint32_t wanted) { return wanted == cpu; });
}

bool Filter::AcceptsEvent(const Batch& batch, const Event& event, Catalog& catalog) const {
  if (!time.Contains(event.time_ns) || !AcceptsCpu(event.cpu)) return false;
  return (pids.empty() && comms.empty()) ||
         AcceptsTask(catalog.task(catalog.TaskAt(batch.tasks[event.task], event.time_ns)));
}

bool Filter::AcceptsOrigin(const Origin& origin, const Site& site, const Target& target,
                           const ValueNames* gfp_names) const {
  const bool page = origin.allocator() == Allocator::kPage;
  const auto is_migrate_type = [&](const std::string& wanted) {
    return origin.migratetype &&
           (wanted == std::to_string(*origin.migratetype) ||
            GlobMatch(InUpperCase(wanted), MigrateTypeName(target, *origin.migratetype)));
  };
  return (sites.empty() || PatternsAccept(sites, site.Function()) ||
          PatternsAccept(sites, site.Text())) &&
         PatternsAccept(modules, site.Module()) && PatternsAccept(caches, origin.cache) &&
         EmptyOrAny(orders, [&](uint32_t order) { return page && order == origin.order; }) &&
         EmptyOrAny(migrate_types, is_migrate_type) &&
         EmptyOrAny(gfp_flags, [&](const std::string& flags) {
           return HasGfpFlags(origin, flags, gfp_names);
         });
}

bool Filter::NarrowsOrigins() const {
  return !(sites.empty() && modules.empty() && caches.empty() && orders.empty() &&
           migrate_types.empty() && gfp_flags.empty());
}

bool Filter::NarrowsAnything() const {
  return NarrowsOrigins() || time.first_ns != 0 || time.last_ns != UINT64_MAX || !pids.empty() ||
         !comms.empty() || !cpus.empty();
}

}  // namespace kmem
