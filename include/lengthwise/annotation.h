// Annotations: what a module takes and returns, and which axes vary from item to item.
#ifndef LENGTHWISE_ANNOTATION_H_
#define LENGTHWISE_ANNOTATION_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/status/statusor.h"

namespace lengthwise {

enum class DType : uint8_t {
  kBool,
  kUint8,
  kUint16,
  kUint32,
  kUint64,
  kInt8,
  kInt16,
  kInt32,
  kInt64,
  kFloat16,
  kBfloat16,
  kFloat32,
  kFloat64,
};

// Holds every value of every DType exactly, which neither double nor int64_t does.
using Number = long double;

// The sizes of a tensor's axes.
using Dims = absl::InlinedVector<int64_t, 4>;

// One item's size along each length label, in an order that the context gives.
using Lengths = absl::InlinedVector<int64_t, 2>;

// A dense, row-major tensor that owns its bytes and needs no LibTorch.
struct HostTensor {
  DType dtype = DType::kFloat32;
  Dims dims;
  std::string bytes;
};

struct Axis {
  enum class Kind : uint8_t {
    kBatch,   // `b`
    kLength,  // `l_x`: differs per item; padded, then cut back.
    kModel,   // `m_x`: never padded, so a batch's items agree on it.
    kFixed,   // An integer.
    kAny,     // `..` or `.name.`: any number of axes, none of them padded.
  };

  Kind kind = Kind::kFixed;
  std::string label;  // As written, such as "l_tok" or "384".
  int64_t size = 0;   // For kFixed.

  bool operator==(const Axis&) const = default;
};

using Shape = std::vector<Axis>;

// Reads "(b, l_tok, 384)". Brackets are optional, and `B`, `L_x` and `M_x` mean `b`, `l_x`, `m_x`.
absl::StatusOr<Shape> ParseShape(std::string_view text);
std::string FormatShape(const Shape& shape);

// Inputs that Lengthwise makes for the module.
enum class Derive : uint8_t {
  kNone,
  kMask,          // 1 where every length axis of its shape is real.
  kPositions,     // 0, 1, ... over the real cells of its one length axis.
  kLengths,       // Each row's length along `of`.
  kOffsets,       // Running totals of those lengths: one more entry than rows.
  kBatchSizes,    // The rows still alive at each step along `of`.
  kPaddingMask,   // The opposite of kMask: 1 on padding, and 0 on real cells.
  kAdditiveMask,  // -infinity on padding, and 0 on real cells.
  kShared,        // How many of each packed row's first cells may be taken from the row before it.
};

// Inclusive bounds.
struct Range {
  Number min = 0;
  Number max = 0;
};

// A scalar, or row-major values shaped like a tensor's integer axes.
struct PadValue {
  Dims dims;
  std::vector<Number> values = {0};
};

struct TensorSpec {
  std::string name;  // Dots nest: "protein.rotation" is a leaf of the dict `protein`.
  DType dtype = DType::kFloat32;
  std::string shape;      // See ParseShape.
  std::string wire_name;  // What callers say. Empty means `name`.

  // The rest applies to inputs only.
  std::optional<Range> range;           // Checked before a request is queued.
  std::optional<Number> default_value;  // Makes the input optional.
  std::optional<PadValue> pad;          // Unset pads with zeros.
  Derive derive = Derive::kNone;
  std::string of;     // The length that kLengths, kOffsets, kBatchSizes and kShared count.
  std::string below;  // With `range`: a length that each item's indices must also stay below.
};

enum class Side : uint8_t { kPost, kPre };

// What becomes of an input longer than its `max`.
enum class Overflow : uint8_t { kReject, kKeepHead, kKeepTail, kWindows };

// Cells that survive a cut at both ends, such as a tokenizer's markers.
struct KeepEnds {
  int64_t first = 0;
  int64_t last = 0;
};

struct WindowSpec {
  int64_t overlap = 0;    // The least that neighbouring windows share.
  int64_t align = 1;      // Windows start at multiples of this: the model's stride.
  int64_t max_total = 0;  // The longest input that is accepted.
};

struct LengthSpec {
  std::string name;  // "l_tok"

  // For a length that some input has.
  int64_t min = 1;
  std::optional<int64_t> max;  // A served model needs it.
  Side side = Side::kPost;     // Where the padding goes.
  std::optional<int64_t> pad_to;
  std::optional<int64_t> pad_multiple;
  Overflow overflow = Overflow::kReject;
  std::optional<KeepEnds> keep_ends;
  std::optional<WindowSpec> window;

  // For a length that only outputs have: exactly one of these.
  std::string formula;      // "(l_wave - 400) // 320 + 1"
  std::string from_output;  // An integer output of shape (b).

  // For a length that some input has: the module takes only multiples of this. A `min` that is left
  // at 1 means the first of them.
  int64_t multiple_of = 1;
};

// How rows reach the module. Shapes are written as the caller sees them in every layout.
enum class Layout : uint8_t {
  kPadded,
  kPacked,       // Rows joined end to end: (b, l_x, ...) arrives as (total, ...).
  kPackedSteps,  // The same, step by step with the longest row first, as in a PackedSequence.
};

struct AnnotationSpec {
  std::vector<TensorSpec> inputs;   // In the order that the module takes them.
  std::vector<TensorSpec> outputs;  // In the order that it returns them.
  std::vector<LengthSpec> lengths;  // A length that is not listed gets the defaults.
  Layout layout = Layout::kPadded;
};

struct Signature;

// An AnnotationSpec that has been found consistent. Immutable, and cheap to copy.
class Annotation {
 public:
  // InvalidArgument, naming the tensor or length and the fix, if `spec` cannot hold.
  static absl::StatusOr<Annotation> Create(AnnotationSpec spec);

  const AnnotationSpec& spec() const;

  // The parsed form. For Lengthwise's own use: its header is not installed.
  const Signature& signature() const { return *signature_; }

 private:
  explicit Annotation(std::shared_ptr<const Signature> signature);

  std::shared_ptr<const Signature> signature_;
};

}  // namespace lengthwise

#endif  // LENGTHWISE_ANNOTATION_H_
