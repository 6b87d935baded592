// Text files of one record per line, as editors and scripts really save them.
#ifndef LENGTHWISE_CORE_BASE_LINE_READER_H_
#define LENGTHWISE_CORE_BASE_LINE_READER_H_

#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace lengthwise {

// Holds one line at a time, so a file or a pipe of any size can be read. Lines end in LF, CRLF or
// CR. Blank lines, spaces around a line and UTF-8 byte order marks are dropped. Not thread-safe.
class LineReader {
 public:
  static constexpr size_t kMaxLineBytes = size_t{64} << 20;

  // The path "-" means standard input.
  static absl::StatusOr<LineReader> Open(const std::string& path,
                                         size_t max_line_bytes = kMaxLineBytes);

  // Takes an open stream over. Errors call it `name`.
  LineReader(std::FILE* file, std::string name, size_t max_line_bytes = kMaxLineBytes);

  // The next line, valid until the next call, or nothing at the end. An error, which names the
  // place, ends the reading: a line is too long, the file is UTF-16 or binary, or it is unreadable.
  absl::StatusOr<std::optional<std::string_view>> Next();

  // After an error that is one line's alone, drops the rest of that line, so that Next can go on.
  // False if the whole file is at fault.
  bool SkipBadLine();

  // Of the line that Next last gave, counting from 1 as an editor does.
  int64_t line_number() const { return line_number_; }

  // "requests.jsonl:12", to put before a complaint about that line.
  std::string Where() const;

  // The path, or "standard input".
  const std::string& name() const { return name_; }

 private:
  struct Closer {
    void operator()(std::FILE* file) const;
  };

  // Fills `line_` up to the next line end or the end of the file.
  absl::Status ReadLine();

  std::unique_ptr<std::FILE, Closer> file_;
  std::string name_;
  size_t max_line_bytes_;
  std::string line_;
  int64_t line_number_ = 0;
  bool after_carriage_return_ = false;
  bool in_bad_line_ = false;
};

}  // namespace lengthwise

#endif  // LENGTHWISE_CORE_BASE_LINE_READER_H_
