#include "kmem/writer/live/scan/marking_pass.h"

#include <algorithm>
#include <boost/unordered/unordered_flat_map.hpp>
#include <deque>

#include "kmem/writer/live/scan/frame_mentions.h"

namespace kmem {
namespace {

using enum ScanState;

// Where some words lie.
struct WordSource {
  enum class Place : uint8_t { kSlab, kPages, kDescriptor, kImage, kArea };

  Place place;
  uint64_t address;  // Of the first word.
  const LiveCache* cache = nullptr;
  const LiveArea* area = nullptr;
  const ScanObject* holder = nullptr;
  bool holds_areas = true;
};

uint64_t CountCandidateFrames(ScanObjects& objects, uint64_t page_bytes) {
  uint64_t bytes = 0;
  for (const ScanObject& object : objects.all()) {
    if (object.state != kUnreferenced) continue;
    bytes +=
        std::max<uint64_t>(object.size * (object.kind == ScanKind::kPage ? page_bytes : 1), 512);
  }
  return bytes >> 12;
}

// The walk gives memory in the order of its addresses. An object is followed when the walk gets to
// it, if something has pointed to it by then; if that happens later, it is read again.
class MarkingPass final : public MemoryVisitor {
 public:
  MarkingPass(const MarkingInputs& inputs, bool first, bool last)
      : inputs_(inputs),
        memory_(inputs.memory),
        objects_(inputs.objects),
        page_bytes_(memory_.page_bytes()),
        first_(first),
        sieve_(CountCandidateFrames(objects_, page_bytes_)),
        piece_(static_cast<size_t>(16 * page_bytes_ / 8)) {
    for (const PageRange& range : layout().ranges) {
      const uint64_t end = range.address + range.count * layout().struct_page_size;
      descriptors_ = {
          descriptors_.end == 0 ? range.address : std::min(descriptors_.first, range.address),
          std::max(descriptors_.end, end)};
    }
    for (ScanObject& object : objects_.all()) {
      object.is_behind = object.has_no_links = false;
      if (object.state != kUnreferenced) continue;
      const bool pages = object.kind == ScanKind::kPage;
      sieve_.Add(pages ? memory_.AddressOf(object.address) : object.address,
                 object.size * (pages ? page_bytes_ : 1));
      // Their copies are read as any memory is, and the watch hears of their frees.
      if (object.kind == ScanKind::kPercpu) ++object.confirmations;
    }
    if (last) mentions_.emplace(memory_, objects_, sieve_);
  }

  bool Run() {
    ReadAreas();
    if (!inputs_.walk.Run(*this)) return false;
    for (ScanObject& object : objects_.all()) {
      if (object.state == kUnreferenced && object.kind == ScanKind::kVmalloc) CheckContent(object);
    }
    FollowAll();
    if (mentions_) mentions_->ForEachMentioned([this](ScanObject& object) { Doubt(object); });
    const bool is_last = mentions_.has_value();
    mentions_.reset();
    FollowAll();
    if (is_last) LoseRecords();
    return true;
  }

 private:
  struct AreaFrame {
    uint64_t pfn : 40;
    uint64_t area : 24;
  };
  using Place = WordSource::Place;

  const PageLayout& layout() const { return inputs_.walk.page_layout(); }

  // Whether what it points to does not count yet.
  static bool IsHeldBack(const ScanObject* object) {
    return object != nullptr && object->state == kUnreferenced && object->watched() == kUnknown;
  }

  const LiveArea* AreaOf(const ScanObject& object) const {
    const auto found =
        std::partition_point(areas_.begin(), areas_.end(),
                             [&](const LiveArea& area) { return area.address < object.address; });
    return found != areas_.end() && found->address == object.address ? &*found : nullptr;
  }

  void ReadAreas() {
    // Beyond these, older areas are read as nameless pages.
    constexpr size_t kMostFramesToName = size_t{1} << 19;
    std::optional<std::vector<LiveArea>> areas = inputs_.areas.Read();
    if (areas) areas_ = std::move(*areas);
    for (ScanObject& object : objects_.of(ScanKind::kVmalloc)) {
      if (object.state != kUnreferenced) continue;
      const LiveArea* area = AreaOf(object);
      if (area == nullptr) {
        object.state = areas ? kFreed : kUnknown;
        continue;
      }
      object.is_behind = true;
      ++object.confirmations;
      // A task's spare stack is known by its record alone.
      by_record_[area->record] = &object;
      sieve_.Add(area->record, 8);
    }
    for (size_t i = 0; i < areas_.size(); ++i) {
      if (area_frames_.size() > kMostFramesToName &&
          !IsHeldBack(objects_.Find(ScanKind::kVmalloc, areas_[i].address))) {
        continue;
      }
      inputs_.areas.ForEachPage(areas_[i], [&](uint64_t page) {
        if (const std::optional<uint64_t> pfn = layout().PageToPfn(page))
          area_frames_.push_back({*pfn, i});
      });
    }
    std::sort(area_frames_.begin(), area_frames_.end(),
              [](const AreaFrame& a, const AreaFrame& b) { return a.pfn < b.pfn; });
  }

