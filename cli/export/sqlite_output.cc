#include <fmt/core.h>
#include <sys/stat.h>

#include <deque>
#include <new>

#include "kmem/cli/export/destination.h"
#include "kmem/cli/export/sql_output.h"
#include "kmem/cli/export/sqlite_file.h"
#include "kmem/format/error.h"

namespace kmem {
namespace {

const char* SqliteTypeName(SqlType type) {
  if (type == SqlType::kText) return "TEXT";
  return type == SqlType::kBoolean ? "BOOLEAN" : "INTEGER";
}

std::string CreateTableStatement(const SqlLayout& layout) {
  std::string columns;
  std::string key;
  for (size_t i = 0; i < layout.columns.size(); ++i) {
    const auto [name, type] = layout.columns[i];
    columns += fmt::format("{}{} {}", i == 0 ? "" : ", ", name, SqliteTypeName(type));
    if (i < layout.key_columns) key.append(i == 0 ? "" : ", ") += name;
  }
  // Either way the table is stored in the order of its key, and so needs no index beside it.
  return fmt::format("CREATE TABLE {} ({}{}){}", layout.name, columns,
                     key.empty() ? "" : ", PRIMARY KEY (" + key + ")",
                     layout.key_columns > 1 ? " WITHOUT ROWID" : "");
}

// The next program to open the new database would apply the old one's journal to it.
const std::string& WithoutSqliteJournal(const std::string& path) {
  for (const char* suffix : {"-journal", "-wal"}) {
    struct stat status {};
    if (stat((path + suffix).c_str(), &status) != 0 || status.st_size == 0) continue;
    throw Error(
        fmt::format("{0}: {0}{1} holds unfinished changes to it; close the program that has it "
                    "open, or choose another file with -o",
                    path, suffix));
  }
  return path;
}

class SqliteOutput : public SqlOutput {
 public:
  SqliteOutput(const std::string& path, std::string capture_id)
      : capture_id_(std::move(capture_id)),
        destination_(WithoutSqliteJournal(path)),
        file_(destination_.OpenForSeeking()) {
    if (destination_.is_terminal()) throw UsageError("a database is binary; give -o FILE");
    sqlite3* opened = nullptr;
    const int result = sqlite3_open_v2(
        "export", &opened, SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE | SQLITE_OPEN_NOMUTEX,
        file_.vfs_name());
    database_.reset(opened);
    Check(result);
    // A file that fails is thrown away, so there is nothing to roll back to.
    Execute("PRAGMA journal_mode = OFF; PRAGMA temp_store = MEMORY; BEGIN");
  }

  SqlRows& AddTable(const SqlLayout& layout) override {
    Execute(CreateTableStatement(layout));
    return tables_.emplace_back(*this, layout);
  }

  void Commit() override {
    // Rows that are older than a column take its default, so the id is stored only once.
    for (const Rows& table : tables_) {
      Execute(fmt::format("ALTER TABLE {} ADD COLUMN {} TEXT DEFAULT '{}'", table.name(),
                          kCaptureIdColumn, capture_id_));
    }
    Execute("COMMIT");
    destination_.Commit();
  }

 private:
  class Rows : public SqlRows {
   public:
    Rows(const SqliteOutput& output, const SqlLayout& layout)
        : output_(output), name_(layout.name), texts_(layout.columns.size()) {
      std::string insert = fmt::format("INSERT INTO {} VALUES (?", name_);
      for (size_t i = 1; i < layout.columns.size(); ++i) insert += ", ?";
      insert += ')';
      sqlite3_stmt* prepared = nullptr;
      output.Check(
          sqlite3_prepare_v2(output.database_.get(), insert.c_str(), -1, &prepared, nullptr));
      insert_.reset(prepared);
    }

    const char* name() const { return name_; }

    void AddNull() override { output_.Check(sqlite3_bind_null(insert_.get(), ++cells_)); }
    void AddInteger(int64_t value) override {
      output_.Check(sqlite3_bind_int64(insert_.get(), ++cells_, value));
    }
    void AddText(std::string_view utf8) override {
      const std::string& held = texts_.at(cells_).assign(utf8);
      output_.Check(sqlite3_bind_text64(insert_.get(), ++cells_, held.data(), held.size(),
                                        SQLITE_STATIC, SQLITE_UTF8));
    }
    void EndRow() override {
      cells_ = 0;
      output_.Check(sqlite3_step(insert_.get()));
      output_.Check(sqlite3_reset(insert_.get()));
    }

   private:
    const SqliteOutput& output_;
    const char* name_;
    std::vector<std::string> texts_;  // By column. SQLite's own copy would take a malloc each.
    std::unique_ptr<sqlite3_stmt, int (*)(sqlite3_stmt*)> insert_{nullptr, sqlite3_finalize};
    int cells_ = 0;
  };

  void Check(int result) const {
    if (result != SQLITE_OK && result != SQLITE_DONE) Fail(result);
  }

  [[noreturn]] void Fail(int result) const {
    if (result == SQLITE_NOMEM) throw std::bad_alloc();
    if (file_.error_number() != 0) {
      throw SystemError(destination_.seekable_name(), file_.error_number(),
                        "make room, write elsewhere, or use --format tables, which is smaller");
    }
    throw Error(fmt::format("{}: SQLite says \"{}\"; use --format tables, and please report it",
                            destination_.seekable_name(), sqlite3_errmsg(database_.get())));
  }

  void Execute(const std::string& statements) {
    Check(sqlite3_exec(database_.get(), statements.c_str(), nullptr, nullptr, nullptr));
  }

  std::string capture_id_;
  Destination destination_;
  SqliteFile file_;
  std::unique_ptr<sqlite3, int (*)(sqlite3*)> database_{nullptr, sqlite3_close};
  std::deque<Rows> tables_;
};

}  // namespace

std::unique_ptr<SqlOutput> MakeSqliteOutput(const std::string& path, std::string capture_id) {
  return std::make_unique<SqliteOutput>(path, std::move(capture_id));
}

}  // namespace kmem
