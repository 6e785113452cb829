#include "kmem/cli/export/sqlite_file.h"

#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>

#include "kmem/format/error.h"

namespace kmem {

// What SQLite allocates for an open file.
struct SqliteFile::Handle {
  sqlite3_file base;
  SqliteFile* owner;

  static SqliteFile& Of(sqlite3_file* file) { return *reinterpret_cast<Handle*>(file)->owner; }

  static int Fail(sqlite3_file* file, int code) {
    Of(file).error_number_ = errno;
    return code;
  }

  static int Read(sqlite3_file* file, void* bytes, int count, sqlite3_int64 offset) {
    const ssize_t got = pread(Of(file).fd_, bytes, count, offset);
    if (got < 0) return Fail(file, SQLITE_IOERR_READ);
    std::memset(static_cast<char*>(bytes) + got, 0, count - got);
    return got == count ? SQLITE_OK : SQLITE_IOERR_SHORT_READ;
  }

  static int Write(sqlite3_file* file, const void* bytes, int count, sqlite3_int64 offset) {
    for (ssize_t done = 0; done < count;) {
      const ssize_t put =
          pwrite(Of(file).fd_, static_cast<const char*>(bytes) + done, count - done, offset + done);
      if (put < 0) return Fail(file, SQLITE_IOERR_WRITE);
      done += put;
    }
    return SQLITE_OK;
  }

  static int Truncate(sqlite3_file* file, sqlite3_int64 size) {
    return ftruncate(Of(file).fd_, size) == 0 ? SQLITE_OK : Fail(file, SQLITE_IOERR_TRUNCATE);
  }

  static int Size(sqlite3_file* file, sqlite3_int64* size) {
    struct stat status {};
    if (fstat(Of(file).fd_, &status) != 0) return Fail(file, SQLITE_IOERR_FSTAT);
    *size = status.st_size;
    return SQLITE_OK;
  }

  static int Open(sqlite3_vfs* vfs, const char* /*name*/, sqlite3_file* file, int flags,
                  int* granted) {
    constexpr auto kNothingToDo = [](sqlite3_file*, int) { return SQLITE_OK; };
    static constexpr sqlite3_io_methods kMethods = {
        .iVersion = 1,
        .xClose = [](sqlite3_file*) { return SQLITE_OK; },
        .xRead = Read,
        .xWrite = Write,
        .xTruncate = Truncate,
        .xSync = kNothingToDo,
        .xFileSize = Size,
        .xLock = kNothingToDo,
        .xUnlock = kNothingToDo,
        .xCheckReservedLock =
            [](sqlite3_file*, int* held) {
              *held = 0;
              return SQLITE_OK;
            },
        .xFileControl = [](sqlite3_file*, int, void*) { return SQLITE_NOTFOUND; },
        .xSectorSize = [](sqlite3_file*) { return 0; },
        .xDeviceCharacteristics = [](sqlite3_file*) { return 0; }};
    file->pMethods = nullptr;
    if ((flags & SQLITE_OPEN_MAIN_DB) == 0) return SQLITE_CANTOPEN;
    *reinterpret_cast<Handle*>(file) = {{&kMethods}, static_cast<SqliteFile*>(vfs->pAppData)};
    if (granted != nullptr) *granted = flags;
    return SQLITE_OK;
  }
};

SqliteFile::SqliteFile(int fd) : fd_(fd) {
  const sqlite3_vfs* usual = sqlite3_vfs_find(nullptr);
  if (usual == nullptr) throw Error("the SQLite library does not start; use --format tables");
  vfs_ = *usual;  // For its clock and its random numbers.
  vfs_.zName = "kmem";
  vfs_.szOsFile = sizeof(Handle);
  vfs_.pAppData = this;
  vfs_.xOpen = Handle::Open;
  vfs_.xDelete = [](sqlite3_vfs*, const char*, int) { return SQLITE_OK; };
  vfs_.xAccess = [](sqlite3_vfs*, const char*, int, int* exists) {
    *exists = 0;
    return SQLITE_OK;
  };
  vfs_.xFullPathname = [](sqlite3_vfs*, const char* name, int room, char* full) {
    sqlite3_snprintf(room, full, "%s", name);
    return SQLITE_OK;
  };
  sqlite3_vfs_register(&vfs_, 0);
}

SqliteFile::~SqliteFile() { sqlite3_vfs_unregister(&vfs_); }

}  // namespace kmem
