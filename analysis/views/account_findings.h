#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "kmem/analysis/census/account_history.h"
#include "kmem/analysis/query/report.h"

// What stands out in an account, and what to run next. A healthy machine has none.
namespace kmem {

struct Finding {
  std::string kind;
  std::string message;
};

std::vector<Finding> FindingsOfAccount(const Account& account);

// `account` is that of the later moment.
std::vector<Finding> FindingsOfGrowth(std::span<const AccountGrowth> growth,
                                      const Account& account);

// "findings" for programs, and for people a paragraph each; `none` is what they see without any.
void AddFindingTables(Report& report, const std::string& path, std::span<const Finding> findings,
                      const std::string& none);

// "f [fat]", or "unknown".
std::string CodeLabel(std::string_view function, std::string_view module);

}  // namespace kmem
