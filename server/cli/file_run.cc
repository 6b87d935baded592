#include "server/cli/file_run.h"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <filesystem>
#include <iostream>
#include <map>
#include <optional>
#include <thread>
#include <utility>

#include "absl/crc/crc32c.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "nlohmann/json.hpp"
#include "spdlog/spdlog.h"

#include "core/base/catching.h"
#include "core/base/status.h"
#include "core/json/item_json.h"
#include "core/json/json.h"
#include "server/cli/ordered_lines.h"
#include "server/cli/progress.h"

namespace lengthwise {
namespace {

constexpr int64_t kMostBytesInHand = int64_t{256} << 20;
constexpr size_t kMostBytesUnwritten = size_t{1} << 20;

// The input's lines, with a checksum of those that have been read.
class Input {
 public:
  explicit Input(LineReader reader) : reader_(std::move(reader)) {}

  // Goes to the next line. False at the end.
  absl::StatusOr<bool> Advance() {
    const absl::StatusOr<std::optional<std::string_view>> next = reader_.Next();
    if (!next.ok() && !reader_.SkipBadLine()) return next.status();
    if (next.ok() && !*next) return false;
    if (next.ok()) {
      text_ = next->value_or("");
    } else {
      text_ = Invalid("%s", absl::StripPrefix(next.status().message(), reader_.Where() + ": "));
    }
    crc_ = absl::ExtendCrc32c(absl::ExtendCrc32c(crc_, text_.value_or("")), "\n");
    return true;
  }

  // The error is this line's alone.
  const absl::StatusOr<std::string_view>& text() const { return text_; }
  int64_t bytes() const { return std::ssize(text_.value_or("")) + 1; }
  uint32_t crc() const { return static_cast<uint32_t>(crc_); }
  const LineReader& reader() const { return reader_; }

 private:
  LineReader reader_;
  absl::StatusOr<std::string_view> text_;
  absl::crc32c_t crc_{0};
};

struct Line {
  int64_t number = 0;
  int64_t text_bytes = 0;
  uint32_t input_crc = 0;                   // Up to its end.
  std::map<std::string, std::string> kept;  // As JSON.
  NamedTensors tensors;
  std::optional<OwnedText> text;
  WireRequest request;  // It borrows those two.
  WireCall call;
  absl::StatusOr<InferenceReply> reply;

  // For OrderedLines.
  int64_t rows = 1;
  int64_t bytes = 0;
  bool complete = false;
};

// Each takes 24 bytes while its line is read. A photo of 1920 by 1080 has 8.3 million.
absl::Status CheckValueCount(std::string_view line) {
  constexpr int64_t kMost = 10'000'000;
  const auto begins_one = [](char c) { return c == ',' || c == '[' || c == '{' || c == ':'; };
  if (std::ssize(line) <= kMost || std::ranges::count_if(line, begins_one) <= kMost)
    return absl::OkStatus();
  return Invalid("a line may hold at most %d values; shorten the item", kMost);
}

// A double may not hold a number as it was written.
absl::StatusOr<std::string> AsWritten(JsonDocument& document, std::string_view text,
                                      const std::string& key) {
  const Json value = document.root()[key];
  const Json::Kind kind = value.kind();
  if (kind == Json::Kind::kString || kind == Json::Kind::kAbsent || value.IsCount())
    return value.Text();
  if (document.has_bare_words()) return ParseJson(text).status();
  return MembersAsWritten(text).at(key);
}

int64_t SizeOf(const std::string& file) {
  std::error_code unknown;
  const auto size = static_cast<int64_t>(std::filesystem::file_size(file, unknown));
  return unknown ? 0 : size;
}

// This thread reads and submits, the engine batches, and one more thread writes.
class FileRun {
 public:
  FileRun(const FileJob& job, Input& input, int64_t skipped_bytes)
      : job_(job),
        model_(job.model),
        input_(input),
        progress_(SizeOf(job.flags.file) - skipped_bytes, std::cerr,
                  /*redraw=*/isatty(STDERR_FILENO) != 0 &&
                      (!job.flags.output.empty() || isatty(STDOUT_FILENO) == 0)),
        tally_(job.output.resumed()) {}

  absl::StatusOr<JobTally> Run() && {
    std::jthread writer([&] { WriteAll(); });
    const absl::Status read = Catching([&] { return ReadAll(); });
    window_.Close();
    writer.join();
    ABSL_RETURN_IF_ERROR(read);
    ABSL_RETURN_IF_ERROR(written_);
    progress_.Finish(tally_.failures);
    // A .npy file has no place to say so.
    if (truncations_ > 0 && !job_.format.Header(0).empty())
      spdlog::warn("{} lines were truncated", truncations_);
    return std::move(tally_);
  }

 private:
  absl::Status ReadAll() {
    while (!write_failed_) {
      ABSL_ASSIGN_OR_RETURN(const bool more, input_.Advance());
      if (!more) break;
      auto owned = std::make_unique<Line>();
      Line& line = *owned;
      line.number = input_.reader().line_number();
      line.input_crc = input_.crc();
      line.bytes = line.text_bytes = input_.bytes();
      absl::StatusOr<InferenceRequest> request = Catching([&] { return Parse(line); });
      window_.Add(std::move(owned));
      auto done = [this, &line](absl::StatusOr<InferenceReply> reply) {
        Complete(line, std::move(reply));
      };
      if (request.ok()) {
        model_.Submit(*std::move(request), done);
      } else {
        done(request.status());
      }
    }
    return absl::OkStatus();
  }

