#include "kmem/writer/live/kernel/btf.h"

#include <fcntl.h>

#include <algorithm>
#include <array>
#include <string_view>

#include "kmem/format/bytes.h"
#include "kmem/format/error.h"
#include "kmem/io/unique_fd.h"

namespace kmem {
namespace {

constexpr uint16_t kBtfMagic = 0xeb9f;
constexpr size_t kBtfHeaderBytes = 24;
constexpr size_t kBtfWindowBytes = size_t{64} << 10;
constexpr uint32_t kBtfStruct = 4;
constexpr uint32_t kBtfEnum = 6;
constexpr uint32_t kBtfEnum64 = 19;

// What follows the 12 bytes that every type has, by kind: a fixed part, and a part for each member.
struct BtfKindSize {
  uint32_t fixed;
  uint32_t each;
};
constexpr std::array<BtfKindSize, 20> kBtfKindSizes = {{
    {0, 0}, {4, 0}, {0, 0}, {12, 0}, {0, 12}, {0, 12}, {0, 8}, {0, 0}, {0, 0}, {0, 0},
    {0, 0}, {0, 0}, {0, 0}, {0, 8},  {4, 0},  {0, 12}, {0, 0}, {4, 0}, {0, 0}, {0, 12},
}};

// Reads a part of a file forward, through a small window.
class BtfSection {
 public:
  BtfSection(int fd, uint64_t offset, uint64_t size) : fd_(fd), at_(offset), end_(offset + size) {}

  bool empty() const { return used_ == window_.size() && at_ == end_; }

  // The views that these two return last until the next call.
  std::string_view Take(size_t count) {
    while (window_.size() - used_ < count) Fill();
    used_ += count;
    return std::string_view(window_).substr(used_ - count, count);
  }
  std::string_view TakeString() {
    size_t nul = 0;
    while ((nul = window_.find('\0', used_)) == std::string::npos) Fill();
    const size_t length = nul - used_;
    return Take(length + 1).substr(0, length);
  }

 private:
  void Fill() {
    window_.erase(0, used_);
    used_ = 0;
    const size_t kept = window_.size();
    const auto wanted = static_cast<size_t>(std::min<uint64_t>(kBtfWindowBytes, end_ - at_));
    window_.resize(kept + wanted);
    const ssize_t count = pread(fd_, window_.data() + kept, wanted, static_cast<off_t>(at_));
    if (count <= 0 || kept > 16 * kBtfWindowBytes) throw Error("BTF is cut short or damaged");
    window_.resize(kept + static_cast<size_t>(count));
    at_ += static_cast<uint64_t>(count);
  }

  int fd_;
  uint64_t at_;
  uint64_t end_;
  std::string window_;
  size_t used_ = 0;
};

using BtfNames = std::map<uint32_t, std::string>;  // By offset in the string section.

BtfNames FindWantedBtfNames(BtfSection strings) {
  BtfNames names;
  for (uint32_t offset = 0; !strings.empty();) {
    const std::string_view name = strings.TakeString();
    if (name == "page" || name.find("GFP_") != std::string_view::npos) names.emplace(offset, name);
    offset += static_cast<uint32_t>(name.size()) + 1;
  }
  return names;
}

void AddBtfEnumerators(ByteCursor members, bool wide, const BtfNames& names, KernelTypes& types) {
  while (!members.empty()) {
    const auto name = names.find(members.U32());
    uint64_t value = members.U32();
    if (wide) value |= uint64_t{members.U32()} << 32;
    if (name != names.end() && name->second != "page") types.enumerators[name->second] = value;
  }
}

KernelTypes WalkBtfTypes(BtfSection section, ByteOrder order, const BtfNames& names) {
  KernelTypes types;
  while (!section.empty()) {
    ByteCursor head(section.Take(12), "BTF", order);
    const uint32_t name_offset = head.U32();
    const uint32_t info = head.U32();
    const uint32_t size = head.U32();
    const uint32_t kind = (info >> 24) & 0x1f;
    if (kind >= kBtfKindSizes.size()) break;  // Its length is unknown; what came before stands.
    const std::string_view members =
        section.Take(kBtfKindSizes[kind].fixed + kBtfKindSizes[kind].each * (info & 0xffff));
    if (kind == kBtfEnum || kind == kBtfEnum64) {
      AddBtfEnumerators(ByteCursor(members, "BTF", order), kind == kBtfEnum64, names, types);
    } else if (kind == kBtfStruct && !types.struct_page_size) {
      const auto name = names.find(name_offset);
      if (name != names.end() && name->second == "page") types.struct_page_size = size;
    }
  }
  return types;
}

KernelTypes ReadBtfFile(int fd) {
  const std::string bytes(BtfSection(fd, 0, kBtfHeaderBytes).Take(kBtfHeaderBytes));
  const ByteOrder order = bytes[0] == '\xeb' ? ByteOrder::kBig : ByteOrder::kLittle;
  ByteCursor header(bytes, "BTF", order);
  if (header.U16() != kBtfMagic || header.U8() != 1) return {};
  header.U8();  // Flags.
  const uint64_t base = header.U32();
  const uint32_t types_at = header.U32();
  const uint32_t types_size = header.U32();
  const uint32_t strings_at = header.U32();
  const uint32_t strings_size = header.U32();
  return WalkBtfTypes(BtfSection(fd, base + types_at, types_size), order,
                      FindWantedBtfNames(BtfSection(fd, base + strings_at, strings_size)));
}

}  // namespace

KernelTypes ReadKernelTypes(const std::string& path) {
  const UniqueFd file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file) return {};
  try {
    return ReadBtfFile(file.get());
  } catch (const Error&) {
    return {};
  }
}

EnumLookup RunningKernelEnums() {
  return [types = std::optional<KernelTypes>()](
             std::string_view name) mutable -> std::optional<int64_t> {
    if (!types) types = ReadKernelTypes();
    const auto found = types->enumerators.find(name);
    if (found == types->enumerators.end()) return std::nullopt;
    return static_cast<int64_t>(found->second);
  };
}

}  // namespace kmem
