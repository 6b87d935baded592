#include "server/cli/file_run.h"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <iostream>
#include <map>
#include <optional>
#include <thread>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "local/local_job.h"
#include "nlohmann/json.hpp"
#include "spdlog/spdlog.h"

#include "core/base/catching.h"
#include "core/base/status.h"
#include "core/json/item_json.h"
#include "core/json/json.h"
#include "server/cli/progress.h"

namespace lengthwise {
namespace {

constexpr size_t kMostBytesUnwritten = size_t{1} << 20;

struct Line : LocalCall {
  int64_t number = 0;
  int64_t text_bytes = 0;
  uint32_t input_crc = 0;                   // Up to its end.
  std::map<std::string, std::string> kept;  // As JSON.
  NamedTensors tensors;                     // The request borrows this or the next.
  std::optional<OwnedText> text;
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
std::string AsWritten(JsonDocument& document, std::string_view text, const std::string& key) {
  const Json value = document.root()[key];
  const Json::Kind kind = value.kind();
  if (kind == Json::Kind::kString || kind == Json::Kind::kAbsent || value.IsCount())
    return value.Text();
  return MembersAsWritten(document.has_bare_words() ? QuoteNotFinite(text) : text).at(key);
}

std::vector<std::string> KeptKeys(const RunFlags& flags, const Signature& signature) {
  std::vector<std::string> keys = flags.keep;
  if (std::ranges::count(keys, kIdKey) == 0 && !FindByWireName(signature.inputs, kIdKey).ok() &&
      !FindByWireName(signature.outputs, kIdKey).ok()) {
    keys.emplace_back(kIdKey);
  }
  return keys;
}

// This thread reads and submits, the engine batches, and one more thread writes.
class FileRun {
 public:
  FileRun(const FileJob& job, Input& input, int64_t skipped_bytes)
      : job_(job),
        model_(job.model->model()),
        kept_keys_(KeptKeys(job.flags, model_.signature())),
        text_keys_{.text = job.flags.text_column.value_or("text"),
                   .pair = job.flags.pair_column.value_or("text_pair")},
        input_(input),
        progress_(input.total_bytes() - skipped_bytes, std::cerr,
                  /*redraw=*/isatty(STDERR_FILENO) != 0 &&
                      (!job.flags.output.empty() || isatty(STDOUT_FILENO) == 0)),
        window_(job.model,
                [this](const LocalCall& line, int64_t /*items*/) {
                  progress_.Advance(static_cast<const Line&>(line).text_bytes);
                }),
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
      auto line = std::make_shared<Line>();
      line->number = input_.line_number();
      line->input_crc = input_.crc();
      line->text_bytes = input_.bytes();
      if (absl::Status read = Catching([&] { return Parse(*line); }); !read.ok())
        line->outputs = std::move(read);
      line->bytes = line->text_bytes + BytesOf(line->tensors);
      window_.HasRoom(kNever);
      window_.Add(std::move(line));
    }
    return absl::OkStatus();
  }

  absl::Status Parse(Line& line) const {
    ABSL_ASSIGN_OR_RETURN(const std::string_view text, input_.text());
    ABSL_RETURN_IF_ERROR(CheckValueCount(text));
    JsonDocument document(text);
    ABSL_RETURN_IF_ERROR(document.status());
    const Json record = document.root();
    std::vector<std::string_view> notes;
    for (const std::string& key : kept_keys_) {
      if (record.kind() != Json::Kind::kObject || !record.Has(key)) continue;
      line.kept[key] = AsWritten(document, text, key);
      // Beside token ids, a text is only a note to keep.
      const bool is_text = (key == text_keys_.text || key == text_keys_.pair) &&
                           model_.preprocessor().ok() && !record.Has("input_ids");
      if (!is_text && !FindByWireName(model_.signature().inputs, key).ok()) notes.push_back(key);
    }
    line.request = job_.request;
    return ReadItem(record, notes, line);
  }

  // For a model that takes text, a record with none of its inputs is meant to have text.
  absl::Status CheckHasInput(const Json& record) const {
    const auto is_sent = [&](const Leaf& input) {
      return record.Has(input.spec.wire_name.substr(0, input.spec.wire_name.find('.'))) ||
             record.Has(input.spec.wire_name);
    };
    if (!model_.preprocessor().ok() || record.kind() != Json::Kind::kObject ||
        std::ranges::any_of(model_.signature().inputs, is_sent)) {
      return absl::OkStatus();
    }
    return Invalid(
        "there is no string under %s; fill it in, name the text's key with --text-column, or send "
        "input_ids",
        Quote(text_keys_.text));
  }

  absl::Status ReadItem(const Json& record, Keys notes, Line& line) const {
    absl::StatusOr<std::optional<OwnedText>> text = TextFromJson(record, notes, text_keys_);
    if (!text.ok()) {
      const bool is_stray = absl::StartsWith(text.status().message(), "an item of text has only");
      return is_stray ? Invalid("%s; name it with --keep", text.status().message()) : text.status();
    }
    if (*text && job_.flags.pair_column && !(*text)->pair)
      return Invalid("there is no string under %s; fill it in", Quote(text_keys_.pair));
    line.text = *std::move(text);
    if (line.text) {
      line.request.text = {.elements = {line.text->text}};
      if (line.text->pair) line.request.text_pair = {.elements = {*line.text->pair}};
      return absl::OkStatus();
    }
    ABSL_RETURN_IF_ERROR(CheckHasInput(record));
    ABSL_ASSIGN_OR_RETURN(line.tensors, TensorsFromJson(record, model_.signature().inputs, notes));
    const std::vector<SentTensor> sent = AsSent(line.tensors);
    line.request.tensors.assign(sent.begin(), sent.end());
    return absl::OkStatus();
  }

  void WriteAll() {
    while (const auto line = std::static_pointer_cast<Line>(window_.Take())) {
      // Nothing may follow a result that was lost.
      if (written_.ok()) written_ = Catching([&] { return Write(*line); });
      write_failed_ = !written_.ok();
      progress_.DrawIfDue(tally_.failures);
    }
  }

  absl::Status Write(Line& line) {
    Result result{.line = line.number,
                  .kept = std::move(line.kept),
                  .outputs = std::move(line.outputs),
                  .truncated = line.truncated};
    if (!result.outputs.ok()) {
      result.outputs = About(absl::StrCat("line ", line.number), result.outputs.status());
      if (tally_.failures++ == 0) tally_.first_failure = result.outputs.status().message();
    }
    truncations_ += result.truncated ? 1 : 0;
    ++tally_.lines;
    tally_.input_crc = line.input_crc;
    unwritten_ += job_.format.Row(result);
    if (unwritten_.size() < kMostBytesUnwritten && window_.IsReady()) return absl::OkStatus();
    return job_.output.Append(std::exchange(unwritten_, {}), tally_);
  }

  const FileJob& job_;
  const Model& model_;
  const std::vector<std::string> kept_keys_;
  const TextKeys text_keys_;
  Input& input_;
  Progress progress_;
  LocalJob window_;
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
        done.lines, input.name());
  }
  if (done.lines > 0) spdlog::info("resuming after {} results", done.lines);
  return bytes;
}

}  // namespace

absl::StatusOr<JobTally> RunLines(const FileJob& job, Input& input) {
  ABSL_ASSIGN_OR_RETURN(const int64_t skipped_bytes, Skip(job.output.resumed(), input));
  return FileRun(job, input, skipped_bytes).Run();
}

}  // namespace lengthwise
