#include "kmem/analysis/query/verdict.h"

#include <algorithm>

namespace kmem {
namespace {

// kfree_rcu may gather objects for five seconds. Only then does their reuse show the free.
constexpr uint64_t kRcuReuseNs = 7'000'000'000;
// Beside page cache or a process's memory, less than this is the bookkeeping for it.
constexpr uint64_t kLeastBesideOtherUse = 64 << 10;

Judgement JudgeShape(Growth::Shape shape) {
  using enum Verdict;
  switch (shape) {
    case Growth::Shape::kRising:
      return {kGrowing, {{"rising", "Its level rose for as long as the work went on"}}};
    case Growth::Shape::kYoung:
      return {
          kUnsure,
          {{"young",
            "Most is under a second old and may yet be freed; record longer, or with --grace 5"}}};
    case Growth::Shape::kBurst:
      return {kUnsure,
              {{"burst", "It came at once, as a set-up does; repeat the work while recording"}}};
    case Growth::Shape::kBeganLate:
      return {kUnsure,
              {{"began_late",
                "It began to rise late; record longer, or choose that part with --time"}}};
    case Growth::Shape::kUneven:
      return {kUnsure,
              {{"uneven", "It rose in too few steps, or ever more slowly; record longer"}}};
    case Growth::Shape::kStoppedLate:
      return {kUnsure,
              {{"stopped_late",
                "It rose for long and then stopped, perhaps with its load; keep the load on to the "
                "end"}}};
    case Growth::Shape::kBelowSwings:
      return {kUnsure,
              {{"below_swings",
                "Objects stay from all through the recording, but its level swings by more; let "
                "the load end, and record on with --grace 5"}}};
    case Growth::Shape::kLevelled:
      return {kSteady, {{"levelled", "Its level stopped rising, though it went on allocating"}}};
    default:
      return {kSteady, {{"stopped", "It stopped allocating while other work went on"}}};
  }
}

bool MayHideSlabFrees(const Evidence& evidence, uint64_t objects) {
  return std::any_of(evidence.blind_spots.begin(), evidence.blind_spots.end(),
                     [&](const UnseenCalls& calls) {
                       return calls.kind == Kind::kSlab && calls.hides_frees &&
                              calls.missed.value_or(objects) >= objects / 2;
                     });
}

std::vector<Reason> ReasonsForMissingEvents(const OwnerCase& owner, const Evidence& evidence) {
  std::vector<Reason> reasons;
  for (const KindInfo& info : kKinds) {
    if (owner.sum.own_by_kind[info.kind].outstanding == 0) continue;
    for (const Reason& reason : evidence.missing_frees[info.kind]) {
      if (std::find(reasons.begin(), reasons.end(), reason) == reasons.end()) {
        reasons.push_back(reason);
      }
    }
  }
  return reasons;
}

// All that could make memory that is gone, or another's, look like this owner's growth.
std::vector<Reason> ReasonsToDoubt(const OwnerCase& owner, const Evidence& evidence) {
  const Amounts& own = owner.sum.own;
  std::vector<Reason> reasons = ReasonsForMissingEvents(owner, evidence);
  const auto add = [&reasons](bool holds, const Reason& reason) {
    if (holds) reasons.push_back(reason);
  };
  const bool scanned = owner.scan && owner.scan->Confirms(own.outstanding);
  const bool untraced = !scanned && own.inferred_frees * 10 >= own.outstanding;
  add(untraced, {"untraced_frees",
                 "Its addresses were handed out again, so it frees in a way that was not recorded; "
                 "see `kmem-archive doctor`"});
  add(MayHideSlabFrees(evidence, own.outstanding) && !untraced && !scanned &&
          owner.slab_bytes_seldom_freed * 2 > own.bytes_outstanding &&
          owner.growth.active_ns < kRcuReuseNs,
      {"blind_spot",
       "The recording cannot show kfree_rcu or bulk frees; keep the load on for 10 s, and their "
       "reuse tells"});
  add(owner.older_reused * 2 >= own.outstanding,
      {"may_replace",
       "It took the places of older objects as they were freed, as a ring does; record longer"});
  add(owner.sum.own_error > own.bytes_outstanding,
      {"few_samples",
       "The sample has too little of it to tell a rise from chance; record longer, or with a "
       "smaller --sample"});
  add(owner.may_be_cached, {"cpu_cache",
                            "These few skb heads may wait in a CPU's cache, which they enter with "
                            "no event; record longer"});
  add(owner.has_no_owner,
      {"no_owner",
       "These pages have no stack, so they may hold the objects of other rows; record with -g"});
  add(owner.backs.Has(Kind::kSlab),
      {"slab_pages", "These pages hold slab objects of any owner; record with --slab too"});
  add(owner.backs.Has(Kind::kVmalloc) || owner.backs.Has(Kind::kPercpu),
      {"areas_unseen",
       "It holds vmalloc or per-CPU memory, of which the recording shows only a part; see "
       "`kmem-archive doctor`"});
  return reasons;
}

Judgement JudgeOwnMemory(const OwnerCase& owner, const Evidence& evidence) {
  if (evidence.source == Evidence::Source::kOneMoment) {
    return {Verdict::kUnsure,
            {{"one_moment",
              "The input shows one moment; compare it with a later one by `kmem-report diff`"}}};
  }
  Judgement judgement = JudgeShape(owner.growth.shape);
  if (judgement.verdict == Verdict::kSteady) return judgement;
  if (owner.older_freed * 2 >= owner.sum.own.outstanding ||
      (owner.long_held_freed != 0 && owner.long_held_freed * 4 >= owner.kept_since_carry * 3)) {
    return {Verdict::kSteady,
            {{"replaces", "It freed about as many objects from before the recording as it kept"}}};
  }
  for (const Reason& reason : ReasonsToDoubt(owner, evidence)) {
    judgement.verdict = Verdict::kUnsure;
    judgement.reasons.push_back(reason);
  }
  return judgement;
}

}  // namespace

Judgement JudgeOwner(const OwnerCase& owner, const Evidence& evidence) {
  if (evidence.source == Evidence::Source::kKmemleak) {
    return {Verdict::kUnreferenced, {{"kmemleak", "kmemleak found nothing that points to it"}}};
  }
  // A head that another took from a CPU's cache, and lost, is still in this owner's name.
  if (owner.scan && owner.scan->unreferenced != 0 && !owner.may_be_cached) {
    // After a missing event the memory is as lost, but another may have taken its address.
    Judgement judgement{Verdict::kUnreferenced, ReasonsForMissingEvents(owner, evidence)};
    judgement.reasons.insert(
        judgement.reasons.begin(),
        {"scan", "It is still allocated, and three passes over memory found no pointer to it"});
    return judgement;
  }
  const OwnerSum& sum = owner.sum;
  const uint64_t own_bytes = sum.own.bytes_outstanding;
  if (sum.own.outstanding != 0) {
    Judgement judgement = JudgeOwnMemory(owner, evidence);
    if (own_bytes >= sum.all.bytes_outstanding - own_bytes) return judgement;
    if (judgement.verdict == Verdict::kGrowing && own_bytes >= kLeastBesideOtherUse) {
      judgement.reasons.push_back(
          {"in_part", "Only a part grew; the rest is reclaimable or a process's"});
      return judgement;
    }
  }
  if (sum.bytes_process > sum.bytes_reclaimable) {
    return {Verdict::kProcess, {{"process", "It goes with its process or tmpfs file"}}};
  }
  return {Verdict::kReclaimable, {{"reclaimable", "The kernel takes it back under pressure"}}};
}

}  // namespace kmem
