#pragma once

#include <sqlite3.h>

namespace kmem {

// Lets SQLite write a new database to a file that is already open and is ours alone. SQLite's own
// layer wants a path, which a temporary file lacks, and does not tell why a write failed.
// There is no journal and no lock, and syncing is left to the caller.
class SqliteFile {
 public:
  explicit SqliteFile(int fd);
  SqliteFile(const SqliteFile&) = delete;
  SqliteFile& operator=(const SqliteFile&) = delete;
  ~SqliteFile();

  const char* vfs_name() const { return vfs_.zName; }  // For sqlite3_open_v2.
  int error_number() const { return error_number_; }   // Of the last call that failed, or 0.

 private:
  struct Handle;

  int fd_;
  int error_number_ = 0;
  sqlite3_vfs vfs_{};
};

}  // namespace kmem
