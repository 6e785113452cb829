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
  announcements_.push_back({time_ns, std::move(name)});
}

void ModuleTimeline::AddLook(uint64_t time_ns, ModuleWatcher::Changes changes) {
  for (const ModuleLoad& module : changes.arrived) rebuilt_.erase(module.name);
  // The announcement that led to this may belong to an earlier look, which saw no change.
  if (changes.rebuilt) rebuilt_[changes.rebuilt->name] = *changes.rebuilt;
  looks_.push_back({time_ns, std::move(changes)});
}

std::vector<HistoryRecord> ModuleTimeline::TakeUntil(uint64_t time_ns) {
  while (!looks_.empty()) {
    Look& look = looks_.front();
    const bool caught_up = look.time_ns <= time_ns;
    for (const ModuleLoad& shrunk : std::exchange(look.changes.shrunk, {})) {
      ModuleLoad module = loaded_.at(shrunk.name);
      module.size = shrunk.size;
      Load(since_ns_, std::move(module));
    }
    const LastLoads announced = TakeAnnouncements(look);
    SettleReloads(look, announced);
    SettleDepartures(look, announced, caught_up);
    SettleArrivals(look, announced, caught_up);
    if (!caught_up) break;
    since_ns_ = look.time_ns;
    looks_.pop_front();
  }
  taken_ns_ = std::max(taken_ns_, time_ns);
  SortByTime(records_);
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
ModuleTimeline::LastLoads ModuleTimeline::TakeAnnouncements(Look& look) {
  LastLoads last;
  const auto note_stranger = [&](uint64_t time_ns) {
    look.stranger_ns = std::min(look.stranger_ns, time_ns);
  };
  for (; !announcements_.empty() && announcements_.front().time_ns <= look.time_ns;
       announcements_.pop_front()) {
    const Announcement& load = announcements_.front();
    const bool stays = Stays(look, load.name);
    const std::vector<ModuleLoad>& arrived = look.changes.arrived;
    if (!stays && std::none_of(arrived.begin(), arrived.end(), [&](const ModuleLoad& module) {
          return module.name == load.name;
        })) {
      note_stranger(load.time_ns);
    }
    if (last.contains(load.name) && (!stays || rebuilt_.contains(load.name))) {
      note_stranger(last[load.name]);
    }
    last[load.name] = load.time_ns;
  }
  return last;
}

// A module that seems to have stayed was away for a while if it is announced.
void ModuleTimeline::SettleReloads(const Look& look, const LastLoads& announced) {
  for (const auto& [name, time_ns] : announced) {
    if (!Stays(look, name)) continue;
    const auto rebuilt = rebuilt_.extract(name);
    if (!rebuilt && time_ns <= look.stranger_ns) continue;
    ModuleLoad module = rebuilt ? rebuilt.mapped() : loaded_.at(name);
    Unload(std::min(look.stranger_ns, time_ns), name);
    Load(time_ns, std::move(module));
  }
}

// No event tells of an unload, but a module is gone by the time another may have its place.
void ModuleTimeline::SettleDepartures(Look& look, const LastLoads& announced, bool caught_up) {
  for (const ModuleLoad& arrival : look.changes.arrived) {
    if (caught_up && !announced.contains(arrival.name) && TakesOver(look, arrival)) {
      look.stranger_ns = since_ns_;
    }
  }
  std::erase_if(look.changes.departed, [&](const std::string& name) {
    uint64_t end_ns = std::min(look.stranger_ns, caught_up ? look.time_ns : kNeverNs);
    for (const ModuleLoad& arrival : look.changes.arrived) {
      const auto load = announced.find(arrival.name);
      if (load != announced.end() && Displaces(arrival, loaded_.at(name))) {
        end_ns = std::min(end_ns, load->second);
      }
    }
    if (end_ns != kNeverNs) Unload(end_ns, name);
    return end_ns != kNeverNs;
  });
}

// Loads by tasks that the backend does not follow are not announced. They go back to the look
// before, unless something else may have run in that place.
void ModuleTimeline::SettleArrivals(Look& look, const LastLoads& announced, bool caught_up) {
  std::erase_if(look.changes.arrived, [&](const ModuleLoad& arrival) {
    if (const auto load = announced.find(arrival.name); load != announced.end()) {
      Load(load->second, arrival);
    } else if (look.stranger_ns == kNeverNs && !TakesOver(look, arrival)) {
      Load(since_ns_, arrival);
    } else if (caught_up) {
      Load(look.time_ns, arrival);
    } else {
      return false;
    }
    return true;
  });
}

void ModuleTimeline::Load(uint64_t time_ns, ModuleLoad module) {
  loaded_[module.name] = module;
  records_.push_back({std::max(time_ns, taken_ns_), std::move(module)});
}

void ModuleTimeline::Unload(uint64_t time_ns, const std::string& name) {
  loaded_.erase(name);
  records_.push_back({std::max(time_ns, taken_ns_), ModuleUnload{name}});
}

}  // namespace kmem
