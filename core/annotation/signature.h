// An annotation in the form that the rest of Lengthwise works from: parsed, with numbered labels.
#ifndef LENGTHWISE_CORE_ANNOTATION_SIGNATURE_H_
#define LENGTHWISE_CORE_ANNOTATION_SIGNATURE_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

#include "core/annotation/formula.h"
#include "core/annotation/spec_error.h"
#include "lengthwise/annotation.h"

namespace lengthwise {

// "L_tok" and "l_tok" are one label; this gives the second form.
std::string CanonicalLabel(std::string_view label);

struct LeafAxis : Axis {
  int id = -1;  // Index into Signature::labels; -1 for the batch axis and for integers.

  bool is_length() const { return kind == Kind::kLength; }
};

// One input or output.
struct Leaf {
  bool batched() const { return axes.size() != item_axes.size(); }
  bool Has(Axis::Kind kind) const;
  int Count(int label) const;

  // Whether callers may send it, and whether they must. A mask is the one derived input they may.
  bool sendable() const { return spec.derive == Derive::kNone || spec.derive == Derive::kMask; }
  bool required() const { return spec.derive == Derive::kNone && !spec.default_value; }

  // Whether it tells real cells from padding, in any of the three ways.
  bool marks_padding() const {
    return spec.derive == Derive::kMask || spec.derive == Derive::kPaddingMask ||
           spec.derive == Derive::kAdditiveMask;
  }

  // Whether it is a list of counts along `of`, rather than a tensor with cells for each row.
  bool counts() const { return of >= 0; }

  // Whether the module takes it on the host even when it runs on a GPU, as PyTorch's RNNs do.
  bool stays_on_host() const { return spec.derive == Derive::kBatchSizes; }

  // The shape as callers see it, with the batch axis first.
  Shape WireShape() const;

  TensorSpec spec;                              // With `wire_name` filled in.
  SpecEntry entry;                              // For errors.
  std::vector<LeafAxis> axes;                   // As written.
  std::vector<LeafAxis> item_axes;              // The same without the batch axis.
  int of = -1;                                  // The label that `spec.of` names.
  int below = -1;                               // The label that `spec.below` names.
  std::array<std::byte, 8> default_bytes = {};  // `spec.default_value` as one element.
};

struct Length {
  // The most that a caller may send; nothing if any length is cut to fit, or there is no `max`.
  std::optional<int64_t> LongestAccepted() const;

  // The greatest multiple of `multiple_of` that is at most `size`.
  int64_t RoundDown(int64_t size) const { return size - size % spec.multiple_of; }

  LengthSpec spec;  // With a formula's `side` taken from its source.
  SpecEntry entry;
  std::optional<Formula> formula;
  int from_output = -1;
};

struct Signature {
  // Parses `spec`, and checks that it can hold.
  static absl::StatusOr<Signature> Create(AnnotationSpec spec);

  std::span<const Length> input_lengths() const { return {lengths.data(), input_length_count}; }
  std::span<const std::string> input_length_names() const {
    return {labels.data(), input_length_count};
  }

  // The label's index, or -1.
  int FindLabel(std::string_view label) const;

  // Fills in the formula lengths of `sizes`, which has one entry per label.
  absl::Status EvaluateFormulas(std::span<int64_t> sizes) const;

  AnnotationSpec spec;
  std::vector<Leaf> inputs;
  std::vector<Leaf> outputs;

  // The inputs' lengths come first, then the outputs' new ones, then model sizes and runs of axes.
  // So a length's index is the same here and in `lengths`.
  std::vector<std::string> labels;
  std::vector<Length> lengths;
  size_t input_length_count = 0;

  int windowed = -1;  // The length with `overflow: windows`, if any.
};

}  // namespace lengthwise

#endif  // LENGTHWISE_CORE_ANNOTATION_SIGNATURE_H_
