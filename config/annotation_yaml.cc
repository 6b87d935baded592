#include "config/annotation_yaml.h"

#include <string>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"

#include "core/annotation/dtype.h"
#include "core/base/status.h"

namespace lengthwise {
namespace {

absl::StatusOr<std::string> ReadShape(const Field& field) {
  if (field.is_scalar()) return field.text();
  ABSL_ASSIGN_OR_RETURN(const std::span<const Field> axes, field.Items());
  std::string text;
  for (const Field& axis : axes) {
    if (!axis.is_scalar() || axis.text().empty()) {
      return axis.Fault("each axis of a shape must be b, l_NAME, m_NAME, a whole number or ..");
    }
    absl::StrAppend(&text, text.empty() ? "" : ", ", axis.text());
  }
  return absl::StrCat("(", text, ")");
}

template <typename Parse>
auto ReadPair(const Field& field, const Parse& parse, std::string_view form)
    -> absl::StatusOr<std::array<typename decltype(field.As(parse))::value_type, 2>> {
  if (!field.is_list() || field.Items()->size() != 2) {
    return field.Fault(absl::StrCat(field.key(), " must be ", form));
  }
  ABSL_ASSIGN_OR_RETURN(const auto first, field.Items()->front().As(parse));
  ABSL_ASSIGN_OR_RETURN(const auto second, field.Items()->back().As(parse));
  return std::array{first, second};
}

absl::Status ReadRange(const Field& field, TensorSpec& tensor) {
  if (absl::EqualsIgnoreCase(field.text(), "any")) {
    if (!IsFloating(tensor.dtype)) tensor.range = DTypeLimits(tensor.dtype);
    return absl::OkStatus();
  }
  if (field.is_list() && field.Items()->size() == 2 &&
      absl::StartsWithIgnoreCase(field.Items()->back().text(), "l_")) {
    ABSL_ASSIGN_OR_RETURN(const Number low, field.Items()->front().As(ParseNumber));
    tensor.range = {.min = low, .max = DTypeLimits(tensor.dtype).max};
    tensor.below = field.Items()->back().text();
    return absl::OkStatus();
  }
  ABSL_ASSIGN_OR_RETURN(const auto bounds, ReadPair(field, ParseNumber, "[LOW, HIGH] or any"));
  tensor.range = {.min = bounds[0], .max = bounds[1]};
  return absl::OkStatus();
}

absl::Status ReadPadValues(const Field& field, size_t depth, PadValue& pad) {
  const bool fits = depth < pad.dims.size()
                        ? field.is_list() && std::ssize(*field.Items()) == pad.dims[depth]
                        : !field.is_list();
  if (!fits) return field.Fault("pad has lists of unequal size or depth");
  if (!field.is_list()) {
    ABSL_ASSIGN_OR_RETURN(pad.values.emplace_back(), field.As(ParseNumber));
    return absl::OkStatus();
  }
  const std::span<const Field> items = *field.Items();
  for (const Field& item : items) ABSL_RETURN_IF_ERROR(ReadPadValues(item, depth + 1, pad));
  return absl::OkStatus();
}

absl::StatusOr<PadValue> ReadPad(const Field& field) {
  PadValue pad{.values = {}};
  for (const Field* first = &field; first->is_list(); first = &first->Items()->front()) {
    pad.dims.push_back(std::ssize(*first->Items()));
    if (pad.dims.back() == 0) break;
  }
  ABSL_RETURN_IF_ERROR(ReadPadValues(field, 0, pad));
  return pad;
}

absl::StatusOr<DType> ReadDType(std::string_view text) {
  const absl::StatusOr<DType> dtype = ParseDType(text);
  return dtype.ok() ? dtype : Invalid("is an %s", dtype.status().message());
}

absl::Status ExpectTensorKeys(const Field& field) {
  std::vector<std::string_view> keys = {"name",    "wire_name", "dtype",  "shape", "range",
                                        "default", "pad",       "derive", "of"};
  // ReadDescription reads these.
  for (const std::string_view key : {"labels", "activation", "max_active"}) {
    if (field.key() == "outputs") {
      keys.push_back(key);
    } else if (const Field* entry = field.Find(key)) {
      return entry->Fault(absl::StrCat(key, " applies to outputs only; remove it"));
    }
  }
  return field.ExpectKeys(keys);
}

absl::StatusOr<TensorSpec> ReadTensor(const Field& field) {
  ABSL_RETURN_IF_ERROR(ExpectTensorKeys(field));
  TensorSpec tensor;
  ABSL_RETURN_IF_ERROR(field.Read("name", ParseText, tensor.name));
  ABSL_RETURN_IF_ERROR(field.Read("wire_name", ParseText, tensor.wire_name));
  ABSL_RETURN_IF_ERROR(field.Read("dtype", ReadDType, tensor.dtype));
  ABSL_RETURN_IF_ERROR(field.Read("default", ParseNumber, tensor.default_value));
  ABSL_RETURN_IF_ERROR(field.Read("of", ParseText, tensor.of));
  ABSL_RETURN_IF_ERROR(
      field.Read("derive",
                 OneOf<Derive>({"none", "mask", "positions", "lengths", "offsets", "batch_sizes",
                                "padding_mask", "additive_mask", "shared"}),
                 tensor.derive));
  const bool counts = tensor.derive == Derive::kShared ||
                      (tensor.derive >= Derive::kLengths && tensor.derive <= Derive::kBatchSizes);
  for (const std::string_view key : {"name", "dtype", "shape"}) {
    if (field.Find(key) != nullptr || (key == "shape" && counts)) continue;
    return field.Fault(absl::StrCat("this entry of ", field.key(), " needs a ", key));
  }
  if (const Field* shape = field.Find("shape")) {
    ABSL_ASSIGN_OR_RETURN(tensor.shape, ReadShape(*shape));
  }
  if (const Field* pad = field.Find("pad")) {
    ABSL_ASSIGN_OR_RETURN(tensor.pad, ReadPad(*pad));
  }
  if (const Field* range = field.Find("range")) ABSL_RETURN_IF_ERROR(ReadRange(*range, tensor));
  return tensor;
}

absl::StatusOr<std::vector<TensorSpec>> ReadTensors(const Field& root, std::string_view key) {
  const Field* const list = root.Find(key);
  if (list == nullptr) return root.Fault(absl::StrCat("needs a list of ", key));
  ABSL_ASSIGN_OR_RETURN(const std::span<const Field> items, list->Items());
  std::vector<TensorSpec> tensors;
  for (const Field& item : items) {
    ABSL_ASSIGN_OR_RETURN(tensors.emplace_back(), ReadTensor(item));
  }
  return tensors;
}

absl::StatusOr<WindowSpec> ReadWindow(const Field& field) {
  ABSL_RETURN_IF_ERROR(field.ExpectKeys({"overlap", "align", "max_total"}));
  WindowSpec window;
  ABSL_RETURN_IF_ERROR(field.Read("overlap", ParseInteger, window.overlap));
  ABSL_RETURN_IF_ERROR(field.Read("align", ParseInteger, window.align));
  ABSL_RETURN_IF_ERROR(field.Read("max_total", ParseInteger, window.max_total));
  return window;
}

absl::StatusOr<LengthSpec> ReadLength(const Field& field) {
  ABSL_RETURN_IF_ERROR(
      field.ExpectKeys({"max", "min", "side", "pad_to", "pad_multiple", "overflow", "keep_ends",
                        "window", "formula", "from_output", "multiple_of"}));
  LengthSpec length{.name = field.key()};
  ABSL_RETURN_IF_ERROR(field.Read("max", ParseInteger, length.max));
  ABSL_RETURN_IF_ERROR(field.Read("min", ParseInteger, length.min));
  ABSL_RETURN_IF_ERROR(field.Read("multiple_of", ParseInteger, length.multiple_of));
  // A LengthSpec cannot tell this `min` from one that was left out.
  if (const Field* min = field.Find("min"); min && length.min == 1 && length.multiple_of > 1) {
    return min->Fault(absl::StrCat("length ", length.name, ": min 1 is not a multiple of ",
                                   length.multiple_of, ", as multiple_of asks; use ",
                                   length.multiple_of));
  }
  ABSL_RETURN_IF_ERROR(field.Read("side", OneOf<Side>({"post", "pre"}), length.side));
  ABSL_RETURN_IF_ERROR(field.Read("pad_to", ParseInteger, length.pad_to));
  ABSL_RETURN_IF_ERROR(field.Read("pad_multiple", ParseInteger, length.pad_multiple));
  ABSL_RETURN_IF_ERROR(field.Read("overflow",
                                  OneOf<Overflow>({"reject", "keep_head", "keep_tail", "windows"}),
                                  length.overflow));
  ABSL_RETURN_IF_ERROR(field.Read("formula", ParseText, length.formula));
  ABSL_RETURN_IF_ERROR(field.Read("from_output", ParseText, length.from_output));
  if (const Field* ends = field.Find("keep_ends")) {
    ABSL_ASSIGN_OR_RETURN(const auto counts, ReadPair(*ends, ParseInteger, "[FIRST, LAST]"));
    length.keep_ends = {.first = counts[0], .last = counts[1]};
  }
  if (const Field* window = field.Find("window")) {
    ABSL_ASSIGN_OR_RETURN(length.window, ReadWindow(*window));
  }
  return length;
}

}  // namespace

absl::StatusOr<Annotation> ReadAnnotation(const Field& root) {
  AnnotationSpec spec;
  ABSL_ASSIGN_OR_RETURN(spec.inputs, ReadTensors(root, "inputs"));
  ABSL_ASSIGN_OR_RETURN(spec.outputs, ReadTensors(root, "outputs"));
  ABSL_RETURN_IF_ERROR(
      root.Read("layout", OneOf<Layout>({"padded", "packed", "packed_steps"}), spec.layout));
  if (const Field* lengths = root.Find("lengths")) {
    ABSL_ASSIGN_OR_RETURN(const std::span<const Field> entries, lengths->Entries());
    for (const Field& entry : entries) {
      ABSL_ASSIGN_OR_RETURN(spec.lengths.emplace_back(), ReadLength(entry));
    }
  }
  absl::StatusOr<Annotation> annotation = Annotation::Create(std::move(spec));
  if (!annotation.ok()) return root.Locate(annotation.status());
  return annotation;
}

}  // namespace lengthwise
