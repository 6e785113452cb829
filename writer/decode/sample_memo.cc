#include "kmem/writer/decode/sample_memo.h"

#include <bit>
#include <cstring>

#include "kmem/format/bytes.h"

namespace kmem {
namespace {

// The kernel pads a payload so that it ends on a word together with the 32-bit size before it.
constexpr size_t kRawSizeBytes = 4;
constexpr size_t kMemoChainWords = 256;

}  // namespace

SampleMemo::Kind::Kind(SchemaId schema_id, const TracepointFormat& format)
    : schema(schema_id), fixed_bytes(format.fixed_bytes()) {
  mask.fill(UINT64_MAX);
  format.MaskVaryingBytes(
      std::span(reinterpret_cast<char*>(mask.data()), sizeof mask).subspan(kRawSizeBytes));
}

Collector::Likeness* SampleMemo::Find(const Kind& kind, const PerfSample& sample) {
  const size_t chain_words = sample.callchain.size() / 8;
  const size_t payload_words = (sample.raw.size() + kRawSizeBytes) / 8;
  if (sample.raw.size() < kind.fixed_bytes || sample.raw.size() % 8 != kRawSizeBytes ||
      payload_words > kPayloadWords || chain_words > kMemoChainWords) {
    return nullptr;
  }

  std::array<uint64_t, 1 + kPayloadWords + kMemoChainWords> key;  // NOLINT(*-member-init)
  key[0] = uint64_t{kind.schema} << 32 | sample.cpumode;
  uint64_t hash = key[0];
  const char* payload = sample.raw.data() - kRawSizeBytes;
  for (size_t i = 0; i < payload_words; ++i) {
    key[1 + i] = Load<uint64_t>(payload + 8 * i, kHostByteOrder) & kind.mask[i];
    hash = MixHash(hash, key[1 + i]);
  }
  // Frames are many and differ in their low bits, so a cheaper hash does for them.
  uint64_t chain_hash = 0;
  uint64_t* frames = &key[1 + payload_words];
  for (size_t i = 0; i < chain_words; ++i) {
    frames[i] = Load<uint64_t>(sample.callchain.data() + 8 * i, kHostByteOrder);
    chain_hash = std::rotl(chain_hash, 7) + frames[i];
  }
  const auto words = static_cast<uint32_t>(1 + payload_words + chain_words);

  if (words_.size() + words > most_words_) {
    table_.Clear();
    entries_.clear();
    words_.clear();
  }
  const auto fresh = static_cast<uint32_t>(entries_.size());
  const uint32_t index = table_.Intern(MixHash(hash, chain_hash), fresh, [&](uint32_t known) {
    const Entry& entry = entries_[known];
    return entry.words == words &&
           std::memcmp(&words_[entry.first_word], key.data(), size_t{8} * words) == 0;
  });
  if (index == fresh) {
    entries_.push_back({static_cast<uint32_t>(words_.size()), words});
    words_.insert(words_.end(), key.begin(), key.begin() + words);
  }
  return &entries_[index].likeness;
}

}  // namespace kmem
