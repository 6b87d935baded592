#include "config/load.h"

#include <algorithm>
#include <chrono>
#include <iterator>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "spdlog/spdlog.h"

#include "core/base/checksum.h"
#include "core/base/status.h"
#include "core/runtime/graph/format/graph_file.h"

namespace lengthwise {
namespace {

constexpr int kMostAttempts = 3;

std::string DescribeDevice(const ModelFacts& facts) {
  if (facts.device != "cpu") {
    return absl::StrCat(facts.device, " with ", facts.graphs.count, " graphs in ",
                        facts.graphs.bytes >> 20, " MiB");
  }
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

// Replicas that each export one revision have packages that differ, with the same answers. The
// references vouch for such a package.
std::string Fingerprint(const ModelFolder& folder, const Model& model, bool has_references) {
  const Description& description = model.description();
  std::vector<std::filesystem::path> files = {folder.yaml};
  if (description.text.tokenizer) files.push_back(*description.text.tokenizer);
  if (!description.source.revision || !has_references) files.push_back(model.facts().module);
  absl::crc32c_t crc{0};
  for (const std::filesystem::path& file : files) crc = ExtendChecksum(crc, file).value_or(crc);
  return absl::StrCat(crc);
}

void LogLoaded(const std::string& title, const Model& model, bool checked, TimePoint began) {
  const ModelFacts& facts = model.facts();
  for (const std::string& warning : facts.warnings) spdlog::warn("{}: {}", title, warning);
  if (facts.graphs.shortfall) {
    spdlog::warn("{}: {}. Shapes with no graph run by ordinary launches, which is slower", title,
                 facts.graphs.shortfall->explanation);
  }
  for (const std::string& note : facts.check.notes) spdlog::warn("{}: check: {}", title, note);
  if (!facts.check.Passed()) {
    spdlog::warn("{}: {}. {}", title, facts.check.Describe(), DescribeResponse(facts.mixing));
  } else if (checked || facts.mixing != Mixing::kPadded) {
    spdlog::info("{}: {}", title, facts.check.Describe());
  }
  if (!facts.instruction_set.empty())
    spdlog::info("{}: its kernels use {}", title, facts.instruction_set);
  spdlog::info("loaded {} in {:.1f} s: {}, grouper {}", title,
               ToSeconds(std::chrono::steady_clock::now() - began), DescribeDevice(facts),
               GrouperName(model.batching().grouper));
}

}  // namespace

std::string Title(std::string_view name, std::string_view version) {
  return absl::StrCat("model ", Quote(name), version.empty() ? "" : " version ", version);
}

std::string Title(const ModelFolder& folder) {
  return Title(folder.name, absl::StrCat(folder.version));
}

absl::StatusOr<FoundModels> ListModels(const std::filesystem::path& directory) {
  ABSL_ASSIGN_OR_RETURN(FoundModels found, FindModels(directory));
  for (const std::string& warning : found.warnings) spdlog::warn("{}", warning);
  if (!found.faulty.empty()) return found.faulty.begin()->second;
  return found;
}

absl::StatusOr<StampedSpec> StampedSpec::Read(const ModelFolder& folder) {
  std::vector<std::filesystem::path> files = SpecFiles(folder);
  std::vector<FileStamp> stamps = StampFiles(files);
  ABSL_ASSIGN_OR_RETURN(ModelSpec spec, ReadModel(folder));
  std::vector<std::filesystem::path> named = spec.modules;
  for (const std::filesystem::path& module : spec.modules) {
    if (graph::IsGraph(module)) named.push_back(graph::WeightsBeside(module));
  }
  for (const auto& file : {spec.description.text.tokenizer, spec.description.text.probes}) {
    if (file) named.push_back(*file);
  }
  std::ranges::copy(named, std::back_inserter(files));
  std::ranges::copy(StampFiles(named), std::back_inserter(stamps));
  return StampedSpec{
      .spec = std::move(spec), .files = std::move(files), .stamps = std::move(stamps)};
}

absl::StatusOr<LoadedFolder> LoadFolder(const ModelFolder& folder, const RuntimeOptions& options,
                                        const ModelLoader& loader) {
  const std::string title = Title(folder);
  for (int attempt = 0; attempt < kMostAttempts; ++attempt) {
    const TimePoint began = std::chrono::steady_clock::now();
    ABSL_ASSIGN_OR_RETURN(StampedSpec read, StampedSpec::Read(folder));
    spdlog::info("loading {}", title);
    const bool has_references = read.spec.references.ok() && !read.spec.references->empty();
    absl::StatusOr<std::unique_ptr<Model>> model = loader(std::move(read.spec), options);
    std::string fingerprint = model.ok() ? Fingerprint(folder, **model, has_references) : "";
    if (StampFiles(read.files) != read.stamps) {
      spdlog::warn("{}: its files changed while it was loading", title);
      continue;
    }
    if (!model.ok()) return About(title, model.status());
    LogLoaded(title, **model, options.check, began);
    return LoadedFolder{.model = *std::move(model),
                        .stamps = std::move(read.stamps),
                        .fingerprint = std::move(fingerprint)};
  }
  return absl::UnavailableError(
      title + ": its files kept changing while it was loading; load it once they have been copied");
}

}  // namespace lengthwise
