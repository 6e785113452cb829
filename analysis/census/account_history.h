#pragma once

#include <compare>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "kmem/analysis/census/account.h"
#include "kmem/reader/capture.h"

// An account's rows from one moment to another.
namespace kmem {

enum class AccountList { kLines, kUnaccounted, kCaches, kVmalloc, kOwners, kZones, kCgroups };

struct AccountRowName {
  AccountList list = AccountList::kLines;
  std::string name = {};
  std::string module = {};
  std::string source = {};  // An owner's.
  uint32_t node = 0;        // A zone's.

  auto operator<=>(const AccountRowName&) const = default;
};

struct AccountRow {
  uint64_t bytes = 0;  // What is unaccounted may be below zero, and is cast.
  // A leak could be here: it is neither free, nor reclaimable, nor the memory of processes.
  bool may_leak = false;
};

struct AccountRows {
  std::map<AccountRowName, AccountRow> rows;
  // These are 0 if `rows` lacks them. One with no name stands for its whole list.
  std::vector<AccountRowName> zero_rows;

  // Empty where the account does not say.
  std::optional<int64_t> BytesOf(const AccountRowName& name) const;
};
AccountRows RowsOfAccount(const Account& account);

struct AccountGrowth {
  AccountRowName row;
  bool may_leak = false;
  int64_t bytes_first = 0;
  int64_t bytes_last = 0;
  std::optional<bool> steady;  // Unknown with few snapshots.
  std::optional<double> bytes_per_hour;
};

struct AccountHistory {
  Account last;
  uint64_t snapshots = 0;
  std::optional<uint64_t> span_ns;
  // Of a series, what rose steadily. Of two or three moments, what rose. Largest first.
  std::vector<AccountGrowth> growth;
};

// Visits the capture's snapshots in time order, or else what its imported files hold.
void ForEachAccountSnapshot(Capture& capture, const std::function<void(const Snapshot&)>& visit,
                            std::vector<Notice>& notices);

// Both are empty if the capture has no snapshot, and no imported file of a known kind.
std::optional<Account> ReadLastAccount(Capture& capture, const OwnerRule& owner_rule);
std::optional<AccountHistory> ReadAccountHistory(Capture& capture, const OwnerRule& owner_rule);

}  // namespace kmem
