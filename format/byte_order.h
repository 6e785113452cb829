#pragma once

namespace kmem {

enum class ByteOrder { kLittle, kBig };

}  // namespace kmem
