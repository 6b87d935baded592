// What the fuzz targets share.
#ifndef LENGTHWISE_TESTS_FUZZ_INPUT_H_
#define LENGTHWISE_TESTS_FUZZ_INPUT_H_

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <string_view>

#include "absl/log/absl_check.h"
#include "absl/status/status.h"
#include "absl/strings/ascii.h"

namespace lengthwise::fuzz {

inline std::string_view AsText(const uint8_t* data, size_t size) {
  return {reinterpret_cast<const char*>(data), size};
}

// The same in every process, unlike abseil's hash, so that a finding can be replayed.
inline uint64_t SeedOf(std::string_view input) { return std::hash<std::string_view>()(input); }

inline bool IsOneLine(std::string_view text) {
  return std::ranges::none_of(text, absl::ascii_iscntrl);
}

// Bad input must be blamed on its sender, with a reason.
inline void CheckRefusal(const absl::Status& status) {
  ABSL_CHECK(absl::IsInvalidArgument(status) || absl::IsUnimplemented(status)) << status;
  ABSL_CHECK(!status.message().empty());
}

}  // namespace lengthwise::fuzz

#endif  // LENGTHWISE_TESTS_FUZZ_INPUT_H_
