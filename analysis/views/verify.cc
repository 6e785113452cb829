#include "kmem/analysis/views/verify.h"

namespace kmem {

Report MakeVerifyReport(Capture& capture) {
  const size_t members = capture.Verify();

  // People get a record for each, because a table would shorten the names that they came for.
  Table damage{.path = "damage",
               .columns = {{"file", ""}, {"member", ""}, {"problem", ""}, {"events", ""}}};
  Table damage_text{.title = capture.damage().empty() ? "" : "Bad members"};
  for (const Damage& bad : capture.damage()) {
    const bool named = !bad.member.empty();
    damage.rows.push_back({bad.file, named ? Value(bad.member) : Value(), bad.problem, bad.events});
    std::string text = bad.problem;
    if (bad.file != capture.name()) text += " (in " + bad.file + ")";
    damage_text.AddField({"", named ? bad.member : "unknown"}, text);
  }

  Table result{.path = ".", .title = capture.name()};
  result.AddField({"complete", ""}, capture.complete());
  result.AddField({"", "Result"}, capture.complete() ? "intact" : "cut short or damaged");
  result.AddField({"members", "Members"}, members);
  result.AddField({"events", "Intact events"}, capture.Totals().total());
  return {.tables = {result, damage, damage_text}};
}

}  // namespace kmem
