#include "core/base/line_reader.h"

#include <cerrno>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"

#include "core/base/status.h"

namespace lengthwise {
namespace {

constexpr std::string_view kUtf8Mark = "\xEF\xBB\xBF";

}  // namespace

void LineReader::Closer::operator()(std::FILE* file) const {
  if (file != stdin) static_cast<void>(std::fclose(file));
}

LineReader::LineReader(std::FILE* file, std::string name, size_t max_line_bytes)
    : file_(file), name_(std::move(name)), max_line_bytes_(max_line_bytes) {}

absl::StatusOr<LineReader> LineReader::Open(const std::string& path, size_t max_line_bytes) {
  if (path == "-") return LineReader(stdin, "standard input", max_line_bytes);
  std::FILE* file = std::fopen(path.c_str(), "rb");
  if (file == nullptr) return absl::ErrnoToStatus(errno, "cannot open " + path);
  return LineReader(file, path, max_line_bytes);
}

absl::StatusOr<std::optional<std::string_view>> LineReader::Next() {
  while (std::feof(file_.get()) == 0) {
    ++line_number_;
    ABSL_RETURN_IF_ERROR(ReadLine());
    // Any line may have a mark, since files get joined end to end.
    const std::string_view line = absl::StripAsciiWhitespace(absl::StripPrefix(line_, kUtf8Mark));
    if (!line.empty()) return line;
  }
  return std::nullopt;
}

bool LineReader::SkipBadLine() {
  if (!std::exchange(in_bad_line_, false)) return false;
  int byte = 0;
  while (byte != EOF && byte != '\n' && byte != '\r') byte = getc_unlocked(file_.get());
  after_carriage_return_ = byte == '\r';
  return true;
}

std::string LineReader::Where() const { return absl::StrCat(name_, ":", line_number_); }

absl::Status LineReader::ReadLine() {
  line_.clear();
  int byte = getc_unlocked(file_.get());
  if (after_carriage_return_ && byte == '\n') byte = getc_unlocked(file_.get());
  for (; byte != EOF && byte != '\n' && byte != '\r'; byte = getc_unlocked(file_.get())) {
    if (line_.size() == max_line_bytes_) {
      in_bad_line_ = true;
      return Invalid("%s: the line is longer than %d bytes; put each record on a line of its own",
                     Where(), max_line_bytes_);
    }
    if (line_number_ == 1 && line_ == "\x1f" && byte == 0x8b)
      return Invalid("%s is compressed; unpack it with gunzip, or pipe it in with zcat", name_);
    if (byte == 0) {
      in_bad_line_ = line_number_ > 1;
      return Invalid("%s: found a zero byte, as in UTF-16 or a binary file; save it as UTF-8 text",
                     Where());
    }
    line_.push_back(static_cast<char>(byte));
  }
  after_carriage_return_ = byte == '\r';
  if (std::ferror(file_.get()) != 0) return absl::ErrnoToStatus(errno, "cannot read " + name_);
  return absl::OkStatus();
}

}  // namespace lengthwise
