#include "client/workload.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <cstddef>
#include <map>
#include <optional>
#include <string>
#include <system_error>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/numbers.h"

#include "client/properties.h"
#include "core/annotation/dtype.h"
#include "core/base/status.h"

namespace lengthwise::client {
namespace {

// In the order of the enum.
constexpr auto kWorkloadNames = std::to_array<std::string_view>({"text", "skewed", "uniform"});

constexpr int64_t kShortest = 4;
constexpr int64_t kLongest = 512;
constexpr int64_t kMaxTensorBytes = int64_t{1} << 30;

// How to make one input.
struct InputRecipe {
  std::string name;
  DType dtype = DType::kFloat32;
  Shape shape;           // Without the batch axis.
  bool per_row = false;  // Whether it had one.
  Range values;
  std::string below;  // The length that its values stay below, if any.
};

struct LengthRecipe {
  Range accepted;
  int64_t multiple_of = 1;
};

struct Recipe {
  std::vector<InputRecipe> inputs;
  std::map<std::string, LengthRecipe> lengths;
};

int64_t Between(int64_t least, int64_t most, Random& random) {
  return least + static_cast<int64_t>(random.UpTo(most - least));
}

bool ReadNumber(std::string_view text, Number& number) {
  const char* last = text.data() + text.size();
  const auto [stop, error] = std::from_chars(std::to_address(text.begin()), last, number);
  return error == std::errc() && stop == last;
}

absl::StatusOr<Range> ParseRange(std::string_view text) {
  const size_t dots = text.find("..");
  Range range;
  if (dots != std::string_view::npos && ReadNumber(text.substr(0, dots), range.min) &&
      ReadNumber(text.substr(dots + 2), range.max) && range.min <= range.max) {
    return range;
  }
  return Invalid("the server gives the range %s, which is not MIN..MAX", Quote(text));
}

// The finite bounds to draw from. Where the model sets none they are small, which suits most.
absl::StatusOr<Range> FindValues(const ModelInfo& model, const TensorInfo& input) {
  const std::optional<std::string_view> text = FindProperty(model, "input.", input.name, ".range");
  const Range usual{.min = IsFloating(input.dtype) ? -1.0L : 0.0L, .max = 1};
  if (!text || text == "any") return usual;
  ABSL_ASSIGN_OR_RETURN(Range range, ParseRange(*text));
  if (std::isinf(range.min)) range.min = std::min(usual.min, range.max - 1);
  if (std::isinf(range.max)) range.max = std::max(usual.max, range.min + 1);
  if (!IsFloating(input.dtype)) range = {.min = std::ceil(range.min), .max = std::floor(range.max)};
  const Range limits = DTypeLimits(input.dtype);
  range = {.min = std::max(range.min, limits.min), .max = std::min(range.max, limits.max)};
  if (range.min <= range.max) return range;
  return Invalid("the range %s holds no %s", Quote(*text), DTypeName(input.dtype));
}

absl::StatusOr<Range> FindLengths(const ModelInfo& model, const std::string& label) {
  const std::optional<std::string_view> text = FindProperty(model, "length.", label);
  if (!text) return Range{.min = kShortest, .max = kLongest};
  ABSL_ASSIGN_OR_RETURN(const Range range, ParseRange(*text));
  if (range.max >= 0 && range.min <= kMaxTensorBytes) return range;
  return Invalid("no length in %s can be sent", Quote(*text));
}

absl::Status AddLength(const ModelInfo& model, const std::string& label, Recipe& recipe) {
  LengthRecipe& length = recipe.lengths[label];
  ABSL_ASSIGN_OR_RETURN(length.accepted, FindLengths(model, label));
  const std::string_view step = FindProperty(model, "length.", label, ".multiple_of").value_or("1");
  if (absl::SimpleAtoi(step, &length.multiple_of) && length.multiple_of >= 1)
    return absl::OkStatus();
  return Invalid("the server asks for multiples of %s, which is not a count", Quote(step));
}

absl::Status AddInput(const ModelInfo& model, const TensorInfo& info, Recipe& recipe) {
  const std::optional<std::string_view> text = FindProperty(model, "input.", info.name, ".shape");
  if (!text) return Invalid("the server gives no annotated shape");
  InputRecipe input{.name = info.name, .dtype = info.dtype};
  ABSL_ASSIGN_OR_RETURN(input.shape, ParseShape(*text));
  ABSL_ASSIGN_OR_RETURN(input.values, FindValues(model, info));
  input.below = FindProperty(model, "input.", info.name, ".below").value_or("");
  if (!input.below.empty()) ABSL_RETURN_IF_ERROR(AddLength(model, input.below, recipe));
  input.per_row = std::erase_if(input.shape, [](const Axis& axis) {
                    return axis.kind == Axis::Kind::kBatch;
                  }) > 0;
  for (const Axis& axis : input.shape) {
    if (axis.kind == Axis::Kind::kLength) {
      ABSL_RETURN_IF_ERROR(AddLength(model, axis.label, recipe));
    } else if (axis.kind != Axis::Kind::kFixed) {
      return Invalid("no workload says what size %s has", Quote(axis.label));
    }
  }
  recipe.inputs.push_back(std::move(input));
  return absl::OkStatus();
}

absl::StatusOr<Recipe> MakeRecipe(const ModelInfo& model) {
  Recipe recipe;
  for (const TensorInfo& input : model.inputs) {
    if (IsOptional(model, input)) continue;
    const absl::Status status = AddInput(model, input, recipe);
    if (!status.ok()) {
      return Invalid("cannot generate input %s: %s; send your own requests with --requests FILE",
                     Quote(input.name), status.message());
    }
  }
  return recipe;
}

// The legal length that is nearest to `drawn`. The server's bounds are multiples themselves.
int64_t NearestLegal(const LengthRecipe& length, int64_t drawn) {
  const int64_t step = length.multiple_of;
  const int64_t rounded = (drawn + step / 2) / step * step;
  return static_cast<int64_t>(
      std::clamp<Number>(rounded, length.accepted.min, length.accepted.max));
}

// `input` for an item of `lengths`. What requests share has to suit the shortest of them.
InputRecipe ForItem(InputRecipe input, const Recipe& recipe,
                    const std::map<std::string, int64_t>& lengths) {
  if (input.below.empty()) return input;
  const Number size =
      input.per_row ? lengths.at(input.below) : recipe.lengths.at(input.below).accepted.min;
  input.values.max = std::clamp(size - 1, input.values.min, input.values.max);
  return input;
}

void DrawElement(const InputRecipe& input, Random& random, std::byte* element) {
  const auto [min, max] = input.values;
  if (!IsFloating(input.dtype)) {
    Store(input.dtype, min + random.UpTo(static_cast<uint64_t>(max - min)), element);
    return;
  }
  Store(input.dtype, min + (max - min) * random.Fraction(), element);
  // Rounding can carry a value just past a bound, and the server would refuse the request.
  const Number stored = Load(input.dtype, element);
  if (stored < min || stored > max) Store(input.dtype, (min + max) / 2, element);
}

absl::StatusOr<HostTensor> DrawTensor(const InputRecipe& input,
                                      const std::map<std::string, int64_t>& lengths,
                                      Random& random) {
  HostTensor tensor{.dtype = input.dtype};
  for (const Axis& axis : input.shape) {
    tensor.dims.push_back(axis.kind == Axis::Kind::kFixed ? axis.size : lengths.at(axis.label));
  }
  const int64_t width = DTypeBytes(input.dtype);
  const std::optional<int64_t> count = CountElements(tensor.dims);
  if (!count || *count > kMaxTensorBytes / width) {
    return Invalid("input %s would exceed 1 GiB at shape %s; send your own with --requests FILE",
                   Quote(input.name), FormatDims(tensor.dims));
  }
  tensor.bytes.resize(*count * width);
  auto* elements = reinterpret_cast<std::byte*>(tensor.bytes.data());
  for (int64_t i = 0; i < *count; ++i) DrawElement(input, random, elements + i * width);
  return tensor;
}

}  // namespace

absl::StatusOr<Workload> ParseWorkload(std::string_view name) {
  const auto* found = std::ranges::find(kWorkloadNames, name);
  if (found != kWorkloadNames.end()) return static_cast<Workload>(found - kWorkloadNames.begin());
  return Invalid("unknown workload %s; %s", Quote(name), Suggest(name, kWorkloadNames));
}

int64_t DrawLength(Workload workload, Random& random) {
  switch (workload) {
    case Workload::kText:
      return std::clamp<int64_t>(std::llround(48 * std::exp(0.9 * random.Normal())), kShortest,
                                 kLongest);
    case Workload::kSkewed:
      return random.Fraction() < 0.95 ? Between(kShortest, 10, random)
                                      : Between(448, kLongest, random);
    case Workload::kUniform:
      break;
  }
  return Between(kShortest, kLongest, random);
}

absl::StatusOr<std::vector<NamedTensors>> GenerateInputs(const ModelInfo& model,
                                                         const WorkloadOptions& options) {
  ABSL_ASSIGN_OR_RETURN(const Recipe recipe, MakeRecipe(model));
  Random for_lengths(options.seed, Random::Purpose::kLengths);
  Random for_values(options.seed, Random::Purpose::kValues);
  std::vector<NamedTensors> requests;
  int64_t bytes = 0;
  while (std::ssize(requests) < options.count && bytes < options.max_bytes) {
    std::map<std::string, int64_t> lengths;
    for (const auto& [label, length] : recipe.lengths) {
      lengths[label] = NearestLegal(length, DrawLength(options.workload, for_lengths));
    }
    NamedTensors& request = requests.emplace_back();
    for (const InputRecipe& input : recipe.inputs) {
      // Requests share a batch only if they agree on the inputs that have no batch axis.
      std::optional<Random> repeated;
      if (!input.per_row) repeated.emplace(options.seed, Random::Purpose::kValues);
      ABSL_ASSIGN_OR_RETURN(
          request[input.name],
          DrawTensor(ForItem(input, recipe, lengths), lengths, repeated ? *repeated : for_values));
      bytes += std::ssize(request[input.name].bytes);
    }
  }
  return requests;
}

}  // namespace lengthwise::client
