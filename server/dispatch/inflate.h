// Undoes gzip or deflate, within a limit.
#ifndef LENGTHWISE_SERVER_DISPATCH_INFLATE_H_
#define LENGTHWISE_SERVER_DISPATCH_INFLATE_H_

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace lengthwise {

// It stops as soon as `limit` bytes are passed, with Limit::kMessageBytes. Malformed if the data is
// damaged or cut short.
absl::StatusOr<std::string> Inflate(std::string_view compressed, int64_t limit);

// The most that so many compressed bytes can give.
int64_t MostInflated(int64_t bytes, int64_t limit);

}  // namespace lengthwise

#endif  // LENGTHWISE_SERVER_DISPATCH_INFLATE_H_
