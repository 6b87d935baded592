// The sizes that labels have taken, while tensors are compared with their shapes.
#ifndef LENGTHWISE_CORE_ANNOTATION_BINDINGS_H_
#define LENGTHWISE_CORE_ANNOTATION_BINDINGS_H_

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/status/statusor.h"

#include "core/annotation/signature.h"

namespace lengthwise {

// One axis of a real tensor, and the axis of its annotation that covers it.
struct Extent {
  const LeafAxis* axis = nullptr;
  int64_t size = 0;
};

// A shape with every size known and every run of axes spelled out.
using Form = absl::InlinedVector<Extent, 4>;

Dims DimsOf(const Form& form);

class Bindings {
 public:
  static constexpr int64_t kUnbound = -1;

  explicit Bindings(const Signature& signature);

  // Lines `dims` up with `axes`, some or all of `leaf`'s. Checks the rank and the integers, and
  // binds or checks model sizes and runs. Lengths and the batch axis are left to the caller.
  // `first_axis` is the number that errors give to `dims[0]`.
  absl::StatusOr<Form> Match(const Leaf& leaf, std::span<const LeafAxis> axes,
                             std::span<const int64_t> dims, int first_axis = 0);

  // Binds or checks the lengths in a form that Match returned.
  absl::Status BindLengths(const Leaf& leaf, const Form& form, int first_axis = 0);

  // `axes` at the sizes bound so far; the batch axis and unbound lengths get kUnbound.
  // Requires that their runs are bound.
  Form Expand(std::span<const LeafAxis> axes) const;

  // One entry per label of the signature; kUnbound for runs and for labels not yet seen.
  std::span<int64_t> sizes() { return {sizes_.data(), sizes_.size()}; }
  std::span<const int64_t> sizes() const { return {sizes_.data(), sizes_.size()}; }

 private:
  const Dims* FindRun(int label) const;
  absl::Status BindSize(const Leaf& leaf, const Extent& extent, int64_t axis_number);
  absl::Status BindRun(const Leaf& leaf, const LeafAxis& axis, std::span<const int64_t> dims);

  absl::InlinedVector<int64_t, 6> sizes_;
  absl::InlinedVector<const Leaf*, 6> sources_;  // Who bound each label, for errors.
  std::vector<std::pair<int, Dims>> runs_;
};

}  // namespace lengthwise

#endif  // LENGTHWISE_CORE_ANNOTATION_BINDINGS_H_
