// The input of `lengthwise thresholds`.
#ifndef LENGTHWISE_CONFIG_LENGTHS_FILE_H_
#define LENGTHWISE_CONFIG_LENGTHS_FILE_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace lengthwise {

struct LengthsFile {
  std::vector<int64_t> lengths;
  int64_t heading_lines = 0;          // Words above the first length, which were skipped.
  std::vector<std::string> headings;  // The first few of those.
};

// One positive whole number on each line, as a script or a spreadsheet saves a column: it may be
// written 12.0 or in quotes, under a title or a header, and between # comments. "-" is standard
// input.
absl::StatusOr<LengthsFile> ReadLengths(const std::string& path);

}  // namespace lengthwise

#endif  // LENGTHWISE_CONFIG_LENGTHS_FILE_H_