  // Only vmalloc's own lists hold the records of an area that is lost.
  void LoseRecords() {
    for (const auto& [record, object] : by_record_) {
      if (!IsHeldBack(object)) continue;
      for (const uint64_t address : {record, AreaOf(*object)->pages}) {
        ScanObject* own = objects_.Find(ScanKind::kSlab, address);
        if (own == nullptr || own->state != kReferenced) continue;
        own->state = kUnreferenced;
        own->confirmations = object->confirmations;
      }
    }
  }

  uint32_t Name(const WordSource& source, uint64_t address) {
    ReferrerTable& table = inputs_.referrers;
    switch (source.place) {
      case Place::kSlab:
        return table.OfPlace("slab", source.cache != nullptr ? source.cache->name : "",
                             source.holder);
      case Place::kImage:
        return table.OfVariable(address, memory_.image().first);
      case Place::kDescriptor:
        return table.OfPlace("page_struct", "", source.holder);
      case Place::kPages:
        return table.OfPlace("pages", "", source.holder);
      case Place::kArea:
        break;
    }
    const uint32_t variable = table.OfVariable(address, source.area->address);  // In a module.
    return variable != 0 ? variable : table.OfArea(source.area->caller, source.holder);
  }

  void Doubt(ScanObject& object) {
    object.state = kUnknown;
    Queue(object);
  }

  void Queue(ScanObject& object) {
    if (object.is_behind && !object.has_no_links) waiting_.push_back(&object);
  }

  // A list or a tree is named by what holds its root. A stale copy of a pointer may be met before
  // the real one, so in the first pass a variable takes over from any other referrer.
  void Mark(ScanObject& object, const WordSource& source, uint64_t address) {
    const ScanObject* holder = source.holder;
    if (&object == holder) return;
    const bool inherits =
        holder != nullptr && holder->state == kReferenced && holder->group == object.group;
    if (object.state != kUnreferenced) {
      if (!first_ || object.state != kReferenced || object.is_from_symbol || object.referrer == 0)
        return;
      const bool may_be_variable = source.place == Place::kImage || source.place == Place::kArea;
      if (inherits ? !holder->is_from_symbol : !may_be_variable) return;
    } else if (holder != nullptr && holder->state == kUnknown && holder->is_behind &&
               holder->confirmations != 0) {
      return Doubt(object);
    }
    const uint32_t referrer = inherits ? holder->referrer : Name(source, address);
    const bool is_symbol = inputs_.referrers.IsSymbol(referrer);
    if (object.state == kReferenced && !is_symbol) return;
    object.state = kReferenced;
    object.referrer = referrer;
    object.is_from_symbol = is_symbol;
    Queue(object);
  }

  ScanObject* AreaAt(uint64_t word, const WordSource& source, uint64_t address) {
    ScanObject* object = source.holds_areas ? objects_.Find(ScanKind::kVmalloc, word) : nullptr;
    const LiveArea* area = object != nullptr ? AreaOf(*object) : nullptr;
    return area != nullptr && inputs_.areas.AddressField(*area) != address ? object : nullptr;
  }

  bool MayBeLink(uint64_t word) const {
    return word != 0 && (descriptors_.Contains(word) || sieve_.MayHold(word));
  }

  // Gives `found` each object that a word may point to, with the word's address.
  template <typename Found>
  void ForEachTarget(std::span<const uint64_t> words, const WordSource& source, Found found) {
    const AddressRange descriptors = descriptors_;
    for (const uint64_t& word : words) {
      if (!MayBeLink(word)) [[likely]] {
        continue;
      }
      const uint64_t address = source.address + 8 * static_cast<uint64_t>(&word - words.data());
      const auto give = [&](ScanObject* object) {
        if (object != nullptr && object != source.holder) found(*object, address);
        return object != nullptr;
      };
      if (descriptors.Contains(word)) {
        const uint64_t page = word - (word - descriptors.first) % layout().struct_page_size;
        if (const auto pfn = layout().PageToPfn(page)) give(objects_.Find(ScanKind::kPage, *pfn));
      } else if (source.holder != nullptr && source.holder->kind != ScanKind::kPage &&
                 source.holder->Contains(word)) {
        continue;
      } else if (memory_.direct_map().Contains(word)) {
        if (const auto area = by_record_.find(word);
            area != by_record_.end() && source.holds_areas) {
          give(area->second);
        }
        if (!give(objects_.Find(ScanKind::kSlab, word))) {
          give(objects_.Find(ScanKind::kPage, memory_.PhysicalOf(word) / page_bytes_));
        }
      } else {
        give(AreaAt(word, source, address));
      }
      give(objects_.Find(ScanKind::kPercpu, word));
    }
  }

