#include "kmem/cli/export/html_paths.h"

#include <unistd.h>

#include <algorithm>

namespace kmem {
namespace {

// These are the same on every machine, and advice names them.
bool IsKernelsOwnPath(std::string_view path) {
  return path.starts_with("/proc/") || path.starts_with("/sys/");
}

// In a message of the form "FILE: cause".
size_t LeadingFolderSize(std::string_view message) {
  const size_t colon = message.find(": ");
  const std::string_view file = message.substr(0, colon);
  // Of a sentence that names a path further on, the first word has no slash.
  const bool is_path = file.find('/') < file.find(' ') && !IsKernelsOwnPath(file);
  return colon != std::string_view::npos && is_path ? file.rfind('/') + 1 : 0;
}

}  // namespace

std::string_view LocalPaths::LastName(std::string_view path) {
  while (path.size() > 1 && path.ends_with('/')) path.remove_suffix(1);
  return path.substr(path.rfind('/') + 1);
}

void LocalPaths::Add(const std::string& word) {
  const std::string folder = word.substr(0, word.rfind(LastName(word)));
  if (folder.size() < 2 || IsKernelsOwnPath(folder) || access(word.c_str(), F_OK) != 0) return;
  const auto place = std::find_if(folders_.begin(), folders_.end(), [&](const std::string& other) {
    return other.size() <= folder.size();
  });
  // A recording may have thousands of segments in one folder.
  if (std::find(place, folders_.end(), folder) == folders_.end()) folders_.insert(place, folder);
}

std::string LocalPaths::Hide(std::string message) const {
  message.erase(0, LeadingFolderSize(message));
  constexpr std::string_view kBeforePath = " (\"'`=";
  for (const std::string& folder : folders_) {
    for (size_t at = message.find(folder); at != std::string::npos; at = message.find(folder, at)) {
      if (at == 0 || kBeforePath.find(message[at - 1]) != std::string_view::npos) {
        message.erase(at, folder.size());
      } else {
        ++at;
      }
    }
  }
  return message;
}

}  // namespace kmem
