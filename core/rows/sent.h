// What a caller sent, compared with the annotation's names, types and shapes.
#ifndef LENGTHWISE_CORE_ROWS_SENT_H_
#define LENGTHWISE_CORE_ROWS_SENT_H_

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "absl/container/inlined_vector.h"
#include "absl/status/statusor.h"

#include "core/annotation/bindings.h"
#include "core/annotation/signature.h"
#include "core/rows/view.h"

namespace lengthwise {

// A tensor as it came, trusted in nothing.
struct SentTensor {
  std::string_view name;  // The wire name.
  DType dtype = DType::kFloat32;
  Dims dims;
  std::string_view bytes;
};

// One input of a request that fits.
struct SentInput {
  View view;  // With a leading batch axis if the input has `b`, even where the caller left it out.
  Form form;  // Of one item.
};

// Whether tensors may have a leading batch axis, as on the wire, or are known to be one item.
enum class BatchAxis : uint8_t { kOptional, kAbsent };

struct Sent {
  // InvalidArgument, naming the tensor, what is allowed and what came.
  static absl::StatusOr<Sent> Match(const Signature& signature, std::span<const SentTensor> tensors,
                                    BatchAxis batch_axis);

  // One item whose types are right, and whose cells may lie anywhere. `cells` has an entry for each
  // input, which is unset if that is derived or takes its default.
  static absl::StatusOr<Sent> OfCells(const Signature& signature,
                                      std::span<const std::optional<View>> cells);

  // One for each of the signature's inputs. Defaults are filled in; derived inputs are unset,
  // except for masks that the caller sent.
  absl::InlinedVector<std::optional<SentInput>, 3> inputs;
  Bindings bindings;
  int64_t items = 1;
  bool has_batch_axis = false;
};

// How many items lie along the batch axis of `tensors`. 1 if they have none, or Match would refuse
// their names or their first axes.
int64_t CountItems(const Signature& signature, std::span<const SentTensor> tensors);

// Leaves `tensors` with only some `items`. Requires that CountItems is above 1.
void NarrowToItems(const Signature& signature, Interval items, std::span<SentTensor> tensors);

// The input or output that callers know as `wire_name`, or an error that suggests the right name.
absl::StatusOr<const Leaf*> FindByWireName(std::span<const Leaf> leaves,
                                           std::string_view wire_name);

}  // namespace lengthwise

#endif  // LENGTHWISE_CORE_ROWS_SENT_H_