  void Follow(std::span<const uint64_t> words, WordSource source) {
    if (source.cache != nullptr && inputs_.areas.IsRangeRecord(source.cache->address, words)) {
      words = inputs_.areas.LinksOfRange(words);
      source.holds_areas = false;
    }
    ForEachTarget(words, source,
                  [&](ScanObject& object, uint64_t address) { Mark(object, source, address); });
    if (mentions_ && source.place != Place::kDescriptor) mentions_->Note(source.address, words);
  }

  // The links of a list mostly lead to a neighbour, so the rest of a page is kept for them.
  std::span<const uint64_t> ReadAgain(uint64_t address, uint64_t bytes) {
    const uint64_t page = address - address % page_bytes_;
    const bool is_small = address + bytes <= page + page_bytes_;
    const uint64_t first = is_small ? page : address;
    if (!is_small || piece_page_ != page) {
      memory_.Read(first, std::span(piece_).first(
                              static_cast<size_t>((is_small ? page_bytes_ : bytes) / 8)));
      piece_page_ = is_small ? page : 0;
    }
    return std::span(piece_).subspan(static_cast<size_t>((address - first) / 8),
                                     static_cast<size_t>(bytes / 8));
  }

  // A block of frames, an area or a large object, in pieces.
  template <typename Visit>
  void ForEachPiece(const ScanObject& object, Visit visit) {
    const auto read = [&](uint64_t from, uint64_t bytes, WordSource source) {
      for (uint64_t done = 0; done < bytes;) {
        const uint64_t count = std::min<uint64_t>(bytes - done, 8 * piece_.size());
        std::span<const uint64_t> words = inputs_.walk.InHand(from + done, count);
        if (words.empty()) words = ReadAgain(from + done, count);
        visit(words, source);
        done += count;
        source.address += count;
      }
    };
    const auto read_descriptors = [&](uint64_t pfn, uint64_t frames) {
      const uint64_t page = layout().PfnToPage(pfn).value_or(0);
      read(page, frames * layout().struct_page_size,
           {Place::kDescriptor, page, nullptr, nullptr, &object});
    };
    if (object.kind == ScanKind::kSlab) {
      const auto cache = caches_.find(object.group);
      WordSource source{Place::kSlab, object.address,
                        cache != caches_.end() ? cache->second : nullptr, nullptr, &object};
      read(object.address, object.size, source);
      if (source.cache == nullptr)
        read_descriptors(memory_.PhysicalOf(object.address) / page_bytes_, 1);
    } else if (object.kind == ScanKind::kPage) {
      const uint64_t address = memory_.AddressOf(object.address);
      read(address, object.size * page_bytes_, {Place::kPages, address, nullptr, nullptr, &object});
      read_descriptors(object.address, object.size);
    } else if (const LiveArea* area =
                   object.kind == ScanKind::kVmalloc ? AreaOf(object) : nullptr) {
      uint64_t address = area->address;
      inputs_.areas.ForEachPage(*area, [&](uint64_t page) {
        if (const std::optional<uint64_t> pfn = layout().PageToPfn(page)) {
          read(memory_.AddressOf(*pfn), page_bytes_,
               {Place::kArea, address, nullptr, area, &object});
        }
        address += page_bytes_;
      });
    }
  }

  void FollowAll() {
    while (!waiting_.empty()) {
      const ScanObject& object = *waiting_.back();
      waiting_.pop_back();
      ForEachPiece(object, [this](std::span<const uint64_t> words, const WordSource& source) {
        Follow(words, source);
      });
    }
  }

