// `lengthwise run`: this thread reads and submits, the engine batches, and one more thread writes.
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <limits>
#include <optional>
#include <thread>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/strip.h"
#include "cli/commands.h"
#include "cli/ordered_lines.h"
#include "cli/progress.h"
#include "nlohmann/json.hpp"
#include "serving/load.h"

#include "core/base/catching.h"
#include "core/base/line_reader.h"
#include "core/base/status.h"
#include "core/json/item_json.h"
#include "core/json/tensor_json.h"

namespace lengthwise {
namespace {

namespace fs = std::filesystem;

// The window of lines in hand. More gives the Grouper more to choose from.
constexpr int64_t kMostRows = 2048;
constexpr int64_t kMostBytes = int64_t{256} << 20;

// Copying and writing a JSON value recurse, and each level costs the parser memory.
constexpr int kDeepestNesting = 64;

struct Line {
  int64_t number = 0;
  int64_t text_bytes = 0;
  nlohmann::json kept = nlohmann::json::object();
  std::optional<OwnedItem> item;
  absl::Status status;
  std::vector<HostTensor> outputs;

  // For OrderedLines.
  int64_t rows = 1;
  int64_t bytes = 0;
  bool complete = false;
};

bool IsShallow(std::string_view json) {
  int64_t depth = 0;
  bool in_text = false;
  for (size_t at = 0; at < json.size() && depth <= kDeepestNesting; ++at) {
    const char c = json[at];
    if (c == '\\') ++at;
    if (c == '"') in_text = !in_text;
    if (!in_text && (c == '[' || c == '{')) ++depth;
    if (!in_text && (c == ']' || c == '}')) --depth;
  }
  return depth <= kDeepestNesting;
}

class FileRun {
 public:
  FileRun(const Model& model, const RunFlags& flags, LineReader reader, std::ostream& out)
      : model_(model), flags_(flags), reader_(std::move(reader)), out_(out) {}

  absl::Status Run() && {
    std::error_code no_size;
    const auto size = static_cast<int64_t>(fs::file_size(flags_.file, no_size));
    const bool shares_terminal = flags_.output.empty() && isatty(STDOUT_FILENO) != 0;
    Progress progress(no_size ? 0 : size, isatty(STDERR_FILENO) != 0 && !shares_terminal);
    std::jthread writer([&] { WriteAll(progress); });
    const absl::Status read = Catching([&] { return ReadAll(); });
    window_.Close();
    writer.join();
    if (read.ok() && !write_failed_) progress.Finish();
    ABSL_RETURN_IF_ERROR(read);
    if (write_failed_) return absl::DataLossError("cannot write the results; is the disk full?");
    if (progress.failures() == 0) return absl::OkStatus();
    return Invalid("%d of %d lines failed, and have error records. The first: %s",
                   progress.failures(), progress.lines(), first_failure_);
  }

 private:
  absl::Status ReadAll() {
    while (!write_failed_) {
      const absl::StatusOr<std::optional<std::string_view>> text = reader_.Next();
      if (!text.ok() && !reader_.SkipBadLine()) return text.status();
      if (text.ok() && !*text) break;
      auto owned = std::make_unique<Line>();
      Line& line = *owned;
      line.number = reader_.line_number();
      line.bytes = line.text_bytes = text.ok() ? std::ssize(**text) + 1 : 1;
      line.status =
          text.ok()
              ? Catching([&] { return Parse(**text, line); })
              : Invalid("%s", absl::StripPrefix(text.status().message(), reader_.Where() + ": "));
      window_.Add(std::move(owned));
      if (!line.status.ok()) {
        window_.Complete(line, 0);
        continue;
      }
      model_.engine().Submit({.rows = line.item->request().rows()},
                             [this, &line](const absl::StatusOr<RowOutputs>& outputs, Timings) {
                               line.status = Catching([&] { return Collect(outputs, line); });
                               int64_t bytes = 0;
                               for (const HostTensor& output : line.outputs)
                                 bytes += std::ssize(output.bytes);
                               window_.Complete(line, bytes);
                             });
    }
    return absl::OkStatus();
  }

