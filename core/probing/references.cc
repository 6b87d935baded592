#include "core/probing/references.h"

#include <algorithm>
#include <deque>

#include "absl/status/status_macros.h"

#include "core/base/status.h"

namespace lengthwise {
namespace {

constexpr double kLeastGrossError = 0.1;
constexpr double kGrossErrorOverTolerance = 5;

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

bool RunsAsRecorded(const OwnedItem& item, const ShapeGrid& grid) {
  const Lengths& lengths = item.first_row().lengths;
  return !item.items().truncated() && item.items().rows().size() == 1 &&
         grid.RoundLengths(lengths) == lengths;
}

}  // namespace

absl::Status CheckReferences(const Signature& signature, std::span<const Reference> references,
                             BatchRunner& runner, double tolerance) {
  if (references.empty()) return Invalid("the folder has no reference.jsonl to try it on");
  Comparison comparison(signature, tolerance);
  std::deque<Answer> answers;
  for (size_t i = 0; i < references.size(); ++i) {
    const std::string name = absl::StrCat("reference ", i + 1);
    ABSL_ASSIGN_OR_RETURN(const OwnedItem item, OwnedItem::Create(signature, references[i].inputs));
    ABSL_ASSIGN_OR_RETURN(Answer actual, RunAlone(signature, item, runner));
    absl::StatusOr<Answer> expected = Expected(signature, references[i]);
    if (!expected.ok()) return Invalid("%s %s", name, expected.status().message());
    comparison.Add(answers.emplace_back(*std::move(expected)),
                   answers.emplace_back(std::move(actual)), "on " + name);
  }
  const Difference worst = comparison.Worst();
  return worst.acceptable() ? absl::OkStatus() : absl::InvalidArgumentError(worst.Describe());
}

absl::StatusOr<std::optional<Difference>> FindGrossError(const Signature& signature,
                                                         const ShapeGrid& grid,
                                                         std::span<const Reference> references,
                                                         BatchRunner& runner, double tolerance) {
  Comparison with_reference(signature,
                            std::max(kLeastGrossError, kGrossErrorOverTolerance * tolerance));
  Comparison with_itself(signature, tolerance);
  std::deque<Answer> answers;
  for (size_t i = 0; i < references.size(); ++i) {
    const absl::StatusOr<OwnedItem> item = OwnedItem::Create(signature, references[i].inputs);
    absl::StatusOr<Answer> expected = Expected(signature, references[i]);
    if (!item.ok() || !expected.ok() || !RunsAsRecorded(*item, grid)) continue;
    absl::StatusOr<Answer> first = RunAlone(signature, *item, runner);
    absl::StatusOr<Answer> again = first.ok() ? RunAlone(signature, *item, runner) : first;
    if (FaultOf(again.status()) == BatchFault::kDeviceLost) return again.status();
    // The warm-up tells why, and the fix.
    if (!again.ok()) continue;
    if (!std::ranges::equal(*first, *expected, {}, &HostTensor::dims, &HostTensor::dims)) continue;
    const Answer& actual = answers.emplace_back(*std::move(first));
    with_itself.Add(actual, answers.emplace_back(*std::move(again)), "");
    with_reference.Add(answers.emplace_back(*std::move(expected)), actual,
                       absl::StrCat("on reference ", i + 1));
  }
  const Difference worst = with_reference.Worst();
  if (worst.acceptable() || !with_itself.Worst().acceptable()) return std::nullopt;
  return worst;
}

}  // namespace lengthwise
