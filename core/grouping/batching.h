// A model's batching settings, and the limits and the Grouper that they describe.
#ifndef LENGTHWISE_CORE_GROUPING_BATCHING_H_
#define LENGTHWISE_CORE_GROUPING_BATCHING_H_

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"

#include "core/annotation/signature.h"
#include "core/base/time.h"
#include "core/grouping/pricing.h"
#include "lengthwise/grouper.h"

namespace lengthwise {

enum class GrouperKind : uint8_t { kAdaptive, kThresholds, kFifo };

std::string_view GrouperName(GrouperKind kind);

// How far a model's rows can be mixed without changing their answers. A greater value is stricter.
enum class Mixing : uint8_t {
  kPadded,        // Any lengths together.
  kEqualLengths,  // Padding changes answers.
  kAlone,         // Rows affect each other.
};

std::string_view MixingName(Mixing mixing);

inline constexpr int64_t kMostQueuedRows = int64_t{1} << 20;

// The `batching` section of model.yaml.
struct BatchingSpec {
  GrouperKind grouper = GrouperKind::kAdaptive;
  std::map<std::string, std::vector<int64_t>> thresholds;
  int64_t min_rows = 1;  // For a module that cannot run fewer.
  int64_t max_rows = 256;
  std::optional<int64_t> max_elements;  // Unset: 64 rows of the greatest lengths.
  Duration max_wait = Duration::zero();
  int64_t max_queue = 4096;
  int64_t max_request_rows = 64;  // So many of the longest rows fit one message.

  // Whether a packed module ignores rows of length 0 and cells past the last offset. A GPU can then
  // run it through captured graphs, which need a few fixed sizes.
  bool spare_rows = false;

  Mixing mixing = Mixing::kPadded;  // The load-time check may tighten it, and never loosens it.
};

// Errors blame their entry (spec_error.h).
absl::Status CheckBatching(const BatchingSpec& spec, const Signature& signature);

// Requires that CheckServable and CheckBatching pass.
Pricing MakePricing(const BatchingSpec& spec, const Signature& signature, ShapeGrid grid,
                    std::shared_ptr<const CostModel> costs);

// The result borrows `pricing`.
std::unique_ptr<Grouper> MakeGrouper(const BatchingSpec& spec, Mixing mixing,
                                     const Pricing& pricing);

}  // namespace lengthwise

#endif  // LENGTHWISE_CORE_GROUPING_BATCHING_H_
