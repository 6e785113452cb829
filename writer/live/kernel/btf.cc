#include "kmem/writer/live/kernel/btf.h"

#include <fcntl.h>

#include <algorithm>
#include <array>
#include <string_view>
#include <vector>

#include "kmem/format/bytes.h"
#include "kmem/format/error.h"
#include "kmem/io/unique_fd.h"

namespace kmem {
namespace {

constexpr uint16_t kBtfMagic = 0xeb9f;
constexpr size_t kBtfHeaderBytes = 24;
constexpr size_t kBtfLayoutPlaceBytes = 8;  // They follow the older fields, in a longer header.
constexpr size_t kBtfWindowBytes = size_t{64} << 10;
// As in Linux 7.2. Older kernels use only 5 and 16 of these bits, and leave the rest zero.
constexpr uint32_t kBtfKindMask = 0x7f;
constexpr uint32_t kBtfMemberCountMask = 0xffffff;
constexpr uint32_t kBtfStruct = 4;
constexpr uint32_t kBtfUnion = 5;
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
  void Skip(uint64_t count) {
    const auto near = static_cast<size_t>(std::min<uint64_t>(count, window_.size() - used_));
    used_ += near;
    if (count - near > end_ - at_) throw Error("BTF is cut short or damaged");
    at_ += count - near;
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

void AddBtfEnumerator(ByteCursor member, bool is_signed, const BtfNames& names,
                      KernelTypes& types) {
  const auto name = names.find(member.U32());
  uint64_t value = member.U32();
  if (!member.empty()) {
    value |= uint64_t{member.U32()} << 32;
  } else if (is_signed) {
    value = static_cast<uint64_t>(int64_t{static_cast<int32_t>(value)});
  }
  if (name != names.end() && name->second != "page") types.enumerators[name->second] = value;
}

KernelTypes WalkBtfTypes(BtfSection section, ByteOrder order, const std::vector<BtfKindSize>& sizes,
                         const BtfNames& names) {
  KernelTypes types;
  while (!section.empty()) {
    ByteCursor head(section.Take(12), "BTF", order);
    const uint32_t name_offset = head.U32();
    const uint32_t info = head.U32();
    const uint32_t size = head.U32();
    const uint32_t kind = (info >> 24) & kBtfKindMask;
    const uint32_t members = info & kBtfMemberCountMask;
    if (kind >= sizes.size()) break;  // Its length is unknown; what came before stands.
    if (kind == kBtfEnum || kind == kBtfEnum64) {
      for (uint32_t i = 0; i < members; ++i) {
        AddBtfEnumerator(ByteCursor(section.Take(sizes[kind].each), "BTF", order),
                         (info >> 31) != 0, names, types);
      }
      continue;
    }
    section.Skip(sizes[kind].fixed + uint64_t{sizes[kind].each} * members);
    if (kind == kBtfStruct && !types.struct_page_size) {
      const auto name = names.find(name_offset);
      if (name != names.end() && name->second == "page") types.struct_page_size = size;
    }
  }
  return types;
}

// The layout section gives the sizes of kinds that are newer than this program.
std::vector<BtfKindSize> ReadBtfKindSizes(int fd, uint64_t start, uint64_t header_bytes,
                                          ByteOrder order) {
  std::vector<BtfKindSize> sizes(kBtfKindSizes.begin(), kBtfKindSizes.end());
  if (header_bytes < kBtfHeaderBytes + kBtfLayoutPlaceBytes) return sizes;
  BtfSection header(fd, start + kBtfHeaderBytes, kBtfLayoutPlaceBytes);
  ByteCursor place(header.Take(kBtfLayoutPlaceBytes), "BTF", order);
  const uint64_t layout_at = start + header_bytes + place.U32();
  BtfSection layout(fd, layout_at, place.U32());
  for (size_t kind = 0; kind <= kBtfKindMask && !layout.empty(); ++kind) {
    ByteCursor entry(layout.Take(4), "BTF", order);
    if (kind == sizes.size()) sizes.push_back({entry.U8(), entry.U8()});
  }
  return sizes;
}

struct BtfFile {
  ByteOrder order;
  std::vector<BtfKindSize> sizes;
  BtfSection types;
  BtfSection strings;
};

BtfFile OpenBtf(int fd, uint64_t start) {
  const std::string bytes(BtfSection(fd, start, kBtfHeaderBytes).Take(kBtfHeaderBytes));
  const ByteOrder order = bytes[0] == '\xeb' ? ByteOrder::kBig : ByteOrder::kLittle;
  ByteCursor header(bytes, "BTF", order);
  if (header.U16() != kBtfMagic || header.U8() != 1) throw Error("it is no BTF");
  header.U8();  // Flags.
  const uint64_t header_bytes = header.U32();
  const uint64_t types_at = start + header_bytes + header.U32();
  const uint32_t types_size = header.U32();
  const uint64_t strings_at = start + header_bytes + header.U32();
  return {order, ReadBtfKindSizes(fd, start, header_bytes, order),
          BtfSection(fd, types_at, types_size), BtfSection(fd, strings_at, header.U32())};
}

struct BtfStruct {
  struct Member {
    uint32_t name, type, bits;
  };

  uint32_t name = 0;
  uint32_t bytes = 0;
  std::vector<Member> members;
};
using BtfStructs = std::map<uint32_t, BtfStruct>;  // And unions, by their type's number.

BtfStructs ReadBtfStructs(BtfFile& btf) {
  BtfStructs structs;
  for (uint32_t id = 1; !btf.types.empty(); ++id) {
    ByteCursor head(btf.types.Take(12), "BTF", btf.order);
    const uint32_t name = head.U32();
    const uint32_t info = head.U32();
    const uint32_t kind = (info >> 24) & kBtfKindMask;
    const uint32_t members = info & kBtfMemberCountMask;
    if (kind >= btf.sizes.size()) break;
    if (kind != kBtfStruct && kind != kBtfUnion) {
      btf.types.Skip(btf.sizes[kind].fixed + uint64_t{btf.sizes[kind].each} * members);
      continue;
    }
    BtfStruct& one = structs[id] = {name, head.U32()};
    // With bit fields, the top byte of an offset is a width.
    const uint32_t offset_mask = info >> 31 != 0 ? 0xffffff : UINT32_MAX;
    for (uint32_t i = 0; i < members; ++i) {
      ByteCursor member(btf.types.Take(12), "BTF", btf.order);
      one.members.push_back({member.U32(), member.U32(), member.U32() & offset_mask});
    }
  }
  return structs;
}

}  // namespace

KernelTypes ReadKernelTypes(const std::string& path) {
  const UniqueFd file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file) return {};
  try {
    BtfFile btf = OpenBtf(file.get(), 0);
    return WalkBtfTypes(btf.types, btf.order, btf.sizes, FindWantedBtfNames(btf.strings));
  } catch (const Error&) {
    return {};
  }
}

StructLayouts ReadStructLayouts(int fd, uint64_t offset,
                                const std::vector<std::string_view>& names) try {
  BtfFile btf = OpenBtf(fd, offset);
  std::string strings;
  while (!btf.strings.empty()) strings.append(btf.strings.TakeString()) += '\0';
  const auto text = [&](uint32_t at) {
    return std::string_view(at < strings.size() ? &strings[at] : "");
  };
  const BtfStructs structs = ReadBtfStructs(btf);
  StructLayouts layouts;
  for (const auto& [id, one] : structs) {
    if (std::find(names.begin(), names.end(), text(one.name)) == names.end()) continue;
    const auto [layout, added] =
        layouts.try_emplace(std::string(text(one.name)), StructLayout{one.bytes});
    // Nameless members nest a few deep, unless the file is damaged.
    std::vector<std::pair<const BtfStruct*, uint64_t>> open = {{&one, 0}};
    for (size_t i = 0; added && i < std::min<size_t>(open.size(), 256); ++i) {
      const auto [outer, bits] = open[i];
      for (const BtfStruct::Member& member : outer->members) {
        const uint64_t at = bits + member.bits;
        if (const auto inner = structs.find(member.type);
            member.name == 0 && inner != structs.end()) {
          open.emplace_back(&inner->second, at);
        } else if (at / 8 <= one.bytes) {
          layout->second.offsets.try_emplace(std::string(text(member.name)), at / 8);
        }
      }
    }
  }
  return layouts;
} catch (const Error&) {
  return {};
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
