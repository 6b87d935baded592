#include "core/probing/references.h"

#include <algorithm>
#include <deque>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"

#include "core/base/status.h"

namespace lengthwise {
namespace {

absl::StatusOr<Answer> Expected(const Signature& signature, const Reference& reference) {
  Answer expected;
  for (const Leaf& leaf : signature.outputs) {
    const auto found =
        std::ranges::find(reference.outputs, leaf.spec.wire_name, &NamedTensor::name);
    if (found == reference.outputs.end()) return Invalid("lacks %s", leaf.entry.subject);
    expected.push_back(found->tensor);
  }
  return expected;
}

absl::StatusOr<Answer> RunAlone(const Signature& signature, const OwnedItem& item,
                                BatchRunner& runner) {
  ABSL_ASSIGN_OR_RETURN(std::vector<Answer> ran, RunBatch(signature, runner, {&item.first_row()}));
  return std::move(ran.front());
}

absl::StatusOr<OwnedItem> AsRecorded(const Signature& signature, const ShapeGrid& grid,
                                     const Reference& reference) {
  ABSL_ASSIGN_OR_RETURN(OwnedItem item, OwnedItem::Create(signature, reference.inputs));
  const Lengths& lengths = item.first_row().lengths;
  if (item.items().truncated() || item.items().rows().size() > 1 ||
      grid.RoundLengths(lengths) != lengths) {
    return Invalid("model.yaml now cuts or pads it");
  }
  return item;
}

struct Attempt {
  Answer expected;
  Answer first;
  Answer again;
};

absl::StatusOr<Attempt> Try(const Signature& signature, const ShapeGrid& grid,
                            const Reference& reference, BatchRunner& runner) {
  ABSL_ASSIGN_OR_RETURN(const OwnedItem item, AsRecorded(signature, grid, reference));
  Attempt attempt;
  ABSL_ASSIGN_OR_RETURN(attempt.expected, Expected(signature, reference));
  ABSL_ASSIGN_OR_RETURN(attempt.first, RunAlone(signature, item, runner));
  ABSL_ASSIGN_OR_RETURN(attempt.again, RunAlone(signature, item, runner));
  if (std::ranges::equal(attempt.first, attempt.expected, {}, &HostTensor::dims, &HostTensor::dims))
    return attempt;
  return Invalid("model.yaml now gives its outputs other shapes");
}

}  // namespace

absl::StatusOr<ReferenceReport> CompareWithReferences(const Signature& signature,
                                                      const ShapeGrid& grid,
                                                      std::span<const Reference> references,
                                                      BatchRunner& runner, double tolerance) {
  ReferenceReport report;
  Comparison with_reference(signature, tolerance);
  Comparison with_itself(signature, tolerance);
  std::deque<Attempt> attempts;
  for (size_t i = 0; i < references.size(); ++i) {
    const std::string name = absl::StrCat("reference ", i + 1);
    absl::StatusOr<Attempt> tried = Try(signature, grid, references[i], runner);
    if (FaultOf(tried.status()) == BatchFault::kDeviceLost) return tried.status();
    if (!tried.ok()) {
      report.unusable.push_back(absl::StrCat(name, ": ", tried.status().message()));
      continue;
    }
    const Attempt& attempt = attempts.emplace_back(*std::move(tried));
    with_reference.Add(attempt.expected, attempt.first, "on " + name);
    with_itself.Add(attempt.first, attempt.again, "");
    ++report.used;
  }
  report.worst = with_reference.Worst();
  report.repeats = with_itself.Worst().acceptable();
  return report;
}

}  // namespace lengthwise
