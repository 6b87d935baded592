#include "core/base/checksum.h"

#include <algorithm>
#include <fstream>
#include <limits>
#include <string>

namespace lengthwise {

std::optional<absl::crc32c_t> ExtendChecksum(absl::crc32c_t crc, const std::filesystem::path& file,
                                             int64_t start, std::optional<int64_t> count) {
  std::ifstream stream(file, std::ios::binary);
  stream.seekg(start);
  std::string block(size_t{1} << 20, '\0');
  int64_t left = count.value_or(std::numeric_limits<int64_t>::max());
  for (; stream && left > 0; left -= stream.gcount()) {
    stream.read(block.data(), std::min(left, std::ssize(block)));
    crc = absl::ExtendCrc32c(crc, std::string_view(block).substr(0, stream.gcount()));
  }
  const bool whole = count ? left == 0 && !stream.fail() : stream.eof();
  return whole ? std::optional(crc) : std::nullopt;
}

}  // namespace lengthwise
