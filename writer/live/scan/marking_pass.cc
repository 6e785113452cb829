#include "kmem/writer/live/scan/marking_pass.h"

#include <algorithm>
#include <boost/unordered/unordered_flat_map.hpp>
#include <deque>

#include "kmem/writer/live/scan/frame_mentions.h"
#include "kmem/writer/live/scan/object_reader.h"

namespace kmem {
namespace {

using enum ScanState;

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
        sieve_(memory_.direct_map().end - memory_.direct_map().first),
        areas_(memory_, inputs.areas, layout()),
        reader_(memory_, inputs.walk, areas_) {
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
      if (const auto page = pages ? layout().PfnToPage(object.address) : std::nullopt)
        sieve_.Add(*page, object.size * layout().struct_page_size);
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
  using Place = WordSource::Place;

  const PageLayout& layout() const { return inputs_.walk.page_layout(); }

  // Whether what it points to does not count yet.
  static bool IsHeldBack(const ScanObject* object) {
    return object != nullptr && object->state == kUnreferenced && object->watched() == kUnknown;
  }

  const LiveArea* AreaOf(const ScanObject& object) const { return areas_.At(object.address); }

  void ReadAreas() {
    for (ScanObject& object : objects_.of(ScanKind::kVmalloc)) {
      if (object.state != kUnreferenced) continue;
      const LiveArea* area = AreaOf(object);
      if (area == nullptr) {
        object.state = areas_.is_known() ? kFreed : kUnknown;
        continue;
      }
      object.is_behind = true;
      ++object.confirmations;
      // A task's spare stack is known by its record alone.
      by_record_[area->record] = &object;
      sieve_.Add(area->record, 8);
    }
    areas_.ListFrames([this](const LiveArea& area) {
      return IsHeldBack(objects_.Find(ScanKind::kVmalloc, area.address));
    });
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
    const bool is_symbol =
        inherits ? holder->is_from_symbol && referrer != 0 : inputs_.referrers.IsSymbol(referrer);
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

  // Gives `found` each object that a word may point to, with the word's address.
  template <typename Found>
  void ForEachTarget(std::span<const uint64_t> words, const WordSource& source, Found found) {
    sieve_.Sift(words, [&](const uint64_t& word) {
      const uint64_t address = source.address + 8 * static_cast<uint64_t>(&word - words.data());
      const auto give = [&](ScanObject* object) {
        if (object != nullptr && object != source.holder) found(*object, address);
        return object != nullptr;
      };
      if (descriptors_.Contains(word)) {
        const uint64_t page = word - (word - descriptors_.first) % layout().struct_page_size;
        if (const auto pfn = layout().PageToPfn(page)) give(objects_.Find(ScanKind::kPage, *pfn));
      } else if (source.holder != nullptr && source.holder->kind != ScanKind::kPage &&
                 source.holder->Contains(word)) {
        return;
      } else if (memory_.direct_map().Contains(word)) {
        if (source.holds_areas && !by_record_.empty()) {
          if (const auto area = by_record_.find(word); area != by_record_.end()) give(area->second);
        }
        if (!give(objects_.Find(ScanKind::kSlab, word))) {
          give(objects_.Find(ScanKind::kPage, memory_.PhysicalOf(word) / page_bytes_));
        }
      } else {
        give(AreaAt(word, source, address));
      }
      give(objects_.Find(ScanKind::kPercpu, word));
    });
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

  void FollowAll() {
    while (!waiting_.empty()) {
      const ScanObject& object = *waiting_.back();
      waiting_.pop_back();
      reader_.ForEachPiece(object, [this](std::span<const uint64_t> words,
                                          const WordSource& source) { Follow(words, source); });
    }
  }

  void CheckContent(ScanObject& object) {
    uint64_t hash = 0;
    bool has_links = mentions_.has_value();
    reader_.ForEachPiece(object, [&](std::span<const uint64_t> words, const WordSource& source) {
      has_links = has_links || sieve_.MayHoldAny(words);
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

  void VisitSlots(const WalkedSlab& slab, std::span<ScanObject> within) {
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
        reader_.NoteCache(*object, slab.cache);
        Reach(*object, slab.is_settled);
      }
      if (IsHeldBack(object)) continue;
      Follow(slab.Object(slot), {Place::kSlab, address, &slab.cache, nullptr, object});
    }
    for (; next != within.end(); ++next) SettleStray(*next, slab.cache);
  }

  void OnSlab(const WalkedSlab& slab) override {
    const uint64_t pfn = memory_.PhysicalOf(slab.address) / page_bytes_;
    for (ScanObject& block : objects_.Within(ScanKind::kPage, pfn, slab.frames))
      Settle(block, kReferenced);
    const std::span<ScanObject> within =
        objects_.Within(ScanKind::kSlab, slab.address, slab.content.size_bytes());
    if (!within.empty() || sieve_.MayHoldAny(slab.content) ||
        (mentions_ && mentions_->MayHaveAny(slab.content))) {
      VisitSlots(slab, within);
    }
    const size_t list = inputs_.walk.slab_freelist_offset() / 8;
    Follow(slab.descriptor.first(list), {Place::kDescriptor});
    Follow(slab.descriptor.subspan(list + 1), {Place::kDescriptor});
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
    const LiveArea* area = areas_.OfFrame(frame.pfn);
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
      source = {Place::kArea, areas_.AddressIn(*area, frame.pfn), nullptr, area,
                objects_.Find(ScanKind::kVmalloc, area->address)};
    } else if (const auto in_image = memory_.InImage(address); in_image && frame.is_reserved) {
      source = {Place::kImage, *in_image};
    }
    if (!IsHeldBack(source.holder)) Follow(frame.content, source);
  }

  bool WantsFreeFrames(uint64_t first_pfn, uint64_t count) override {
    return !objects_.Within(ScanKind::kPage, first_pfn, count).empty() ||
           !objects_.Within(ScanKind::kSlab, memory_.AddressOf(first_pfn), count * page_bytes_)
                .empty();
  }

  bool OnStretchEnd(double share_done) override {
    FollowAll();
    reader_.ForgetPage();
    return inputs_.goes_on(share_done);
  }

  const MarkingInputs& inputs_;
  const KernelMemory& memory_;
  ScanObjects& objects_;
  uint64_t page_bytes_;
  bool first_;
  AddressSieve sieve_;
  AreaMap areas_;
  ObjectReader reader_;
  AddressRange descriptors_;
  std::optional<FrameMentions> mentions_;
  boost::unordered_flat_map<uint64_t, ScanObject*> by_record_;
  std::deque<ScanObject*> waiting_;

  // How far the walk has come.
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
