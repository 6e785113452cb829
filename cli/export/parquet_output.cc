#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <deque>

#include "kmem/cli/export/parquet_file.h"
#include "kmem/cli/export/sql_output.h"
#include "kmem/format/error.h"

namespace kmem {
namespace {

// Makes the folder unless it is there. One that it made goes again if it stays empty.
class TablesFolder {
 public:
  explicit TablesFolder(std::string path)
      : path_(std::move(path)), made_(mkdir(path_.c_str(), 0700) == 0) {
    if (made_) return;
    if (errno != EEXIST) throw SystemError(path_, errno, "choose another folder with -o");
    if (access((path_ + "/").c_str(), F_OK) != 0) {
      throw Error(path_ + ": is not a folder, and each table is a file; name a folder with -o");
    }
  }
  TablesFolder(const TablesFolder&) = delete;
  TablesFolder& operator=(const TablesFolder&) = delete;
  ~TablesFolder() {
    if (made_) rmdir(path_.c_str());
  }

  std::string PathOf(const char* table) const {
    return fmt::format("{}{}{}.parquet", path_, path_.ends_with('/') ? "" : "/", table);
  }

 private:
  std::string path_;
  bool made_;
};

class ParquetRows : public SqlRows {
 public:
  ParquetRows(const std::string& path, std::vector<SqlLayout::Column> columns,
              std::string_view capture_id, Compressor& compressor)
      : file_(path, std::move(columns), compressor), capture_id_(capture_id) {}

  ParquetFile& file() { return file_; }

  void AddNull() override { file_.AddNull(); }
  void AddInteger(int64_t value) override { file_.AddInteger(value); }
  void AddText(std::string_view utf8) override { file_.AddText(utf8); }
  void EndRow() override {
    file_.AddText(capture_id_);
    file_.EndRow();
  }

 private:
  ParquetFile file_;
  std::string_view capture_id_;
};

// An earlier export is kept file by file, as TABLE.parquet.old. A FOLDER.old would match the
// pattern fleet/*/TABLE.parquet, and so count its machine twice.
class ParquetOutput : public SqlOutput {
 public:
  ParquetOutput(const std::string& folder, std::string capture_id)
      : folder_(folder), capture_id_(std::move(capture_id)) {}

  SqlRows& AddTable(const SqlLayout& layout) override {
    std::vector<SqlLayout::Column> columns = layout.columns;
    columns.push_back({kCaptureIdColumn, SqlType::kText});
    return tables_.emplace_back(folder_.PathOf(layout.name), std::move(columns), capture_id_,
                                compressor_);
  }

  // All are whole before any is renamed, so that a full disk leaves no mix of two exports.
  void Commit() override {
    for (ParquetRows& table : tables_) table.file().Finish();
    for (ParquetRows& table : tables_) table.file().Commit();
  }

 private:
  TablesFolder folder_;
  std::string capture_id_;
  Compressor compressor_;
  std::deque<ParquetRows> tables_;
};

}  // namespace

std::unique_ptr<SqlOutput> MakeParquetOutput(const std::string& folder, std::string capture_id) {
  return std::make_unique<ParquetOutput>(folder, std::move(capture_id));
}

}  // namespace kmem
