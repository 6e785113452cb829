#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "kmem/analysis/census/pasted_lines.h"
#include "kmem/analysis/census/text_kinds.h"

namespace kmem {

struct KindFit {
  const TextKind* kind = nullptr;  // Null for what is foreign, and for a frame outside any kind.
  LineFit fit;

  bool is_proof() const { return fit.role == LineFit::kRow || fit.role == LineFit::kTitle; }
  bool is_whole() const { return fit.role != LineFit::kForeign && fit.role != LineFit::kBroken; }
};

struct KindLine {
  std::string text;
  KindFit fit;
  uint64_t number = 0;
  bool unended = false;
};

// Puts wrapped lines together again, and finds the kind of each. A line waits for the next one,
// which may be the rest of it.
class KindLineJoiner {
 public:
  class Receiver {
   public:
    virtual ~Receiver() = default;

    // That of the lines before; null at the start of a section.
    virtual const TextKind* current_kind() const = 0;
    virtual void OnLine(const KindLine& line) = 0;
    virtual void OnCommand(const Heading& heading, std::string_view text) = 0;
  };

  explicit KindLineJoiner(Receiver& receiver) : receiver_(receiver) {}

  void Add(const PastedLine& line);
  void Flush();

 private:
  const TextKind* KindInForce() const;
  void AddSettled(const PastedLine& line);
  bool Join(const PastedLine& line, const KindFit& fit);
  void Hold(std::string_view text, KindFit fit, const PastedLine& last_part);
  void Release();
  void ReleaseLoneWord();

  Receiver& receiver_;
  KindLine waiting_;
  std::string key_;
  bool fills_terminal_ = false;
  bool after_blank_ = false;
  std::string joined_;
  // In a decoded stack it is the module of the frame before, or the function of the one after.
  std::string lone_word_;
  PastedLine lone_line_;
};

}  // namespace kmem
