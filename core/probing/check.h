// The load-time check: does batching change this model's answers?
#ifndef LENGTHWISE_CORE_PROBING_CHECK_H_
#define LENGTHWISE_CORE_PROBING_CHECK_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

#include "core/grouping/batching.h"
#include "core/probing/comparison.h"
#include "core/probing/samples.h"

namespace lengthwise {

enum class OnMismatch : uint8_t { kIsolate, kRefuse, kAllow };

// The `check` section of model.yaml.
struct CheckSpec {
  OnMismatch on_mismatch = OnMismatch::kIsolate;
  // Between a batched answer and a lone one. Unset: by the precision that the model computes in.
  std::optional<double> tolerance;
  // Between the module and the model that it was made from. Unset: `tolerance`.
  std::optional<double> reference_tolerance;
};

enum class Verdict : uint8_t {
  kAgrees,
  kPaddingLeaks,   // Rows of equal length agree, but padding changes answers.
  kRowsInteract,   // A row's answer depends on its neighbours.
  kNotRepeatable,  // The same row alone gives different answers.
  kInconclusive,   // No input could be found that the model takes.
  kUnchecked,      // The check is off.
};

struct CheckReport {
  // What was found and, unless all is well, the way to fix it.
  std::string Describe() const;

  // The most mixing that keeps answers right.
  Mixing SafeMixing() const;

  // Whether nothing was found that `stated` leaves unsolved. No mixing solves randomness.
  bool Passed() const { return verdict != Verdict::kNotRepeatable && SafeMixing() <= stated; }

  // Whether a row was seen to get the same answer twice.
  bool Repeats() const {
    return verdict == Verdict::kAgrees || verdict == Verdict::kPaddingLeaks ||
           verdict == Verdict::kRowsInteract;
  }

  Verdict verdict = Verdict::kUnchecked;
  Difference worst;
  std::vector<std::string> notes;   // What could not be tried, and why.
  Mixing stated = Mixing::kPadded;  // What model.yaml already limits the model to.
};

struct CheckSubject {
  const Signature& signature;
  const Pricing& pricing;  // With calibrated costs, which keep the check to seconds.
  BatchRunner& exact;      // Pads no more than the annotation asks.
  BatchRunner& serving;    // Runs batches as the server will.
  double tolerance = 0;
  Mixing stated = Mixing::kPadded;  // Batches that it forbids are not tried: they might fail.
};

// Runs samples alone, then beside others of their length and of other scales, then padded by one
// step and by many, from the shortest legal length to the longest. A model that takes `derive:
// shared` also gets rows that begin alike. Fails if the model does.
absl::StatusOr<CheckReport> Check(const CheckSubject& subject, Samples& samples);

}  // namespace lengthwise

#endif  // LENGTHWISE_CORE_PROBING_CHECK_H_