  void CheckContent(ScanObject& object) {
    uint64_t hash = 0;
    bool has_links = mentions_.has_value();
    ForEachPiece(object, [&](std::span<const uint64_t> words, const WordSource& source) {
      has_links = has_links || std::any_of(words.begin(), words.end(),
                                           [this](uint64_t word) { return MayBeLink(word); });
      if (first_ || source.place == Place::kDescriptor) return;
      for (const uint64_t word : words) hash = (hash + word) * 0x9e3779b97f4a7c15 + (hash >> 32);
    });
    object.has_no_links = !has_links;
    // Nobody writes to what is lost. Only the later passes ask, since few objects get so far.
    const auto folded = static_cast<uint32_t>(hash >> 32);
    const uint32_t before = std::exchange(object.referrer, folded);
    if (before != 0 && before != folded) Doubt(object);
  }

  // The walk has come to an object that is allocated.
  void Reach(ScanObject& object, bool is_sure) {
    object.is_behind = true;
    if (!IsHeldBack(&object)) return;
    if (is_sure) ++object.confirmations;
    CheckContent(object);
  }

  static void Settle(ScanObject& object, ScanState state) {
    if (state != kFreed && object.state != kUnreferenced && object.state != kReferenced) return;
    object.state = state;
    object.referrer = 0;
  }

  static bool Fits(const ScanObject& object, const LiveCache& cache) {
    return object.size == cache.slot_bytes || object.size == cache.object_bytes;
  }
  // It is in no slot. Either the slab was made anew for another cache, or KFENCE placed it.
  static void SettleStray(ScanObject& object, const LiveCache& cache) {
    Settle(object, Fits(object, cache) ? kUnknown : kFreed);
  }

  bool WantsContent(FrameUse use) const override { return use == FrameUse::kKernel || mentions_; }

  void OnSlab(const WalkedSlab& slab) override {
    const uint64_t pfn = memory_.PhysicalOf(slab.address) / page_bytes_;
    for (ScanObject& block : objects_.Within(ScanKind::kPage, pfn, slab.frames))
      Settle(block, kReferenced);
    const std::span<ScanObject> within =
        objects_.Within(ScanKind::kSlab, slab.address, slab.content.size_bytes());
    auto next = within.begin();
    for (size_t slot = 0; slot < slab.uses.size(); ++slot) {
      const uint64_t address = slab.AddressOf(slot);
      for (; next != within.end() && next->address < address; ++next)
        SettleStray(*next, slab.cache);
      ScanObject* object = next != within.end() && next->address == address ? &*next++ : nullptr;
      const SlotUse use = slab.uses[slot];
      if (object != nullptr) {
        const bool fits = Fits(*object, slab.cache);
        if (use == SlotUse::kOpaque && fits) Settle(*object, kReferenced);
        if (use == SlotUse::kFree || !fits) Settle(*object, kFreed);
        if (object->state == kFreed) object = nullptr;
      }
      if (use != SlotUse::kAllocated) continue;
      if (object != nullptr) {
        caches_[object->group] = &slab.cache;
        Reach(*object, slab.is_settled);
      }
      if (IsHeldBack(object)) continue;
      Follow(slab.Object(slot), {Place::kSlab, address, &slab.cache, nullptr, object});
    }
    for (; next != within.end(); ++next) SettleStray(*next, slab.cache);

    const size_t list = inputs_.walk.slab_freelist_offset() / 8;
    Follow(slab.descriptor.first(list), {Place::kDescriptor});
    Follow(slab.descriptor.subspan(list + 1), {Place::kDescriptor});
  }

  const LiveArea* AreaOfFrame(uint64_t pfn) {
    while (next_area_frame_ < area_frames_.size() && area_frames_[next_area_frame_].pfn < pfn)
      ++next_area_frame_;
    if (next_area_frame_ == area_frames_.size() || area_frames_[next_area_frame_].pfn != pfn)
      return nullptr;
    return &areas_[static_cast<size_t>(area_frames_[next_area_frame_].area)];
  }

  // Where the frame is mapped in its area. Only a module's variables need that.
  uint64_t AddressInArea(const LiveArea& area, uint64_t pfn) const {
    constexpr uint32_t kMostPagesOfModule = 4096;
    const KernelSymbols& symbols = memory_.symbols();
    const auto last = symbols.IndexAtOrBefore(area.address + area.page_count * page_bytes_ - 1);
    uint64_t address = area.address;
    if (!last || symbols[*last].address < area.address || area.page_count > kMostPagesOfModule)
      return address;
    uint64_t at = area.address;
    inputs_.areas.ForEachPage(area, [&](uint64_t page) {
      if (layout().PageToPfn(page) == pfn) address = at;
      at += page_bytes_;
    });
    return address;
  }

