#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "kmem/format/member.h"
#include "kmem/io/input_file.h"
#include "kmem/reader/capture.h"
#include "kmem/reader/tar_index.h"

namespace kmem {

struct Member {
  MemberName name;
  TarEntry entry;
  bool damaged = false;
};

// The numbered members of one file, and which of them are missing or damaged.
class MemberStore {
 public:
  // Throws Error if the file is no capture, or one that needs a newer reader.
  explicit MemberStore(InputFile file);

  const InputFile& file() const { return file_; }
  // By number, without the mark.
  std::vector<Member>& members() { return members_; }
  const std::vector<Member>& members() const { return members_; }
  const std::vector<Damage>& damage() const { return damage_; }
  // The highest number that is missing or was damaged in a history member, or 0.
  uint64_t last_doubtful_history() const { return last_doubtful_history_; }

  bool requires_sampling() const { return requires_sampling_; }  // By its mark.

  // Throws Error if the member is too large. Any thread may call it.
  std::string ReadStored(const Member& member) const;
  void MarkDamaged(Member& member, const std::string& problem);

 private:
  void CheckMark(const Member& mark);
  void NoteMissing(uint64_t first, uint64_t last);

  InputFile file_;
  std::vector<Member> members_;
  std::vector<Damage> damage_;
  uint64_t last_doubtful_history_ = 0;
  bool requires_sampling_ = false;
};

}  // namespace kmem