  absl::StatusOr<InferenceRequest> Parse(Line& line) const {
    ABSL_ASSIGN_OR_RETURN(const std::string_view text, input_.text());
    ABSL_RETURN_IF_ERROR(CheckValueCount(text));
    JsonDocument document(text);
    ABSL_RETURN_IF_ERROR(document.status());
    const Json record = document.root();
    std::vector<std::string_view> notes;
    for (const std::string& key : job_.flags.keep) {
      if (record.kind() != Json::Kind::kObject || !record.Has(key)) continue;
      ABSL_ASSIGN_OR_RETURN(line.kept[key], AsWritten(document, text, key));
      // Beside token ids, a text is only a note to keep.
      const bool is_text = (key == "text" || key == "text_pair") && model_.preprocessor().ok() &&
                           !record.Has("input_ids");
      if (!is_text && !FindByWireName(model_.signature().inputs, key).ok()) notes.push_back(key);
    }
    line.request = job_.request;
    ABSL_RETURN_IF_ERROR(ReadItem(record, notes, line));
    ABSL_RETURN_IF_ERROR(line.call.Inspect(model_, line.request).status());
    ABSL_ASSIGN_OR_RETURN(InferenceRequest request,
                          line.call.Decode(model_, line.request, /*slice=*/0));
    line.rows = std::ssize(request.items.rows());
    line.bytes += BytesOf(line.tensors) + request.items.kept_bytes();
    return request;
  }

  absl::Status ReadItem(const Json& record, Keys notes, Line& line) const {
    absl::StatusOr<std::optional<OwnedText>> text = TextFromJson(record, notes);
    if (!text.ok() && record["text"].kind() != Json::Kind::kString) return text.status();
    if (!text.ok()) return Invalid("%s; name it with --keep", text.status().message());
    line.text = *std::move(text);
    if (line.text) {
      line.request.text = {.elements = {line.text->text}};
      if (line.text->pair) line.request.text_pair = {.elements = {*line.text->pair}};
      return absl::OkStatus();
    }
    ABSL_ASSIGN_OR_RETURN(line.tensors, TensorsFromJson(record, model_.signature().inputs, notes));
    const std::vector<SentTensor> sent = AsSent(line.tensors);
    line.request.tensors.assign(sent.begin(), sent.end());
    return absl::OkStatus();
  }

  void Complete(Line& line, absl::StatusOr<InferenceReply> reply) {
    int64_t bytes = 0;
    for (size_t output = 0; reply.ok() && output < reply->outputs.size(); ++output) {
      for (const HostTensor& item : reply->outputs[output]) bytes += std::ssize(item.bytes);
    }
    line.reply = std::move(reply);
    progress_.Advance(line.text_bytes);
    window_.Complete(line, bytes);
  }

  void WriteAll() {
    while (const std::unique_ptr<Line> line = window_.Take()) {
      // Nothing may follow a result that was lost.
      if (written_.ok()) written_ = Catching([&] { return Write(*line); });
      write_failed_ = !written_.ok();
      progress_.DrawIfDue(tally_.failures);
    }
  }

  absl::Status Write(Line& line) {
    const bool truncated = line.reply.ok() && line.reply->truncated;
    const auto outputs = [&]() -> absl::StatusOr<std::vector<WireOutput>> {
      ABSL_RETURN_IF_ERROR(line.reply.status());
      ABSL_RETURN_IF_ERROR(
          line.call.Collect(model_, line.request, /*slice=*/0, *std::move(line.reply)).status());
      return line.call.Outputs(model_, line.request);
    };
    Result result{.line = line.number,
                  .kept = std::move(line.kept),
                  .outputs = Catching(outputs),
                  .truncated = truncated};
    if (!result.outputs.ok()) {
      result.outputs = About(absl::StrCat("line ", line.number), result.outputs.status());
      if (tally_.failures++ == 0) tally_.first_failure = result.outputs.status().message();
    }
    truncations_ += result.truncated ? 1 : 0;
    ++tally_.lines;
    tally_.input_crc = line.input_crc;
    unwritten_ += job_.format.Row(result);
    if (unwritten_.size() < kMostBytesUnwritten && window_.NextIsReady()) return absl::OkStatus();
    return job_.output.Append(std::exchange(unwritten_, {}), tally_);
  }

  const FileJob& job_;
  const Model& model_;
  Input& input_;
  Progress progress_;
  OrderedLines<Line> window_{kMostRowsInHand, kMostBytesInHand};
  std::atomic<bool> write_failed_ = false;

  // The writer's.
  JobTally tally_;
  int64_t truncations_ = 0;
  std::string unwritten_;
  absl::Status written_;
};

// Passes over the lines that an earlier run answered, and returns about their size.
absl::StatusOr<int64_t> Skip(const JobTally& done, Input& input) {
  int64_t bytes = 0;
  bool more = true;
  for (int64_t line = 0; more && line < done.lines; ++line) {
    ABSL_ASSIGN_OR_RETURN(more, input.Advance());
    bytes += input.bytes();
  }
  if (!more || input.crc() != done.input_crc) {
    return Invalid(
        "--resume found %d results, but they are not for the first lines of %s; drop --resume to "
        "run it all again, or name another file",
        done.lines, input.reader().name());
  }
  if (done.lines > 0) spdlog::info("resuming after {} results", done.lines);
  return bytes;
}

}  // namespace

absl::StatusOr<JobTally> RunLines(const FileJob& job, LineReader reader) {
  Input input(std::move(reader));
  ABSL_ASSIGN_OR_RETURN(const int64_t skipped_bytes, Skip(job.output.resumed(), input));
  return FileRun(job, input, skipped_bytes).Run();
}

}  // namespace lengthwise
