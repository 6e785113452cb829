#include "kmem/writer/live/scan/scan.h"

#include <poll.h>
#include <sys/resource.h>

#include <algorithm>

#include "kmem/format/page_flags.h"
#include "kmem/io/clock.h"
#include "kmem/writer/live/kernel/target_facts.h"
#include "kmem/writer/live/scan/marking_pass.h"
#include "kmem/writer/live/scan/reuse_watch.h"
#include "kmem/writer/live/scan/unlisted_variables.h"

namespace kmem {
namespace {

// Its owner may not have stored its address yet, and the watch may have heard of its birth.
constexpr uint64_t kYoungObjectNs = 250 * kNsPerMs;
// When each pass begins, after the recording's end. The kernel frees the tracing buffers in its own
// time, and by the last pass whatever was on its way through a device or a queue has come back.
constexpr std::array<uint64_t, 3> kScanPassStartsNs = {1000 * kNsPerMs, 2000 * kNsPerMs,
                                                       3000 * kNsPerMs};

struct WholeScanTools {
  static WholeScanTools Make(KernelMemory& memory, const std::string& layouts_file) {
    const ScanLayouts layouts(layouts_file);
    LearnUnlistedVariables(memory, layouts);
    return {{memory, layouts}, {memory, layouts}};
  }

  MemoryWalk walk;
  AreaReader areas;
};

class OutstandingScan {
 public:
  explicit OutstandingScan(const ScanRequest& request)
      : request_(request), objects_(request.outstanding.count()) {
    request.outstanding.drain([&](const OutstandingObject& one) {
      const bool is_young = one.time_ns + kYoungObjectNs > request.end_ns;
      if (one.size == 0 || one.size > UINT32_MAX) return;
      objects_.Add({.address = one.address,
                    .size = static_cast<uint32_t>(one.size),
                    .group = one.group,
                    .state = is_young ? ScanState::kUnknown : ScanState::kUnreferenced,
                    .kind = one.kind});
    });
    objects_.Sort();
    young_.reserve(objects_.all().size());
    for (const ScanObject& object : objects_.all())
      young_.push_back(object.state == ScanState::kUnknown);
  }

  ScanSummary Run(Sink& sink) {
    symbols_ = ReadKernelSymbols();
    referrers_.emplace(symbols_);
    bool is_proven = false;
    try {
      memory_.emplace(symbols_);
      is_proven = Prove();
    } catch (const Error&) {
      // The recorder has said why at its start.
      FindFreeFrames();
    }
    if (request_.watch == nullptr || !request_.watch->Stop()) {
      if (is_proven) {
        summary_.notices.push_back(
            {"scan_limited",
             "the scan could not follow all that was allocated meanwhile, so it calls no object "
             "unreferenced; stop the load before the recording ends"});
      }
      is_proven = false;
    }
    Send(is_proven, sink);
    return summary_;
  }

 private:
  // On the watch's thread.
  void OnReuse(const ReuseWatch::Reuse& reuse) {
    const auto touch = [](ScanObject& object, bool wholly) {
      if (object.watched() == ScanState::kFreed) return;
      // Any state but the first serves for a block that has lost a part.
      const ScanState state = wholly ? ScanState::kFreed : ScanState::kReferenced;
      __atomic_store_n(&object.touched, static_cast<uint8_t>(state), __ATOMIC_RELAXED);
    };
    for (ScanObject& object : objects_.Within(reuse.kind, reuse.address, reuse.size)) {
      touch(object, reuse.kind != ScanKind::kPage ||
                        (object.address >= reuse.address &&
                         object.address + object.size <= reuse.address + reuse.size));
    }
    if (reuse.kind != ScanKind::kPage) return;
    for (ScanObject& object : objects_.Within(ScanKind::kSlab, memory_->AddressOf(reuse.address),
                                              reuse.size * memory_->page_bytes())) {
      touch(object, true);
    }
  }

  bool WaitUntil(uint64_t time_ns) const {
    for (; ClockNs() < time_ns; poll(nullptr, 0, 50)) {
      if (!request_.listener({})) return false;
    }
    return true;
  }

  bool HasCandidates() {
    const std::span<ScanObject> all = objects_.all();
    return std::any_of(all.begin(), all.end(), [](const ScanObject& object) {
      return object.state == ScanState::kUnreferenced && object.watched() == ScanState::kUnknown;
    });
  }

