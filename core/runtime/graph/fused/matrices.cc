#include "core/runtime/graph/fused/matrices.h"

#include <ATen/ops/stack.h>

#include "absl/strings/str_cat.h"

#include "core/runtime/graph/fused/support.h"

namespace lengthwise::graph {
namespace {

using kernels::BalancedMatrix;
using kernels::MatrixLayout;
using kernels::Precision;

// In a smaller layer, scaling the rows or transforming the squares takes as long as it saves.
constexpr int64_t kFewestForInt16 = 48;
constexpr int64_t kFewestInputsForPairs = 96;
constexpr int64_t kFewestOutputsForPairs = 192;
constexpr int64_t kFewestForWinograd = 24;

Precision PrecisionOf(c10::ScalarType type) {
  if (type == c10::kChar) return Precision::kInt8;
  if (type == c10::kBFloat16) return Precision::kBfloat16;
  TORCH_CHECK(type == c10::kFloat || type == c10::kHalf, "`weight` cannot be of the type ", type);
  return Precision::kFloat32;
}

// What a weight of `type` is better multiplied in, if it can be balanced.
std::optional<Precision> BalancedPrecision(const Target& target, c10::ScalarType type,
                                           const MatrixLayout& layout) {
  if (type == c10::kHalf && target.uses_int16 &&
      std::min(layout.inputs, layout.outputs) >= kFewestForInt16)
    return Precision::kInt16;
  if (layout.precision == Precision::kFloat32 && target.allows_pairs && kernels::PairsProducts() &&
      layout.inputs >= kFewestInputsForPairs && layout.outputs >= kFewestOutputsForPairs)
    return Precision::kFloat32;
  return std::nullopt;
}

// Leaves `matrices` as they are unless every group of `plain` can be balanced.
void Balance(Matrices& matrices, const at::Tensor& plain, Precision precision) {
  const MatrixLayout layout(precision, plain.size(1), plain.size(2), kernels::PairsProducts());
  std::vector<BalancedMatrix> balanced;
  for (int64_t group = 0; group < matrices.groups; ++group) {
    std::optional<BalancedMatrix> matrix = BalancedMatrix::Of(layout, FloatsOf(plain[group]));
    if (!matrix) return;
    balanced.push_back(*std::move(matrix));
  }
  matrices.layout = layout;
  matrices.balanced = std::move(balanced);
}

// `plain` is [groups, outputs, inputs], and was made from `stored`.
Matrices LayOut(const Target& target, const at::Tensor& stored, at::Tensor plain) {
  const Precision precision = PrecisionOf(stored.scalar_type());
  plain = precision == Precision::kFloat32 ? Dense(plain) : plain.contiguous();
  Matrices matrices{.shape = stored.sizes().vec(),
                    .groups = plain.size(0),
                    .layout = {precision, plain.size(1), plain.size(2)}};
  if (const auto better = BalancedPrecision(target, stored.scalar_type(), matrices.layout))
    Balance(matrices, plain, *better);
  const int64_t size = matrices.layout.words();
  RequireRoom({matrices.groups, size, sizeof(kernels::Word)});
  matrices.memory = target.weights.arena().Allocate(matrices.groups * size);
  auto* words = static_cast<kernels::Word*>(matrices.memory.data_ptr());
  for (int64_t group = 0; group < matrices.groups; ++group, words += size) {
    if (matrices.balanced.empty()) {
      matrices.layout.LayOut(plain[group].const_data_ptr(), words);
    } else {
      matrices.balanced[group].LayOut(FloatsOf(plain[group]), words);
    }
  }
  if (precision == Precision::kInt8) matrices.sums = plain.sum(2, false, c10::kInt);
  return matrices;
}

// From three taps along `axis` to four points, along a new first axis.
at::Tensor Transformed(const at::Tensor& taps, int64_t axis) {
  const std::vector<at::Tensor> g = taps.unbind(axis);
  const at::Tensor ends = g[0] + g[2];
  return at::stack({g[0], (ends + g[1]) / 2, (ends - g[1]) / 2, g[2]});
}

}  // namespace

std::shared_ptr<const Matrices> Matrices::Of(const Target& target, const std::string& name,
                                             std::optional<int64_t> groups) {
  return target.weights.Shared<Matrices>(absl::StrCat(groups.value_or(0), " ", name), [&] {
    const at::Tensor stored = target.weights.Stored(name);
    TORCH_CHECK(stored.numel() > 0 && (groups ? stored.dim() >= 2 && stored.size(0) % *groups == 0
                                              : stored.dim() == 3),
                "`weight` cannot have the shape ", stored.sizes());
    return LayOut(target, stored,
                  groups ? InKernelOrder(stored).unflatten(0, {*groups, -1}) : stored);
  });
}

std::shared_ptr<const Matrices> Matrices::PointsOf(const Target& target, const std::string& name,
                                                   const at::Tensor& stored) {
  // Transformed, numbers of 8 bits would lose too many of them.
  const bool fits = stored.dim() == 4 && stored.size(2) == 3 && stored.size(3) == 3 &&
                    std::min(stored.size(0), stored.size(1)) >= kFewestForWinograd &&
                    PrecisionOf(stored.scalar_type()) == Precision::kFloat32;
  if (!fits) return nullptr;
  return target.weights.Shared<Matrices>("points " + name, [&] {
    return LayOut(target, stored, Transformed(Transformed(Dense(stored), 3), 3).flatten(0, 1));
  });
}

kernels::Weights Matrices::ForGroup(int64_t group) const {
  const kernels::Weights weights = {
      .words = static_cast<const kernels::Word*>(memory.const_data_ptr()) + group * layout.words(),
      .precision = layout.precision,
      .blocks = layout.blocks,
      .panels = layout.panels,
      .lines = layout.lines};
  return balanced.empty() ? weights : balanced[group].Scaled(weights, kernels::PairsProducts());
}

void Matrices::LookUp(int64_t output, float* row) const {
  layout.LookUp(ForGroup(0).words, output, row);
  if (!balanced.empty()) balanced.front().Restore(output, row);
}

}  // namespace lengthwise::graph
