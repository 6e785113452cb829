#pragma once

#include <vector>

#include "kmem/format/error.h"
#include "kmem/format/history.h"
#include "kmem/reader/member_store.h"

// The words in which every report says what its capture lacks.
namespace kmem {

Notice CutNotice(const MemberStore& store);
void AddDamageNotices(const std::vector<Damage>& damage, std::vector<Notice>& notices);
Notice EarlierSegmentsNotice(const std::string& name, const Recording& first_given);
Notice LossNotice(const std::vector<History::TimedLoss>& losses);
Notice SampledNotice(const Sampling& sampling);
Notice LateNotice(uint64_t events);

}  // namespace kmem
