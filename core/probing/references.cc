#include "core/probing/references.h"

#include <algorithm>
#include <deque>

#include "absl/status/status_macros.h"

#include "core/base/status.h"
#include "core/probing/comparison.h"

namespace lengthwise {

absl::Status CheckReferences(const Signature& signature, std::span<const Reference> references,
                             BatchRunner& runner, double tolerance) {
  if (references.empty()) return Invalid("the folder has no reference.jsonl to try it on");
  Comparison comparison(signature, tolerance);
  std::deque<Answer> answers;
  for (size_t i = 0; i < references.size(); ++i) {
    ABSL_ASSIGN_OR_RETURN(const OwnedItem item, OwnedItem::Create(signature, references[i].inputs));
    ABSL_ASSIGN_OR_RETURN(const std::vector<Answer> ran,
                          RunBatch(signature, runner, {&item.first_row()}));
    Answer& expected = answers.emplace_back();
    for (const Leaf& leaf : signature.outputs) {
      const auto found =
          std::ranges::find(references[i].outputs, leaf.spec.wire_name, &NamedTensor::name);
      if (found == references[i].outputs.end())
        return Invalid("reference %d lacks %s", i + 1, leaf.entry.subject);
      expected.push_back(found->tensor);
    }
    comparison.Add(expected, answers.emplace_back(ran.front()),
                   absl::StrCat("on reference ", i + 1));
  }
  const Difference worst = comparison.Worst();
  return worst.acceptable() ? absl::OkStatus() : absl::InvalidArgumentError(worst.Describe());
}

}  // namespace lengthwise
