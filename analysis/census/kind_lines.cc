#include "kmem/analysis/census/kind_lines.h"

#include <utility>

#include "kmem/analysis/census/stack_line.h"

namespace kmem {
namespace {

constexpr size_t kLongestKindLine = 4096;

bool HasStacks(const TextKind* kind) {
  return kind != nullptr && kind->repeats == TextKind::kOwnRules;
}

KindFit FitAnyKind(std::string_view line, const TextKind* current) {
  if (line.size() > kLongestKindLine) return {};
  KindFit best = current != nullptr ? KindFit{current, current->fit(line)} : KindFit{};
  if (best.is_proof() || (HasStacks(current) && best.is_whole())) return best;
  for (const TextKind& kind : TextKinds()) {
    if (&kind == current) continue;
    const KindFit other{&kind, kind.fit(line)};
    if (other.is_proof()) return other;
    if (other.fit.role == LineFit::kBroken && best.fit.role == LineFit::kForeign) best = other;
  }
  // The stacks of show_stacks come before the line that tells what they are.
  if (!best.is_whole() && ParseStackLine(line)) return {nullptr, {LineFit::kFrame}};
  return best.fit.role == LineFit::kForeign ? KindFit{} : best;
}

}  // namespace

const TextKind* KindLineJoiner::KindInForce() const {
  return waiting_.fit.is_proof() ? waiting_.fit.kind : receiver_.current_kind();
}

void KindLineJoiner::Add(const PastedLine& line) {
  if (line.text.empty()) {
    after_blank_ = true;
    return;
  }
  if (!lone_word_.empty() && line.text.starts_with('(')) {
    const std::string text = std::exchange(lone_word_, {}) + " " + std::string(line.text);
    PastedLine whole = line;
    whole.text = text;
    AddSettled(whole);
    return;
  }
  ReleaseLoneWord();
  if (HasStacks(KindInForce()) && !fills_terminal_ && line.text.find('+') == line.text.npos &&
      line.text.find_first_of(" :=") == line.text.npos) {
    lone_word_ = line.text;
    lone_line_ = line;
    return;
  }
  AddSettled(line);
}

void KindLineJoiner::ReleaseLoneWord() {
  if (lone_word_.empty()) return;
  const std::string word = std::exchange(lone_word_, {});
  lone_line_.text = word;
  AddSettled(lone_line_);
}

void KindLineJoiner::AddSettled(const PastedLine& line) {
  const KindFit fit = FitAnyKind(line.text, KindInForce());
  const Heading heading = fit.is_whole() ? Heading{} : ParseHeading(line.text);
  const bool joined = heading.kind != Heading::kCommand && !fit.is_proof() && Join(line, fit);
  after_blank_ = false;
  if (joined) return;
  Release();
  if (heading.kind == Heading::kCommand) {
    receiver_.OnCommand(heading, line.text);
  } else if (heading.kind == Heading::kNone) {
    Hold(line.text, fit, line);
    waiting_.number = line.number;
  }
}

// A mailer breaks a line at a blank, and a terminal anywhere.
bool KindLineJoiner::Join(const PastedLine& line, const KindFit& fit) {
  const KindFit& before = waiting_.fit;
  const LineFit::Role role = before.fit.role;
  if (waiting_.text.empty() || (fit.is_whole() && before.is_whole())) return false;
  if (before.is_proof() && before.kind->name == "meminfo") return false;  // It may have a remark.
  if (role == LineFit::kFrame && after_blank_) return false;
  // These would take in any text.
  if ((role == LineFit::kTitle || role == LineFit::kNoise) &&
      (fit.fit.role != LineFit::kForeign || waiting_.text.ends_with(':'))) {
    return false;
  }

  const TextKind* kind = before.kind != nullptr ? before.kind : receiver_.current_kind();
  const bool within_word = fills_terminal_ && !line.indented;
  for (const std::string_view between : {"", " "}) {
    if (between.empty() && !within_word) continue;
    joined_.assign(waiting_.text).append(between).append(line.text);
    const KindFit whole = FitAnyKind(joined_, kind);
    bool fits = whole.kind == before.kind && whole.fit.role == role;
    if (!before.is_whole()) {
      // Words alone above a row are a title, and no part of it.
      const bool may_begin =
          before.kind != nullptr || waiting_.text.find_first_of("0123456789(") != std::string::npos;
      fits =
          may_begin && (whole.is_proof() || (!fit.is_whole() && whole.fit.role == LineFit::kFrame));
      // A frame with its source paths may fill several rows of a terminal.
      fits = fits || (between.empty() && line.fills_terminal && !fit.is_whole() &&
                      HasStacks(kind) && joined_.size() < kLongestKindLine);
    }
    if (fits) {
      Hold(joined_, whole, line);
      return true;
    }
  }
  return false;
}

void KindLineJoiner::Hold(std::string_view text, KindFit fit, const PastedLine& last_part) {
  if (!fit.fit.key.empty()) fit.fit.key = key_.assign(fit.fit.key);
  waiting_.text.assign(text);
  waiting_.fit = fit;
  waiting_.unended = last_part.unended;
  fills_terminal_ = last_part.fills_terminal;
}

void KindLineJoiner::Release() {
  if (!waiting_.text.empty()) receiver_.OnLine(waiting_);
  waiting_.text.clear();
  waiting_.fit = {};
  fills_terminal_ = false;
}

void KindLineJoiner::Flush() {
  ReleaseLoneWord();
  Release();
}

}  // namespace kmem
