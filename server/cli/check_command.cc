// `lengthwise check`.
#include <algorithm>
#include <iostream>
#include <iterator>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"

#include "config/load.h"
#include "core/model/loading/loader.h"
#include "server/cli/commands.h"

namespace lengthwise {
namespace {

absl::StatusOr<CheckReport> CheckModel(const ModelFolder& folder, RuntimeOptions options) {
  ABSL_ASSIGN_OR_RETURN(ModelSpec spec, ReadModel(folder));
  // The report is wanted whatever the folder would do about it.
  if (spec.check.on_mismatch == OnMismatch::kRefuse) spec.check.on_mismatch = OnMismatch::kIsolate;
  options.check = true;
  ABSL_ASSIGN_OR_RETURN(const std::unique_ptr<Model> model, LoadModel(std::move(spec), options));
  CheckReport report = model->facts().check;
  std::ranges::copy(model->facts().warnings, std::back_inserter(report.notes));
  return report;
}

}  // namespace

absl::Status CheckModels(const std::string& directory, const Settings& settings) {
  ABSL_ASSIGN_OR_RETURN(const FoundModels found, ListModels(directory));
  const std::vector<ModelFolder>& folders = found.models;
  int failed = 0;
  for (const ModelFolder& folder : folders) {
    const absl::StatusOr<CheckReport> report = CheckModel(folder, settings.runtime);
    const bool agrees = report.ok() && report->Passed();
    failed += agrees ? 0 : 1;
    std::cout << (agrees ? "ok    " : "FAIL  ") << Title(folder) << ": "
              << (report.ok() ? report->Describe() : report.status().message()) << '\n';
    for (const std::string& note : report.value_or(CheckReport()).notes)
      std::cout << "      " << note << '\n';
    std::cout.flush();
  }
  if (failed == 0) return absl::OkStatus();
  return absl::FailedPreconditionError(
      absl::StrCat(failed, " of ", folders.size(), " models failed the check"));
}

}  // namespace lengthwise
