// The first measurements of a model's speed. They also warm it up.
#ifndef LENGTHWISE_CORE_PROBING_CALIBRATION_H_
#define LENGTHWISE_CORE_PROBING_CALIBRATION_H_

#include "absl/status/status.h"

#include "core/grouping/cost_model.h"
#include "core/grouping/pricing.h"
#include "core/probing/samples.h"

namespace lengthwise {

// Times a few shapes, cheapest first, for about two seconds, and teaches `costs`. `pricing` has the
// grid that `runner` uses. Fails, naming the shape, if the model runs one row but not several.
absl::Status Calibrate(const Signature& signature, const Pricing& pricing, Samples& samples,
                       BatchRunner& runner, SharedDevice& device, LearnedCostModel& costs);

// Every shape of a coarse grid that fits `pricing`, as the lengths of its rows, fewest elements
// first. With several lengths there can be very many, so it stops at `most`.
std::vector<std::vector<Lengths>> GridBatches(const Signature& signature, const Pricing& pricing,
                                              size_t most);

}  // namespace lengthwise

#endif  // LENGTHWISE_CORE_PROBING_CALIBRATION_H_
