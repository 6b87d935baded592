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

namespace lengthwise {
namespace {

namespace fs = std::filesystem;

constexpr auto kJsonLinesExtensions =
    std::to_array<std::string_view>({"", ".json", ".jsonl", ".ndjson"});

enum class OutputKind : uint8_t { kJsonLines, kNpy, kParquet };

absl::StatusOr<OutputKind> KindOf(const std::string& output) {
  const std::string extension = absl::AsciiStrToLower(fs::path(output).extension().string());
  if (extension == ".npy") return OutputKind::kNpy;
  if (extension == ".parquet") return OutputKind::kParquet;
  if (std::ranges::count(kJsonLinesExtensions, extension) > 0) return OutputKind::kJsonLines;
  return Invalid("--output cannot write a %s file; name one that ends in .jsonl, .npy or .parquet",
                 extension);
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
  if (flags.text_column || flags.pair_column) ABSL_RETURN_IF_ERROR(model.preprocessor().status());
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
  ABSL_ASSIGN_OR_RETURN(const OutputKind kind, KindOf(flags.output));
  ABSL_ASSIGN_OR_RETURN(const nlohmann::json parameters, ParametersOf(flags));
  WireRequest request{.batch_axis = BatchAxis::kAbsent};
  for (const auto& parameter : parameters.items())
    ABSL_RETURN_IF_ERROR(request.SetParameter(parameter.key(), parameter.value()));
  // A table is opened again once the model has said which columns it takes.
  ABSL_ASSIGN_OR_RETURN(Input input, Input::OpenLines(flags.file));
  for (const char* suffix : {"", ".partial"}) {
    if (std::error_code absent; fs::equivalent(flags.file, flags.output + suffix, absent))
      return Invalid("%s%s is the input file; name another --output", flags.output, suffix);
  }

  ABSL_ASSIGN_OR_RETURN(const std::shared_ptr<const LocalModel> local,
                        LocalModel::Open(directory, settings.runtime, LoadModel));
  const Model& model = local->model();
  for (const std::string& name : flags.only)
    ABSL_RETURN_IF_ERROR(request.AskFor(model.signature(), name, /*class_count=*/0));
  ABSL_RETURN_IF_ERROR(CheckRequest(request, flags, model));
  ABSL_ASSIGN_OR_RETURN(const std::unique_ptr<ResultFormat> format,
                        kind == OutputKind::kNpy       ? NpyFormat(model, request)
                        : kind == OutputKind::kParquet ? ParquetFormat(flags.file)
                                                       : JsonLinesFormat());
  if (IsTable(flags.file)) {
    ABSL_ASSIGN_OR_RETURN(input, Input::OpenTable(flags, model));
  }
  nlohmann::json choices = nlohmann::json::array({parameters, flags.keep, flags.only});
  if (flags.text_column || flags.pair_column)
    choices.push_back({flags.text_column.value_or(""), flags.pair_column.value_or("")});
  const JobIdentity identity{.model = local->fingerprint(),
                             .flags = absl::StrCat(absl::ComputeCrc32c(FormatJson(choices)))};
  ABSL_ASSIGN_OR_RETURN(const std::unique_ptr<Output> output,
                        Output::Open(flags.output, flags.resume, identity, *format));

  ABSL_ASSIGN_OR_RETURN(const JobTally tally,
                        RunLines({local, flags, request, *format, *output}, input));
  ABSL_ASSIGN_OR_RETURN(const std::string place, output->Finish());
  if (tally.failures == 0) return absl::OkStatus();
  return Invalid("%d of %d lines failed, and have %s in %s. The first: %s", tally.failures,
                 tally.lines, kind == OutputKind::kNpy ? "rows of NaN, or of 0," : "error records",
                 place, tally.first_failure);
}

}  // namespace lengthwise
