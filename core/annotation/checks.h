// What must be true of an annotation. Each error blames its entry (spec_error.h).
#ifndef LENGTHWISE_CORE_ANNOTATION_CHECKS_H_
#define LENGTHWISE_CORE_ANNOTATION_CHECKS_H_

#include "absl/status/status.h"

#include "core/annotation/signature.h"

namespace lengthwise {

// Signature::Create runs these two.
absl::Status CheckLeaves(const Signature& signature);
absl::Status CheckLengths(const Signature& signature);

// Whether `value` can pad a tensor of this type and shape.
absl::Status CheckPadValue(const PadValue& value, DType dtype, const Shape& shape);

// What a model needs on top before it takes input from strangers: a `max` for every length, and a
// `range` for every integer input.
absl::Status CheckServable(const Signature& signature);

}  // namespace lengthwise

#endif  // LENGTHWISE_CORE_ANNOTATION_CHECKS_H_