  absl::Status Parse(std::string_view text, Line& line) const {
    if (!IsShallow(text)) return Invalid("nests over %d deep", kDeepestNesting);
    ABSL_ASSIGN_OR_RETURN(nlohmann::json record, ParseJson(text));
    for (const std::string& key : flags_.keep) {
      if (!record.contains(key)) continue;
      line.kept[key] = record[key];
      if (!FindByWireName(model_.signature().inputs, key).ok()) record.erase(key);
    }
    ABSL_ASSIGN_OR_RETURN(NamedTensors tensors, TensorsFromJson(record, model_.signature().inputs));
    ABSL_ASSIGN_OR_RETURN(line.item, OwnedItem::Create(model_.signature(), std::move(tensors)));
    line.rows = std::ssize(line.item->request().rows());
    line.bytes += line.item->bytes();
    return absl::OkStatus();
  }

  static absl::Status Collect(const absl::StatusOr<RowOutputs>& outputs, Line& line) {
    ABSL_RETURN_IF_ERROR(outputs.status());
    for (size_t output = 0; output < outputs->outputs(); ++output) {
      ABSL_ASSIGN_OR_RETURN(line.outputs.emplace_back(),
                            line.item->request().Reply(output, *outputs));
    }
    return absl::OkStatus();
  }

  void WriteAll(Progress& progress) {
    while (const std::unique_ptr<Line> line = window_.Take()) {
      out_ << Record(*line).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace) << '\n';
      if (!window_.NextIsReady()) out_.flush();
      if (!out_) write_failed_ = true;
      progress.Advance(line->text_bytes, !line->status.ok());
    }
  }

  nlohmann::json Record(Line& line) {
    nlohmann::json record = std::move(line.kept);
    if (!line.status.ok()) {
      const std::string error = absl::StrCat("line ", line.number, ": ", line.status.message());
      if (first_failure_.empty()) first_failure_ = error;
      record["error"] = error;
      record["line"] = line.number;
      return record;
    }
    for (size_t output = 0; output < line.outputs.size(); ++output) {
      record[model_.signature().outputs[output].spec.wire_name] =
          TensorToJson(line.outputs[output]);
    }
    if (line.item->request().truncated()) record["truncated"] = true;
    return record;
  }

  const Model& model_;
  const RunFlags& flags_;
  LineReader reader_;
  std::ostream& out_;
  OrderedLines<Line> window_{kMostRows, kMostBytes};
  std::atomic<bool> write_failed_ = false;
  std::string first_failure_;
};

absl::StatusOr<std::unique_ptr<Model>> LoadOnlyModel(const std::string& directory,
                                                     RuntimeOptions options) {
  ABSL_ASSIGN_OR_RETURN(const std::vector<ModelFolder> folders, ListModels(directory));
  if (folders.front().name != folders.back().name) {
    return Invalid("%s holds several models; name the folder of one, such as %s", directory,
                   folders.front().folder.string());
  }
  ABSL_ASSIGN_OR_RETURN(ModelSpec spec, ReadModel(folders.back()));
  // The window bounds the queue, and nobody is waiting for a quick answer or for more rows.
  spec.batching.max_queue = kMostRows;
  spec.batching.max_wait = Duration::zero();
  options.engine.stuck_after = std::nullopt;
  return LoadModel(folders.back(), std::move(spec), options);
}

}  // namespace

absl::Status RunFile(const std::string& directory, const RunFlags& flags,
                     const Settings& settings) {
  ABSL_ASSIGN_OR_RETURN(LineReader reader, LineReader::Open(flags.file));
  if (std::error_code absent; fs::equivalent(flags.file, flags.output, absent)) {
    return Invalid("--output %s is the input file; name another", flags.output);
  }
  ABSL_ASSIGN_OR_RETURN(const std::unique_ptr<Model> model,
                        LoadOnlyModel(directory, settings.runtime));
  for (const std::string& key : flags.keep) {
    if (key == "error" || key == "truncated" ||
        FindByWireName(model->signature().outputs, key).ok()) {
      return Invalid("--keep %s would clash with the result's own key of that name", key);
    }
  }
  std::ofstream file;
  if (!flags.output.empty()) file.open(flags.output, std::ios::binary);
  if (!file) return Invalid("cannot write to %s", flags.output);
  return FileRun(*model, flags, std::move(reader), file.is_open() ? file : std::cout).Run();
}

}  // namespace lengthwise
