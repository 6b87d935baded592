#include "server/cli/input.h"

#include <zlib.h>

#include <cerrno>
#include <cstdio>
#include <filesystem>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/strip.h"
#include "nlohmann/json.hpp"

#include "core/base/status.h"

namespace lengthwise {
namespace {

namespace fs = std::filesystem;

// A line from the helper that starts with this says what is wrong with one row.
constexpr char kBadRowMark = '?';

// A stream of what `file` inflates to. One that is cut short ends in an error.
std::FILE* Inflating(gzFile file) {
  const auto read = [](void* cookie, char* buffer, size_t size) -> ssize_t {
    const size_t count = gzfread(buffer, 1, size, static_cast<gzFile>(cookie));
    int code = Z_OK;
    gzerror(static_cast<gzFile>(cookie), &code);
    return code != Z_OK ? -1 : static_cast<ssize_t>(count);
  };
  const auto close = [](void* cookie) { return gzclose(static_cast<gzFile>(cookie)); };
  return fopencookie(file, "r", {.read = read, .close = close});
}

bool LooksLikeHeader(std::string_view line) {
  return absl::ascii_isalpha(line.front()) && line.find_first_of(",;\t") != std::string_view::npos;
}

}  // namespace

bool IsTable(const std::string& file) {
  const std::string name = absl::AsciiStrToLower(file);
  const fs::path extension = fs::path(absl::StripSuffix(name, ".gz")).extension();
  return extension == ".csv" || extension == ".tsv" || extension == ".parquet";
}

absl::StatusOr<Input> Input::OpenLines(const std::string& file) {
  ABSL_ASSIGN_OR_RETURN(LineReader reader, LineReader::Open(file));
  Input input(std::move(reader));
  std::error_code unknown;
  if (file == "-" || !fs::is_regular_file(file, unknown)) return input;
  gzFile gzip = gzopen(file.c_str(), "rbe");
  if (gzip == nullptr) return absl::ErrnoToStatus(errno, "cannot open " + file);
  if (gzdirect(gzip) != 0) {
    gzclose(gzip);
    input.total_bytes_ = static_cast<int64_t>(fs::file_size(file));
    return input;
  }
  input.reader_ = LineReader(Inflating(gzip), file);
  input.gzip_ = gzip;
  return input;
}

absl::StatusOr<Input> Input::OpenTable(const RunFlags& flags, const Model& model) {
  nlohmann::json arguments = {{"file", PathForHelper(flags.file)},
                              {"takes_text", model.preprocessor().ok()},
                              {"keep", flags.keep},
                              {"inputs", nlohmann::json::object()}};
  if (flags.text_column) arguments["text"] = *flags.text_column;
  if (flags.pair_column) arguments["pair"] = *flags.pair_column;
  for (const Leaf& leaf : model.signature().inputs) {
    if (leaf.sendable()) arguments["inputs"][leaf.spec.wire_name] = leaf.required();
  }
  ABSL_ASSIGN_OR_RETURN(auto helper,
                        PythonHelper::Start("read-table", arguments, "reading " + flags.file));
  Input input(LineReader(helper->TakeOutput(), flags.file));
  input.helper_ = std::move(helper);
  return input;
}

absl::StatusOr<std::optional<absl::StatusOr<std::string_view>>> Input::Next() {
  const absl::StatusOr<std::optional<std::string_view>> next = reader_.Next();
  if (!next.ok()) {
    const std::string_view why = next.status().message();
    if (reader_.SkipBadLine())
      return std::optional(Invalid("%s", absl::StripPrefix(why, reader_.Where() + ": ")));
    int code = Z_OK;
    const char* const damage = gzip_ != nullptr ? gzerror(gzip_, &code) : "";
    if (code == Z_OK) return next.status();
    return Invalid("%s; the file is damaged or cut short, so copy or compress it again", damage);
  }
  if (!next->has_value()) {
    if (helper_) ABSL_RETURN_IF_ERROR(helper_->Wait());
    return std::nullopt;
  }
  const std::string_view line = next->value_or("");
  if (helper_ && line.front() == PythonHelper::kFailureMark) return Invalid("%s", line.substr(1));
  if (helper_ && line.front() == kBadRowMark) return std::optional(Invalid("%s", line.substr(1)));
  if (std::exchange(is_first_, false) && LooksLikeHeader(line)) {
    return Invalid(
        "%s is not JSON Lines; if it is a table, give it a name that ends in .csv or .tsv", name());
  }
  return std::optional(line);
}

absl::StatusOr<bool> Input::Advance() {
  ABSL_ASSIGN_OR_RETURN(auto next, Next());
  if (!next) return false;
  text_ = *std::move(next);
  crc_ = absl::ExtendCrc32c(absl::ExtendCrc32c(crc_, text_.value_or("")), "\n");
  return true;
}

}  // namespace lengthwise
