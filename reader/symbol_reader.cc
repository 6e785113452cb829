#include "kmem/reader/symbol_reader.h"

#include <utility>

#include "kmem/reader/symbol_trimmer.h"

namespace kmem {

void SymbolReader::ReadTexts() {
  if (has_read_texts_) return;
  std::vector<Capture::SymbolText> texts;
  members_.clear();
  // Every segment repeats the kernel's symbols; one copy is enough.
  ReadAllMembers(segments_, MemberKind::kSymbols,
                 [&](Segment& segment, Member& member, std::string& text) -> size_t {
                   if (segments_.size() > 1 && !texts.empty() && texts.back().text == text)
                     return 0;
                   members_.emplace_back(&segment.store(), &member);
                   texts.push_back({member.name.arguments[0], std::move(text)});
                   return texts.back().text.size();
                 });
  texts_ = std::move(texts);
  has_read_texts_ = true;
}

const std::vector<Capture::SymbolText>& SymbolReader::Texts() {
  if (segments_.size() == 1) ReadTexts();
  return texts_;
}

const std::vector<SymbolListing>& SymbolReader::All() {
  if (all_) return *all_;
  ReadTexts();
  std::vector<SymbolListing> listings;
  for (size_t i = 0; i < texts_.size(); ++i) {
    try {
      listings.push_back({texts_[i].time_ns, KernelSymbols::Parse(std::move(texts_[i].text))});
    } catch (const Error& error) {
      members_[i].first->MarkDamaged(*members_[i].second, error.what());
    }
  }
  texts_.clear();
  return all_.emplace(std::move(listings));
}

const std::vector<SymbolListing>& SymbolReader::Distinct(const History& history) {
  if (segments_.size() == 1) return All();
  if (distinct_) return *distinct_;
  std::vector<SymbolListing> listings;
  SymbolTrimmer trimmer(history);
  ReadAllMembers(segments_, MemberKind::kSymbols,
                 [&](Segment& /*segment*/, const Member& member, std::string& text) {
                   return trimmer.Add(member.name.arguments[0], std::move(text), listings);
                 });
  return distinct_.emplace(std::move(listings));
}

}  // namespace kmem
