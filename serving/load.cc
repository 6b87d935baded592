#include "serving/load.h"

#include <chrono>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "spdlog/spdlog.h"

#include "core/base/status.h"

namespace lengthwise {
namespace {

std::string DescribeDevice(const ModelFacts& facts) {
  if (facts.device != "cpu") return absl::StrCat(facts.device, " with ", facts.graphs, " graphs");
  if (facts.divides_threads) {
    return absl::StrCat("cpu with ", facts.threads, " threads in up to ", facts.workers,
                        " batches");
  }
  return absl::StrCat("cpu with ", facts.workers, " x ", facts.threads, " threads");
}

std::string_view DescribeResponse(Mixing mixing) {
  if (mixing == Mixing::kEqualLengths) return "Until then, only equal lengths share a batch";
  return mixing == Mixing::kAlone ? "Until then, each row runs alone"
                                  : "It is batched all the same, as on_mismatch: allow asks";
}

}  // namespace

std::string Title(std::string_view name, std::string_view version) {
  return absl::StrCat("model ", Quote(name), version.empty() ? "" : " version ", version);
}

std::string Title(const ModelFolder& folder) {
  return Title(folder.name, absl::StrCat(folder.version));
}

absl::StatusOr<std::vector<ModelFolder>> ListModels(const std::filesystem::path& directory) {
  ABSL_ASSIGN_OR_RETURN(FoundModels found, FindModels(directory));
  if (!found.faulty.empty()) return found.faulty.begin()->second;
  for (const std::filesystem::path& folder : found.skipped) {
    spdlog::warn("skipping {}, which has no model.yaml", Quote(folder.string()));
  }
  return std::move(found.models);
}

absl::StatusOr<std::unique_ptr<Model>> LoadModel(const ModelFolder& folder, ModelSpec spec,
                                                 const RuntimeOptions& options) {
  const std::string title = Title(folder);
  const TimePoint began = std::chrono::steady_clock::now();
  spdlog::info("loading {}", title);
  absl::StatusOr<std::unique_ptr<Model>> model = Model::Load(std::move(spec), options);
  if (!model.ok()) return About(title, model.status());

  const ModelFacts& facts = (*model)->facts();
  for (const std::string& warning : facts.warnings) spdlog::warn("{}: {}", title, warning);
  for (const std::string& note : facts.check.notes) spdlog::warn("{}: check: {}", title, note);
  if (facts.check.SafeMixing() != Mixing::kPadded) {
    spdlog::warn("{}: {}. {}", title, facts.check.Describe(), DescribeResponse(facts.mixing));
  } else if (options.check) {
    spdlog::info("{}: {}", title, facts.check.Describe());
  }
  spdlog::info("loaded {} in {:.1f} s: {}, grouper {}", title,
               ToSeconds(std::chrono::steady_clock::now() - began), DescribeDevice(facts),
               GrouperName((*model)->batching().grouper));
  return model;
}

}  // namespace lengthwise
