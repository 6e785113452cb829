#include "kmem/cli/redact/redacted_scan.h"

#include "kmem/cli/redact/allow_list.h"
#include "kmem/format/text.h"

namespace kmem {

ScanPart RedactScanPart(const ScanPart& original, CodeMap& code, DataMap& data,
                        StandIns& stand_ins) {
  const auto map = [&](ScanKind kind, uint64_t address) {
    return kind == ScanKind::kPage ? address : data.MapPointer(address);
  };
  ScanPart part;
  for (const Referrer& old : original.referrers) {
    Referrer& referrer = part.referrers.emplace_back();
    referrer.holder_kind = old.holder_kind;
    referrer.holder = map(old.holder_kind, old.holder);
    if (!IsAllowed(old.place, "symbol slab vmalloc pages page_struct")) {
      referrer.place = "other";
      continue;
    }
    referrer.place = old.place;
    referrer.module = old.module;
    if (old.place == "slab") {
      referrer.name = stand_ins.KernelText(old.name);
    } else if (old.name.starts_with("0x")) {  // The maker of an area, which had no name.
      referrer.name = Hex(code.MapUnnamed(ParseHex(old.name).value_or(0)));
    } else {
      referrer.name = old.name;
    }
  }
  for (const ScannedObject& old : original.objects) {
    part.objects.push_back(
        {map(old.kind, old.address), old.frames, old.kind, old.state, old.referrer});
  }
  return part;
}

}  // namespace kmem