  // Returns the large object that has the frame, if any does. The others that were there are gone.
  ScanObject* LargeObjectOf(const WalkedFrame& frame, bool is_taken) {
    const uint64_t address = memory_.AddressOf(frame.pfn);
    ScanObject* large = nullptr;
    const std::span<ScanObject> objects = objects_.of(ScanKind::kSlab);
    for (; next_object_ < objects.size() && objects[next_object_].address < address + page_bytes_;
         ++next_object_) {
      ScanObject& object = objects[next_object_];
      if (object.address < address) continue;
      if (frame.use == FrameUse::kSlab) {  // One that could not be read, or one of KFENCE.
        Settle(object, kUnknown);
      } else if (object.size <= page_bytes_ || is_taken || frame.use == FrameUse::kFree) {
        Settle(object, kFreed);
      } else if (frame.use != FrameUse::kKernel) {
        Settle(object, kUnknown);
      } else {
        Reach(object, true);
        large_ = &object;
      }
    }
    if (large_ != nullptr && large_->Contains(address)) large = large_;
    return large;
  }

  ScanObject* BlockOf(const WalkedFrame& frame, bool backs_another) {
    const std::span<ScanObject> blocks = objects_.of(ScanKind::kPage);
    while (next_block_ < blocks.size() &&
           blocks[next_block_].address + blocks[next_block_].size <= frame.pfn)
      ++next_block_;
    if (next_block_ == blocks.size() || !blocks[next_block_].Contains(frame.pfn)) return nullptr;
    ScanObject& block = blocks[next_block_];
    if (frame.use == FrameUse::kFree) {
      free_frames_ = frame.pfn == block.address ? 1 : free_frames_ + 1;
      if (free_frames_ == block.size) Settle(block, kFreed);
      if (block.state == kUnreferenced && frame.pfn + 1 == block.address + block.size) Doubt(block);
      return nullptr;
    }
    if (frame.pfn == block.address) free_frames_ = 0;
    if (frame.use != FrameUse::kKernel || backs_another) {
      Settle(block, frame.use == FrameUse::kOpaque || frame.use == FrameUse::kPageTable
                        ? kUnknown
                        : kReferenced);
      return nullptr;
    }
    if (!block.is_behind) Reach(block, free_frames_ == 0);
    return &block;
  }

  void OnFrame(const WalkedFrame& frame) override {
    const LiveArea* area = AreaOfFrame(frame.pfn);
    const ScanObject* large = LargeObjectOf(frame, area != nullptr);
    const ScanObject* block = BlockOf(frame, area != nullptr || large != nullptr);
    const ScanObject* holder = large != nullptr ? large : block;
    if (!IsHeldBack(holder))
      Follow(frame.descriptor, {Place::kDescriptor, 0, nullptr, nullptr, holder});
    if (frame.content.empty()) return;
    const uint64_t address = memory_.AddressOf(frame.pfn);
    if (frame.use == FrameUse::kPageTable) return mentions_->Note(address, frame.content);

    WordSource source{large != nullptr ? Place::kSlab : Place::kPages, address, nullptr, nullptr,
                      holder};
    if (area != nullptr) {
      source = {Place::kArea, AddressInArea(*area, frame.pfn), nullptr, area,
                objects_.Find(ScanKind::kVmalloc, area->address)};
    } else if (const auto in_image = memory_.InImage(address); in_image && frame.is_reserved) {
      source = {Place::kImage, *in_image};
    }
    if (!IsHeldBack(source.holder)) Follow(frame.content, source);
  }

  bool OnStretchEnd(double share_done) override {
    FollowAll();
    piece_page_ = 0;
    return inputs_.goes_on(share_done);
  }

  const MarkingInputs& inputs_;
  const KernelMemory& memory_;
  ScanObjects& objects_;
  uint64_t page_bytes_;
  bool first_;
  AddressSieve sieve_;
  AddressRange descriptors_;
  std::optional<FrameMentions> mentions_;
  std::vector<LiveArea> areas_;
  std::vector<AreaFrame> area_frames_;
  boost::unordered_flat_map<uint64_t, ScanObject*> by_record_;
  boost::unordered_flat_map<uint32_t, const LiveCache*> caches_;  // By group.
  std::deque<ScanObject*> waiting_;
  std::vector<uint64_t> piece_;
  uint64_t piece_page_ = 0;  // If that holds one page.

  // How far the walk has come.
  size_t next_area_frame_ = 0;
  size_t next_object_ = 0;
  size_t next_block_ = 0;
  uint32_t free_frames_ = 0;  // Of that block.
  ScanObject* large_ = nullptr;
};

}  // namespace

bool RunMarkingPass(const MarkingInputs& inputs, bool first, bool last) {
  return MarkingPass(inputs, first, last).Run();
}

}  // namespace kmem
