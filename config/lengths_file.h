// The input of `lengthwise thresholds`.
#ifndef LENGTHWISE_CONFIG_LENGTHS_FILE_H_
#define LENGTHWISE_CONFIG_LENGTHS_FILE_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace lengthwise {

// One positive whole number on each line, which may be written 12.0. "-" is standard input.
absl::StatusOr<std::vector<int64_t>> ReadLengths(const std::string& path);

}  // namespace lengthwise

#endif  // LENGTHWISE_CONFIG_LENGTHS_FILE_H_
