// The input is an annotation as a program would build it, with no YAML to get through first. Each
// line is one entry, with fields between bars; a missing field keeps its default.
//   i|NAME|DTYPE|SHAPE|DERIVE|OF|DEFAULT|PAD|LOW|HIGH|BELOW    an input; DERIVE is a number
//   o|NAME|DTYPE|SHAPE                                    an output
//   l|NAME|MIN|MAX|SIDE|PAD_TO|MULTIPLE|OVERFLOW|A|B|C|STEP    A B: keep_ends. A B C: a window
//   n|NAME|FORMULA|FROM_OUTPUT                            a length that only outputs have
//   p|LAYOUT
#include <cstdint>
#include <optional>
#include <string>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"

#include "core/annotation/dtype.h"
#include "core/annotation/signature.h"
#include "tests/fuzz/input.h"
#include "tests/fuzz/round_trip.h"

namespace lengthwise::fuzz {
namespace {

class Fields {
 public:
  explicit Fields(std::string_view line) : rest_(line) {}

  std::string Text() {
    const std::pair<std::string_view, std::string_view> parts =
        absl::StrSplit(rest_, absl::MaxSplits('|', 1));
    rest_ = parts.second;
    return std::string(parts.first);
  }

  std::optional<int64_t> Integer() {
    int64_t value = 0;
    return absl::SimpleAtoi(Text(), &value) ? std::optional(value) : std::nullopt;
  }

  std::optional<Number> Real() {
    double value = 0;
    return absl::SimpleAtod(Text(), &value) ? std::optional<Number>(value) : std::nullopt;
  }

  template <typename Enum>
  Enum UpTo(Enum last) {
    return static_cast<Enum>(static_cast<uint64_t>(Integer().value_or(0)) %
                             (static_cast<uint64_t>(last) + 1));
  }

 private:
  std::string_view rest_;
};

void CheckShape(std::string_view text) {
  const absl::StatusOr<Shape> shape = ParseShape(text);
  if (!shape.ok()) return CheckRefusal(shape.status());
  ABSL_CHECK(ParseShape(FormatShape(*shape)) == shape) << FormatShape(*shape);
}

TensorSpec ReadTensor(Fields& fields) {
  TensorSpec tensor{.name = fields.Text(),
                    .dtype = ParseDType(fields.Text()).value_or(DType::kFloat32),
                    .shape = fields.Text()};
  CheckShape(tensor.shape);
  tensor.derive = fields.UpTo(Derive::kShared);
  tensor.of = fields.Text();
  tensor.default_value = fields.Real();
  if (const std::optional<Number> pad = fields.Real()) tensor.pad = PadValue{.values = {*pad}};
  if (const std::optional<Number> low = fields.Real()) {
    tensor.range = {.min = *low, .max = fields.Real().value_or(*low)};
  }
  tensor.below = fields.Text();
  return tensor;
}

LengthSpec ReadLength(Fields& fields) {
  LengthSpec length{.name = fields.Text(),
                    .min = fields.Integer().value_or(1),
                    .max = fields.Integer(),
                    .side = fields.UpTo(Side::kPre),
                    .pad_to = fields.Integer(),
                    .pad_multiple = fields.Integer(),
                    .overflow = fields.UpTo(Overflow::kWindows)};
  const std::optional<int64_t> first = fields.Integer();
  const int64_t second = fields.Integer().value_or(0);
  const std::optional<int64_t> third = fields.Integer();
  if (first && third) length.window = {.overlap = *first, .align = second, .max_total = *third};
  if (first && !third) length.keep_ends = {.first = *first, .last = second};
  length.multiple_of = fields.Integer().value_or(1);
  return length;
}

void Fuzz(std::string_view text) {
  AnnotationSpec spec;
  for (const std::string_view line : absl::StrSplit(text, '\n')) {
    Fields fields(line);
    const std::string kind = fields.Text();
    if (kind == "i") spec.inputs.push_back(ReadTensor(fields));
    if (kind == "o") spec.outputs.push_back(ReadTensor(fields));
    if (kind == "l") spec.lengths.push_back(ReadLength(fields));
    if (kind == "p") spec.layout = fields.UpTo(Layout::kPackedSteps);
    if (kind == "n") {
      spec.lengths.push_back(
          {.name = fields.Text(), .formula = fields.Text(), .from_output = fields.Text()});
    }
  }
  const absl::StatusOr<Annotation> annotation = Annotation::Create(std::move(spec));
  if (!annotation.ok()) return CheckRefusal(annotation.status());
  ABSL_CHECK_OK(Annotation::Create(annotation->spec()));
  TryOut(annotation->signature(), SeedOf(text));
}

}  // namespace
}  // namespace lengthwise::fuzz

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  lengthwise::fuzz::Fuzz(lengthwise::fuzz::AsText(data, size));
  return 0;
}
