#include "core/annotation/bytes.h"

#include <bit>
#include <cstdint>
#include <cstring>

#include "core/base/limits.h"
#include "core/base/status.h"

namespace lengthwise {

static_assert(std::endian::native == std::endian::little, "raw tensors are little-endian");

absl::StatusOr<std::vector<std::string_view>> SplitBytes(std::string_view raw, size_t most) {
  std::vector<std::string_view> elements;
  while (!raw.empty()) {
    if (elements.size() == most)
      return PastLimit(Limit::kItems,
                       absl::StrFormat("may hold at most %d texts; send them in parts", most));
    uint32_t size = 0;
    if (raw.size() >= sizeof size) std::memcpy(&size, raw.data(), sizeof size);
    if (raw.size() < sizeof size + size) {
      return Invalid("element %d is cut short; each is a 4-byte size and then its bytes",
                     elements.size());
    }
    elements.push_back(raw.substr(sizeof size, size));
    raw.remove_prefix(sizeof size + size);
  }
  return elements;
}

void AppendElement(std::string_view element, std::string& raw) {
  const auto size = static_cast<uint32_t>(element.size());
  raw.append(reinterpret_cast<const char*>(&size), sizeof size).append(element);
}

}  // namespace lengthwise
