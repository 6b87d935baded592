// gzip and deflate.
#ifndef LENGTHWISE_SERVER_DISPATCH_ZIPPING_H_
#define LENGTHWISE_SERVER_DISPATCH_ZIPPING_H_

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace lengthwise {

// For speed, not size. Requires less than 2 GiB.
std::string Deflate(std::string_view plain, bool as_gzip);

// It stops as soon as `limit` bytes are passed, with Limit::kMessageBytes. Malformed if the data is
// damaged or cut short.
absl::StatusOr<std::string> Inflate(std::string_view compressed, int64_t limit);

// The most that so many compressed bytes can give.
int64_t MostInflated(int64_t bytes, int64_t limit);

}  // namespace lengthwise

#endif  // LENGTHWISE_SERVER_DISPATCH_ZIPPING_H_