  bool Prove() {
    constexpr int kScanNiceness = 10;
    if (request_.watch != nullptr)
      request_.watch->Listen(std::bind_front(&OutstandingScan::OnReuse, this));
    setpriority(PRIO_PROCESS, 0, kScanNiceness);
    WholeScanTools tools = WholeScanTools::Make(*memory_, request_.layouts);
    const uint64_t bytes_before = memory_->bytes_read();
    for (uint32_t pass = 1; pass <= kScanPassStartsNs.size() && HasCandidates(); ++pass) {
      const MarkingInputs inputs{
          *memory_, tools.walk,  tools.areas,
          objects_, *referrers_, [&](double share) { return request_.listener({pass, share}); }};
      const bool waited = WaitUntil(start_ns_ + kScanPassStartsNs[pass - 1]);
      const uint64_t begun_ns = ClockNs();
      const bool done =
          waited && RunMarkingPass(inputs, pass == 1, pass == kScanPassStartsNs.size());
      summary_.reading_ns += ClockNs() - begun_ns;
      summary_.bytes_read = memory_->bytes_read() - bytes_before;
      if (done) continue;
      summary_.notices.push_back(
          {"scan_interrupted", "the scan was interrupted, so it calls no object unreferenced"});
      return false;
    }
    return true;
  }

  // All that can be told without the kernel's structs.
  void FindFreeFrames() try {
    const FrameFlags file;
    auto flags = [&, last_pfn = UINT64_MAX, last = uint64_t{0}](uint64_t pfn) mutable {
      if (std::exchange(last_pfn, pfn) != pfn) file.Read(pfn, {&last, 1});
      return last;
    };
    for (ScanObject& object : objects_.all()) {
      if (object.state != ScanState::kUnreferenced) continue;
      bool is_free = object.kind == ScanKind::kPage;
      for (uint64_t i = 0; is_free && i < object.size; ++i) {
        is_free = (flags(object.address + i) & page_flag::kBuddy) != 0;
      }
      if (object.kind == ScanKind::kSlab && memory_ &&
          memory_->direct_map().Contains(object.address)) {
        is_free = (flags(memory_->PhysicalOf(object.address) / memory_->page_bytes()) &
                   page_flag::kBuddy) != 0;
      }
      if (is_free) object.state = ScanState::kFreed;
    }
  } catch (const Error&) {
    return;  // Then all stay unknown.
  }

  static ScanState FinalState(const ScanObject& object, bool is_proven) {
    if (object.watched() == ScanState::kFreed) return ScanState::kFreed;
    if (object.state != ScanState::kUnreferenced) return object.state;
    const bool is_sure =
        is_proven && object.watched() == ScanState::kUnknown && object.confirmations >= 2;
    return is_sure ? ScanState::kUnreferenced : ScanState::kUnknown;
  }

  void Send(bool is_proven, Sink& sink) {
    constexpr size_t kObjectsInPart = size_t{1} << 16;
    ScanPart part{referrers_->all()};
    const std::span<ScanObject> all = objects_.all();
    // The reader must find a holder before it hears that the holder was freed.
    for (const bool freed : {false, true}) {
      for (size_t i = 0; i < all.size(); ++i) {
        const ScanObject& object = all[i];
        const ScanState state = young_[i] ? ScanState::kUnknown : FinalState(object, is_proven);
        if ((state == ScanState::kFreed) != freed) continue;
        ++summary_.objects;
        summary_.freed += freed ? 1 : 0;
        summary_.unreferenced += state == ScanState::kUnreferenced ? 1 : 0;
        part.objects.push_back({object.address, object.kind == ScanKind::kPage ? object.size : 0,
                                object.kind, state,
                                state == ScanState::kReferenced ? object.referrer : 0});
        if (part.objects.size() < kObjectsInPart) continue;
        sink.AddScan(part);
        part.objects.clear();
      }
    }
    sink.AddScan(part);
  }

  const ScanRequest& request_;
  uint64_t start_ns_ = ClockNs();
  ScanObjects objects_;
  std::vector<bool> young_;
  KernelSymbols symbols_;
  std::optional<KernelMemory> memory_;
  std::optional<ReferrerTable> referrers_;
  ScanSummary summary_;
};

}  // namespace

std::optional<std::string> WhatLimitsScan(const KernelSymbols& symbols,
                                          const std::string& layouts) {
  try {
    KernelMemory memory(symbols);
    WholeScanTools::Make(memory, layouts);
    return std::nullopt;
  } catch (const Error& error) {
    return error.what();
  }
}

ScanSummary ScanOutstanding(const ScanRequest& request, Sink& sink) {
  return OutstandingScan(request).Run(sink);
}

}  // namespace kmem
