#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "kmem/format/history_record.h"
#include "kmem/writer/live/kernel/module_watcher.h"

namespace kmem {

// Dates the loads and unloads of modules. The kernel announces a load by name among the events, but
// only a later look at /proc says where, and by then another module may have taken that place.
// While it is unsure which module lay somewhere, none does.
class ModuleTimeline {
 public:
  // These were loaded at `time_ns`, and have their records already.
  void Begin(uint64_t time_ns, const std::vector<ModuleLoad>& loaded);
  // A module is about to run. The next look must be told its name.
  void Announce(uint64_t time_ns, std::string name);
  // What was found at some moment between two times, which may be far ahead of the announcements.
  void AddLook(uint64_t start_ns, uint64_t end_ns, ModuleWatcher::Changes changes);

  // The records that events up to `time_ns` need, in time order. All announcements up to then must
  // have been made. No later record is dated before `time_ns`.
  std::vector<HistoryRecord> TakeUntil(uint64_t time_ns);
  // By the records that were taken.
  std::vector<ModuleLoad> Loaded() const;

 private:
  static constexpr uint64_t kNeverNs = UINT64_MAX;

  struct Announcement {
    uint64_t time_ns;
    std::string name;
  };
  struct Look {
    uint64_t start_ns;
    uint64_t end_ns;
    ModuleWatcher::Changes changes;  // Those that have no record yet.
    std::set<std::string> arrivals;
    bool saw_nothing;
  };
  using LastLoads = std::map<std::string, uint64_t>;

  void AddRebuild(Look& look, ModuleLoad module);
  bool Stays(const Look& look, const std::string& name) const;
  bool TakesOver(const Look& look, const ModuleLoad& arrival) const;
  LastLoads TakeAnnouncements(const Look& look);
  void SettleReloads(const Look& look, const LastLoads& announced);
  void SettleDepartures(Look& look, bool caught_up);
  void SettleArrivals(Look& look, bool caught_up);
  void Load(uint64_t time_ns, ModuleLoad module);
  void Unload(uint64_t time_ns, const std::string& name);

  std::deque<Announcement> announcements_;
  std::deque<Look> looks_;
  std::map<std::string, ModuleLoad> loaded_;
  std::vector<HistoryRecord> records_;
  uint64_t earliest_ns_ = 0;  // For a new record.

  // The time that leads up to the first of looks_.
  uint64_t since_ns_ = 0;
  LastLoads last_loads_;
  uint64_t stranger_ns_ = kNeverNs;  // From then on, a module that no look saw may have run.
};

}  // namespace kmem
