#include "kmem/writer/live/census/dma_buffers.h"

#include <cerrno>
#include <map>

#include "kmem/format/text.h"
#include "kmem/io/file.h"

namespace kmem {

void AddDmaBuffers(SnapshotFiles& files) {
  std::map<std::string, std::pair<uint64_t, uint64_t>> exporters;
  const auto add = [&](std::string_view size, std::string_view exporter) {
    if (const std::optional<uint64_t> bytes = ParseDecimal(Trim(size))) {
      auto& [sum, count] = exporters[std::string(Trim(exporter))];
      sum += *bytes;
      ++count;
    }
  };
  const std::string table = "/sys/kernel/debug/dma_buf/bufinfo";
  if (const std::optional<std::string> text = files.Read(table)) {
    LineReader lines(*text);
    while (const auto line = lines.Next()) {
      // "SIZE FLAGS MODE COUNT EXPORTER...", among lines on fences and devices.
      const std::vector<std::string_view> columns = Split(*line, '\t');
      if (columns.size() >= 5) add(columns[0], columns[4]);
    }
  } else {
    const int error = errno;
    const std::string folder = "/sys/kernel/dmabuf/buffers/";  // Android mounts no debugfs.
    const auto buffers = TryListDirectory(files.root() + folder);
    if (!buffers) {
      errno = error;
      return files.MissPath("dma_buffers", table);
    }
    for (const std::string& buffer : *buffers) {
      const std::string path = folder + buffer;
      const std::optional<std::string> exporter = files.Read(path + "/exporter_name");
      if (exporter) add(files.Read(path + "/size").value_or(""), *exporter);
    }
  }
  std::string text;
  for (const auto& [exporter, sums] : exporters) {
    AppendWords(text, {std::to_string(sums.first), std::to_string(sums.second), exporter});
  }
  files.Add("dma_buffers", std::move(text));
}

}  // namespace kmem
