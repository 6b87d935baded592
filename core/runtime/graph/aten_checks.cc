// What ATen leaves unchecked in the operators that a graph may call. Without these, it crashes,
// gives uninitialized memory, or writes to a weight. tests/fuzz/mutating.py looks for more.
#include <ATen/ScalarOps.h>
#include <ATen/native/TypeProperties.h>

#include <algorithm>
#include <array>
#include <utility>

#include "core/runtime/graph/operators.h"

namespace lengthwise::graph {
namespace {

using c10::IValue;
using Arguments = std::span<IValue>;

// Far from where ATen's arithmetic on a window would overflow.
constexpr int64_t kLargestWindow = int64_t{1} << 24;
constexpr int64_t kMostPieces = int64_t{1} << 20;

void CheckSizes(const IValue& sizes) { RequireRoom(sizes.toDimVector()); }

void CheckWindow(const IValue& amounts) {
  for (const int64_t amount : amounts.toDimVector()) {
    TORCH_CHECK(amount >= -kLargestWindow && amount <= kLargestWindow,
                "no size, step or padding of a window can be over ", kLargestWindow);
  }
}

void CheckDivisor(const IValue& divisor) {
  TORCH_CHECK(divisor.toInt() > 0, "`divisor_override` must be above 0");
}

void CheckSamplingMode(const IValue& mode) {
  TORCH_CHECK(mode.toInt() >= 0 && mode.toInt() <= 2, "a mode of sampling must be 0, 1 or 2");
}

// The pieces take memory that no allocator of tensors sees.
void RequireFewPieces(int64_t pieces) {
  TORCH_CHECK(pieces <= kMostPieces, "would have over ", kMostPieces, " results");
}

void CheckUnbind(Arguments given) { RequireFewPieces(given[0].toTensor().size(given[1].toInt())); }

void CheckSplit(Arguments given) {
  if (!given[1].isInt()) return;
  RequireFewPieces(given[0].toTensor().size(given[2].toInt()) /
                   std::max<int64_t>(given[1].toInt(), 1));
}

void CheckSections(Arguments given) {
  if (!given[1].isTensor()) return RequireFewPieces(given[1].isInt() ? given[1].toInt() : 0);
  const at::Tensor& cuts = given[1].toTensor();
  RequireFewPieces(cuts.dim() == 0 ? cuts.item<int64_t>() : cuts.numel());
}

void CheckStatistics(Arguments given) {
  TORCH_CHECK(!given[5].toBool() || (given[3].isNone() && given[4].isNone()),
              "would write to its running statistics, as in training");
}

void CheckBags(Arguments given) {
  const at::Tensor& table = given[0].toTensor();
  const at::Tensor& ids = given[1].toTensor();
  const at::Tensor& starts = given[2].toTensor();
  const int64_t mode = given[4].toInt();
  const int64_t spare_offsets = given[7].toBool();
  TORCH_CHECK(table.dim() == 2 && ids.dim() == 1 && starts.dim() == 1 &&
                  starts.numel() > spare_offsets && mode >= 0 && mode <= 2,
              "needs a table, vectors of indices and of offsets, and a mode from 0 to 2");
  if (!ids.is_cpu()) return;
  TORCH_CHECK(ids.ge(0).logical_and(ids.lt(table.size(0))).all().item<bool>(),
              "index out of range in a table of ", table.size(0));
  const int64_t last = starts[-1].item<int64_t>();
  TORCH_CHECK(starts[0].item<int64_t>() == 0 && last <= ids.numel() &&
                  starts.slice(0, 1).ge(starts.slice(0, 0, -1)).all().item<bool>(),
              "offsets must rise from 0 to at most the number of indices");
}

void CheckAttention(Arguments given) {
  const at::Tensor& key = given[1].toTensor();
  const at::Tensor& value = given[2].toTensor();
  const auto has_heads = [](const at::Tensor& x) { return x.dim() < 3 || x.size(-3) > 0; };
  TORCH_CHECK(key.size(-2) == value.size(-2) &&
                  (!given[7].toBool() || (has_heads(key) && has_heads(value))),
              "keys of ", key.sizes(), " do not fit values of ", value.sizes());
}

// The processor traps if the least integer of a type is divided by -1.
void RequireNoLeastInteger(const IValue& dividend, const IValue& divisor) {
  const at::Tensor& x = dividend.toTensor();
  const c10::ScalarType type = at::native::result_type(
      std::array{x, divisor.isTensor() ? divisor.toTensor()
                                       : at::native::wrapped_scalar_tensor(divisor.toScalar())});
  if (!x.is_cpu() || (type != c10::kInt && type != c10::kLong)) return;
  TORCH_CHECK(!x.to(type).eq(type == c10::kInt ? INT32_MIN : INT64_MIN).any().item<bool>(),
              "cannot divide the least integer of its type");
}

void CheckDivision(Arguments given) {
  if (given.size() > 2 && given[2].isString() && given[2].toStringRef() == "trunc")
    RequireNoLeastInteger(given[0], given[1]);
}

void CheckMultiple(Arguments given) {
  RequireNoLeastInteger(given[0], given[1]);
  RequireNoLeastInteger(given[1], given[0]);
}

void CheckFinite(Arguments given) {
  TORCH_CHECK(given[0].toTensor().isfinite().all().item<bool>(), "its input must be finite");
}

// It gives uninitialized memory if a stride is less than a line, even that of a lone line.
void MakeDense(Arguments given) {
  for (IValue& matrix : given.first(2)) {
    const at::Tensor& x = matrix.toTensor();
    if (!x.is_non_overlapping_and_dense() || x.size(0) == 1 || x.size(1) == 1)
      matrix = x.clone(c10::MemoryFormat::Contiguous);
  }
}

void CheckPadding(Arguments given) {
  const auto crops = [](int64_t amount) { return amount < 0; };
  TORCH_CHECK(
      given[2].toStringRef() != "circular" || std::ranges::none_of(given[1].toDimVector(), crops),
      "circular padding cannot be negative");
}

template <typename Check, size_t kCount>
Check CheckIn(const std::array<std::pair<std::string_view, Check>, kCount>& checks,
              std::string_view name) {
  const auto found = std::ranges::find(checks, name, &std::pair<std::string_view, Check>::first);
  return found == checks.end() ? nullptr : found->second;
}

}  // namespace

ArgumentCheck CheckOfArgument(std::string_view op, const c10::Argument& argument) {
  static constexpr auto kOfLists = std::to_array<std::pair<std::string_view, ArgumentCheck>>({
      {"size", CheckSizes},
      {"output_size", CheckSizes},
      {"repeats", CheckSizes},
      {"kernel_size", CheckWindow},
      {"stride", CheckWindow},
      {"dilation", CheckWindow},
      {"padding", CheckWindow},
      {"output_padding", CheckWindow},
  });
  static constexpr auto kOfNumbers = std::to_array<std::pair<std::string_view, ArgumentCheck>>({
      {"divisor_override", CheckDivisor},
      {"interpolation_mode", CheckSamplingMode},
      {"padding_mode", CheckSamplingMode},
  });
  if (op.starts_with("aten::as_strided") && argument.name() == "stride") return nullptr;
  return argument.type()->kind() == c10::TypeKind::ListType ? CheckIn(kOfLists, argument.name())
                                                            : CheckIn(kOfNumbers, argument.name());
}

CallCheck CheckOfCall(std::string_view op) {
  static constexpr auto kOfCalls = std::to_array<std::pair<std::string_view, CallCheck>>({
      {"aten::unbind", CheckUnbind},
      {"aten::split", CheckSplit},
      {"aten::chunk", CheckSections},
      {"aten::tensor_split", CheckSections},
      {"aten::batch_norm", CheckStatistics},
      {"aten::instance_norm", CheckStatistics},
      {"aten::embedding_bag", CheckBags},
      {"aten::scaled_dot_product_attention", CheckAttention},
      {"aten::_int_mm", MakeDense},
      {"aten::pad", CheckPadding},
      {"aten::div", CheckDivision},
      {"aten::lcm", CheckMultiple},
      {"aten::linalg_eigvals", CheckFinite},
      {"aten::_linalg_eigvals", CheckFinite},
  });
  return CheckIn(kOfCalls, op);
}

}  // namespace lengthwise::graph
