// What `lengthwise run` reads, as one JSON value on each line.
#ifndef LENGTHWISE_SERVER_CLI_INPUT_H_
#define LENGTHWISE_SERVER_CLI_INPUT_H_

#include <zlib.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "absl/crc/crc32c.h"
#include "absl/status/statusor.h"

#include "core/base/line_reader.h"
#include "core/model/model.h"
#include "server/cli/commands.h"
#include "server/cli/python_helper.h"

namespace lengthwise {

// It is kept from each item that has it, unless the model has a use for the name.
inline constexpr std::string_view kIdKey = "id";

// Whether the file's name says that it is CSV, TSV or Parquet.
bool IsTable(const std::string& file);

// A table's rows come through the Python package, each on the line where it starts, so that order
// and resuming work on lines alone.
class Input {
 public:
  // Of JSON Lines, which in a regular file may be gzipped.
  static absl::StatusOr<Input> OpenLines(const std::string& file);

  // Of the columns that `model` takes or `flags` keep.
  static absl::StatusOr<Input> OpenTable(const RunFlags& flags, const Model& model);

  // Goes to the next line. False at the end.
  absl::StatusOr<bool> Advance();

  // The error is this line's alone.
  const absl::StatusOr<std::string_view>& text() const { return text_; }
  int64_t bytes() const { return std::ssize(text_.value_or("")) + 1; }
  int64_t line_number() const { return reader_.line_number(); }

  uint32_t crc() const { return static_cast<uint32_t>(crc_); }  // Of the lines so far.
  int64_t total_bytes() const { return total_bytes_; }          // 0 if that is unknown.
  const std::string& name() const { return reader_.name(); }

 private:
  explicit Input(LineReader reader) : reader_(std::move(reader)) {}

  // Its error is the whole file's.
  absl::StatusOr<std::optional<absl::StatusOr<std::string_view>>> Next();

  LineReader reader_;
  std::unique_ptr<PythonHelper> helper_;
  gzFile gzip_ = nullptr;  // The reader's.
  int64_t total_bytes_ = 0;
  bool is_first_ = true;
  absl::StatusOr<std::string_view> text_;
  absl::crc32c_t crc_{0};
};

}  // namespace lengthwise

#endif  // LENGTHWISE_SERVER_CLI_INPUT_H_
