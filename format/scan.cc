#include "kmem/format/scan.h"

#include <utility>

#include "kmem/format/bytes.h"
#include "kmem/format/error.h"

namespace kmem {
namespace {

constexpr uint32_t kScanKinds = 4;
constexpr uint32_t kScanStates = 4;
constexpr uint32_t kMostScannedFrames = 1 << 18;

}  // namespace

std::string EncodeScanPart(const ScanPart& part) {
  std::string out;
  AppendVarint(out, part.referrers.size());
  for (const Referrer& referrer : part.referrers) {
    for (const std::string* text : {&referrer.place, &referrer.name, &referrer.module}) {
      AppendSized(out, *text);
    }
    AppendVarint(out, static_cast<uint64_t>(referrer.holder_kind));
    AppendVarint(out, referrer.holder);
  }
  uint64_t address = 0;
  for (const ScannedObject& object : part.objects) {
    AppendVarint(
        out, static_cast<uint64_t>(object.state) * kScanKinds + static_cast<uint64_t>(object.kind));
    AppendVarint(out, ZigZag(object.address - std::exchange(address, object.address)));
    if (object.kind == ScanKind::kPage) AppendVarint(out, object.frames);
    if (object.state == ScanState::kReferenced) AppendVarint(out, object.referrer);
  }
  return out;
}

ScanPart DecodeScanPart(std::string_view bytes) {
  ByteCursor in(bytes, "its list of objects");
  ScanPart part;
  for (uint32_t left = in.Index(ScanPart::kMostReferrers + 1); left != 0; --left) {
    Referrer& referrer = part.referrers.emplace_back();
    for (std::string* text : {&referrer.place, &referrer.name, &referrer.module}) {
      *text = in.Sized();
    }
    referrer.holder_kind = static_cast<ScanKind>(in.Index(kScanKinds));
    referrer.holder = in.Varint();
  }
  for (uint64_t address = 0; !in.empty();) {
    if (part.objects.size() == ScanPart::kMostObjects) throw Error("it has too many objects");
    const uint32_t code = in.Index(size_t{kScanKinds} * kScanStates);
    address += UnZigZag(in.Varint());
    ScannedObject object{.address = address,
                         .kind = static_cast<ScanKind>(code % kScanKinds),
                         .state = static_cast<ScanState>(code / kScanKinds)};
    if (object.kind == ScanKind::kPage) object.frames = in.Index(kMostScannedFrames + 1);
    if (object.state == ScanState::kReferenced) {
      object.referrer = in.Index(part.referrers.size() + 1);
    }
    part.objects.push_back(object);
  }
  return part;
}

}  // namespace kmem
