// `lengthwise run`.
#include <algorithm>
#include <array>
#include <filesystem>
#include <utility>

#include "absl/crc/crc32c.h"
#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "nlohmann/json.hpp"

#include "core/base/status.h"
#include "core/json/item_json.h"
#include "core/json/json.h"
#include "core/model/loading/loader.h"
#include "server/cli/commands.h"
#include "server/cli/file_run.h"
#include "server/dispatch/load.h"

namespace lengthwise {
namespace {

namespace fs = std::filesystem;

constexpr auto kJsonLinesExtensions =
    std::to_array<std::string_view>({"", ".json", ".jsonl", ".ndjson"});

absl::StatusOr<bool> IsNpy(const RunFlags& flags) {
  const std::string extension = absl::AsciiStrToLower(fs::path(flags.output).extension().string());
  if (extension != ".npy" && std::ranges::count(kJsonLinesExtensions, extension) == 0)
    return Invalid("--output cannot write a %s file; name one that ends in .jsonl or .npy",
                   extension);
  if (extension == ".npy" && !flags.keep.empty())
    return Invalid("a .npy file has no place for --keep; its rows are in the lines' order");
  return extension == ".npy";
}

absl::StatusOr<LoadedFolder> LoadOnlyModel(const std::string& directory, RuntimeOptions options) {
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
    spec.batching.max_queue = kMostRowsInHand;
    spec.batching.max_wait = Duration::zero();
    return LoadModel(std::move(spec), given);
  };
  return LoadFolder(folders.back(), options, load);
}

// The flags that stand for parameters, and those that are given as such.
absl::StatusOr<nlohmann::json> ParametersOf(const RunFlags& flags) {
  nlohmann::json parameters = nlohmann::json::object();
  if (flags.prompt_name) parameters["prompt_name"] = *flags.prompt_name;
  if (!flags.truncate) parameters["truncate"] = false;
  if (flags.dimensions) parameters["dimensions"] = *flags.dimensions;
  if (flags.answer) parameters["answer"] = true;
  for (const std::string& text : flags.parameters) {
    ABSL_ASSIGN_OR_RETURN(auto parameter, ParseParameter(text));
    parameters[parameter.first] = std::move(parameter.second);
  }
  return parameters;
}

// What would fail every line is refused before the first.
absl::Status CheckRequest(const WireRequest& request, const RunFlags& flags, const Model& model) {
  for (const std::string& key : flags.keep) {
    const bool is_output = request.wants_answer
                               ? key == kAnswerOutput
                               : FindByWireName(model.signature().outputs, key).ok();
    if (key == "error" || key == "truncated" || is_output)
      return Invalid("--keep %s would clash with the result's own key of that name", key);
  }
  const Parameters& parameters = request.parameters;
  ABSL_RETURN_IF_ERROR(request.Check(model, /*has_text=*/true));
  if (parameters.dimensions) ABSL_RETURN_IF_ERROR(model.CheckDimensions(*parameters.dimensions));
  if (!parameters.text.prompt_name) return absl::OkStatus();
  ABSL_ASSIGN_OR_RETURN(const Preprocessor* preprocessor, model.preprocessor());
  return preprocessor->Prompt(parameters.text).status();
}

}  // namespace

absl::Status RunFile(const std::string& directory, const RunFlags& flags,
                     const Settings& settings) {
  ABSL_ASSIGN_OR_RETURN(const bool is_npy, IsNpy(flags));
  ABSL_ASSIGN_OR_RETURN(const nlohmann::json parameters, ParametersOf(flags));
  WireRequest request{.batch_axis = BatchAxis::kAbsent};
  for (const auto& parameter : parameters.items())
    ABSL_RETURN_IF_ERROR(request.SetParameter(parameter.key(), parameter.value()));
  ABSL_ASSIGN_OR_RETURN(LineReader reader, LineReader::Open(flags.file));
  for (const char* suffix : {"", ".partial"}) {
    if (std::error_code absent; fs::equivalent(flags.file, flags.output + suffix, absent))
      return Invalid("%s%s is the input file; name another --output", flags.output, suffix);
  }

  ABSL_ASSIGN_OR_RETURN(const LoadedFolder loaded, LoadOnlyModel(directory, settings.runtime));
  const Model& model = *loaded.model;
  for (const std::string& name : flags.only)
    ABSL_RETURN_IF_ERROR(request.AskFor(model.signature(), name, /*class_count=*/0));
  ABSL_RETURN_IF_ERROR(CheckRequest(request, flags, model));
  ABSL_ASSIGN_OR_RETURN(const std::unique_ptr<ResultFormat> format,
                        is_npy ? NpyFormat(model, request) : JsonLinesFormat());
  const JobIdentity identity{.model = loaded.fingerprint,
                             .flags = absl::StrCat(absl::ComputeCrc32c(FormatJson(
                                 nlohmann::json::array({parameters, flags.keep, flags.only}))))};
  ABSL_ASSIGN_OR_RETURN(const std::unique_ptr<Output> output,
                        Output::Open(flags.output, flags.resume, identity, *format));

  ABSL_ASSIGN_OR_RETURN(const JobTally tally,
                        RunLines({model, flags, request, *format, *output}, std::move(reader)));
  ABSL_ASSIGN_OR_RETURN(const std::string place, output->Finish());
  if (tally.failures == 0) return absl::OkStatus();
  return Invalid("%d of %d lines failed, and have %s in %s. The first: %s", tally.failures,
                 tally.lines, is_npy ? "rows of NaN, or of 0," : "error records", place,
                 tally.first_failure);
}

}  // namespace lengthwise
