// `lengthwise record`.
#include <filesystem>
#include <fstream>
#include <future>
#include <iostream>
#include <utility>

#include "absl/status/status_macros.h"

#include "config/load.h"
#include "core/base/status.h"
#include "core/model/loading/loader.h"
#include "server/cli/commands.h"

namespace lengthwise {
namespace {

absl::StatusOr<ItemOutputs> Run(const Model& model, Items items) {
  std::promise<absl::StatusOr<InferenceReply>> promise;
  std::future<absl::StatusOr<InferenceReply>> done = promise.get_future();
  model.Submit({.items = std::move(items), .outputs = AllOutputs(model.signature())},
               [promise = std::move(promise)](absl::StatusOr<InferenceReply> reply) mutable {
                 promise.set_value(std::move(reply));
               });
  ABSL_ASSIGN_OR_RETURN(InferenceReply reply, done.get());
  return std::move(reply.outputs);
}

absl::Status Replace(const std::filesystem::path& file, const std::string& text) {
  const std::filesystem::path partial = file.string() + ".partial";
  if (!(std::ofstream(partial, std::ios::binary) << text << std::flush))
    return Invalid("cannot write to %s", partial.string());
  std::filesystem::rename(partial, file);
  return absl::OkStatus();
}

absl::Status Record(const ModelFolder& folder, RuntimeOptions options) {
  ABSL_ASSIGN_OR_RETURN(ModelSpec spec, ReadModel(folder));
  const std::optional<RecordedAnswers> answers = std::exchange(spec.answers, std::nullopt);
  if (!answers) {
    std::cout << Title(folder) << ": has no answers.jsonl, so there is nothing to record\n";
    return absl::OkStatus();
  }
  options.capture_budget = Duration::zero();
  ABSL_ASSIGN_OR_RETURN(const std::unique_ptr<Model> model, LoadModel(std::move(spec), options));
  ABSL_ASSIGN_OR_RETURN(const std::string text,
                        answers->Record(model->pipeline(), model->signature(), [&](Items items) {
                          return Run(*model, std::move(items));
                        }));
  ABSL_RETURN_IF_ERROR(Replace(answers->file, text));
  std::cout << Title(folder) << ": recorded " << answers->file.string() << '\n';
  return absl::OkStatus();
}

}  // namespace

absl::Status RecordAnswers(const std::string& directory, const Settings& settings) {
  ABSL_ASSIGN_OR_RETURN(const FoundModels found, ListModels(directory));
  for (const ModelFolder& folder : found.models)
    ABSL_RETURN_IF_ERROR(About(Title(folder), Record(folder, settings.runtime)));
  return absl::OkStatus();
}

}  // namespace lengthwise
