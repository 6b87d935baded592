// Telling whether a file's content is what it was.
#ifndef LENGTHWISE_CORE_BASE_CHECKSUM_H_
#define LENGTHWISE_CORE_BASE_CHECKSUM_H_

#include <cstdint>
#include <filesystem>
#include <optional>

#include "absl/crc/crc32c.h"

namespace lengthwise {

// `crc`, extended by the file's bytes from `start` on: `count` of them, or else all. Nothing if it
// has fewer, or cannot be read.
std::optional<absl::crc32c_t> ExtendChecksum(absl::crc32c_t crc, const std::filesystem::path& file,
                                             int64_t start = 0,
                                             std::optional<int64_t> count = std::nullopt);

}  // namespace lengthwise

#endif  // LENGTHWISE_CORE_BASE_CHECKSUM_H_
