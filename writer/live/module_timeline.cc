#include "kmem/writer/live/module_timeline.h"

#include <algorithm>
#include <utility>

#include "kmem/writer/time_order.h"

namespace kmem {
namespace {

bool Displaces(const ModuleLoad& arrival, const ModuleLoad& module) {
  return arrival.name == module.name || arrival.address - module.address < module.size ||
         module.address - arrival.address < arrival.size;
}

}  // namespace

void ModuleTimeline::Begin(uint64_t time_ns, const std::vector<ModuleLoad>& loaded) {
  since_ns_ = time_ns;
  for (const ModuleLoad& module : loaded) loaded_[module.name] = module;
}

void ModuleTimeline::Announce(uint64_t time_ns, std::string name) {
  // Those could not have told one build of it from another, as the next will.
  while (!looks_.empty() && looks_.back().saw_nothing && looks_.back().end_ns >= time_ns) {
    looks_.pop_back();
  }
  announcements_.push_back({time_ns, std::move(name)});
}

void ModuleTimeline::AddLook(uint64_t start_ns, uint64_t end_ns, ModuleWatcher::Changes changes) {
  Look look{start_ns, end_ns, std::move(changes)};
  if (look.changes.rebuilt) AddRebuild(look, *look.changes.rebuilt);
  for (const ModuleLoad& module : look.changes.arrived) look.arrivals.insert(module.name);
  look.saw_nothing = look.changes == ModuleWatcher::Changes{};
  looks_.push_back(std::move(look));
}

// The old build may have been gone at any look since the announcement.
void ModuleTimeline::AddRebuild(Look& look, ModuleLoad module) {
  Look* first = &look;
  for (auto earlier = looks_.rbegin(); earlier != looks_.rend(); ++earlier) {
    if (earlier->end_ns < announcements_.back().time_ns) break;
    if (earlier->arrivals.contains(module.name)) break;
    first = &*earlier;
    std::erase_if(first->changes.shrunk,
                  [&](const ModuleLoad& shrunk) { return shrunk.name == module.name; });
  }
  first->changes.departed.push_back(module.name);
  look.changes.arrived.push_back(std::move(module));
}

std::vector<HistoryRecord> ModuleTimeline::TakeUntil(uint64_t time_ns) {
  while (!looks_.empty()) {
    Look& look = looks_.front();
    const bool caught_up = look.end_ns <= time_ns;
    for (const ModuleLoad& shrunk : std::exchange(look.changes.shrunk, {})) {
      ModuleLoad module = loaded_.at(shrunk.name);
      module.size = shrunk.size;
      Load(since_ns_, std::move(module));
    }
    SettleReloads(look, TakeAnnouncements(look));
    SettleDepartures(look, caught_up);
    SettleArrivals(look, caught_up);
    SortByTime(records_);
    if (!records_.empty()) earliest_ns_ = records_.back().time_ns;
    if (!caught_up) break;
    since_ns_ = look.start_ns;
    last_loads_.clear();
    stranger_ns_ = kNeverNs;
    looks_.pop_front();
  }
  earliest_ns_ = std::max(earliest_ns_, time_ns);
  return std::exchange(records_, {});
}

std::vector<ModuleLoad> ModuleTimeline::Loaded() const {
  std::vector<ModuleLoad> modules;
  modules.reserve(loaded_.size());
  for (const auto& [name, module] : loaded_) modules.push_back(module);
  return modules;
}

bool ModuleTimeline::Stays(const Look& look, const std::string& name) const {
  const std::vector<std::string>& gone = look.changes.departed;
  return loaded_.contains(name) && std::find(gone.begin(), gone.end(), name) == gone.end();
}

bool ModuleTimeline::TakesOver(const Look& look, const ModuleLoad& arrival) const {
  const std::vector<std::string>& gone = look.changes.departed;
  return std::any_of(gone.begin(), gone.end(),
                     [&](const std::string& name) { return Displaces(arrival, loaded_.at(name)); });
}

// A look shows only the last load of a name. The ones before it are taken for the same only if
// that build lay in that place at the look before as well.
ModuleTimeline::LastLoads ModuleTimeline::TakeAnnouncements(const Look& look) {
  // A load during the look may have come too late for it, and then belongs to the next.
  const auto end =
      std::find_if(announcements_.rbegin(), announcements_.rend(), [&](const auto& load) {
        return load.time_ns <= (look.arrivals.contains(load.name) ? look.end_ns : look.start_ns);
      }).base();
  LastLoads announced;
  for (auto load = announcements_.begin(); load != end; ++load) {
    if (look.arrivals.contains(load->name)) {
      const auto before = last_loads_.find(load->name);
      if (before != last_loads_.end()) stranger_ns_ = std::min(stranger_ns_, before->second);
    } else if (!Stays(look, load->name)) {
      stranger_ns_ = std::min(stranger_ns_, load->time_ns);
    }
    announced[load->name] = last_loads_[load->name] = load->time_ns;
  }
  announcements_.erase(announcements_.begin(), end);
  return announced;
}

// A module that seems to have stayed was away for a while if it is announced.
void ModuleTimeline::SettleReloads(const Look& look, const LastLoads& announced) {
  for (const auto& [name, time_ns] : announced) {
    if (!Stays(look, name) || time_ns <= stranger_ns_) continue;
    ModuleLoad module = loaded_.at(name);
    Unload(stranger_ns_, name);
    Load(time_ns, std::move(module));
  }
}

// No event tells of an unload, but a module is gone by the time another may have its place.
void ModuleTimeline::SettleDepartures(Look& look, bool caught_up) {
  for (const ModuleLoad& arrival : look.changes.arrived) {
    if (!last_loads_.contains(arrival.name) && TakesOver(look, arrival)) stranger_ns_ = since_ns_;
  }
  std::erase_if(look.changes.departed, [&](const std::string& name) {
    uint64_t end_ns = std::min(stranger_ns_, caught_up ? look.start_ns : kNeverNs);
    for (const ModuleLoad& arrival : look.changes.arrived) {
      const auto load = last_loads_.find(arrival.name);
      if (load != last_loads_.end() && Displaces(arrival, loaded_.at(name))) {
        end_ns = std::min(end_ns, load->second);
      }
    }
    if (end_ns != kNeverNs) Unload(end_ns, name);
    return end_ns != kNeverNs;
  });
}

// Loads by tasks that the backend does not follow are not announced. They go back to the look
// before, unless something else may have run in that place.
void ModuleTimeline::SettleArrivals(Look& look, bool caught_up) {
  std::erase_if(look.changes.arrived, [&](const ModuleLoad& arrival) {
    if (const auto load = last_loads_.find(arrival.name); load != last_loads_.end()) {
      Load(load->second, arrival);
    } else if (stranger_ns_ == kNeverNs) {
      Load(since_ns_, arrival);
    } else if (caught_up) {
      Load(look.end_ns, arrival);
    } else {
      return false;
    }
    return true;
  });
}

void ModuleTimeline::Load(uint64_t time_ns, ModuleLoad module) {
  loaded_[module.name] = module;
  records_.push_back({std::max(time_ns, earliest_ns_), std::move(module)});
}

void ModuleTimeline::Unload(uint64_t time_ns, const std::string& name) {
  loaded_.erase(name);
  records_.push_back({std::max(time_ns, earliest_ns_), ModuleUnload{name}});
}

}  // namespace kmem
