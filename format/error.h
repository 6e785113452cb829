#pragma once

#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace kmem {

// The one way that the libraries fail. Messages are one line: "FILE: cause; remedy".
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// The request is wrong whatever the input holds. The programs exit with 2.
class UsageError : public Error {
 public:
  using Error::Error;
};

// "WHAT: <text of error_number>", then "; REMEDY" if there is one.
Error SystemError(std::string_view what, int error_number, std::string_view remedy = {});

// Something that a report must tell its reader: loss, damage or an assumption.
struct Notice {
  std::string kind;  // A word in lower_snake_case that scripts can test.
  std::string message;

  bool operator==(const Notice&) const = default;
};

// Appends `notice` unless an equal one is there, and returns whether it did.
bool AddNotice(std::vector<Notice>& notices, const Notice& notice);

}  // namespace kmem
