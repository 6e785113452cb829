#include "kmem/reader/member_store.h"

#include <fmt/core.h>

#include <algorithm>

#include "kmem/format/json_members.h"
#include "kmem/format/limits.h"
#include "kmem/format/text.h"

namespace kmem {

bool LooksLikeCapture(const InputFile& file) {
  // Whatever was lost at the start, a member's header follows within this distance.
  const uint64_t until = std::min<uint64_t>(file.size(), uint64_t{4} << 20);
  for (uint64_t at = 0; (at = FindTarHeader(file, at, until)) < until; ++at) {
    const std::string name = file.Read(at, 100);
    const auto member = MemberName::Parse(name.substr(0, name.find('\0')));
    if (at == 0 || (member && member->kind != MemberKind::kUnknown)) return true;
  }
  return false;
}

MemberStore::MemberStore(InputFile file) : file_(std::move(file)) {
  if (file_.size() == 0) throw Error(file_.name() + ": is empty; record or copy it again");
  std::vector<Member> found;
  for (TarEntry& entry : IndexTar(file_)) {
    if (auto name = MemberName::Parse(entry.name)) found.push_back({*name, std::move(entry)});
  }
  if (std::all_of(found.begin(), found.end(),
                  [](const Member& m) { return m.name.kind == MemberKind::kUnknown; })) {
    throw Error(file_.name() + ": is no capture, or is cut before its first member; " +
                "name a file that kmem-archive wrote");
  }
  std::stable_sort(found.begin(), found.end(),
                   [](const Member& a, const Member& b) { return a.name.number < b.name.number; });

  members_.reserve(found.size());
  uint64_t expected = 0;
  for (Member& member : found) {
    if (member.name.number < expected) {
      throw Error(
          fmt::format("{}: holds two members numbered {}, as joined captures would; "
                      "give each capture as a file of its own",
                      file_.name(), member.name.number));
    }
    if (member.name.number > expected) NoteMissing(expected, member.name.number - 1);
    expected = member.name.number + 1;
    if (member.name.kind == MemberKind::kMark) {
      CheckMark(member);
    } else {
      const bool cut = member.entry.size > file_.size() - member.entry.offset;
      if (cut) MarkDamaged(member, "the file ends inside it");
      members_.push_back(std::move(member));
    }
  }
}

std::string MemberStore::ReadStored(const Member& member) const {
  if (member.entry.size > limits::kMemberBytes) {
    throw Error("it passes the limit of " + FormatSize(limits::kMemberBytes) + " for a member");
  }
  return file_.Read(member.entry.offset, member.entry.size);
}

void MemberStore::MarkDamaged(Member& member, const std::string& problem) {
  if (std::exchange(member.damaged, true)) return;
  const uint64_t events = member.name.kind == MemberKind::kEvents ? member.name.arguments[0] : 0;
  damage_.push_back({file_.name(), member.entry.name, problem, events});
  if (member.name.kind == MemberKind::kHistory) {
    last_doubtful_history_ = std::max(last_doubtful_history_, member.name.number);
  }
}

void MemberStore::CheckMark(const Member& mark) {
  Mark content;
  try {
    content = DecodeJson<Mark>(ReadStored(mark));
  } catch (const Error& error) {
    damage_.push_back({file_.name(), mark.entry.name, error.what()});
    return;
  }
  constexpr std::string_view kRemedy = "read it with a newer release";
  if (content.version != kFormatVersion) {
    throw Error(fmt::format("{}: has format version {}, and this reader knows only {}; {}",
                            file_.name(), content.version, kFormatVersion, kRemedy));
  }
  requires_sampling_ = std::erase(content.required_features, kSamplingFeature) != 0;
  if (!content.required_features.empty()) {
    throw Error(fmt::format("{}: needs the feature \"{}\", which this reader lacks; {}",
                            file_.name(), content.required_features.front(), kRemedy));
  }
}

void MemberStore::NoteMissing(uint64_t first, uint64_t last) {
  damage_.push_back({file_.name(), "",
                     first == last ? fmt::format("member {} is missing", first)
                                   : fmt::format("members {} to {} are missing", first, last)});
  last_doubtful_history_ = std::max(last_doubtful_history_, last);
}

}  // namespace kmem
