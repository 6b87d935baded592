// `lengthwise run`: this thread reads and submits, the engine batches, and one more thread writes.
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <filesystem>
#include <iostream>
#include <map>
#include <optional>
#include <thread>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "nlohmann/json.hpp"
#include "spdlog/spdlog.h"

#include "core/base/catching.h"
#include "core/base/line_reader.h"
#include "core/base/status.h"
#include "core/json/item_json.h"
#include "core/json/json.h"
#include "core/model/loading/loader.h"
#include "core/rows/stack.h"
#include "server/cli/commands.h"
#include "server/cli/ordered_lines.h"
#include "server/cli/progress.h"
#include "server/cli/results.h"
#include "server/dispatch/load.h"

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

int64_t SizeOf(const std::string& file) {
  std::error_code unknown;
  const auto size = static_cast<int64_t>(fs::file_size(file, unknown));
  return unknown ? 0 : size;
}

bool IsNpy(const RunFlags& flags) { return flags.output.ends_with(".npy"); }

class FileRun {
 public:
  FileRun(const Model& model, const RunFlags& flags, OutputChoice outputs, LineReader reader,
          int64_t skipped_bytes, Results& results)
      : model_(model),
        flags_(flags),
        outputs_(std::move(outputs)),
        reader_(std::move(reader)),
        results_(results),
        progress_(SizeOf(flags.file) - skipped_bytes, std::cerr,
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
    if (truncations_ > 0 && IsNpy(flags_)) spdlog::warn("{} lines were truncated", truncations_);
    if (failures_ == 0) return absl::OkStatus();
    return Invalid("%d of %d lines failed, and have %s. The first: %s", failures_,
                   progress_.lines(), IsNpy(flags_) ? "rows of NaN, or of 0" : "error records",
                   first_failure_);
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
      // Beside token ids, a text is only a note to keep.
      const bool is_text = (key == "text" || key == "text_pair") && model_.preprocessor().ok() &&
                           !record.contains("input_ids");
      if (!is_text && !FindByWireName(signature.inputs, key).ok()) record.erase(key);
    }
    InferenceRequest request{
        .items = Items(signature), .outputs = outputs_, .dimensions = flags_.dimensions};
    ABSL_ASSIGN_OR_RETURN(line.stack, AddItem(record, line, request.items));
    line.rows = std::ssize(request.items.rows());
    line.bytes += BytesOf(line.tensors) + request.items.kept_bytes();
    return request;
  }

  absl::StatusOr<Stack> AddItem(const nlohmann::json& record, Line& line, Items& items) const {
    const absl::StatusOr<std::optional<OwnedText>> text = TextFromJson(record);
    if (!text.ok()) return Invalid("%s; name it with --keep", text.status().message());
    if (!*text) {
      if (flags_.prompt_name) return Invalid("--prompt-name is for text, and this line has none");
      ABSL_ASSIGN_OR_RETURN(line.tensors, TensorsFromJson(record, model_.signature().inputs));
      return Stack::OfOne(AsSent(line.tensors), items);
    }
    ABSL_ASSIGN_OR_RETURN(const Preprocessor* preprocessor, model_.preprocessor());
    const Text item{.text = (*text)->text, .pair = (*text)->pair};
    const TextOptions options{.prompt_name = flags_.prompt_name, .truncate = flags_.truncate};
    ABSL_RETURN_IF_ERROR(preprocessor->Add({&item, 1}, options, items));
    return Stack::OfList(items, /*has_batch_axis=*/false);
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
      Result result{.line = line->number,
                    .kept = std::move(line->kept),
                    .outputs = Catching([&] { return Outputs(*line); }),
                    .truncated = line->reply.ok() && line->reply->truncated};
      if (!result.outputs.ok()) {
        result.outputs = About(absl::StrCat("line ", line->number), result.outputs.status());
        if (failures_++ == 0) first_failure_ = result.outputs.status().message();
      }
      truncations_ += result.truncated ? 1 : 0;
      const auto write = [&]() -> absl::StatusOr<bool> {
        return results_.Write(result) && (window_.NextIsReady() || results_.Flush());
      };
      // Nothing may follow a result that was lost, or a resumed run would be out of step.
      write_failed_ = write_failed_ || !Catching(write).value_or(false);
      progress_.DrawIfDue(failures_);
    }
  }

  absl::StatusOr<NamedTensors> Outputs(Line& line) const {
    ABSL_RETURN_IF_ERROR(line.reply.status());
    NamedTensors tensors;
    for (size_t i = 0; line.stack && i < outputs_.size(); ++i) {
      ABSL_ASSIGN_OR_RETURN(HostTensor tensor,
                            line.stack->Restack(outputs_[i], line.reply->outputs[i]));
      tensors.push_back(
          {model_.signature().outputs[outputs_[i]].spec.wire_name, std::move(tensor)});
    }
    return tensors;
  }

  const Model& model_;
  const RunFlags& flags_;
  const OutputChoice outputs_;
  LineReader reader_;
  Results& results_;
  Progress progress_;
  OrderedLines<Line> window_{kMostRows, kMostBytes};
  std::atomic<bool> write_failed_ = false;
  int64_t failures_ = 0;  // The writer's, as are the next two.
  int64_t truncations_ = 0;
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

