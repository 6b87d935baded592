#include "server/cli/file_run.h"

#include <unistd.h>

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
    ABSL_ASSIGN_OR_RETURN(nlohmann::json record, ParseJson(text));
    for (const std::string& key : job_.flags.keep) {
      if (!record.contains(key)) continue;
      const nlohmann::json& value = record[key];
      const bool may_be_rounded = value.is_number_float() || value.is_structured();
      line.kept[key] = may_be_rounded ? MembersAsWritten(text).at(key) : FormatJson(value);
      // Beside token ids, a text is only a note to keep.
      const bool is_text = (key == "text" || key == "text_pair") && model_.preprocessor().ok() &&
                           !record.contains("input_ids");
      if (!is_text && !FindByWireName(model_.signature().inputs, key).ok()) record.erase(key);
    }
    line.request = job_.request;
    ABSL_RETURN_IF_ERROR(ReadItem(record, line));
    ABSL_ASSIGN_OR_RETURN(Codec::Decoded decoded, line.call.Decode(model_, line.request));
    line.rows = std::ssize(decoded.request.items.rows());
    line.bytes += BytesOf(line.tensors) + decoded.request.items.kept_bytes();
    return std::move(decoded.request);
  }

  absl::Status ReadItem(const nlohmann::json& record, Line& line) const {
    absl::StatusOr<std::optional<OwnedText>> text = TextFromJson(record);
    if (!text.ok()) return Invalid("%s; name it with --keep", text.status().message());
    line.text = *std::move(text);
    if (line.text) {
      line.request.text = {.elements = {line.text->text}};
      if (line.text->pair) line.request.text_pair = {.elements = {*line.text->pair}};
      return absl::OkStatus();
    }
    ABSL_ASSIGN_OR_RETURN(line.tensors, TensorsFromJson(record, model_.signature().inputs));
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
      return line.call.Outputs(model_, line.request, *std::move(line.reply));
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
