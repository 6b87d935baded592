// `lengthwise run`: this thread reads and submits, the engine batches, and one more thread writes.
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <map>
#include <optional>
#include <thread>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_join.h"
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
#include "core/json/json.h"
#include "core/json/tensor_json.h"
#include "core/rows/stack.h"
#include "core/runtime/loader.h"

namespace lengthwise {
namespace {

namespace fs = std::filesystem;

// The window of lines in hand. More gives the Grouper more to choose from.
constexpr int64_t kMostRows = 2048;
constexpr int64_t kMostBytes = int64_t{256} << 20;

struct Line {
  int64_t number = 0;
  int64_t text_bytes = 0;
  std::map<std::string, std::string> kept;  // As JSON.
  NamedTensors tensors;
  std::optional<Stack> stack;
  absl::StatusOr<InferenceReply> reply;

  // For OrderedLines.
  int64_t rows = 1;
  int64_t bytes = 0;
  bool complete = false;
};

std::string FormatObject(const std::map<std::string, std::string>& members) {
  const auto format = [](std::string* out, const auto& member) {
    absl::StrAppend(out, FormatJson(member.first), ":", member.second);
  };
  return absl::StrCat("{", absl::StrJoin(members, ",", format), "}");
}

int64_t SizeOf(const std::string& file) {
  std::error_code unknown;
  const auto size = static_cast<int64_t>(fs::file_size(file, unknown));
  return unknown ? 0 : size;
}

class FileRun {
 public:
  FileRun(const Model& model, const RunFlags& flags, LineReader reader, std::ostream& out)
      : model_(model),
        flags_(flags),
        reader_(std::move(reader)),
        out_(out),
        progress_(SizeOf(flags.file), std::cerr,
                  /*redraw=*/isatty(STDERR_FILENO) != 0 &&
                      (!flags.output.empty() || isatty(STDOUT_FILENO) == 0)) {}

  absl::Status Run() && {
    std::jthread writer([&] { WriteAll(); });
    const absl::Status read = Catching([&] { return ReadAll(); });
    window_.Close();
    writer.join();
    ABSL_RETURN_IF_ERROR(read);
    if (write_failed_) return absl::DataLossError("cannot write the results; is the disk full?");
    progress_.Finish(failures_);
    if (failures_ == 0) return absl::OkStatus();
    return Invalid("%d of %d lines failed, and have error records. The first: %s", failures_,
                   progress_.lines(), first_failure_);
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
      absl::StatusOr<InferenceRequest> request =
          text.ok()
              ? Catching([&] { return Parse(**text, line); })
              : Invalid("%s", absl::StripPrefix(text.status().message(), reader_.Where() + ": "));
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

  absl::StatusOr<InferenceRequest> Parse(std::string_view text, Line& line) const {
    const Signature& signature = model_.signature();
    ABSL_ASSIGN_OR_RETURN(nlohmann::json record, ParseJson(text));
    for (const std::string& key : flags_.keep) {
      if (!record.contains(key)) continue;
      const nlohmann::json& value = record[key];
      const bool may_be_rounded = value.is_number_float() || value.is_structured();
      line.kept[key] = may_be_rounded ? MembersAsWritten(text).at(key) : FormatJson(value);
      if (!FindByWireName(signature.inputs, key).ok()) record.erase(key);
    }
    ABSL_ASSIGN_OR_RETURN(line.tensors, TensorsFromJson(record, signature.inputs));
    InferenceRequest request{.items = Items(signature), .outputs = AllOutputs(signature)};
    ABSL_ASSIGN_OR_RETURN(line.stack, Stack::OfOne(AsSent(line.tensors), request.items));
    line.rows = std::ssize(request.items.rows());
    line.bytes += BytesOf(line.tensors);
    return request;
  }

  void Complete(Line& line, absl::StatusOr<InferenceReply> reply) {
    int64_t bytes = 0;
    for (size_t output = 0; reply.ok() && output < reply->outputs.size(); ++output) {
      bytes += std::ssize(reply->outputs[output].front().bytes);
    }
    line.reply = std::move(reply);
    progress_.Advance(line.text_bytes);
    window_.Complete(line, bytes);
  }

  void WriteAll() {
    while (const std::unique_ptr<Line> line = window_.Take()) {
      std::map<std::string, std::string> record = line->kept;
      if (const absl::Status added = Catching([&] { return AddOutputs(*line, record); });
          !added.ok()) {
        const std::string error = absl::StrCat("line ", line->number, ": ", added.message());
        if (failures_++ == 0) first_failure_ = error;
        record = std::move(line->kept);
        record["error"] = FormatJson(error);
        record["line"] = FormatJson(line->number);
      }
      out_ << FormatObject(record) << '\n';
      if (!window_.NextIsReady()) out_.flush();
      if (!out_) write_failed_ = true;
      progress_.DrawIfDue(failures_);
    }
  }

  absl::Status AddOutputs(Line& line, std::map<std::string, std::string>& record) const {
    ABSL_RETURN_IF_ERROR(line.reply.status());
    for (size_t output = 0; line.stack && output < line.reply->outputs.size(); ++output) {
      ABSL_ASSIGN_OR_RETURN(const HostTensor tensor,
                            line.stack->Restack(output, line.reply->outputs[output]));
      record[model_.signature().outputs[output].spec.wire_name] = FormatJson(TensorToJson(tensor));
    }
    if (line.reply->truncated) record["truncated"] = FormatJson(true);
    return absl::OkStatus();
  }

  const Model& model_;
  const RunFlags& flags_;
  LineReader reader_;
  std::ostream& out_;
  Progress progress_;
  OrderedLines<Line> window_{kMostRows, kMostBytes};
  std::atomic<bool> write_failed_ = false;
  int64_t failures_ = 0;  // The writer's, as is the next.
  std::string first_failure_;
};

absl::StatusOr<std::unique_ptr<Model>> LoadOnlyModel(const std::string& directory,
                                                     RuntimeOptions options) {
  ABSL_ASSIGN_OR_RETURN(FoundModels found, ListModels(directory));
  std::vector<ModelFolder>& folders = found.models;
  // If the directory is itself a model, that is the one meant.
  const auto is_other = [&](const ModelFolder& model) { return model.name != found.own_name; };
  if (!std::ranges::all_of(folders, is_other)) std::erase_if(folders, is_other);
  if (folders.front().name != folders.back().name) {
    return Invalid("%s holds several models; name the folder of one, such as %s", directory,
                   folders.front().folder.string());
  }
  options.engine.stuck_after = std::nullopt;
  const auto load = [](ModelSpec spec, const RuntimeOptions& given) {
    // The window bounds the queue, and nobody is waiting for a quick answer or for more rows.
    spec.batching.max_queue = kMostRows;
    spec.batching.max_wait = Duration::zero();
    return LoadModel(std::move(spec), given);
  };
  ABSL_ASSIGN_OR_RETURN(LoadedFolder loaded, LoadFolder(folders.back(), options, load));
  return std::move(loaded.model);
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