absl::Status CheckFlags(const RunFlags& flags, const Model& model) {
  for (const std::string& key : flags.keep) {
    if (key == "error" || key == "truncated" ||
        FindByWireName(model.signature().outputs, key).ok()) {
      return Invalid("--keep %s would clash with the result's own key of that name", key);
    }
  }
  if (flags.dimensions) ABSL_RETURN_IF_ERROR(model.CheckDimensions(*flags.dimensions));
  if (!flags.prompt_name) return absl::OkStatus();
  ABSL_ASSIGN_OR_RETURN(const Preprocessor* preprocessor, model.preprocessor());
  return preprocessor->Prompt({.prompt_name = flags.prompt_name}).status();
}

absl::StatusOr<OutputChoice> ChooseOutputs(const RunFlags& flags, const Signature& signature) {
  OutputChoice outputs;
  for (const std::string& name : flags.only) {
    ABSL_ASSIGN_OR_RETURN(const Leaf* leaf, FindByWireName(signature.outputs, name));
    outputs.push_back(leaf - signature.outputs.data());
  }
  return outputs.empty() ? AllOutputs(signature) : outputs;
}

// Passes over the lines that an earlier run answered, and returns about their size.
absl::StatusOr<int64_t> Skip(int64_t lines, LineReader& reader) {
  int64_t bytes = 0;
  for (int64_t skipped = 0; skipped < lines; ++skipped) {
    const absl::StatusOr<std::optional<std::string_view>> text = reader.Next();
    if (!text.ok() && !reader.SkipBadLine()) return text.status();
    if (text.ok() && !*text) {
      return Invalid("--resume found %d results, but %s has only %d items; is it the same file?",
                     lines, reader.name(), skipped);
    }
    bytes += text.ok() ? std::ssize(**text) + 1 : 1;
  }
  if (lines > 0) spdlog::info("resuming after {} results", lines);
  return bytes;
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
  ABSL_RETURN_IF_ERROR(CheckFlags(flags, *model));
  ABSL_ASSIGN_OR_RETURN(OutputChoice outputs, ChooseOutputs(flags, model->signature()));
  ABSL_ASSIGN_OR_RETURN(
      const std::unique_ptr<Results> results,
      IsNpy(flags) ? OpenNpy(flags, model->signature(), outputs) : OpenJsonLines(flags));
  ABSL_ASSIGN_OR_RETURN(const int64_t skipped_bytes, Skip(results->resumed(), reader));
  return FileRun(*model, flags, std::move(outputs), std::move(reader), skipped_bytes, *results)
      .Run();
}

}  // namespace lengthwise
