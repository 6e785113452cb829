#include "kmem/writer/live/scan/memory_walk.h"

#include <algorithm>
#include <bit>

#include "kmem/format/page_flags.h"
#include "kmem/io/clock.h"

namespace kmem {
namespace {

// No slab is larger, so none crosses the end of a stretch.
constexpr uint64_t kWalkStretchBytes = 4 << 20;

constexpr uint64_t kFlagsOfNoRam =
    page_flag::kNoPage | page_flag::kPoisoned | page_flag::kOffline | page_flag::kZeroPage;
constexpr uint64_t kFlagsOfUserPages = page_flag::kLru | page_flag::kMapped | page_flag::kAnon |
                                       page_flag::kSwapBacked | page_flag::kSwapCache |
                                       page_flag::kHugetlb | page_flag::kUnevictable;

}  // namespace

MemoryWalk::MemoryWalk(const KernelMemory& memory, const ScanLayouts& layouts)
    : memory_(memory),
      slabs_(memory, layouts),
      stale_lists_(memory, layouts),
      page_{layouts.Size("page"), layouts.Offset("page", "lru"),
            layouts.Offset("page", "_mapcount"), layouts.Offset("page", "_refcount")} {
  for (PageLayout& layout : memory.PageLayoutCandidates(page_.bytes)) {
    if (page_layout_.ranges.empty() && Confirms(layout)) page_layout_ = std::move(layout);
  }
  if (page_layout_.ranges.empty()) {
    throw Error("/proc/kcore does not show where the struct pages lie; that takes Linux 4.19");
  }
  const KernelSymbols& symbols = memory.symbols();
  for (const auto& [from, to] :
       {std::pair("_stext", "_etext"), std::pair("__start_rodata", "__start_ro_after_init"),
        std::pair("__end_ro_after_init", "__end_rodata")}) {
    const std::optional<uint64_t> first = symbols.AddressOf(from);
    const std::optional<uint64_t> end = symbols.AddressOf(to);
    if (first && end && *first < *end) constants_.push_back({*first, *end});
  }
}

// The descriptor of the slab that holds the newest cache must name the cache of caches.
bool MemoryWalk::Confirms(const PageLayout& layout) {
  const uint64_t cache = memory_.Word(memory_.Symbol("slab_caches"));
  const uint64_t pfn = frame_flags_.HeadOf(memory_.PhysicalOf(cache) / memory_.page_bytes());
  std::vector<uint64_t> descriptor(page_.bytes / 8);
  const std::optional<uint64_t> page = layout.PfnToPage(pfn);
  if (!page || !memory_.Read(*page, descriptor)) return false;
  const LiveCache* named = slabs_.CacheOf(descriptor);
  return named != nullptr && named->name == "kmem_cache";
}

std::span<uint64_t> MemoryWalk::Descriptor(size_t index) {
  return std::span(descriptors_).subspan(index * (page_.bytes / 8), page_.bytes / 8);
}

std::span<uint64_t> MemoryWalk::Content(size_t index, size_t frames) {
  const auto words = static_cast<size_t>(memory_.page_bytes() / 8);
  return std::span(content_).subspan(index * words, frames * words);
}

std::span<const uint64_t> MemoryWalk::InHand(uint64_t address, uint64_t bytes) const {
  const uint64_t offset = address - memory_.AddressOf(first_pfn_);
  const uint64_t room = is_read_.size() * memory_.page_bytes();
  if (offset >= room || bytes > room - offset) return {};
  const int shift = std::countr_zero(memory_.page_bytes());
  for (uint64_t at = offset >> shift; at << shift < offset + bytes; ++at) {
    if (!is_read_[static_cast<size_t>(at)]) return {};
  }
  return std::span(content_).subspan(static_cast<size_t>(offset / 8),
                                     static_cast<size_t>(bytes / 8));
}

// The free pages that a CPU keeps have no flag. Only the first of a block is in its list.
// Empty if it is in none; false if it has left it since.
std::optional<bool> MemoryWalk::IsOnCpuList(size_t index) {
  const uint64_t next = WordAt(Descriptor(index), page_.list);
  const uint64_t own = page_layout_.PfnToPage(first_pfn_ + index).value_or(0) + page_.list;
  const auto is_link = [](uint64_t word) {
    return word >> 48 != 0xdead && word != 0 && word % 8 == 0;
  };
  if (!is_link(next) || !is_link(WordAt(Descriptor(index), page_.list + 8)) || next == own)
    return std::nullopt;
  return memory_.Word(next + 8) == own;
}

bool MemoryWalk::IsConstant(uint64_t pfn) const {
  const std::optional<uint64_t> address = memory_.InImage(memory_.AddressOf(pfn));
  return address &&
         std::any_of(constants_.begin(), constants_.end(), [&](const AddressRange& range) {
           return range.Contains(*address) && range.Contains(*address + memory_.page_bytes() - 1);
         });
}

// The RAM behind the array of descriptors, where free pages and tails have stale words. Those that
// count are read with their frames. Only the page tables could say where it is, so its shape must.
bool MemoryWalk::HoldsDescriptors(std::span<const uint64_t> content) const {
  constexpr uint32_t kMostReferences = 1 << 24;
  const size_t words = page_.bytes / 8;
  size_t counted = 0;
  for (std::span rest = content; rest.size() >= words; rest = rest.subspan(words)) {
    if (rest[0] >> 56 != content[0] >> 56 || memory_.direct_map().Contains(rest[0]) ||
        NumberAt(rest, page_.count) > kMostReferences) {
      return false;
    }
    counted += (NumberAt(rest, page_.type) | NumberAt(rest, page_.count)) != 0 ? 1 : 0;
  }
  return counted * words * 8 > content.size() * 7;
}

void MemoryWalk::Classify() {
  uses_.assign(flags_.size(), FrameUse::kKernel);
  is_tail_.assign(flags_.size(), false);
  std::optional<size_t> head;
  for (size_t i = 0; i < flags_.size(); ++i) {
    const uint64_t flags = flags_[i];
    if ((flags & (kFlagsOfNoRam | page_flag::kBuddy)) != 0) {
      uses_[i] = (flags & kFlagsOfNoRam) != 0 ? FrameUse::kOpaque : FrameUse::kFree;
      head = i;
      continue;
    }
    const uint64_t pfn = first_pfn_ + i;
    const std::span<const uint64_t> descriptor = Descriptor(i);
    // A block that is not compound has a count in its first frame alone.
    const bool is_blank = (flags & (page_flag::kHead | page_flag::kSlab)) == 0 &&
                          NumberAt(descriptor, page_.count) == 0 &&
                          NumberAt(descriptor, page_.type) == UINT32_MAX;
    const uint64_t head_pfn = first_pfn_ + head.value_or(0);
    FrameUse& use = uses_[i];
    if (const auto listed =
            is_blank && (flags & page_flag::kTail) == 0 ? IsOnCpuList(i) : std::nullopt) {
      use = *listed ? FrameUse::kFree : FrameUse::kOpaque;
    } else if (head && ((flags & page_flag::kTail) != 0 ||
                        (is_blank && (flags_[*head] & page_flag::kBuddy) == 0 &&
                         uses_[*head] != FrameUse::kSlab && uses_[*head] != FrameUse::kUser &&
                         pfn - head_pfn < (head_pfn & -head_pfn)))) {
      use = uses_[*head];
      is_tail_[i] = true;
      continue;
    } else if ((flags & page_flag::kSlab) != 0) {
      use = FrameUse::kSlab;
    } else if ((flags & page_flag::kPageTable) != 0) {
      use = FrameUse::kPageTable;
    } else if ((flags & kFlagsOfUserPages) != 0) {
      use = FrameUse::kUser;
    } else if ((is_blank && (flags & page_flag::kReserved) == 0) || IsConstant(pfn)) {
      use = FrameUse::kOpaque;
    }
    head = i;
  }
}

void MemoryWalk::ReadContent(const MemoryVisitor& visitor) {
  const bool wants_kernel = visitor.WantsContent(FrameUse::kKernel);
  const bool wants_tables = visitor.WantsContent(FrameUse::kPageTable);
  is_read_.resize(uses_.size());
  for (size_t i = 0; i < uses_.size(); ++i) {
    is_read_[i] = uses_[i] == FrameUse::kSlab || (uses_[i] == FrameUse::kKernel && wants_kernel) ||
                  (uses_[i] == FrameUse::kPageTable && wants_tables);
  }
  for (size_t first = 0, end = 1; first < uses_.size(); first = end++) {
    if (!is_read_[first]) continue;
    while (end < uses_.size() && is_read_[end]) ++end;
    memory_.Read(memory_.AddressOf(first_pfn_ + first), Content(first, end - first));
  }
  if (wants_kernel && std::find(uses_.begin(), uses_.end(), FrameUse::kKernel) != uses_.end())
    ClearStaleWords();
}

// The lists grow and shrink quickly, so they are asked just after their memory was read.
void MemoryWalk::ClearStaleWords() {
  const AddressRange in_hand{memory_.AddressOf(first_pfn_),
                             memory_.AddressOf(first_pfn_ + uses_.size())};
  const auto is_here = [&](const AddressRange& words) {
    return words.first < in_hand.end && words.end > in_hand.first;
  };
  constexpr uint64_t kFreshNs = 200 * kNsPerMs;
  if (ClockNs() > stale_words_ns_ + kFreshNs ||
      std::any_of(stale_words_.begin(), stale_words_.end(), is_here)) {
    stale_words_ = stale_lists_.Find().words;
    stale_words_ns_ = ClockNs();
  }
  for (const AddressRange& words : stale_words_) {
    for (uint64_t at = std::max(words.first, in_hand.first); at < std::min(words.end, in_hand.end);
         at += 8) {
      const auto index = static_cast<size_t>((at - in_hand.first) / 8);
      if (uses_[static_cast<size_t>(index * 8 / memory_.page_bytes())] == FrameUse::kKernel)
        content_[index] = 0;
    }
  }
}

// Returns how many frames it has, or 0 if it is no sound slab.
size_t MemoryWalk::VisitSlab(size_t index, MemoryVisitor& visitor) {
  constexpr int kAttempts = 3;
  size_t frames = 1;
  while (index + frames < uses_.size() && is_tail_[index + frames]) ++frames;
  const std::span<uint64_t> descriptor = Descriptor(index);
  const std::span<uint64_t> content = Content(index, frames);
  const uint64_t address = memory_.AddressOf(first_pfn_ + index);
  const LiveCache* cache = nullptr;
  bool whole = false;
  for (int attempt = 0; attempt < kAttempts && !whole; ++attempt) {
    if (attempt != 0) {
      memory_.Read(page_layout_.PfnToPage(first_pfn_ + index).value_or(0), descriptor);
      memory_.Read(address, content);
    }
    cache = slabs_.CacheOf(descriptor);
    // KFENCE's pages pass for slabs of one object, which may lie anywhere in them.
    const uint64_t slots = slabs_.CountSlots(descriptor);
    if (cache == nullptr || slots != content.size_bytes() / cache->slot_bytes) {
      const uint64_t room = cache != nullptr ? content.size_bytes() / cache->slot_bytes : 0;
      if (slots > room || slots * 2 <= room) return 0;
    }
    whole = slabs_.Sort(*cache, descriptor, address, content, slot_uses_);
  }
  const WalkedSlab slab{*cache,  address,    static_cast<uint32_t>(frames), descriptor,
                        content, slot_uses_, whole && cache->is_settled};
  for (size_t slot = 0; cache->object_bytes == memory_.page_bytes() && slot < slot_uses_.size();
       ++slot) {
    if (slot_uses_[slot] != SlotUse::kAllocated) continue;
    if (seeks_own_buffer_ && !own_buffer_ && memory_.IsOwnBuffer(slab.AddressOf(slot))) {
      own_buffer_ = slab.AddressOf(slot);
    }
    if (own_buffer_ == slab.AddressOf(slot)) slot_uses_[slot] = SlotUse::kOpaque;
  }
  visitor.OnSlab(slab);
  return frames;
}

// Returns how many free frames there are in a row.
size_t MemoryWalk::VisitFree(size_t index, MemoryVisitor& visitor) {
  size_t frames = 1;
  while (index + frames < uses_.size() && uses_[index + frames] == FrameUse::kFree) ++frames;
  if (!visitor.WantsFreeFrames(first_pfn_ + index, frames)) return frames;
  for (size_t i = index; i < index + frames; ++i)
    visitor.OnFrame({first_pfn_ + i, FrameUse::kFree});
  return frames;
}

void MemoryWalk::Visit(MemoryVisitor& visitor) {
  for (size_t i = 0; i < uses_.size();) {
    size_t frames = uses_[i] == FrameUse::kFree ? VisitFree(i, visitor) : 0;
    if (uses_[i] == FrameUse::kSlab && !is_tail_[i]) frames = VisitSlab(i, visitor);
    i += frames;
    if (frames != 0) continue;
    WalkedFrame frame{first_pfn_ + i, uses_[i], (flags_[i] & page_flag::kReserved) != 0};
    if (!is_tail_[i]) frame.descriptor = Descriptor(i);
    if (is_read_[i]) frame.content = Content(i, 1);
    if (frame.is_reserved && !frame.content.empty() &&
        !memory_.InImage(memory_.AddressOf(frame.pfn)) && HoldsDescriptors(frame.content)) {
      frame = {frame.pfn, FrameUse::kOpaque};
    }
    visitor.OnFrame(frame);
    ++i;
  }
}

bool MemoryWalk::Run(MemoryVisitor& visitor) {
  slabs_.Refresh(stale_lists_.Find().objects);
  const uint64_t most = kWalkStretchBytes / memory_.page_bytes();
  content_.resize(kWalkStretchBytes / 8);
  double all = 0;
  double done = 0;
  for (const AddressRange& range : memory_.frames())
    all += static_cast<double>(range.end - range.first);
  for (const AddressRange& range : memory_.frames()) {
    for (first_pfn_ = range.first; first_pfn_ < range.end; first_pfn_ += flags_.size()) {
      flags_.resize(
          static_cast<size_t>(std::min(range.end - first_pfn_, most - first_pfn_ % most)));
      frame_flags_.Read(first_pfn_, flags_);
      descriptors_.resize(flags_.size() * (page_.bytes / 8));
      // Half of a machine may be free, and needs no more than its flags.
      if (!std::all_of(flags_.begin(), flags_.end(),
                       [](uint64_t flags) { return (flags & page_flag::kBuddy) != 0; })) {
        memory_.Read(page_layout_.PfnToPage(first_pfn_).value_or(0), descriptors_);
      }
      Classify();
      ReadContent(visitor);
      Visit(visitor);
      done += static_cast<double>(flags_.size());
      const bool goes_on = visitor.OnStretchEnd(done / all);
      is_read_.clear();
      if (!goes_on) return false;
    }
  }
  seeks_own_buffer_ = false;
  return true;
}

}  // namespace kmem
