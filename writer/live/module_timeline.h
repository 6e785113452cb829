#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <string>
#include <vector>

#include "kmem/format/history_record.h"
#include "kmem/writer/live/module_watcher.h"

namespace kmem {

// Dates the loads and unloads of modules. The kernel announces a load by name among the events, but
// only a later look at /proc says where, and by then another module may have taken that place.
// While it is unsure which module lay somewhere, none does.
class ModuleTimeline {
 public:
  // These were loaded at `time_ns`, and have their records already.
  void Begin(uint64_t time_ns, const std::vector<ModuleLoad>& loaded);
  // A module is about to run. A look must follow.
  void Announce(uint64_t time_ns, std::string name);
  // What a look found that ended at `time_ns`, which may be far ahead of the announcements.
  void AddLook(uint64_t time_ns, ModuleWatcher::Changes changes);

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
    uint64_t time_ns;
    ModuleWatcher::Changes changes;
    // From when a module that no look saw may have run, since the look before.
    uint64_t stranger_ns = kNeverNs;
  };
  using LastLoads = std::map<std::string, uint64_t>;

  bool Stays(const Look& look, const std::string& name) const;
  bool TakesOver(const Look& look, const ModuleLoad& arrival) const;
  LastLoads TakeAnnouncements(Look& look);
  void SettleDepartures(Look& look, const LastLoads& announced, bool caught_up);
  void SettleReloads(const Look& look, const LastLoads& announced);
  void SettleArrivals(Look& look, const LastLoads& announced, bool caught_up);
  void Load(uint64_t time_ns, ModuleLoad module);
  void Unload(uint64_t time_ns, const std::string& name);

  std::deque<Announcement> announcements_;
  std::deque<Look> looks_;
  std::map<std::string, ModuleLoad> loaded_;
  std::map<std::string, ModuleLoad> rebuilt_;  // They wait for their announcements.
  std::vector<HistoryRecord> records_;
  uint64_t since_ns_ = 0;  // The look before looks_.
  uint64_t taken_ns_ = 0;
};

}  // namespace kmem
